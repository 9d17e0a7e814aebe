//! Turning complete steps into a launch's next segments.

use std::{path::Path, sync::Arc};

use fluxline_model::{
    Error, Launch, Result, Stamp,
    buffer::Pool,
    frame::MAX_BODY,
    selection::{self, elements},
    summary::BlockSummary,
};

use crate::{
    block::{Block, Payload, Region},
    finishing::{Finisher, Turn},
    gather::gather,
    index::Serials,
    join::join,
    naming::{Part, SegmentName},
    plan::{Array, Entry, Outline, Plan},
    write::{Contents, Sink, Supply, write_file},
};

/// Reading so few bytes costs no more than reading their summary would.
const UNSUMMARISED_BYTES: u64 = 256;

pub struct WholeStep {
    pub stamp: Stamp,
    pub blocks: Blocks,
    /// The writer and serial of each share.
    pub shares: Vec<(u64, u64)>,
}

/// Each rank's, in order of rank.
pub type Payloads = Vec<(u32, Arc<dyn Payload>)>;

pub enum Blocks {
    /// By rank, then by put.
    New(Vec<Block>),
    /// Those of the step before, at the same offsets in these bytes.
    Repeated(Payloads),
}

/// Where one step's values are.
struct Source {
    /// For each entry, its blocks in the last step that was not a repetition.
    blocks: Arc<[Vec<Block>]>,
    /// What a repetition has in place of their payloads.
    payloads: Payloads,
}

/// Where the segments go.
pub struct Destination<'a> {
    pub folder: &'a Path,
    pub launch: &'a Launch,
    pub part: Part,
    /// For a node's part, its ranks.
    pub ranks: &'a [u32],
    /// The most bytes to write a second.
    pub rate: Option<u64>,
    /// Whether only static variables are left of the steps.
    pub remnant: bool,
}

pub struct Sealed {
    pub shares: Vec<Serials>,
    /// Variables whose blocks contradict one another, and how.
    pub conflicts: Vec<(String, Error)>,
}

/// Writes consecutive steps as one segment, or more where the plan cuts them. They are sealed
/// once the `finisher` is done.
pub fn seal(
    to: &Destination,
    plan: &mut Plan,
    steps: Vec<WholeStep>,
    finisher: &mut Finisher,
) -> Result<Sealed> {
    let (mut outlines, mut sources, mut shares) = (Vec::new(), Vec::new(), Vec::new());
    let mut conflicts = Vec::new();
    let (mut entries, mut blocks): (Arc<[_]>, Arc<[_]>) = Default::default();
    for step in steps {
        let payloads = match step.blocks {
            Blocks::Repeated(payloads) => payloads,
            Blocks::New(new) => {
                let joined: (Vec<_>, Vec<_>) =
                    join(new, to.part.rank().is_none(), &mut conflicts).into_iter().unzip();
                (entries, blocks) = (joined.0.into(), joined.1.into());
                Vec::new()
            }
        };
        outlines.push(Outline { stamp: step.stamp, entries: entries.clone() });
        sources.push(Source { blocks: blocks.clone(), payloads });
        shares.push(step.shares);
    }
    let mut first = 0;
    while first < outlines.len() {
        let end = first + plan.cut(&outlines[first..]);
        let steps = outlines[first].stamp.number..=outlines[end - 1].stamp.number;
        let name = SegmentName { steps, part: to.part, remnant: to.remnant };
        let contents = Contents {
            launch: to.launch,
            shares: serial_ranges(shares[first..end].concat()),
            steps: &outlines[first..end],
            ranks: to.ranks,
            rate: to.rate,
        };
        let mut supply = Sources { steps: &sources[first..], rank: to.part.rank().unwrap_or(0) };
        // A seal that is slow on purpose must not hold up the others.
        let (path, turn) = (to.folder.join(name.to_string()), to.rate.is_none().then(Turn::wait));
        finisher.start(write_file(&path, contents, plan, &mut supply)?, turn)?;
        first = end;
    }
    Ok(Sealed { shares: serial_ranges(shares.concat()), conflicts })
}

