//! Everything that depends on the shape of the work and not on the samples.

use std::ops::Range;
use std::sync::Arc;

use crate::blocks::{Block, Pair, blocks, distinct};
use crate::forward::Forward;
use crate::inverse::Inverse;
use crate::simd::InstructionSet;
use crate::{Error, Result, Windows};

/// Transforms up to this size are held whole.
const HELD_BYTES: usize = 32 << 20;
/// More windows than this are not summed in `f32`.
const HELD_WINDOWS: usize = 1024;
/// A batch of this size stays in the cache.
const BATCH_BYTES: usize = 2 << 20;
/// Enough windows to repay a pass over the running sums.
const BATCH_WINDOWS: usize = 128;
/// Values to transform or write, below which waking threads takes longer than it saves.
const THREADED_WORK: usize = 100_000;

/// What a plan must be able to give, from one transform of each channel.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// Lists of pairs, whose results are drawn separately.
    pub groups: &'a [&'a [[usize; 2]]],
    /// Whether [`crate::Transformed::phasors`] is needed.
    pub phasors: bool,
}

/// The windows and the pairs. One plan serves any number of signals, from any thread.
pub struct Plan {
    pub(crate) windows: Windows,
    pub(crate) instructions: InstructionSet,
    pub(crate) lanes: usize,
    /// The frequencies, rounded up to whole vectors. The extra ones hold nothing of use.
    pub(crate) bins: usize,
    /// The vectors in one window's transform, which has no bin of its own for Nyquist.
    pub(crate) vectors: usize,
    /// The channels that some pair names, in order. No other is read.
    pub(crate) channels: Vec<usize>,
    /// The pairs in each group.
    pub(crate) groups: Vec<usize>,
    pub(crate) has_phasors: bool,
    pub(crate) blocks: Vec<Block>,
    /// The windows transformed at a time.
    pub(crate) batch: usize,
    pub(crate) forward: Forward,
    pub(crate) inverse: Inverse,
}

impl Plan {
    /// `pairs` may be in any order, repeat, and pair a channel with itself.
    pub fn new(channels: usize, windows: Windows, pairs: &[[usize; 2]]) -> Result<Arc<Self>> {
        Self::grouped(channels, windows, Wanted { groups: &[pairs], phasors: false })
    }

    pub fn grouped(channels: usize, windows: Windows, wanted: Wanted<'_>) -> Result<Arc<Self>> {
        Self::for_instructions(channels, windows, wanted, InstructionSet::best())
    }

    pub(crate) fn for_instructions(
        channels: usize,
        windows: Windows,
        wanted: Wanted<'_>,
        instructions: InstructionSet,
    ) -> Result<Arc<Self>> {
        let used = distinct(wanted.groups.concat().into_flattened());
        if let Some(&channel) = used.last().filter(|&&channel| channel >= channels) {
            return Err(Error::NoSuchChannel { channel, channels });
        }
        let position = |channel| used.partition_point(|&other| other < channel);
        let shape = block_shape(used.len(), windows.nfft());
        let (mut all_blocks, mut start) = (Vec::new(), 0);
        for (group, pairs) in wanted.groups.iter().enumerate() {
            let numbered = pairs.iter().enumerate();
            let numbered = numbered.map(|(row, pair)| Pair { channels: pair.map(position), row });
            all_blocks.extend(blocks(group, start, numbered.collect(), shape));
            start += pairs.len();
        }

        let lanes = instructions.lanes();
        let mut plan = Self {
            windows,
            instructions,
            lanes,
            bins: windows.frequencies().next_multiple_of(lanes),
            vectors: windows.nfft().div_ceil(2).div_ceil(lanes),
            channels: used,
            groups: wanted.groups.iter().map(|pairs| pairs.len()).collect(),
            has_phasors: wanted.phasors,
            blocks: all_blocks,
            batch: 0,
            forward: Forward::new(windows),
            inverse: Inverse::new(windows.nfft()),
        };
        plan.batch = plan.choose_batch();
        Ok(Arc::new(plan))
    }

    fn choose_batch(&self) -> usize {
        // Running sums are no saving unless they are much smaller than the transforms they replace.
        let windows_in = |bytes: usize| bytes / self.window_bytes().max(1);
        let held = windows_in(HELD_BYTES.max(4 * self.sums_bytes()));
        if self.windows.count() <= held.clamp(2, HELD_WINDOWS) {
            return self.windows.count();
        }
        windows_in(BATCH_BYTES.max(2 * self.sums_bytes())).clamp(2, BATCH_WINDOWS) / 2 * 2
    }

    /// Roughly the memory that a call needs beside its signals and results.
    pub fn working_bytes(&self) -> usize {
        let sums = if self.is_batched() { self.sums_bytes() } else { 0 };
        self.kinds() * self.batch.next_multiple_of(2) * self.window_bytes() + sums
    }

    fn pairs(&self) -> usize {
        self.groups.iter().sum()
    }

    pub(crate) fn rows(&self, group: usize) -> Result<usize> {
        self.groups.get(group).copied().ok_or(Error::NoSuchGroup(group))
    }

    /// Transforms alone, or phasors too.
    pub(crate) fn kinds(&self) -> usize {
        1 + usize::from(self.has_phasors)
    }

    pub(crate) fn all_vectors(&self) -> Vec<usize> {
        (0..self.vectors).collect()
    }

    /// The vectors of a window's transform that hold some of these ranges of bins.
    pub(crate) fn vectors_of(&self, bands: &[Range<usize>]) -> Vec<usize> {
        let vectors =
            bands.iter().flat_map(|bins| bins.start / self.lanes..bins.end.div_ceil(self.lanes));
        let mut vectors = distinct(vectors.collect());
        // Nyquist travels in vector 0.
        if self.windows.nyquist().is_some_and(|bin| vectors.contains(&(bin / self.lanes))) {
            vectors.push(0);
        }
        vectors.retain(|&vector| vector < self.vectors);
        distinct(vectors)
    }

    pub(crate) fn is_batched(&self) -> bool {
        self.batch < self.windows.count()
    }

    pub(crate) fn is_worth_threads(&self) -> bool {
        let transforms = self.channels.len().saturating_mul(self.windows.count()) + self.pairs();
        transforms.saturating_mul(self.windows.nfft()) >= THREADED_WORK
    }

    /// The numbers in one complex spectrum: a vector of real parts, then one of imaginary parts,
    /// and so on up the frequencies.
    pub(crate) fn spectrum_len(&self) -> usize {
        2 * self.bins
    }

    /// The numbers in one window's transform.
    pub(crate) fn transform_len(&self) -> usize {
        2 * self.vectors * self.lanes
    }

    /// The numbers in the running sums of every pair and channel, for one kind.
    pub(crate) fn sums_len(&self) -> usize {
        self.pairs() * self.spectrum_len() + self.channels.len() * self.bins
    }

    pub(crate) fn sums_bytes(&self) -> usize {
        self.kinds() * self.sums_len() * size_of::<f64>()
    }

    fn window_bytes(&self) -> usize {
        self.channels.len() * self.transform_len() * size_of::<f32>()
    }
}

/// Larger blocks read the transforms less often. Smaller ones keep their products in the cache,
/// and give more threads a share.
fn block_shape(channels: usize, nfft: usize) -> [usize; 2] {
    match (channels, nfft) {
        (..48, _) => [6, 8],
        (96.., ..=512) => [24, 12],
        _ => [12, 8],
    }
}
