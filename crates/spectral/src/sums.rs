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

/// In the units of the signals, which `f64` can hold.
pub struct Sums {
    /// For each block, a complex spectrum for each of its pairs.
    cross: Vec<Vec<f64>>,
    /// Indexed by channel and bin.
    auto_power: Vec<f64>,
}

impl Sums {
    pub fn new(plan: &Plan, signals: &dyn Signals, workers: &Workers) -> Result<Self> {
        // The spans do not depend on the number of threads, so neither does the rounding.
        let batches = plan.windows.count().div_ceil(plan.batch);
        let affordable = SPANS_BYTES / plan.sums_bytes().max(1);
        let spans = (batches / BATCHES_PER_SPAN).min(affordable).clamp(1, MAX_SPANS);
        let within_span = if spans >= 4 * workers.count() { &Workers::CALLER } else { workers };

        let mut total = Self::zeroed(plan)?;
        let mut others = (1..spans).map(|_| Self::zeroed(plan)).collect::<Result<Vec<_>>>()?;
        workers.each(
            std::iter::once(&mut total).chain(&mut others).enumerate(),
            |(span, sums)| {
                let span = span * batches / spans..(span + 1) * batches / spans;
                sums.add_batches(plan, signals, span, within_span)
            },
        )?;
        for other in &others {
            add_scaled(&mut total.auto_power, &other.auto_power, 1.0);
            total.cross.iter_mut().zip(&other.cross).for_each(|(a, b)| add_scaled(a, b, 1.0));
        }
        Ok(total)
    }

    fn zeroed(plan: &Plan) -> Result<Self> {
        let zeros = |len| {
            let error = crate::Error::Memory { bytes: plan.sums_bytes() };
            bytemuck::allocation::try_zeroed_vec(len).map_err(|()| error)
        };
        let cross = plan.blocks.iter().map(|block| zeros(block.pairs.len() * plan.spectrum_len()));
        let auto_power = zeros(plan.channels.len() * plan.bins)?;
        Ok(Self { cross: cross.collect::<Result<_>>()?, auto_power })
    }

    fn add_batches(
        &mut self,
        plan: &Plan,
        signals: &dyn Signals,
        batches: Range<usize>,
        workers: &Workers,
    ) -> Result<()> {
        for start in batches.map(|batch| batch * plan.batch) {
            let windows = start..plan.windows.count().min(start + plan.batch);
            let batch = Batch::new(plan, signals, windows, workers)?;
            let Levels { units, auto_power } = &batch.levels;
            let channels = self.auto_power.chunks_mut(plan.bins).zip(auto_power.chunks(plan.bins));
            for ((sum, power), unit) in channels.zip(units) {
                add_scaled(sum, power, unit * unit);
            }
            workers.each(plan.blocks.iter().zip(&mut self.cross), |(block, sums)| {
                add_block(plan, &batch, block, sums)
            })?;
        }
        Ok(())
    }

    /// Each channel's unit is the amplitude of its strongest bin.
    pub fn levels(&self, plan: &Plan) -> Result<Levels> {
        let mut auto_power = Scratch::new(self.auto_power.len())?;
        let mut units = Vec::new();
        for (sums, out) in self.auto_power.chunks(plan.bins).zip(auto_power.chunks_mut(plan.bins)) {
            let peak = sums.iter().copied().fold(0.0, f64::max);
            let peak = if sums.iter().all(|sum| sum.is_finite()) { peak } else { f64::NAN };
            round_in_units(sums, peak, out);
            units.push(peak.sqrt());
        }
        Ok(Levels { units, auto_power })
    }

    /// Fills `spectra` with those of block number `block`, in `units`.
    pub fn read(&self, plan: &Plan, block: usize, units: &[f64], spectra: &mut [f32]) {
        let len = plan.spectrum_len();
        let rows = self.cross[block].chunks(len).zip(spectra.chunks_mut(len));
        for (pair, (sums, out)) in plan.blocks[block].pairs.iter().zip(rows) {
            round_in_units(sums, pair.unit(units), out);
        }
    }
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
