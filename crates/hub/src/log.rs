//! The hub's log, on standard error: one line for each thing done or refused.

use std::{fmt::Display, io::Write};

#[derive(Clone, Copy)]
pub struct Log {
    pub enabled: bool,
}

impl Log {
    pub fn say(self, text: impl Display) {
        if self.enabled {
            // Names come from clients, and must not forge lines.
            let text = text.to_string().replace(char::is_control, " ");
            let line = format!("{:.3} {text}\n", jiff::Timestamp::now());
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}
