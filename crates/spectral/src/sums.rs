//! Running sums of cross-products, for signals too long to hold their transforms, and for averages
//! over chunks.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use crate::blocks::Block;
use crate::forward::{Batch, Levels};
use crate::products::multiply;
use crate::scratch::Scratch;
use crate::workers::Workers;
use crate::{Error, Plan, Result, Signals, Transformed};

/// With few pairs the work is shared out by time, in spans that each have their own sums.
const SPANS_BYTES: usize = 16 << 20;
const MAX_SPANS: usize = 256;
const BATCHES_PER_SPAN: usize = 4;

/// For each of a plan's kinds: each channel's auto-power, then each pair's complex spectrum in the
/// order of the blocks. They are in the units of the signals, which `f64` can hold.
pub struct Sums(Scratch<f64>);

impl Sums {
    pub fn new(plan: &Plan, signals: &dyn Signals, workers: &Workers) -> Result<Self> {
        // The spans do not depend on the number of threads, so neither does the rounding.
        let batches = plan.windows.count().div_ceil(plan.batch);
        let affordable = SPANS_BYTES / plan.sums_bytes().max(1);
        let spans = (batches / BATCHES_PER_SPAN).min(affordable).clamp(1, MAX_SPANS);
        let within_span = if spans >= 4 * workers.count() { &Workers::CALLER } else { workers };

        let len = plan.kinds() * plan.sums_len();
        let mut all = Scratch::new(spans * len)?;
        workers.each(all.chunks_mut(len.max(1)).enumerate(), |(span, sums)| {
            let span = span * batches / spans..(span + 1) * batches / spans;
            sums.fill(0.0);
            add_batches(plan, signals, span, 1.0, within_span, sums)
        })?;
        let (total, others) = all.split_at_mut(len);
        others.chunks(len.max(1)).for_each(|other| add_scaled(total, other, 1.0));
        Ok(Self(all))
    }

    /// Each channel's unit is the amplitude of its strongest bin.
    pub fn levels(&self, plan: &Plan, kind: usize) -> Result<Levels> {
        let mut auto_power = Scratch::new(plan.channels.len() * plan.bins)?;
        let mut units = Vec::new();
        let channels = self.0[kind * plan.sums_len()..].chunks(plan.bins);
        for (sums, out) in channels.zip(auto_power.chunks_mut(plan.bins)) {
            let peak = sums.iter().copied().fold(0.0, f64::max);
            let peak = if sums.iter().all(|sum| sum.is_finite()) { peak } else { f64::NAN };
            round_in_units(sums, peak, out);
            units.push(peak.sqrt());
        }
        Ok(Levels { units, auto_power })
    }

    /// Fills `spectra` with those of `block`, in `units`.
    pub fn read(
        &self,
        plan: &Plan,
        kind: usize,
        block: &Block,
        units: &[f64],
        spectra: &mut [f32],
    ) {
        let len = plan.spectrum_len();
        let cross_sums = kind * plan.sums_len() + plan.channels.len() * plan.bins;
        let rows = self.0[cross_sums + block.start * len..].chunks(len);
        for (pair, (sums, out)) in block.pairs.iter().zip(rows.zip(spectra.chunks_mut(len))) {
            round_in_units(sums, pair.unit(units), out);
        }
    }
}

/// The mean over all the windows of several chunks, which come one at a time.
#[derive(Default)]
pub struct Average {
    /// With the plan of the first chunk.
    sums: Option<(Arc<Plan>, Sums)>,
    windows: usize,
}

impl Average {
    /// The chunks' plans may differ in the number of windows, and in nothing else.
    pub fn add(
        &mut self,
        plan: &Arc<Plan>,
        signals: &dyn Signals,
        threads: Option<NonZeroUsize>,
    ) -> Result<()> {
        let (first, Sums(sums)) = match &mut self.sums {
            Some(sums) => sums,
            empty => {
                let mut zeros = Scratch::new(plan.kinds() * plan.sums_len())?;
                zeros.fill(0.0);
                empty.insert((plan.clone(), Sums(zeros)))
            }
        };
        let form = |plan: &Plan| (plan.windows.nfft(), plan.kinds(), plan.sums_len());
        if form(first) != form(plan) {
            return Err(Error::Average);
        }
        let windows = plan.windows.count();
        self.windows += windows;
        let batches = 0..windows.div_ceil(plan.batch);
        add_batches(plan, signals, batches, windows as f64, &plan.workers(threads), sums)
    }

    pub fn finish(self, threads: Option<NonZeroUsize>) -> Result<Transformed> {
        let (plan, mut sums) = self.sums.ok_or(Error::Average)?;
        let share = (self.windows as f64).recip();
        sums.0.iter_mut().for_each(|sum| *sum *= share);
        Transformed::summed(&plan, sums, plan.workers(threads))
    }
}

fn add_batches(
    plan: &Plan,
    signals: &dyn Signals,
    batches: Range<usize>,
    weight: f64,
    workers: &Workers,
    sums: &mut [f64],
) -> Result<()> {
    let (transform_sums, phasor_sums) = sums.split_at_mut(plan.sums_len());
    for start in batches.map(|batch| batch * plan.batch) {
        let windows = start..plan.windows.count().min(start + plan.batch);
        let batch = Batch::new(plan, signals, windows.clone(), workers)?;
        add_batch(plan, &batch, weight, workers, transform_sums)?;
        if plan.has_phasors {
            let phasors = batch.phasors(plan, windows.len(), workers)?;
            add_batch(plan, &phasors, weight, workers, phasor_sums)?;
        }
    }
    Ok(())
}

fn add_batch(
    plan: &Plan,
    batch: &Batch,
    weight: f64,
    workers: &Workers,
    sums: &mut [f64],
) -> Result<()> {
    let (auto_sums, mut rest) = sums.split_at_mut(plan.channels.len() * plan.bins);
    let Levels { units, auto_power } = &batch.levels;
    let channels = auto_sums.chunks_mut(plan.bins).zip(auto_power.chunks(plan.bins));
    for ((sum, power), unit) in channels.zip(units) {
        add_scaled(sum, power, weight * unit * unit);
    }
    let tasks = plan.blocks.iter().map_while(|block| {
        Some((block, rest.split_off_mut(..block.pairs.len() * plan.spectrum_len())?))
    });
    workers.each(tasks, |(block, sums)| add_block(plan, batch, block, weight, sums))
}

fn add_block(
    plan: &Plan,
    batch: &Batch,
    block: &Block,
    weight: f64,
    sums: &mut [f64],
) -> Result<()> {
    let len = plan.spectrum_len();
    let mut spectra = Scratch::new(sums.len())?;
    multiply(plan, batch, block, &plan.all_vectors(), &mut spectra);
    let rows = sums.chunks_mut(len).zip(spectra.chunks(len));
    for (pair, (sum, spectrum)) in block.pairs.iter().zip(rows) {
        add_scaled(sum, spectrum, weight * pair.unit(&batch.levels.units));
    }
    Ok(())
}

fn add_scaled<T: Copy + Into<f64>>(sums: &mut [f64], values: &[T], scale: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += value.into() * scale);
}

fn round_in_units(sums: &[f64], unit: f64, out: &mut [f32]) {
    let scale = unit.max(f64::MIN_POSITIVE).recip();
    out.iter_mut().zip(sums).for_each(|(out, sum)| *out = (sum * scale) as f32);
}
