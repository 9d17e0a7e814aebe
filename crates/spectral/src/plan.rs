//! Everything that depends on the shape of the work and not on the samples.

use crate::blocks::{Block, Pair, blocks, distinct};
use crate::forward::Forward;
use crate::inverse::Inverse;
use crate::simd::InstructionSet;
use crate::{Error, Result, Windows};

/// Transforms up to this size are held whole.
const HELD_BYTES: usize = 32 << 20;
/// More windows than this are not summed in `f32`.
const HELD_WINDOWS: usize = 1024;
/// Enough windows to repay a pass over the running sums, and few enough to stay in the cache.
const BATCH_WINDOWS: usize = 128;
/// Values to transform or write, below which waking threads takes longer than it saves.
const THREADED_WORK: usize = 100_000;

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
    pub(crate) pairs: usize,
    pub(crate) blocks: Vec<Block>,
    /// The windows transformed at a time.
    pub(crate) batch: usize,
    pub(crate) forward: Forward,
    pub(crate) inverse: Inverse,
}

impl Plan {
    /// `pairs` may be in any order, repeat, and pair a channel with itself.
    pub fn new(channels: usize, windows: Windows, pairs: &[[usize; 2]]) -> Result<Self> {
        Self::for_instructions(channels, windows, pairs, InstructionSet::best())
    }

    pub(crate) fn for_instructions(
        channels: usize,
        windows: Windows,
        pairs: &[[usize; 2]],
        instructions: InstructionSet,
    ) -> Result<Self> {
        let used = distinct(pairs.as_flattened().to_vec());
        if let Some(&channel) = used.last().filter(|&&channel| channel >= channels) {
            return Err(Error::NoSuchChannel { channel, channels });
        }
        let position = |channel| used.partition_point(|&other| other < channel);
        let numbered = pairs.iter().enumerate();
        let numbered = numbered.map(|(row, pair)| Pair { channels: pair.map(position), row });
        let blocks = blocks(numbered.collect(), block_shape(windows));

        let lanes = instructions.lanes();
        let mut plan = Self {
            windows,
            instructions,
            lanes,
            bins: windows.frequencies().next_multiple_of(lanes),
            vectors: windows.nfft().div_ceil(2).div_ceil(lanes),
            channels: used,
            pairs: pairs.len(),
            blocks,
            batch: 0,
            forward: Forward::new(windows),
            inverse: Inverse::new(windows.nfft()),
        };
        plan.batch = plan.choose_batch();
        Ok(plan)
    }

    fn choose_batch(&self) -> usize {
        // Holding transforms is no waste while they are smaller than the sums that replace them.
        let affordable = HELD_BYTES.max(self.sums_bytes()) / self.window_bytes().max(1);
        if self.windows.count() <= affordable.clamp(2, HELD_WINDOWS) {
            self.windows.count()
        } else {
            affordable.clamp(2, BATCH_WINDOWS) / 2 * 2
        }
    }

    /// Roughly the memory that a call needs beside its signals and results.
    pub fn working_bytes(&self) -> usize {
        let sums = if self.is_batched() { self.sums_bytes() } else { 0 };
        self.batch.next_multiple_of(2) * self.window_bytes() + sums
    }

    pub(crate) fn is_batched(&self) -> bool {
        self.batch < self.windows.count()
    }

    pub(crate) fn is_worth_threads(&self) -> bool {
        let transforms = self.channels.len().saturating_mul(self.windows.count()) + self.pairs;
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

    pub(crate) fn sums_bytes(&self) -> usize {
        (self.pairs * self.spectrum_len() + self.channels.len() * self.bins) * size_of::<f64>()
    }

    fn window_bytes(&self) -> usize {
        self.channels.len() * self.transform_len() * size_of::<f32>()
    }
}

/// Larger blocks read the transforms less often, but their products must stay in the cache.
fn block_shape(windows: Windows) -> [usize; 2] {
    if let Ok(s) = std::env::var("SHAPE") {
        let (a, b) = s.split_once('x').unwrap();
        return [a.parse().unwrap(), b.parse().unwrap()];
    }
    if windows.nfft() <= 512 || windows.count() > 32 { [12, 12] } else { [6, 8] }
}
