//! Listing a folder again only when it may have changed.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use fluxline_model::{OnPath, Result, host::nanoseconds};

/// Nanoseconds since 1970, or 0 if the file is not there.
pub fn modified(path: &Path) -> u64 {
    path.metadata().and_then(|about| about.modified()).map_or(0, nanoseconds)
}

/// Whether a path, with its links followed, stays inside `boundary`, which is canonical.
pub fn is_inside(path: &Path, boundary: &Path) -> bool {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
    existing
        .and_then(|path| path.canonicalize().ok())
        .is_some_and(|path| path.starts_with(boundary))
}

pub struct Folder {
    pub path: PathBuf,
    /// Links that lead out of this are not listed.
    pub boundary: Option<PathBuf>,
    /// The folder's time at the last listing.
    pub modified: u64,
    /// Whether a change since that listing would have changed the time.
    trusted: bool,
    next_listing: Instant,
}

impl Folder {
    /// The coarsest clock among file systems.
    const TICK: Duration = Duration::from_secs(2);

    pub fn new(path: PathBuf, boundary: Option<&Path>) -> Self {
        let boundary = boundary.map(Path::to_owned);
        Self { path, boundary, modified: 0, trusted: false, next_listing: Instant::now() }
    }

    pub fn forget(&mut self) {
        self.trusted = false;
    }

    /// The visible names in order, or `None` if they are as before. Unless `thorough`, a large
    /// folder is listed only so often that listing takes a tenth of the time.
    pub fn list(&mut self, thorough: bool) -> Result<Option<Vec<String>>> {
        let begun = Instant::now();
        let changed = modified(&self.path) != self.modified;
        let throttled = begun < self.next_listing && !thorough;
        if (self.trusted && !changed) || throttled {
            return Ok(None);
        }
        // A listing made while files are renamed and deleted may miss both the old and the new.
        let mut names = Vec::new();
        for _ in 0..3 {
            self.modified = modified(&self.path);
            names = self.names()?;
            if modified(&self.path) == self.modified {
                break;
            }
        }
        self.trusted =
            self.modified + (Self::TICK.as_nanos() as u64) < nanoseconds(SystemTime::now());
        self.next_listing = if names.len() > 100 { begun + begun.elapsed() * 10 } else { begun };
        names.sort_unstable();
        Ok(Some(names))
    }

    fn names(&self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&self.path) {
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return Ok(Vec::new());
            }
            entries => entries.on("list", &self.path)?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let entry = entry.on("list", &self.path)?;
            let is_link = || entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if self
                .boundary
                .as_ref()
                .is_none_or(|root| !is_link() || is_inside(&entry.path(), root))
            {
                names.extend(
                    entry.file_name().into_string().ok().filter(|name| !name.starts_with('.')),
                );
            }
        }
        Ok(names)
    }
}
