//! Channels that have been transformed once, from which any result can be drawn.

use std::num::NonZeroUsize;
use std::sync::Arc;

use crate::blocks::Pair;
use crate::forward::{Batch, Levels};
use crate::products::multiply;
use crate::scratch::Scratch;
use crate::sums::Sums;
use crate::workers::Workers;
use crate::{Plan, Result, Signals};

/// Amplitudes this far below a channel's peak are the rounding noise of `f64`.
const NOISE_FLOOR: f64 = 1e-12;

const TRANSFORMS: usize = 0;
const PHASORS: usize = 1;

#[derive(Clone)]
pub struct Transformed {
    pub(crate) plan: Arc<Plan>,
    workers: Workers,
    state: Arc<State>,
    /// Which of the state's kinds it shows.
    kind: usize,
}

/// Each list has an entry for each of the plan's kinds.
enum State {
    /// Every window's transform. Products are made when they are needed, and never leave the cache.
    Held(Vec<Batch>),
    Summed(Sums, Vec<Levels>),
}

impl Plan {
    /// Transforms the channels that the pairs name, on at most `threads` threads.
    ///
    /// `signals` must have the channels and samples that the plan was made for.
    pub fn transform(
        self: &Arc<Self>,
        signals: &dyn Signals,
        threads: Option<NonZeroUsize>,
    ) -> Result<Transformed> {
        let (workers, windows) = (self.workers(threads), self.windows.count());
        if self.is_batched() {
            return Transformed::summed(self, Sums::new(self, signals, &workers)?, workers);
        }
        let mut batches = vec![Batch::new(self, signals, 0..windows, &workers)?];
        if self.has_phasors {
            batches.push(batches[TRANSFORMS].phasors(self, windows, &workers)?);
        }
        let state = Arc::new(State::Held(batches));
        Ok(Transformed { plan: self.clone(), workers, state, kind: TRANSFORMS })
    }

    pub(crate) fn workers(&self, threads: Option<NonZeroUsize>) -> Workers {
        if self.is_worth_threads() { Workers::new(threads) } else { Workers::CALLER }
    }
}

impl Transformed {
    pub(crate) fn summed(plan: &Arc<Plan>, sums: Sums, workers: Workers) -> Result<Self> {
        let levels =
            (0..plan.kinds()).map(|kind| sums.levels(plan, kind)).collect::<Result<_>>()?;
        let state = Arc::new(State::Summed(sums, levels));
        Ok(Self { plan: plan.clone(), workers, state, kind: TRANSFORMS })
    }

    /// The same windows with each `X` replaced by `X / |X|`, if the plan wanted them. Their
    /// coherence is the phase-locking value.
    pub fn phasors(&self) -> Option<Self> {
        self.plan.has_phasors.then(|| Self { kind: PHASORS, ..self.clone() })
    }

    /// The one-sided power density of each transformed channel, in rising order of channels.
    pub fn auto_spectra(&self, fs: f64) -> Vec<f64> {
        let (windows, levels) = (self.plan.windows, self.levels());
        let mut spectra = Vec::with_capacity(levels.units.len() * windows.frequencies());
        for (power, unit) in levels.auto_power.chunks(self.plan.bins).zip(&levels.units) {
            let bins = power[..windows.frequencies()].iter().enumerate();
            let scale = unit * unit / fs;
            spectra.extend(bins.map(|(bin, &power)| f64::from(power) * windows.sides(bin) * scale));
        }
        spectra
    }

    /// Whether `f32` holds every pair's power and correlation at the sampling rate `fs`.
    /// It is judged from the channels' own spectra, and errs towards no.
    pub fn fits_f32(&self, fs: f64) -> bool {
        let (plan, levels) = (&self.plan, self.levels());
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
        match &*self.state {
            State::Held(batches) => &batches[self.kind].levels,
            State::Summed(_, levels) => &levels[self.kind],
        }
    }

    /// Calls `visit` for each block of a group, from several threads, with its pairs and their
    /// complex spectra `M / sum(w^2)`, in the units of [`Self::levels`]. Beyond the `vectors` of
    /// frequencies that are listed, they may hold anything.
    pub(crate) fn each_block(
        &self,
        group: usize,
        vectors: &[usize],
        visit: impl Fn(&[Pair], &[f32]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (plan, kind) = (&*self.plan, self.kind);
        self.workers.each(plan.blocks.iter().filter(|block| block.group == group), |block| {
            let mut spectra = Scratch::new(block.pairs.len() * plan.spectrum_len())?;
            match &*self.state {
                State::Held(batches) => {
                    multiply(plan, &batches[kind], block, vectors, &mut spectra)
                }
                State::Summed(sums, levels) => {
                    sums.read(plan, kind, block, &levels[kind].units, &mut spectra);
                }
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
