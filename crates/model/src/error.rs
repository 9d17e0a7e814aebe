//! The one set of error kinds that every interface reports.

use std::{fmt, io, path::Path};

use serde::{Deserialize, Serialize};

/// What the caller can do about an error. The numbers never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Invalid = 1,
    NotFound = 2,
    Denied = 3,
    Conflict = 4,
    Damaged = 5,
    Unreachable = 6,
    Storage = 7,
    Silence = 8,
    RunFailed = 9,
    Interrupted = 10,
}

/// Says what failed, on which object, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// `error!(Invalid, "...")` makes an [`Error`] of that kind.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($text:tt)+) => {
        $crate::Error { kind: $crate::Kind::$kind, message: format!($($text)+) }
    };
}

/// `fail!(Invalid, "...")` returns an [`Error`] of that kind.
#[macro_export]
macro_rules! fail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

impl Error {
    /// Names the object that the error is about.
    pub fn about(self, object: impl fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{object}: {}", self.message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a file system's error into one that names the action and the path.
pub trait OnPath<T> {
    fn on(self, action: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> OnPath<T> for std::result::Result<T, E> {
    fn on(self, action: &str, path: &Path) -> Result<T> {
        use io::ErrorKind as Io;
        self.map_err(|cause| {
            let cause = cause.into();
            let (kind, remedy) = match cause.kind() {
                Io::NotFound => (Kind::NotFound, "; check the path"),
                Io::UnexpectedEof => (Kind::Damaged, "; the file has been cut short"),
                Io::StorageFull | Io::QuotaExceeded => (Kind::Storage, "; free some space there"),
                Io::PermissionDenied | Io::ReadOnlyFilesystem => {
                    (Kind::Storage, "; check its permissions or choose another place")
                }
                Io::NotADirectory | Io::AlreadyExists => (Kind::Storage, "; a file is in the way"),
                _ => (Kind::Storage, ""),
            };
            Error { kind, message: format!("cannot {action} {}: {cause}{remedy}", path.display()) }
        })
    }
}
