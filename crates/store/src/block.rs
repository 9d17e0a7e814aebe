//! Blocks: boxes of a variable's global array, wherever their bytes are kept.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use fluxline_model::{Field, Result, fail};
use serde::{Deserialize, Serialize};

/// Bytes in memory, a spool or a segment. What comes from a disk has passed its checksum.
pub trait Payload: Send + Sync {
    /// The piece that holds the byte at `offset`, and the offset at which that piece begins.
    fn piece(&self, offset: u64) -> Result<(u64, Bytes)>;

    /// Fills a leading part of `out` without going through a piece, and returns its length.
    fn read_direct(&self, _offset: u64, _out: &mut [u8]) -> Result<usize> {
        Ok(0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Region {
    pub rank: u32,
    pub start: Vec<u64>,
    pub count: Vec<u64>,
}

impl Region {
    pub fn whole(shape: &[u64]) -> Self {
        Self { rank: 0, start: vec![0; shape.len()], count: shape.to_vec() }
    }

    pub fn elements(&self) -> u64 {
        self.count.iter().product()
    }

    fn overlaps(&self, other: &Self) -> bool {
        (0..self.start.len()).all(|axis| {
            self.start[axis] < other.start[axis] + other.count[axis]
                && other.start[axis] < self.start[axis] + self.count[axis]
        })
    }
}

#[derive(Clone)]
pub struct Block {
    pub field: Field,
    pub region: Region,
    pub payload: Arc<dyn Payload>,
    /// Where the values, in C order, begin in the payload.
    pub offset: u64,
}

impl Block {
    pub fn bytes(&self) -> u64 {
        self.region.elements() * u64::from(self.field.variable.dtype.size)
    }

    /// Passes on all its bytes in order, without copying them.
    pub fn pour(&self, mut sink: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
        let (mut offset, end) = (self.offset, self.offset + self.bytes());
        while offset < end {
            let (start, piece) = self.payload.piece(offset)?;
            let until = end.min(start + piece.len() as u64);
            sink(piece.slice((offset - start) as usize..(until - start) as usize))?;
            offset = until;
        }
        Ok(())
    }
}

/// Checks that the blocks of one variable at one step describe one array.
pub fn check_agreement(blocks: &[Block]) -> Result<()> {
    let [first, others @ ..] = blocks else { return Ok(()) };
    if others.is_empty() {
        return Ok(());
    }
    let kind = |block: &Block| (block.field.variable.dtype, block.field.shape.clone());
    if let Some(other) = others.iter().find(|other| kind(other) != kind(first)) {
        let [(a, a_shape), (b, b_shape)] = [kind(first), kind(other)];
        fail!(
            Conflict,
            "rank {} put it as {a} {a_shape:?} but rank {} as {b} {b_shape:?}; ranks must agree",
            first.region.rank,
            other.region.rank
        );
    }
    let mut regions: Vec<_> = blocks.iter().map(|block| &block.region).collect();
    regions.retain(|region| region.elements() > 0);
    // Sweeping along the most finely cut axis leaves the fewest pairs to compare.
    let cuts = |&axis: &usize| regions.iter().map(|r| r.start[axis]).collect::<BTreeSet<_>>().len();
    let axis = (0..first.field.shape.len()).max_by_key(cuts);
    let along = |region: &Region| axis.map_or((0, 1), |at| (region.start[at], region.count[at]));
    regions.sort_by_key(|region| along(region).0);
    for (position, region) in regions.iter().enumerate() {
        let (start, count) = along(region);
        let mut near = regions[position + 1..].iter().take_while(|r| along(r).0 < start + count);
        if let Some(other) = near.find(|other| region.overlaps(other)) {
            fail!(
                Conflict,
                "the blocks of ranks {} and {} overlap; give each its own start=, or put the \
                 variable from one rank",
                region.rank,
                other.rank
            );
        }
    }
    Ok(())
}
