//! Turning complete steps into a launch's next segments.

use std::path::Path;

use fluxline_model::{
    Launch, Result, Stamp,
    buffer::Pool,
    frame::MAX_BODY,
    selection::{self, elements},
};

use parking_lot::{Condvar, Mutex};

use crate::{
    block::{Block, check_agreement},
    gather::gather,
    index::Serials,
    naming::SegmentName,
    plan::{Entry, Outline, Plan},
    write::{Contents, Sink, write_file},
};

pub struct WholeStep {
    pub stamp: Stamp,
    /// By rank, then by put.
    pub blocks: Vec<Block>,
    /// The writer and serial of each share.
    pub shares: Vec<(u64, u64)>,
}

/// Where the segments go: a launch's folder, and the rank if they are its parts.
pub struct Destination<'a> {
    pub folder: &'a Path,
    pub launch: &'a Launch,
    pub rank: Option<u32>,
}

/// A turn to seal. Each seal holds buffers, and a disk gains nothing from more than a few at once.
struct Turn;

static SEALING: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

impl Turn {
    const AT_ONCE: usize = 4;

    fn wait() -> Self {
        let mut sealing = SEALING.0.lock();
        SEALING.1.wait_while(&mut sealing, |sealing| *sealing >= Self::AT_ONCE);
        *sealing += 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *SEALING.0.lock() -= 1;
        SEALING.1.notify_one();
    }
}

/// Writes consecutive steps as one segment, or more where the plan cuts them. Returns their shares.
pub fn seal(to: &Destination, plan: &mut Plan, steps: Vec<WholeStep>) -> Result<Vec<Serials>> {
    let _turn = Turn::wait();
    let (mut outlines, mut sources, mut shares) = (Vec::new(), Vec::new(), Vec::new());
    for step in steps {
        let (entries, blocks): (_, Vec<_>) = join(step.blocks).into_iter().unzip();
        outlines.push(Outline { stamp: step.stamp, entries });
        sources.push(blocks);
        shares.push(step.shares);
    }
    let mut first = 0;
    while first < outlines.len() {
        let end = first + plan.cut(&outlines[first..]);
        let steps = outlines[first].stamp.number..=outlines[end - 1].stamp.number;
        let path = to.folder.join(SegmentName { steps, rank: to.rank }.to_string());
        let shares = serial_ranges(shares[first..end].concat());
        let contents = Contents { launch: to.launch, shares, steps: &outlines[first..end] };
        write_file(&path, contents, plan, |array, sink| {
            let pour = |&(step, entry): &(usize, usize)| match &sources[first + step][entry][..] {
                [block] => block.pour(&mut *sink),
                blocks => pour_joined(blocks, sink),
            };
            array.sources.iter().try_for_each(pour)
        })?;
        first = end;
    }
    Ok(serial_ranges(shares.concat()))
}

/// Blocks that tile their variable become one array. Any others are kept as they came, so that
/// nothing is lost and no stock reader sees zeros in a hole.
fn join(mut blocks: Vec<Block>) -> Vec<(Entry, Vec<Block>)> {
    blocks.sort_by(|a, b| a.field.name().cmp(b.field.name()));
    let mut entries = Vec::new();
    for blocks in blocks.chunk_by(|a, b| a.field.name() == b.field.name()) {
        let field = &blocks[0].field;
        let bytes = blocks.iter().fold(0_u64, |sum, block| sum.saturating_add(block.bytes()));
        if bytes == field.bytes() && check_agreement(blocks).is_ok() {
            entries.push((Entry { field: field.clone(), part: None }, blocks.to_vec()));
            continue;
        }
        entries.extend(blocks.iter().map(|block| {
            let entry = Entry { field: block.field.clone(), part: Some(block.region.clone()) };
            (entry, vec![block.clone()])
        }));
    }
    entries
}

fn pour_joined(blocks: &[Block], sink: Sink) -> Result<()> {
    let field = &blocks[0].field;
    let size = field.variable.dtype.size as usize;
    for slab in selection::slabs(selection::whole(&field.shape), (MAX_BODY / size).max(1) as u64) {
        let mut buffer = Pool::shared().sized(elements(&slab) as usize * size)?;
        gather(blocks, &slab, &mut buffer)?;
        sink(buffer.freeze())?;
    }
    Ok(())
}

fn serial_ranges(mut shares: Vec<(u64, u64)>) -> Vec<Serials> {
    shares.sort_unstable();
    let runs = shares.chunk_by(|a, b| (a.0, a.1 + 1) == *b);
    runs.map(|run| Serials { writer: run[0].0, first: run[0].1, last: run[run.len() - 1].1 })
        .collect()
}
