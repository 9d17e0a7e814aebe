//! Reading one array's values straight from a segment's file, each page against its checksum.

use std::{fs::File, ops::Range, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use fluxline_model::{
    Error, OnPath, Result, buffer::Pool, error, record::checksum, summary::BlockSummary,
    sync::Mutex,
};

use crate::{
    block::Payload,
    index::{PAGE, StoredArray},
    segment::Segment,
};

/// Few enough pages to be checked while they are still in the processor's cache.
const AT_ONCE: u64 = 16;
/// Steps of up to a page are read together, up to so many bytes.
const WINDOW_BYTES: u64 = 256 << 10;
/// Reading through a gap of this size costs about as much as another call to the system.
const NEAR_BYTES: u64 = 8 << 10;

/// Small steps as they lie in the file, not yet checked.
#[derive(Default)]
struct Window {
    slots: Range<u64>,
    values: Bytes,
    checksums: Vec<u8>,
}

/// An array's steps, one after another. A *slot* is a step's place among them.
pub struct Pages {
    segment: Arc<Segment>,
    held: Option<Arc<File>>,
    array: usize,
    /// Bytes in a step, and at least 1, so that an offset always tells its slot.
    length: u64,
    window: Mutex<Window>,
}

impl Pages {
    pub fn new(segment: Arc<Segment>, array: usize, held: Option<Arc<File>>) -> Self {
        let length = segment.index.arrays[array].entry.bytes().max(1);
        Self { segment, held, array, length, window: Mutex::default() }
    }

    fn stored(&self) -> &StoredArray {
        &self.segment.index.arrays[self.array]
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        // On AMD's processors the kernel copies four times slower to just past the file's place in
        // a page, which is where malloc puts large arrays. So read further on, and move it back.
        const SHIFT: usize = 64;
        let past = (out.as_ptr() as u64).wrapping_sub(offset) % 4096;
        if (1..32).contains(&past) && out.len() > 4096 {
            let most = out.len() - SHIFT;
            self.read_at(offset, &mut out[SHIFT..])?;
            out.copy_within(SHIFT.., 0);
            return self.read_at(offset + most as u64, &mut out[most..]);
        }
        let name = &self.segment.file;
        match &self.held {
            Some(file) => file.read_exact_at(out, offset),
            None => name.open()?.read_exact_at(out, offset),
        }
        .on("read", &name.path)
    }

    fn damaged(&self) -> Error {
        let path = self.segment.file.path.display();
        error!(Damaged, "it fails its checksum in {path}; restore that file from a copy")
    }

    /// Reads from the start of a page, with a checksum for each page from there on.
    fn read_unchecked(&self, offset: u64, out: &mut [u8], checksums: &mut [u8]) -> Result<()> {
        let (stored, slot, within) = (self.stored(), offset / self.length, offset % self.length);
        let page = stored.first_page + slot * stored.pages_per_step() + within / PAGE;
        self.read_at(self.segment.index.checksums + page * 8, checksums)?;
        self.read_at(stored.offset(slot as usize) + within, out)
    }

    /// Whole pages of one step.
    fn read_pages(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let mut checksums = [0; 8 * AT_ONCE as usize];
        let checksums = &mut checksums[..out.len().div_ceil(PAGE as usize) * 8];
        self.read_unchecked(offset, out, checksums)?;
        let found = out.chunks(PAGE as usize).map(|page| checksum(page).to_le_bytes());
        let sound = found.eq(checksums.as_chunks::<8>().0.iter().copied());
        if sound { Ok(()) } else { Err(self.damaged()) }
    }

    /// Shows `look` a step of one page. The window grows while the steps asked for lie close.
    fn small_step<T>(&self, slot: u64, look: impl FnOnce(&Bytes, Range<usize>) -> T) -> Result<T> {
        let window = &mut *self.window.lock();
        if !window.slots.contains(&slot) {
            let Range { start, end } = window.slots;
            let near = slot.checked_sub(end).is_some_and(|gap| gap * self.length <= NEAR_BYTES);
            let stored = self.stored();
            let wanted = if near && stored.offsets.len() == 1 { (end - start) * 8 } else { 0 };
            let left = stored.slots(self.segment.index.steps.len()) as u64 - slot;
            let count = wanted.min(WINDOW_BYTES / self.length.max(8)).min(left).max(1);
            let (mut values, mut checksums) =
                (vec![0; (count * self.length) as usize], vec![0; count as usize * 8]);
            self.read_unchecked(slot * self.length, &mut values, &mut checksums)?;
            *window = Window { slots: slot..slot + count, values: values.into(), checksums };
        }
        let (index, length) = ((slot - window.slots.start) as usize, self.length as usize);
        let range = index * length..(index + 1) * length;
        let found = checksum(&window.values[range.clone()]).to_le_bytes();
        match found == window.checksums.as_chunks().0[index] {
            true => Ok(look(&window.values, range)),
            false => Err(self.damaged()),
        }
    }
}

impl Payload for Pages {
    fn piece(&self, offset: u64, wanted: u64) -> Result<(u64, Bytes)> {
        if let Some(chunks) = &self.stored().chunks {
            return chunks
                .read(offset, |at, out| self.read_at(at, out))?
                .ok_or_else(|| self.damaged());
        }
        let (slot, within) = (offset / self.length, offset % self.length);
        if self.length <= PAGE {
            return Ok((offset - within, self.small_step(slot, |all, range| all.slice(range))?));
        }
        let first = within / PAGE * PAGE;
        let end = (within + wanted.max(1)).next_multiple_of(PAGE).min(first + PAGE * AT_ONCE);
        let mut pages = Pool::shared().sized((end.min(self.length) - first) as usize)?;
        self.read_pages(offset - within + first, &mut pages)?;
        Ok((offset - within + first, pages.freeze()))
    }

    fn read_direct(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let within = offset % self.length;
        let wanted = (out.len() as u64).min(PAGE * AT_ONCE);
        let length = if within + wanted == self.length { wanted } else { wanted / PAGE * PAGE };
        if length == 0 || !within.is_multiple_of(PAGE) || self.stored().chunks.is_some() {
            return Ok(0);
        }
        let out = &mut out[..length as usize];
        match self.length <= NEAR_BYTES {
            true => self.small_step(offset / length, |all, range| out.copy_from_slice(&all[range])),
            false => self.read_pages(offset, out),
        }
        .map(|()| length as usize)
    }

    fn summaries(&self, offset: u64) -> Result<Option<Vec<BlockSummary>>> {
        let Some(rows) = &self.stored().rows else { return Ok(None) };
        let (table, length) = self.segment.index.summaries;
        let range = rows.range((offset / self.length) as usize).filter(|range| range.end <= length);
        let range = range.ok_or_else(|| self.damaged())?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_at(table + range.start, &mut bytes)?;
        rows.read(&bytes).map(Some).ok_or_else(|| self.damaged())
    }

    fn offset_at(&self, offset: u64, step: u64) -> Option<u64> {
        let (stamps, next) = (&self.segment.index.steps, (offset / self.length) as usize + 1);
        let slot = match &self.stored().positions {
            None => find(stamps, next, step, |stamp| stamp.number),
            Some(positions) => find(positions, next, step, |&at| stamps[at as usize].number),
        };
        Some(slot? as u64 * self.length)
    }
}

/// Where a step is among `items`, which is mostly at `guess`.
fn find<T>(items: &[T], guess: usize, step: u64, number: impl Fn(&T) -> u64) -> Option<usize> {
    match items.get(guess).map(&number) == Some(step) {
        true => Some(guess),
        false => items.binary_search_by_key(&step, number).ok(),
    }
}
