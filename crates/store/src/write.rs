//! Writing one segment file: its structure, then its values, then its name.

use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use fluxline_model::{Field, Launch, OnPath, Result, Value, fail, record, summary::BlockSummary};

use crate::{
    bulk_file::BulkFile,
    deflate::ChunkStore,
    disk::{Throttle, disk_space, sync_folder},
    h5::Library,
    index::{Index, PAGE, Serials, StoredArray, TRAILER},
    plan::{Array, Group, Outline, Plan},
    skeleton,
    summaries::Rows,
};

/// The ending of a file that is not yet whole.
pub const UNFINISHED: &str = ".unfinished";

pub struct Contents<'a> {
    pub launch: &'a Launch,
    pub shares: Vec<Serials>,
    pub steps: &'a [Outline],
    /// In a node's part, the ranks that it holds.
    pub ranks: &'a [u32],
    /// The most bytes to write a second.
    pub rate: Option<u64>,
}

/// Takes an array's bytes in order, step after step.
pub type Sink<'a> = &'a mut dyn FnMut(Bytes) -> Result<()>;

/// Where a file's values come from.
pub trait Supply {
    /// For each of the array's steps, how many blocks to record. Empty to record none.
    fn block_counts(&self, _array: &Array) -> Vec<usize> {
        Vec::new()
    }

    /// Passes on the array's values, and returns the blocks to record, with starts within it.
    fn pour(&mut self, array: &Array, sink: Sink) -> Result<Vec<BlockSummary>>;
}

/// Removes the file unless it has been renamed.
struct Unfinished(PathBuf);

