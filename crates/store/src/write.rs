//! Writing one segment file: its structure, then its values, then its name.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use fluxline_model::{Launch, OnPath, Result, Value, fail, record};

use crate::{
    disk::{BulkFile, disk_space, sync_folder},
    index::{Index, PAGE, Serials, StoredArray},
    plan::{Array, Outline, Plan},
    skeleton,
};

/// The ending of a file that is not yet whole.
pub const UNFINISHED: &str = ".unfinished";

pub struct Contents<'a> {
    pub launch: &'a Launch,
    pub shares: Vec<Serials>,
    pub steps: &'a [Outline],
}

/// Takes an array's bytes in order, step after step.
pub type Sink<'a> = &'a mut dyn FnMut(Bytes) -> Result<()>;

/// Removes the file unless it has been renamed.
struct Unfinished(PathBuf);

impl Drop for Unfinished {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Writes `path` whole and durably, or not at all. `fill` supplies each array's values.
pub fn write_file(
    path: &Path,
    contents: Contents,
    plan: &mut Plan,
    mut fill: impl FnMut(&Array, Sink) -> Result<()>,
) -> Result<()> {
    let folder = path.parent().filter(|f| !f.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if fs::symlink_metadata(path).is_ok() {
        fail!(Conflict, "{} exists, and is never overwritten; choose another name", path.display());
    }
    let needed: u64 = contents.steps.iter().flat_map(|s| &s.entries).map(|e| e.bytes()).sum();
    let (free, size) = disk_space(folder)?;
    // A file system that reports no size at all does not know it.
    if size > 0 && free < needed + (1 << 20) {
        let (path, megabytes) = (path.display(), needed / 1_000_000 + 1);
        fail!(Storage, "no space left for {path} ({megabytes} MB); free some space there");
    }

    let repeated = plan.coordinates.clone();
    let groups = plan.arrange(contents.steps);
    let arrays = || groups.iter().flat_map(|group| &group.arrays);
    for array in arrays().filter(|array| array.is_scale()) {
        let (field, mut data) = (array.entry.field.clone(), Vec::new());
        fill(array, &mut |bytes| {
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
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let temporary = Unfinished(folder.join(format!(".{name}.{:x}{UNFINISHED}", fastrand::u32(..))));
    skeleton::write(&temporary.0, &groups, &repeated, &mut index)
        .map_err(|cause| cause.about(format_args!("cannot write {}", path.display())))?;

    let mut file = BulkFile::open(&temporary.0)?;
    let remainder = checksum_remainder(&file.file, &index).on("read", &temporary.0)?;
    let mut checksums = Vec::with_capacity((index.pages as usize + 1) * 8);
    for (array, stored) in arrays().zip(&index.arrays) {
        let mut filler = Filler::new(&mut file, stored, &mut checksums);
        fill(array, &mut |bytes| filler.write(bytes))?;
        if filler.written != array.sources.len() as u64 * array.entry.bytes() {
            fail!(Damaged, "the values of {:?} ended early", array.entry.field.name());
        }
    }
    checksums.extend(remainder.to_le_bytes());
    file.write(index.checksums, checksums.into())?;
    file.flush()?;
    file.file.sync_data().on("sync", &temporary.0)?;
    fs::rename(&temporary.0, path).on("name", path)?;
    sync_folder(folder)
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
