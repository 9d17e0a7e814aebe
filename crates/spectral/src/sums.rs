//! Running sums of cross-products, for signals too long to hold their transforms.

use std::ops::Range;

use crate::blocks::Block;
use crate::forward::{Batch, Levels};
use crate::products::multiply;
use crate::scratch::Scratch;
use crate::workers::Workers;
use crate::{Plan, Result, Signals};

/// With few pairs the work is shared out by time, in spans that each have their own sums.
const SPANS_BYTES: usize = 16 << 20;
const MAX_SPANS: usize = 256;
const BATCHES_PER_SPAN: usize = 4;

/// Each channel's auto-power, then each pair's complex spectrum in the order of the blocks.
/// They are in the units of the signals, which `f64` can hold.
pub struct Sums(Scratch<f64>);

impl Sums {
    pub fn new(plan: &Plan, signals: &dyn Signals, workers: &Workers) -> Result<Self> {
        // The spans do not depend on the number of threads, so neither does the rounding.
        let batches = plan.windows.count().div_ceil(plan.batch);
        let affordable = SPANS_BYTES / plan.sums_bytes().max(1);
        let spans = (batches / BATCHES_PER_SPAN).min(affordable).clamp(1, MAX_SPANS);
        let within_span = if spans >= 4 * workers.count() { &Workers::CALLER } else { workers };

        let len = plan.sums_len();
        let mut all = Scratch::new(spans * len)?;
        workers.each(all.chunks_mut(len.max(1)).enumerate(), |(span, sums)| {
            let span = span * batches / spans..(span + 1) * batches / spans;
            sum_batches(plan, signals, span, within_span, sums)
        })?;
        let (total, others) = all.split_at_mut(len);
        others.chunks(len.max(1)).for_each(|other| add_scaled(total, other, 1.0));
        Ok(Self(all))
    }

    /// Each channel's unit is the amplitude of its strongest bin.
    pub fn levels(&self, plan: &Plan) -> Result<Levels> {
        let mut auto_power = Scratch::new(plan.channels.len() * plan.bins)?;
        let mut units = Vec::new();
        for (sums, out) in self.0.chunks(plan.bins).zip(auto_power.chunks_mut(plan.bins)) {
            let peak = sums.iter().copied().fold(0.0, f64::max);
            let peak = if sums.iter().all(|sum| sum.is_finite()) { peak } else { f64::NAN };
            round_in_units(sums, peak, out);
            units.push(peak.sqrt());
        }
        Ok(Levels { units, auto_power })
    }

    /// Fills `spectra` with those of `block`, in `units`.
    pub fn read(&self, plan: &Plan, block: &Block, units: &[f64], spectra: &mut [f32]) {
        let len = plan.spectrum_len();
        let sums = &self.0[plan.channels.len() * plan.bins + block.start * len..];
        let rows = sums.chunks(len).zip(spectra.chunks_mut(len));
        for (pair, (sums, out)) in block.pairs.iter().zip(rows) {
            round_in_units(sums, pair.unit(units), out);
        }
    }
}

fn sum_batches(
    plan: &Plan,
    signals: &dyn Signals,
    batches: Range<usize>,
    workers: &Workers,
    sums: &mut [f64],
) -> Result<()> {
    sums.fill(0.0);
    let (auto_sums, cross_sums) = sums.split_at_mut(plan.channels.len() * plan.bins);
    for start in batches.map(|batch| batch * plan.batch) {
        let windows = start..plan.windows.count().min(start + plan.batch);
        let batch = Batch::new(plan, signals, windows, workers)?;
        let Levels { units, auto_power } = &batch.levels;
        let channels = auto_sums.chunks_mut(plan.bins).zip(auto_power.chunks(plan.bins));
        for ((sum, power), unit) in channels.zip(units) {
            add_scaled(sum, power, unit * unit);
        }
        let mut rest = &mut *cross_sums;
        let tasks = plan.blocks.iter().map_while(|block| {
            Some((block, rest.split_off_mut(..block.pairs.len() * plan.spectrum_len())?))
        });
        workers.each(tasks, |(block, sums)| add_block(plan, &batch, block, sums))?;
    }
    Ok(())
}

fn add_block(plan: &Plan, batch: &Batch, block: &Block, sums: &mut [f64]) -> Result<()> {
    let len = plan.spectrum_len();
    let mut spectra = Scratch::new(sums.len())?;
    multiply(plan, batch, block, &mut spectra);
    let rows = sums.chunks_mut(len).zip(spectra.chunks(len));
    for (pair, (sum, spectrum)) in block.pairs.iter().zip(rows) {
        add_scaled(sum, spectrum, pair.unit(&batch.levels.units));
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