impl Drop for Unfinished {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// A file whose bytes are on their way to the disk. Dropping it removes it.
#[must_use]
pub struct Written {
    file: BulkFile,
    temporary: Unfinished,
    path: PathBuf,
}

impl Written {
    /// Makes it appear, whole and durably.
    pub fn finish(self) -> Result<()> {
        self.file.sync()?;
        fs::rename(&self.temporary.0, &self.path).on("name", &self.path)?;
        sync_folder(self.path.parent().unwrap_or(Path::new("")))
    }
}

pub fn write_file(
    path: &Path,
    contents: Contents,
    plan: &mut Plan,
    supply: &mut dyn Supply,
) -> Result<Written> {
    let folder = path.parent().filter(|f| !f.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if fs::symlink_metadata(path).is_ok() {
        fail!(Conflict, "{} exists, and is never overwritten; choose another name", path.display());
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let unique = RandomState::new().hash_one(std::process::id()) as u32;
    let temporary = Unfinished(folder.join(format!(".{name}.{unique:x}{UNFINISHED}")));
    // HDF5 would not say what is wrong with the place.
    File::create_new(&temporary.0).on("write", path)?;
    let needed: u64 = contents.steps.iter().flat_map(|s| &*s.entries).map(|e| e.bytes()).sum();
    let (free, size) = disk_space(folder)?;
    // A file system that reports no size at all does not know it.
    if size > 0 && free < needed + (1 << 20) {
        let (path, megabytes) = (path.display(), needed / 1_000_000 + 1);
        fail!(Storage, "no space left for {path} ({megabytes} MB); free some space there");
    }

    let repeated = plan.coordinates.clone();
    let groups = plan.arrange(contents.steps);
    let arrays: Vec<_> = groups.iter().flat_map(|group| &group.arrays).collect();
    for array in arrays.iter().filter(|array| array.is_scale()) {
        let (field, mut data) = (array.entry.field.clone(), Vec::new());
        supply.pour(array, &mut |bytes| {
            data.extend_from_slice(&bytes);
            Ok(())
        })?;
        let (dtype, shape) = (field.variable.dtype, field.shape.clone());
        plan.coordinates.push((field, Value { dtype, shape, data: data.into() }));
    }
    let mut index = Index {
        launch: contents.launch.clone(),
        shares: contents.shares,
        steps: contents.steps.iter().map(|step| step.stamp).collect(),
        arrays: Vec::new(),
        checksums: 0,
        pages: 0,
        plan: record::encode(plan)?.into(),
        ranks: contents.ranks.to_vec(),
        summaries: (0, 0),
    };
    let mut draft = Draft {
        path: &temporary.0,
        arrays,
        supply,
        throttle: Throttle::new(contents.rate),
        summaries: Vec::new(),
    };
    let extent = (draft.lay_out(&groups, &repeated, &mut index))
        .map_err(|cause| cause.about(format_args!("cannot write {}", path.display())))?;
    Ok(Written { file: draft.fill(&index, extent)?, temporary, path: path.to_owned() })
}

/// A file on its way.
struct Draft<'a> {
    path: &'a Path,
    /// In the order of the index.
    arrays: Vec<&'a Array>,
    supply: &'a mut dyn Supply,
    throttle: Throttle,
    summaries: Vec<u8>,
}

impl Draft<'_> {
    /// Writes all that goes through HDF5, and returns the index's offset and length.
    fn lay_out(
        &mut self,
        groups: &[Group],
        repeated: &[(Field, Value)],
        index: &mut Index,
    ) -> Result<(u64, u64)> {
        {
            let library = Library::lock()?;
            let file = skeleton::begin(&library, self.path, groups, repeated, index)?;
            for (array, stored) in self.arrays.iter().zip(&mut index.arrays) {
                let (counts, axes) = (self.supply.block_counts(array), array.entry.shape().len());
                stored.rows = Rows::reserve(&counts, axes, &mut index.summaries.1);
            }
            self.summaries = vec![0; index.summaries.1 as usize];
            if index.arrays.iter().all(|stored| stored.chunks.is_none()) {
                return skeleton::finish(file, index);
            }
            file.close()?;
        }
        // Compressed sizes decide the layout, and other threads need HDF5 meanwhile.
        let (arrays, mut store) = (self.arrays.clone(), ChunkStore::new(self.path));
        for (position, stored) in index.arrays.iter().enumerate() {
            if let Some(chunks) = &stored.chunks {
                let mut packer = store.packer(position, &stored.path, arrays[position], chunks);
                self.pour(arrays[position], stored, &mut |bytes| packer.write(&bytes))?;
            }
        }
        for (position, places) in store.finish()? {
            if let Some(chunks) = &mut index.arrays[position].chunks {
                chunks.stored = places;
            }
        }
        let library = Library::lock()?;
        skeleton::finish(library.open(self.path, true)?, index)
    }

    fn pour(&mut self, array: &Array, stored: &StoredArray, sink: Sink) -> Result<()> {
        let mut poured = 0;
        let summaries = self.supply.pour(array, &mut |bytes| {
            poured += bytes.len() as u64;
            self.throttle.spend(bytes.len() as u64);
            sink(bytes)
        })?;
        if poured != array.sources.len() as u64 * array.entry.bytes() {
            fail!(Damaged, "the values of {:?} ended early", array.entry.field.name());
        }
        stored.rows.iter().for_each(|rows| rows.write(&summaries, &mut self.summaries));
        Ok(())
    }

    /// Writes the rest by file offset.
    fn fill(mut self, index: &Index, (offset, length): (u64, u64)) -> Result<BulkFile> {
        let mut file = BulkFile::open(self.path)?;
        file.append(&[offset.to_le_bytes(), length.to_le_bytes(), TRAILER].concat())?;
        let remainder = checksum_remainder(file.file(), index).on("read", self.path)?;
        let mut checksums = Vec::with_capacity((index.pages as usize + 1) * 8);
        let arrays = std::mem::take(&mut self.arrays).into_iter().zip(&index.arrays);
        for (array, stored) in arrays.filter(|(_, stored)| stored.chunks.is_none()) {
            let mut filler = Filler::new(&mut file, stored, &mut checksums);
            self.pour(array, stored, &mut |bytes| filler.write(bytes))?;
        }
        checksums.extend(remainder.to_le_bytes());
        file.write(index.checksums, checksums.into())?;
        file.write(index.summaries.0, self.summaries.into())?;
        Ok(file)
    }
}

/// The checksum of the checksums of [`Index::remainder`]'s ranges, a mebibyte at a time.
pub(crate) fn checksum_remainder(file: &File, index: &Index) -> std::io::Result<u64> {
    let (mut checksums, mut bytes) = (Vec::new(), Vec::new());
    for range in index.remainder(file.metadata()?.len()) {
        for start in range.clone().step_by(1 << 20) {
            bytes.resize((range.end - start).min(1 << 20) as usize, 0);
            file.read_exact_at(&mut bytes, start)?;
            checksums.extend(record::checksum(&bytes).to_le_bytes());
        }
    }
    Ok(record::checksum(&checksums))
}

/// Places and checksums the bytes of one array.
struct Filler<'a> {
    file: &'a mut BulkFile,
    array: &'a StoredArray,
    checksums: &'a mut Vec<u8>,
    step_bytes: u64,
    written: u64,
    /// The start of a page whose end has not come yet.
    partial: Vec<u8>,
}

impl<'a> Filler<'a> {
    fn new(file: &'a mut BulkFile, array: &'a StoredArray, checksums: &'a mut Vec<u8>) -> Self {
        let step_bytes = array.entry.bytes();
        Self { file, array, checksums, step_bytes, written: 0, partial: Vec::new() }
    }

    fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            let (slot, within) = (self.written / self.step_bytes, self.written % self.step_bytes);
            let left = self.step_bytes - within;
            let part = bytes.split_to(left.min(bytes.len() as u64) as usize);
            self.checksum(&part, part.len() as u64 == left);
            self.written += part.len() as u64;
            self.file.write(self.array.offset(slot as usize) + within, part)?;
        }
        Ok(())
    }

    fn checksum(&mut self, mut bytes: &[u8], ends_step: bool) {
        while !bytes.is_empty() {
            let room = PAGE as usize - self.partial.len();
            let (mut page, rest) = bytes.split_at(room.min(bytes.len()));
            let whole = page.len() == room || ends_step;
            if !whole || !self.partial.is_empty() {
                self.partial.extend_from_slice(page);
                page = &self.partial;
            }
            if whole {
                self.checksums.extend(record::checksum(page).to_le_bytes());
                self.partial.clear();
            }
            bytes = rest;
        }
    }
}
