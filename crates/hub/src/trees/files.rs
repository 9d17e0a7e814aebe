//! Finding HDF5 files, and telling whether one has changed.

use std::{
    fs::{self, File, Metadata},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    time::{Duration, SystemTime},
};

use fluxline_flow::roster::ROSTER_ENDING;
use fluxline_model::{OnPath, Result, fail, host::nanoseconds, names::MAX_PARTS, record::checksum};
use fluxline_store::naming::SegmentName;
use rustix::fs::{Mode, OFlags};
use serde::Serialize;

pub struct Opened {
    pub file: File,
    pub size: u64,
    pub inode: u64,
    pub version: String,
}

fn version(about: &Metadata) -> String {
    let times = (about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec());
    let facts = format!("{:?}", (about.dev(), about.ino(), about.size(), times));
    format!("{:016x}", checksum(facts.as_bytes()))
}

/// Opening a named pipe would otherwise wait for its writer.
fn open(path: &Path) -> rustix::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).map(File::from)
}

impl Opened {
    /// `None` for a folder. Two changes within one tick of the file system's clock have the same
    /// time, so this waits until the tick of the last change is over.
    pub fn settled(path: &Path) -> Result<Option<Self>> {
        let file = open(path).on("open", path)?;
        let about = file.metadata().on("examine", path)?;
        if about.is_dir() {
            return Ok(None);
        } else if !about.is_file() {
            fail!(Invalid, "{} is not an ordinary file", path.display());
        }
        let tick = Duration::from_millis(if about.ctime_nsec() == 0 { 1020 } else { 20 });
        let changed = Duration::new(about.ctime() as u64, about.ctime_nsec() as u32);
        let age = Duration::from_nanos(nanoseconds(SystemTime::now())).abs_diff(changed);
        std::thread::sleep(tick.saturating_sub(age));
        let about = file.metadata().on("examine", path)?;
        Ok(Some(Self { size: about.size(), inode: about.ino(), version: version(&about), file }))
    }

    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|about| version(&about) == self.version)
    }
}

/// The signature is at 0, or after a user block of 512, 1024, 2048... bytes.
pub fn is_hdf5(file: &File) -> bool {
    let read = |offset| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let offsets = [0].into_iter().chain((9..40).map(|power| 1 << power));
    offsets.map_while(read).any(|bytes| bytes == *b"\x89HDF\r\n\x1a\n")
}

#[derive(Serialize)]
pub struct FileSummary {
    /// Relative to the folder searched.
    path: String,
    bytes: u64,
    /// Nanoseconds since 1970.
    modified: u64,
}

/// Up to `most` HDF5 files below `folder`, in order, other than runs' segments.
/// A link to a file counts if `allow` takes its canonical path.
pub fn find_files(folder: &Path, allow: &dyn Fn(&Path) -> bool, most: usize) -> Vec<FileSummary> {
    let (mut found, mut waiting) = (Vec::new(), vec![String::new()]);
    while let Some(below) = waiting.pop().filter(|_| found.len() < most) {
        let entries = fs::read_dir(folder.join(&below)).into_iter().flatten().flatten();
        let named = entries.filter_map(|e| Some((e.file_name().into_string().ok()?, e)));
        let visible: Vec<_> = named.filter(|(name, _)| !name.starts_with('.')).collect();
        if visible
            .iter()
            .any(|e| e.0.ends_with(ROSTER_ENDING) || SegmentName::parse(&e.0).is_some())
        {
            continue;
        }
        for (name, entry) in visible {
            let (path, Ok(kind)) = (format!("{below}{name}"), entry.file_type()) else { continue };
            let linked = || entry.path().canonicalize().is_ok_and(|to| allow(&to) && to.is_file());
            if kind.is_dir() && path.matches('/').count() < MAX_PARTS {
                waiting.push(path + "/");
            } else if (found.len() < most && (kind.is_file() || (kind.is_symlink() && linked())))
                && let Some(file) = open(&entry.path()).ok().filter(is_hdf5)
                && let Ok(about) = file.metadata()
            {
                let modified = about.modified().map_or(0, nanoseconds);
                found.push(FileSummary { path, bytes: about.size(), modified });
            }
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found
}
