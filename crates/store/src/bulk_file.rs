//! Writing a file's values by offset, in few large calls that overlap with preparing the next.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use fluxline_model::{OnPath, Result, buffer::ALIGNMENT};

use crate::disk::{sync, write_pieces};

/// Pieces below this are copied together.
const SMALL: usize = 256 << 10;
/// Writes end at multiples of this, which the stripes of parallel file systems divide.
const BATCH: u64 = 8 << 20;
/// A disk needs more than one request at a time to reach its rate.
const IN_FLIGHT: usize = 3;

struct Descriptors {
    cached: File,
    /// Bypasses the page cache, which saves a copy. `None` where the file system cannot.
    direct: Option<File>,
}

/// Pieces that follow one another in the file.
#[derive(Default)]
struct Batch {
    start: u64,
    length: u64,
    pieces: Vec<Bytes>,
    /// Follows the pieces.
    joined: Vec<u8>,
}

impl Batch {
    fn add(&mut self, bytes: Bytes, copy: bool) {
        self.length += bytes.len() as u64;
        if copy {
            return self.joined.extend_from_slice(&bytes);
        }
        self.close_joined();
        self.pieces.push(bytes);
    }

    fn close_joined(&mut self) {
        if !self.joined.is_empty() {
            self.pieces.push(std::mem::take(&mut self.joined).into());
        }
    }

    fn write(mut self, files: &Descriptors, aligned: bool) -> io::Result<()> {
        self.close_joined();
        let direct = files.direct.as_ref().filter(|_| aligned);
        match direct.map(|direct| write_pieces(direct, &self.pieces, self.start)) {
            // This error means that the disk wants a coarser alignment.
            Some(Err(cause)) if cause.kind() != io::ErrorKind::InvalidInput => Err(cause),
            Some(Ok(())) => Ok(()),
            _ => write_pieces(&files.cached, &self.pieces, self.start),
        }
    }
}

pub struct BulkFile {
    path: PathBuf,
    files: Arc<Descriptors>,
    /// What goes through the page cache, and what goes around it.
    batches: [Batch; 2],
    in_flight: VecDeque<JoinHandle<io::Result<()>>>,
}

impl BulkFile {
    /// The file has its full length already.
    pub fn open(path: &Path) -> Result<Self> {
        let mut options = File::options();
        let cached = options.read(true).write(true).open(path).on("open", path)?;
        #[cfg(target_os = "linux")]
        let direct = {
            use std::os::unix::fs::OpenOptionsExt;
            // Where the blocks exist already, direct writes need not take turns.
            let length = cached.metadata().on("read", path)?.len();
            if length > BATCH {
                let _ =
                    rustix::fs::fallocate(&cached, rustix::fs::FallocateFlags::empty(), 0, length);
            }
            options.custom_flags(rustix::fs::OFlags::DIRECT.bits() as i32).open(path).ok()
        };
        #[cfg(not(target_os = "linux"))]
        let direct = None;
        let (files, (batches, in_flight)) = (Descriptors { cached, direct }.into(), <_>::default());
        Ok(Self { path: path.to_owned(), files, batches, in_flight })
    }

    pub fn file(&self) -> &File {
        &self.files.cached
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        let end = self.file().metadata().on("read", &self.path)?.len();
        self.file().write_all_at(bytes, end).on("write", &self.path)
    }

    pub fn write(&mut self, mut offset: u64, mut bytes: Bytes) -> Result<()> {
        let aligned = (offset as usize | bytes.as_ptr() as usize).is_multiple_of(ALIGNMENT);
        let direct = &self.batches[1];
        let continues = direct.length > 0 && offset == direct.start + direct.length;
        if aligned && bytes.len() >= if continues { ALIGNMENT } else { SMALL } {
            let pages = bytes.split_to(bytes.len() / ALIGNMENT * ALIGNMENT);
            let start = offset;
            offset += pages.len() as u64;
            self.add(true, start, pages)?;
        }
        self.add(false, offset, bytes)
    }

    fn add(&mut self, aligned: bool, mut offset: u64, mut bytes: Bytes) -> Result<()> {
        let copy = !aligned && bytes.len() < SMALL;
        while !bytes.is_empty() {
            let batch = &mut self.batches[usize::from(aligned)];
            let is_due = offset.is_multiple_of(BATCH) || offset != batch.start + batch.length;
            let next = || Batch { start: offset, ..Batch::default() };
            let due = is_due.then(|| std::mem::replace(batch, next()));
            let part = bytes.split_to(bytes.len().min((BATCH - offset % BATCH) as usize));
            offset += part.len() as u64;
            batch.add(part, copy);
            due.map_or(Ok(()), |due| self.dispatch(due, aligned)).on("write", &self.path)?;
        }
        Ok(())
    }

    fn dispatch(&mut self, batch: Batch, aligned: bool) -> io::Result<()> {
        if batch.length < SMALL as u64 {
            return batch.write(&self.files, aligned);
        }
        self.wait(IN_FLIGHT - 1)?;
        let (files, thread) = (self.files.clone(), thread::Builder::new());
        let write = move || batch.write(&files, aligned);
        self.in_flight.push_back(thread.name("fluxline-write".into()).spawn(write)?);
        Ok(())
    }

    /// Waits until at most so many writes are left.
    fn wait(&mut self, left: usize) -> io::Result<()> {
        let due = self.in_flight.drain(..self.in_flight.len().saturating_sub(left));
        let ended = due.map(|write| write.join().unwrap_or(Err(io::ErrorKind::Other.into())));
        ended.fold(Ok(()), io::Result::and)
    }

    pub fn sync(mut self) -> Result<()> {
        let [cached, direct] = std::mem::take(&mut self.batches);
        (cached.write(&self.files, false))
            .and_then(|()| direct.write(&self.files, true))
            .and_then(|()| self.wait(0))
            .on("write", &self.path)?;
        sync(self.file()).on("sync", &self.path)
    }
}

impl Drop for BulkFile {
    fn drop(&mut self) {
        let _ = self.wait(0);
    }
}
