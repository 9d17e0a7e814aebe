//! The folder that a hub serves. No name and no link leads out of it.

use std::path::{Path, PathBuf};

use fluxline_model::{OnPath, Result, fail, names::RunPath};
use fluxline_store::disk::{create_folder, disk_space};
use serde::Serialize;

/// Holds the hub's key and tokens. No run's path can name it, as it is hidden.
pub fn state_folder(root: &Path) -> PathBuf {
    root.join(".fluxline")
}

/// The bytes that can be written at `path`, which need not exist yet.
pub fn free_space(path: &Path) -> Result<u64> {
    Ok(disk_space(path.ancestors().find(|path| path.exists()).unwrap_or(path))?.0)
}

/// The files that a token may read: those below `folder`, except the hidden ones below `root`.
#[derive(Clone, Serialize)]
pub struct Bounds {
    root: PathBuf,
    folder: PathBuf,
}

impl Bounds {
    /// `path` is canonical.
    pub fn allow(&self, path: &Path) -> bool {
        let visible =
            |rest: &Path| rest.iter().all(|name| !name.as_encoded_bytes().starts_with(b"."));
        path.starts_with(&self.folder) && path.strip_prefix(&self.root).is_ok_and(visible)
    }

    /// Where `path` truly is. What lies out of bounds is refused alike, whether or not it exists.
    pub fn check(&self, path: &Path, name: &RunPath) -> Result<PathBuf> {
        let real = path.canonicalize();
        let nearest = || path.ancestors().find(|path| path.symlink_metadata().is_ok());
        let towards = |path: &Path| self.allow(path) || self.folder.starts_with(path);
        match real {
            Ok(real) if self.allow(&real) => Ok(real),
            Err(_)
                if nearest().and_then(|p| p.canonicalize().ok()).is_some_and(|p| towards(&p)) =>
            {
                fail!(NotFound, "there is nothing at {name}; `fluxline ls` lists what a hub has")
            }
            _ => fail!(
                Denied,
                "{name} leads out of what the token may read; ask the hub's operator to move the data in"
            ),
        }
    }
}

/// A run's folder, and the canonical folder that no link in it may lead out of.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fenced {
    pub folder: PathBuf,
    pub boundary: PathBuf,
}

/// `path` with its links followed, as far as it exists. `None` for a link that leads nowhere.
fn followed(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|path| path.symlink_metadata().is_ok())?;
    let mut real = existing.canonicalize().ok()?;
    real.extend(path.strip_prefix(existing).ok()?);
    Some(real)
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
    pub fn resolve(&self, prefix: &RunPath, run: &RunPath, launch: Option<&str>) -> Result<Fenced> {
        let mut folder = self.path.clone();
        folder.extend(run.as_str().split('/').filter(|part| !part.is_empty()).chain(launch));
        let boundary = self.bounds(prefix).folder;
        let allowed = |real: PathBuf| {
            real.starts_with(&boundary)
                && boundary.starts_with(&self.path)
                && !real.starts_with(state_folder(&self.path))
        };
        if !followed(&folder).is_some_and(allowed) {
            fail!(
                Denied,
                "{run} leads out of what the token may use; ask the hub's operator to move the data in"
            );
        }
        Ok(Fenced { folder, boundary })
    }

    pub fn bounds(&self, prefix: &RunPath) -> Bounds {
        let folder = match prefix.as_str() {
            "" => self.path.clone(),
            prefix => {
                let folder = self.path.join(prefix);
                followed(&folder).unwrap_or(folder)
            }
        };
        Bounds { root: self.path.clone(), folder }
    }

    /// Clients know nothing of where the root is, and should not learn it from errors.
    pub fn hide(&self, text: &str) -> String {
        match self.path.parent() {
            Some(_) => text.replace(&*self.path.to_string_lossy(), ""),
            None => text.to_owned(),
        }
    }
}
