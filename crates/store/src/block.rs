//! Blocks: boxes of a variable's global array, wherever their bytes are kept.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use fluxline_model::{
    Field, Result, fail,
    selection::Axis,
    summary::{BlockSummary, Extremes},
};
use serde::{Deserialize, Serialize};

use crate::naming::Part;

/// Bytes in memory, a spool or a segment. What comes from a disk has passed its checksum.
pub trait Payload: Send + Sync {
    /// A piece that holds the byte at `offset`, and the offset at which that piece begins. The
    /// caller has a use for `wanted` bytes, and may get more or fewer.
    fn piece(&self, offset: u64, wanted: u64) -> Result<(u64, Bytes)>;

    /// Fills a leading part of `out` without going through a piece, and returns its length.
    fn read_direct(&self, _offset: u64, _out: &mut [u8]) -> Result<usize> {
        Ok(0)
    }

    /// If they were recorded, the blocks that were joined into the one at `offset`, with starts
    /// that count from its corner.
    fn summaries(&self, _offset: u64) -> Result<Option<Vec<BlockSummary>>> {
        Ok(None)
    }

    /// Where the block at `offset` lies in a later step, if these bytes hold that too.
    fn offset_at(&self, _offset: u64, _step: u64) -> Option<u64> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Region {
    pub rank: u32,
    pub start: Vec<u64>,
    pub count: Vec<u64>,
    /// Whether its place on the first axis, and that axis's length, still await the other ranks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub appended: bool,
}

impl Region {
    pub fn whole(shape: &[u64]) -> Self {
        Self { rank: 0, start: vec![0; shape.len()], count: shape.to_vec(), appended: false }
    }

    pub fn elements(&self) -> u64 {
        self.count.iter().product()
    }

    /// Selects it from its global array.
    pub fn axes(&self) -> Vec<Axis> {
        let axis = |(&start, &count)| Axis::Range { start, count, step: 1 };
        self.start.iter().zip(&self.count).map(axis).collect()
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

    /// A part's name says whose a block is that makes up its whole variable.
    pub fn ascribe(&mut self, part: Part) {
        self.region.rank = self.region.rank.max(part.rank().unwrap_or(0));
    }

    /// Becomes the same block of a later step, and returns whether its payload has that.
    pub fn advance_to(&mut self, step: u64) -> bool {
        self.payload.offset_at(self.offset, step).map(|offset| self.offset = offset).is_some()
    }

    /// Passes on all its bytes in order, without copying them.
    pub fn pour(&self, mut sink: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
        let (mut offset, end) = (self.offset, self.offset + self.bytes());
        while offset < end {
            let (start, piece) = self.payload.piece(offset, end - offset)?;
            let until = end.min(start + piece.len() as u64);
            sink(piece.slice((offset - start) as usize..(until - start) as usize))?;
            offset = until;
        }
        Ok(())
    }

    /// As [`Self::pour`], and summarises the bytes while they are in the cache.
    pub fn summarise(&self, mut sink: impl FnMut(Bytes) -> Result<()>) -> Result<BlockSummary> {
        let mut extremes = Extremes::NONE;
        self.pour(|bytes| {
            extremes.add(self.field.variable.dtype, &bytes);
            sink(bytes)
        })?;
        let Region { rank, start, count, .. } = self.region.clone();
        Ok(BlockSummary { rank, start, count, extremes })
    }

    /// The blocks that ranks put to make this one. Values are read only if no record was kept.
    pub fn summaries(&self) -> Result<Vec<BlockSummary>> {
        let Some(mut recorded) = self.payload.summaries(self.offset)? else {
            let own = (self.region.elements() > 0).then(|| self.summarise(|_| Ok(())));
            return own.into_iter().collect();
        };
        for summary in &mut recorded {
            summary.start.iter_mut().zip(&self.region.start).for_each(|(own, base)| *own += base);
        }
        Ok(recorded)
    }
}

/// Puts appended blocks one after another, by rank, and checks that the blocks of one variable at
/// one step describe one array. After an error they are as they were.
pub fn arrange(blocks: &mut [Block]) -> Result<()> {
    let appended = blocks.first().is_some_and(|block| block.region.appended);
    check_kinds(blocks)?;
    if !appended {
        return check_overlap(blocks);
    }
    let mut shape = blocks[0].field.shape.clone();
    shape[0] = blocks.iter().fold(0_u64, |sum, block| sum.saturating_add(block.region.count[0]));
    blocks[0].field.variable.dtype.bytes(&shape)?;
    blocks.sort_by_key(|block| block.region.rank);
    let mut start = 0;
    for Block { field, region, .. } in blocks {
        (field.shape[0], region.start[0], region.appended) = (shape[0], start, false);
        start += region.count[0];
    }
    Ok(())
}

fn check_kinds(blocks: &[Block]) -> Result<()> {
    fn kind(block: &Block) -> impl PartialEq {
        let (Field { variable, shape }, appended) = (&block.field, block.region.appended);
        (variable.dtype, variable.is_static, appended, &shape[usize::from(appended)..])
    }
    let describe = |Block { field, region, .. }: &Block| {
        let verb = if region.appended { "appended to" } else { "put" };
        let timeless = if field.variable.is_static { "static " } else { "" };
        let (dtype, shape) = (field.variable.dtype, &field.shape);
        format!("rank {} {verb} it as {timeless}{dtype} {shape:?}", region.rank)
    };
    match blocks.iter().skip(1).find(|other| kind(other) != kind(&blocks[0])) {
        None => Ok(()),
        Some(other) => {
            fail!(Conflict, "{} but {}; ranks must agree", describe(&blocks[0]), describe(other))
        }
    }
}

fn check_overlap(blocks: &[Block]) -> Result<()> {
    let regions = blocks.iter().map(|block| &block.region);
    let Some(joined) = (blocks.len() > 1).then(|| overlapping_ranks(regions)).flatten() else {
        return Ok(());
    };
    // A joined block goes by its lowest rank, which need not be the one at fault.
    let mut originals = Vec::new();
    for block in blocks {
        for BlockSummary { rank, start, count, .. } in block.summaries()? {
            originals.push(Region { rank, start, count, appended: false });
        }
    }
    let [a, b] = overlapping_ranks(originals.iter()).unwrap_or(joined);
    fail!(
        Conflict,
        "the blocks of ranks {a} and {b} overlap; give each its own start=, or put the variable \
         from one rank"
    );
}

fn overlapping_ranks<'a>(regions: impl Iterator<Item = &'a Region>) -> Option<[u32; 2]> {
    let mut regions: Vec<_> = regions.filter(|region| region.elements() > 0).collect();
    // Sweeping along the most finely cut axis leaves the fewest pairs to compare.
    let cuts = |&axis: &usize| regions.iter().map(|r| r.start[axis]).collect::<BTreeSet<_>>().len();
    let axis = (0..regions.first()?.start.len()).max_by_key(cuts);
    let along = |region: &Region| axis.map_or((0, 1), |at| (region.start[at], region.count[at]));
    regions.sort_by_key(|region| along(region).0);
    regions.iter().enumerate().find_map(|(position, region)| {
        let (start, count) = along(region);
        let mut near = regions[position + 1..].iter().take_while(|r| along(r).0 < start + count);
        near.find(|other| region.overlaps(other)).map(|other| [region.rank, other.rank])
    })
}
