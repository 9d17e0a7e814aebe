//! Getting bytes and names onto a disk, quickly and for certain.

use std::{
    fs::{self, File},
    io::{self, IoSlice},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
pub use fluxline_model::durable::{sync, sync_folder};
use fluxline_model::{OnPath, Result, sync::Mutex};

/// A file that is open only while it is in use: a run can have more than a process may open.
pub struct LazyFile {
    pub path: PathBuf,
    shared: Mutex<Weak<File>>,
}

impl LazyFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, shared: Mutex::default() }
    }

    pub fn open(&self) -> Result<Arc<File>> {
        let mut shared = self.shared.lock();
        if let Some(file) = shared.upgrade() {
            return Ok(file);
        }
        let file = Arc::new(File::open(&self.path).on("open", &self.path)?);
        *shared = Arc::downgrade(&file);
        Ok(file)
    }
}

/// Makes a folder and its missing parents, durably.
pub fn create_folder(folder: &Path) -> Result<()> {
    let missing = folder.ancestors().take_while(|f| !f.as_os_str().is_empty() && !f.is_dir());
    let parents: Vec<_> = missing.filter_map(Path::parent).collect();
    fs::create_dir_all(folder).on("create the folder", folder)?;
    parents.into_iter().try_for_each(sync_folder)
}

/// Bytes that an ordinary user can still write, and the size of the whole disk.
pub fn disk_space(folder: &Path) -> Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder).on("measure the disk of", folder)?;
    Ok((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
}

/// Holds a writer to a rate.
pub struct Throttle {
    /// Bytes a second.
    rate: Option<u64>,
    next_turn: Instant,
}

impl Throttle {
    pub fn new(rate: Option<u64>) -> Self {
        Self { rate, next_turn: Instant::now() }
    }

    /// Waits until so many more bytes are due.
    pub fn spend(&mut self, bytes: u64) {
        if let Some(rate) = self.rate {
            self.next_turn += Duration::from_secs_f64(bytes as f64 / rate as f64);
            std::thread::sleep(self.next_turn.saturating_duration_since(Instant::now()));
        }
    }
}

/// Writes all of `pieces`, one after another, from `offset` on.
pub fn write_pieces(file: &File, pieces: &[Bytes], mut offset: u64) -> io::Result<()> {
    // A Mac takes 1,024 pieces in one call, but less than 2 GiB.
    const AT_ONCE: usize = 512;
    let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
    let mut left = &mut slices[..];
    IoSlice::advance_slices(&mut left, 0);
    while !left.is_empty() {
        let some = &left[..left.len().min(AT_ONCE)];
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, some, offset))?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        offset += written as u64;
        IoSlice::advance_slices(&mut left, written);
    }
    Ok(())
}
