//! Targets: a folder, or a run on a hub.

use std::{fmt, path::PathBuf};

use fluxline_link::Address;
use fluxline_model::{OnPath, Result, fail};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// Absolute, so that it holds when the program changes its working directory.
    Folder(PathBuf),
    Hub(Address),
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        // `pathlib` and shells leave one slash of the two. That must not become a local folder.
        let lower = text.trim_start().to_ascii_lowercase();
        if text.contains("://") || lower.starts_with("https:") || lower.starts_with("http:") {
            return Address::parse(text).map(Self::Hub);
        }
        if text.is_empty() {
            fail!(Invalid, "the target is empty; give a folder or https://host:port/run");
        }
        let first = text.split('/').next().unwrap_or_default();
        let port = first.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        if port.is_some_and(|port| port >= 443) && !std::path::Path::new(first).exists() {
            fail!(Invalid, "write https://{text} for a hub, or ./{text} for a folder");
        }
        let path = std::path::absolute(text).on("find", text.as_ref())?;
        Ok(Self::Folder(path.components().collect()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Hub(address) => address.fmt(f),
        }
    }
}
