//! A segment's index: what Fluxline's own readers need, so that they read values without HDF5.

use bytes::Bytes;
use fluxline_model::{Launch, Result, Stamp, fail, record};
use serde::{Deserialize, Serialize};

use crate::{deflate::Chunks, plan::Entry, summaries::Rows};

pub const FORMAT: u32 = 2;
/// Ends a segment, after its index's offset and length, so that readers find that without HDF5.
pub const TRAILER: [u8; 8] = *b"FLXINDEX";
/// Each step of each array is checksummed in pages of this size, so that a slice reads little more
/// than itself.
pub const PAGE: u64 = 32 << 10;

/// Consecutive serials of one writer's shares.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Serials {
    pub writer: u64,
    pub first: u64,
    pub last: u64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredArray {
    pub path: String,
    pub entry: Entry,
    /// Positions among the segment's steps; `None` for all of them.
    pub positions: Option<Vec<u32>>,
    /// Where its values lie in the file: one offset for all steps, or one for each.
    pub offsets: Vec<u64>,
    /// The position of its first page in the table of checksums.
    pub first_page: u64,
    /// Set in place of `offsets` and pages if it is compressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) chunks: Option<Chunks>,
    /// Its blocks in the table of summaries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rows: Option<Rows>,
}

impl StoredArray {
    pub fn pages_per_step(&self) -> u64 {
        if self.chunks.is_some() { 0 } else { self.entry.bytes().div_ceil(PAGE) }
    }

    /// Where its `slot`th step begins in the file.
    pub fn offset(&self, slot: usize) -> u64 {
        let contiguous = || self.offsets[0] + slot as u64 * self.entry.bytes();
        self.offsets.get(slot).copied().unwrap_or_else(contiguous)
    }

    pub fn slots(&self, steps: usize) -> usize {
        self.positions.as_ref().map_or(steps, Vec::len)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub launch: Launch,
    /// Lets a hub recognise frames that are sent again.
    pub shares: Vec<Serials>,
    pub steps: Vec<Stamp>,
    pub arrays: Vec<StoredArray>,
    /// The file offset of the table of checksums, and the pages in it. One more checksum follows
    /// them, of every byte of the file that is neither in the table nor in an array.
    pub checksums: u64,
    pub pages: u64,
    /// The encoded plan, for the launch's next segment.
    pub plan: Bytes,
    /// In a node's part, the ranks that it holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<u32>,
    /// The file offset of the table of summaries, and its length in bytes.
    #[serde(default)]
    pub summaries: (u64, u64),
}

impl Index {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let body = record::encode(self)?;
        Ok([&FORMAT.to_le_bytes()[..], &record::checksum(&body).to_le_bytes(), &body].concat())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (head, body) = bytes.split_at_checked(12).unwrap_or((&[0; 12], &[]));
        if head[4..] != record::checksum(body).to_le_bytes() {
            fail!(Damaged, "its index fails its checksum");
        }
        if !(1..=FORMAT).any(|format| head[..4] == format.to_le_bytes()) {
            fail!(Invalid, "it is from a newer Fluxline; upgrade this one");
        }
        let index: Self = record::decode(body, "index")?;
        for array in &index.arrays {
            let variable = &array.entry.field.variable;
            variable.dtype.validate()?;
            variable.validate_shape(&array.entry.field.shape)?;
            let within = |&position: &u32| (position as usize) < index.steps.len();
            let placed = array.chunks.as_ref().map_or(!array.offsets.is_empty(), Chunks::is_sound);
            if !placed || !array.positions.iter().flatten().all(within) {
                fail!(Damaged, "its index contradicts itself");
            }
        }
        Ok(index)
    }

    /// The ranges of a file of `length` bytes that the last checksum covers.
    pub fn remainder(&self, length: u64) -> Vec<std::ops::Range<u64>> {
        let mut covered = vec![(self.checksums, (self.pages + 1) * 8), self.summaries, (length, 0)];
        for array in &self.arrays {
            if let Some(chunks) = &array.chunks {
                covered.extend(chunks.stored.iter().map(|&(offset, bytes, _)| (offset, bytes)));
                continue;
            }
            let steps_each = (array.slots(self.steps.len()) / array.offsets.len()) as u64;
            covered.extend(array.offsets.iter().map(|&at| (at, steps_each * array.entry.bytes())));
        }
        covered.sort_unstable();
        let mut end = 0;
        let gaps = covered.into_iter().map(|(offset, bytes)| {
            let gap = end..offset;
            end = end.max(offset + bytes);
            gap
        });
        gaps.filter(|gap| !gap.is_empty()).collect()
    }
}
