//! The program that Fluxline runs inside: telling its user things, and letting it interrupt waits.

use std::{fmt::Display, io::Write, sync::OnceLock, time::Duration, time::SystemTime};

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

/// Tells the user something on standard error, in one write so that ranks do not interleave.
pub fn notice(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("fluxline: {text}\n").as_bytes());
}

/// Nanoseconds since 1970.
pub fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
