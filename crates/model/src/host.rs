//! The program that Fluxline runs inside: telling its user things, and letting it interrupt waits.

use std::{
    fmt::Display,
    io::Write,
    sync::{
        Once, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use crate::{Result, fail};

/// The longest that a caller's thread waits between two calls of [`check_interrupt`].
pub const INTERRUPT_PERIOD: Duration = Duration::from_millis(100);

static INTERRUPTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Lets a language binding end long waits, for example on Ctrl-C.
pub fn set_interrupt_check(interrupted: fn() -> bool) {
    let _ = INTERRUPTED.set(interrupted);
}

/// Call only on a caller's thread, with no lock held: the check may run the caller's code.
pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.get().is_some_and(|interrupted| interrupted()) {
        fail!(Interrupted, "interrupted");
    }
    Ok(())
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its forked children, without the cost of asking the system.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        static WATCHING: Once = Once::new();
        unsafe extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler only changes an atomic.
        WATCHING.call_once(|| unsafe { _ = libc::pthread_atfork(None, None, Some(count)) });
        Self(FORKS.load(Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// Tells the user something on standard error, in one write so that ranks do not interleave.
pub fn notice(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("fluxline: {text}\n").as_bytes());
}

/// Nanoseconds since 1970.
pub fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
