//! Sealing the steps that killed writers left in a run's folder, so that stock readers see them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fluxline_model::{Kind, Result};
use fluxline_store::naming::Part;

use crate::{folder::Folder, frame_file::SPOOL_ENDING, landing::Landing};

/// A part of a launch that has a spool in the launch's folder. Its writer may still be alive.
pub struct Orphan {
    pub folder: PathBuf,
    part: Part,
}

impl Orphan {
    /// Those of a run's launches.
    pub fn find(run: &Path) -> Vec<Self> {
        let list = |folder: &Path| Folder::new(folder.into(), None).list(true).ok().flatten();
        let mut found = Vec::new();
        for launch in list(run).unwrap_or_default().iter().map(|name| run.join(name)) {
            let names = list(&launch).unwrap_or_default();
            let spools = names.iter().filter(|name| name.ends_with(SPOOL_ENDING));
            let stems: BTreeSet<_> = spools.filter_map(|name| name.split('.').next()).collect();
            let parts = stems.into_iter().filter_map(Part::parse);
            found.extend(parts.map(|part| Self { folder: launch.clone(), part }));
        }
        found
    }

    /// Returns false, and does nothing, if its writer is alive.
    pub fn seal(&self) -> Result<bool> {
        match Landing::<()>::open(&self.folder, self.part, &[]) {
            Err(cause) if cause.kind == Kind::Conflict => Ok(false),
            landing => landing?.seal_everything().map(|()| true),
        }
    }
}
