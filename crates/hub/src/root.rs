//! The folder that a hub serves. No name and no link leads out of it.

use std::path::{Path, PathBuf};

use fluxline_flow::folder::is_inside;
use fluxline_model::{OnPath, Result, fail, names::RunPath};
use fluxline_store::disk::create_folder;

/// Holds the hub's key and tokens. No run's path can name it, as it is hidden.
pub fn state_folder(root: &Path) -> PathBuf {
    root.join(".fluxline")
}

#[derive(Clone)]
pub struct Root {
    /// Canonical.
    pub path: PathBuf,
}

impl Root {
    pub fn create(path: &Path) -> Result<Self> {
        create_folder(path)?;
        Ok(Self { path: path.canonicalize().on("find", path)? })
    }

    /// The folder of a run, or of one of its launches, whether or not it exists.
    pub fn resolve(&self, run: &RunPath, launch: Option<&str>) -> Result<PathBuf> {
        let mut path = self.path.clone();
        path.extend(run.as_str().split('/').filter(|part| !part.is_empty()).chain(launch));
        if !is_inside(&path, &self.path) || is_inside(&path, &state_folder(&self.path)) {
            fail!(
                Denied,
                "{run} leads out of the hub's root; ask its operator to move the data in"
            );
        }
        Ok(path)
    }

    /// Clients know nothing of where the root is, and should not learn it from errors.
    pub fn hide(&self, text: &str) -> String {
        match self.path.parent() {
            Some(_) => text.replace(&*self.path.to_string_lossy(), ""),
            None => text.to_owned(),
        }
    }
}
