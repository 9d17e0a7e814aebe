//! Getting bytes and names onto a disk, quickly and for certain.

use std::{
    fs::{self, File},
    io::{self, IoSlice},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use bytes::Bytes;
use fluxline_model::{OnPath, Result, buffer::ALIGNMENT};
use parking_lot::Mutex;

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

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> Result<()> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some network file systems cannot sync a folder, and need not.
        Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result.on("sync", folder),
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

/// Writes all of `pieces`, one after another, from `offset` on.
pub fn write_pieces(file: &File, pieces: &[Bytes], mut offset: u64) -> io::Result<()> {
    // The smallest limit on one call among the systems that Fluxline runs on.
    const AT_ONCE: usize = 1024;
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

/// Writes at any offsets of a file. Aligned runs bypass the page cache, which saves a copy, and
/// small neighbours are joined.
pub struct BulkFile {
    path: PathBuf,
    pub file: File,
    /// `None` where the file system has no direct writes.
    direct: Option<File>,
    aligned: Vec<Bytes>,
    aligned_range: std::ops::Range<u64>,
    joined: Vec<u8>,
    joined_start: u64,
}

impl BulkFile {
    const SMALL: usize = 64 << 10;
    const BATCH: usize = 16 << 20;

    pub fn open(path: &Path) -> Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).open(path).on("open", path)?;
        #[cfg(target_os = "linux")]
        let direct = {
            use std::os::unix::fs::OpenOptionsExt;
            options.custom_flags(rustix::fs::OFlags::DIRECT.bits() as i32).open(path).ok()
        };
        #[cfg(not(target_os = "linux"))]
        let direct = None;
        let (aligned, joined) = (Vec::new(), Vec::new());
        let path = path.to_owned();
        Ok(Self { path, file, direct, aligned, aligned_range: 0..0, joined, joined_start: 0 })
    }

    pub fn write(&mut self, mut offset: u64, mut bytes: Bytes) -> Result<()> {
        let aligned = (offset as usize | bytes.as_ptr() as usize).is_multiple_of(ALIGNMENT);
        if aligned && bytes.len() >= Self::SMALL {
            let pending = &self.aligned_range;
            if offset != pending.end || pending.end - pending.start >= Self::BATCH as u64 {
                self.flush_aligned()?;
                self.aligned_range = offset..offset;
            }
            let pages = bytes.split_to(bytes.len() / ALIGNMENT * ALIGNMENT);
            offset += pages.len() as u64;
            self.aligned_range.end = offset;
            self.aligned.push(pages);
        }
        if bytes.len() >= Self::SMALL {
            return self.file.write_all_at(&bytes, offset).on("write", &self.path);
        }
        if !bytes.is_empty() {
            if offset != self.joined_start + self.joined.len() as u64 || self.joined.len() > 1 << 18
            {
                self.flush_joined()?;
                self.joined_start = offset;
            }
            self.joined.extend_from_slice(&bytes);
        }
        Ok(())
    }

    fn flush_aligned(&mut self) -> Result<()> {
        let (pieces, offset) = (std::mem::take(&mut self.aligned), self.aligned_range.start);
        match write_pieces(self.direct.as_ref().unwrap_or(&self.file), &pieces, offset) {
            // The disk wants a coarser alignment.
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                self.direct = None;
                write_pieces(&self.file, &pieces, offset)
            }
            result => result,
        }
        .on("write", &self.path)
    }

    fn flush_joined(&mut self) -> Result<()> {
        self.file.write_all_at(&self.joined, self.joined_start).on("write", &self.path)?;
        self.joined.clear();
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.flush_aligned()?;
        self.flush_joined()
    }
}
