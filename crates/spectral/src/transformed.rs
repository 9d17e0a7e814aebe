//! Channels that have been transformed once, from which any result can be drawn.

use std::num::NonZeroUsize;

use crate::blocks::Pair;
use crate::forward::{Batch, Levels};
use crate::products::multiply;
use crate::scratch::Scratch;
use crate::sums::Sums;
use crate::workers::Workers;
use crate::{Plan, Result, Signals};

/// Amplitudes this far below a channel's peak are the rounding noise of `f64`.
const NOISE_FLOOR: f64 = 1e-12;

pub struct Transformed<'a> {
    pub(crate) plan: &'a Plan,
    workers: Workers,
    state: State,
}

enum State {
    /// Every window's transform. Products are made when they are needed, and never leave the cache.
    Held(Batch),
    Summed(Sums, Levels),
}

impl Plan {
    /// Transforms the channels that the pairs name, on at most `threads` threads.
    ///
    /// `signals` must have the channels and samples that the plan was made for.
    pub fn transform(
        &self,
        signals: &dyn Signals,
        threads: Option<NonZeroUsize>,
    ) -> Result<Transformed<'_>> {
        let workers = if self.is_worth_threads() { Workers::new(threads) } else { Workers::CALLER };
        let state = if self.is_batched() {
            let sums = Sums::new(self, signals, &workers)?;
            let levels = sums.levels(self)?;
            State::Summed(sums, levels)
        } else {
            State::Held(Batch::new(self, signals, 0..self.windows.count(), &workers)?)
        };
        Ok(Transformed { plan: self, workers, state })
    }
}

impl Transformed<'_> {
    /// Whether `f32` holds every pair's power and correlation at the sampling rate `fs`.
    /// It is judged from the channels' own spectra, and errs towards no.
    pub fn fits_f32(&self, fs: f64) -> bool {
        let (plan, levels) = (self.plan, self.levels());
        let channels = levels.auto_power.chunks(plan.bins).zip(&levels.units);
        let (lows, highs): (Vec<f64>, Vec<f64>) = channels
            .map(|(power, &unit)| amplitude_bounds(&power[..plan.windows.frequencies()], unit))
            .unzip();
        let lowest = f64::from(f32::MIN_POSITIVE) * fs.max(plan.windows.nfft() as f64);
        let highest = f64::from(f32::MAX) / 2.0 * (fs / 2.0).min(1.0);
        let mut pairs = plan.blocks.iter().flat_map(|block| &block.pairs);
        !pairs.any(|pair| pair.unit(&lows) < lowest || pair.unit(&highs) > highest)
    }

    pub(crate) fn levels(&self) -> &Levels {
        match &self.state {
            State::Held(batch) => &batch.levels,
            State::Summed(_, levels) => levels,
        }
    }

    /// Calls `visit` for each block, from several threads, with its pairs and their complex spectra
    /// `M / sum(w^2)`, in the units of [`Self::levels`].
    pub(crate) fn each_block(
        &self,
        visit: impl Fn(&[Pair], &[f32]) -> Result<()> + Sync,
    ) -> Result<()> {
        let plan = self.plan;
        self.workers.each(plan.blocks.iter(), |block| {
            let mut spectra = Scratch::new(block.pairs.len() * plan.spectrum_len())?;
            match &self.state {
                State::Held(batch) => multiply(plan, batch, block, &mut spectra),
                State::Summed(sums, levels) => sums.read(plan, block, &levels.units, &mut spectra),
            }
            visit(&block.pairs, &spectra)
        })
    }
}

/// Bounds on a channel's amplitudes and on its unit. NaN, which fails no test, if it has none.
fn amplitude_bounds(power: &[f32], unit: f64) -> (f64, f64) {
    if unit == 0.0 {
        return (f64::NAN, f64::NAN);
    }
    // Positive floats are ordered like their bits, and integers vectorise.
    let bits = power.iter().map(|power| power.to_bits() as i32);
    let (low, high) = bits.fold((i32::MAX, 0), |(low, high), x| (low.min(x), high.max(x)));
    let [low, high] = [low, high].map(|bits| f64::from(f32::from_bits(bits as u32)).sqrt());
    (unit * low.max(NOISE_FLOOR * high).min(1.0), unit * high.max(1.0))
}
