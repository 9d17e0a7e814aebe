//! When a landing applies retention, which only one part of a launch need do.

use std::{
    fs,
    time::{Duration, Instant},
};

use fluxline_store::naming::{Part, SegmentName};

use super::Landing;
use crate::roster::ROSTER_ENDING;

/// How often the first part looks whether the others have written a step, so that old ones may go.
const RETENTION_PAUSE: Duration = Duration::from_millis(500);

impl<R> Landing<R> {
    /// A guess from the names alone, which spares every rank from reading every other's files.
    pub(super) fn every_part_has(&self, step: u64) -> bool {
        let names = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let mut lacking = 0_i64;
        for name in names.filter_map(|name| name.into_string().ok()) {
            lacking += i64::from(name.ends_with(ROSTER_ENDING));
            lacking -=
                i64::from(SegmentName::parse(&name).is_some_and(|name| name.steps.contains(&step)));
        }
        lacking <= 0 || self.leads()
    }

    /// Deletes the steps that the launch no longer wants. A failure here must not stop new data.
    pub fn retain(&mut self) {
        let (Some(retention), Some((step, _))) = (&self.retention, self.unretained.take()) else {
            return;
        };
        let begun = Instant::now();
        match retention.apply() {
            Ok(newest) if newest >= Some(step) || self.part == Part::Whole => {}
            // Other parts are still being written.
            Ok(_) => {
                self.unretained = Some((step, begun + RETENTION_PAUSE.max(begun.elapsed() * 20)))
            }
            Err(cause) => {
                self.warn_once(String::new(), format!("old steps are not deleted: {cause}"))
            }
        }
    }
}