struct Sources<'a> {
    steps: &'a [Source],
    /// The one that readers ascribe a whole array to, if nothing else is recorded.
    rank: u32,
}

impl Sources<'_> {
    fn steps(&self, array: &Array) -> impl Iterator<Item = &[Block]> {
        array.sources.iter().map(|&(step, entry)| &self.steps[step].blocks[entry][..])
    }

    fn is_summarised(&self, array: &Array) -> bool {
        let rank = array.entry.part.as_ref().map_or(self.rank, |part| part.rank);
        let plain = |blocks: &[Block]| matches!(blocks, [block] if block.region.rank == rank);
        match array.entry.bytes() {
            0 => false,
            bytes => bytes > UNSUMMARISED_BYTES || !self.steps(array).all(plain),
        }
    }
}

impl Supply for Sources<'_> {
    fn block_counts(&self, array: &Array) -> Vec<usize> {
        if self.is_summarised(array) {
            self.steps(array).map(<[_]>::len).collect()
        } else {
            Vec::new()
        }
    }

    fn pour(&mut self, array: &Array, sink: Sink) -> Result<Vec<BlockSummary>> {
        let (summarised, mut summaries) = (self.is_summarised(array), Vec::new());
        let (mut pattern, mut repeated) = (&[][..], Vec::new());
        for (blocks, &(step, _)) in self.steps(array).zip(&array.sources) {
            let payloads = &self.steps[step].payloads;
            if !payloads.is_empty() {
                if !std::ptr::eq(pattern, blocks) {
                    (pattern, repeated) = (blocks, blocks.to_vec());
                }
                for block in &mut repeated {
                    let own = payloads.partition_point(|(rank, _)| *rank < block.region.rank);
                    block.payload = payloads[own].1.clone();
                }
            }
            let blocks = if payloads.is_empty() { blocks } else { &repeated };
            match blocks {
                [block] if !summarised => block.pour(&mut *sink)?,
                [block] => summaries.push(block.summarise(&mut *sink)?),
                _ => {
                    pour_joined(&array.entry, blocks, sink)?;
                    for block in blocks {
                        summaries.push(block.summarise(|_| Ok(()))?);
                    }
                }
            }
        }
        for summary in &mut summaries {
            let corner = array.entry.part.iter().flat_map(|part| &part.start);
            summary.start.iter_mut().zip(corner).for_each(|(start, corner)| *start -= corner);
        }
        Ok(summaries)
    }
}

fn pour_joined(entry: &Entry, blocks: &[Block], sink: Sink) -> Result<()> {
    let axes =
        entry.part.as_ref().map_or_else(|| selection::whole(&entry.field.shape), Region::axes);
    let size = entry.field.variable.dtype.size as usize;
    // Each buffer but the last is full, so that all lie aligned in the file.
    let (mut left, mut buffer, mut filled) = (entry.bytes() as usize, None, 0);
    let mut slab_bytes = Vec::new();
    for slab in selection::slabs(axes, ((256 << 10) / size).max(1) as u64) {
        slab_bytes.resize(elements(&slab) as usize * size, 0);
        gather(blocks, &slab, &mut slab_bytes)?;
        let mut bytes = &slab_bytes[..];
        while !bytes.is_empty() {
            let mut open =
                buffer.take().map_or_else(|| Pool::shared().sized(left.min(MAX_BODY)), Ok)?;
            let now = bytes.split_off(..bytes.len().min(open.len() - filled)).unwrap_or_default();
            open[filled..][..now.len()].copy_from_slice(now);
            (filled, left) = (filled + now.len(), left - now.len());
            if filled == open.len() {
                filled = 0;
                sink(open.freeze())?;
            } else {
                buffer = Some(open);
            }
        }
    }
    Ok(())
}

fn serial_ranges(mut shares: Vec<(u64, u64)>) -> Vec<Serials> {
    shares.sort_unstable();
    let runs = shares.chunk_by(|a, b| (a.0, a.1 + 1) == *b);
    runs.map(|run| Serials { writer: run[0].0, first: run[0].1, last: run[run.len() - 1].1 })
        .collect()
}
