//! From blocks of cross-spectra to their averages over bands, without storing the spectra.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};
use pulp::{Simd, WithSimd};

use crate::blocks::Pair;
use crate::inverse::{self, peaks};
use crate::polar::{angle, slope};
use crate::results::scales;
use crate::rows::{Real, Rows, fence};
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector};
use crate::transpose::{Square, Transposer};
use crate::{Error, Plan, Result, Transformed};

/// Where the summaries of [`crate::Results`] go: a row for each pair. An empty slice is not wanted.
pub struct BandResults<'a, T> {
    /// The mean of the power over each band's bins.
    pub power: &'a mut [T],
    /// The mean of the coherence.
    pub coherence: &'a mut [f32],
    /// The angle of the sum of `M`. A mean of angles would be wrong near pi.
    pub phase: &'a mut [f32],
    /// The greatest value of the correlation, which has all frequencies: one a pair.
    pub peak: &'a mut [T],
    /// Its lag, in seconds if `fs` is in Hz.
    pub lag: &'a mut [f32],
}

/// A range of bins, as whole vectors and a weight for each of their lanes.
struct Band {
    vectors: Range<usize>,
    weights: Vec<f32>,
}

impl Band {
    fn new(plan: &Plan, bins: &Range<usize>) -> Result<Self> {
        let frequencies = plan.windows.frequencies();
        if bins.is_empty() || bins.end > frequencies {
            return Err(Error::Band { frequencies });
        }
        let vectors = bins.start / plan.lanes..bins.end.div_ceil(plan.lanes);
        let weight = |bin| if bins.contains(&bin) { (bins.len() as f32).recip() } else { 0.0 };
        let weights = (vectors.start * plan.lanes..vectors.end * plan.lanes).map(weight).collect();
        Ok(Self { vectors, weights })
    }
}

impl Transformed {
    /// Writes the averages over ranges of `bins` for a group of pairs, at the sampling rate `fs`.
    pub fn write_bands<T: Real>(
        &self,
        group: usize,
        fs: f64,
        bins: &[Range<usize>],
        results: BandResults<'_, T>,
    ) -> Result<()> {
        let (plan, levels) = (&*self.plan, self.levels());
        let (pairs, bands) = (plan.rows(group)?, bins.len());
        let mut sizes = Scratch::new(2 * levels.auto_power.len())?;
        for (sizes, power) in
            sizes.chunks_mut(2 * plan.bins).zip(levels.auto_power.chunks(plan.bins))
        {
            sizes.fill(0.0);
            let powers = power[..plan.windows.frequencies()].chunks(plan.lanes);
            for (vector, (sizes, powers)) in
                sizes.chunks_mut(2 * plan.lanes).zip(powers).enumerate()
            {
                for (lane, &power) in powers.iter().enumerate() {
                    if power >= f32::MIN_POSITIVE {
                        let sides = plan.windows.sides(vector * plan.lanes + lane) as f32;
                        sizes[lane] = power.sqrt().recip();
                        sizes[plan.lanes + lane] = (power * sides).sqrt();
                    }
                }
            }
        }
        let writer = Writer {
            plan,
            fs,
            bands: bins.iter().map(|bins| Band::new(plan, bins)).collect::<Result<_>>()?,
            units: &levels.units,
            sizes: &sizes,
            power: Rows::new("power", results.power, pairs, bands)?,
            coherence: Rows::new("coherence", results.coherence, pairs, bands)?,
            phase: Rows::new("phase", results.phase, pairs, bands)?,
            peak: Rows::new("peak", results.peak, pairs, 1)?,
            lag: Rows::new("lag", results.lag, pairs, 1)?,
        };
        let vectors = if writer.wants_peaks() { plan.all_vectors() } else { plan.vectors_of(bins) };
        self.each_block(group, &vectors, |pairs, spectra| writer.write_block(pairs, spectra))
    }
}

struct Writer<'a, T> {
    plan: &'a Plan,
    fs: f64,
    bands: Vec<Band>,
    units: &'a [f64],
    /// For each channel and vector of bins: `1 / sqrt(M_ii)`, then the one-sided amplitude. Both
    /// are 0 in an empty bin.
    sizes: &'a [f32],
    power: Rows<'a, T>,
    coherence: Rows<'a, f32>,
    phase: Rows<'a, f32>,
    peak: Rows<'a, T>,
    lag: Rows<'a, f32>,
}

impl<T: Real> Writer<'_, T> {
    fn wants_peaks(&self) -> bool {
        self.peak.is_wanted() || self.lag.is_wanted()
    }

    fn write_block(&self, pairs: &[Pair], spectra: &[f32]) -> Result<()> {
        let plan = self.plan;
        let row_len = plan.windows.nfft().max(3 * self.bands.len());
        let mut stage = Scratch::new(plan.lanes * row_len + MAX_LANES)?;
        let mut work = Scratch::new(inverse::work_len(plan))?;
        let spectra = spectra.chunks(plan.lanes * plan.spectrum_len());
        for (pairs, spectra) in pairs.chunks(plan.lanes).zip(spectra) {
            if self.power.is_wanted() || self.coherence.is_wanted() || self.phase.is_wanted() {
                self.write_means(pairs, spectra, &mut stage);
            }
            if self.wants_peaks() {
                self.write_peaks(pairs, spectra, &mut work, &mut stage);
            }
        }
        fence();
        Ok(())
    }

    fn write_means(&self, pairs: &[Pair], spectra: &[f32], stage: &mut [f32]) {
        let (plan, bands) = (self.plan, self.bands.len());
        let (power, stage) = stage.split_at_mut(pairs.len() * bands);
        let (coherence, phase) = stage.split_at_mut(power.len());
        let scales = scales(pairs, self.units, self.fs.recip());
        for (at, band) in self.bands.iter().enumerate() {
            let means =
                plan.instructions.run(Means { plan, pairs, spectra, sizes: self.sizes, band });
            for (n, &scale) in scales[..pairs.len()].iter().enumerate() {
                // As in each bin: a constant channel has no coherence, and a NaN one has nothing.
                let [if_varying, if_finite] =
                    [scale > 0.0, !scale.is_nan()].map(|ok| if ok { 1.0 } else { f32::NAN });
                power[n * bands + at] = means[0][n] * T::early_scale(scale);
                coherence[n * bands + at] = means[1][n].min(1.0) * if_varying;
                phase[n * bands + at] = means[2][n] * if_finite;
            }
        }
        // SAFETY: each row belongs to one block, and `write_block` ends with a fence.
        unsafe {
            self.power.write(pairs, power, &scales);
            self.coherence.write(pairs, coherence, &scales);
            self.phase.write(pairs, phase, &scales);
        }
    }

    fn write_peaks(&self, pairs: &[Pair], spectra: &[f32], work: &mut [f32], stage: &mut [f32]) {
        let nfft = self.plan.windows.nfft();
        let scales = scales(pairs, self.units, (nfft as f64).recip());
        let mut found = peaks(self.plan, spectra, work, stage);
        for ((height, place), &scale) in
            found.heights.iter_mut().zip(&mut found.places).zip(&scales)
        {
            let lag = (f64::from(*place) - (nfft / 2) as f64) / self.fs;
            *height *= T::early_scale(scale);
            *place = if scale > 0.0 { lag as f32 } else { f32::NAN };
        }
        // SAFETY: each row belongs to one block, and `write_block` ends with a fence.
        unsafe {
            self.peak.write(pairs, &found.heights, &scales);
            self.lag.write(pairs, &found.places, &scales);
        }
    }
}

/// The mean power, the mean coherence and the phase in one band, for as many pairs as lanes.
struct Means<'a> {
    plan: &'a Plan,
    pairs: &'a [Pair],
    spectra: &'a [f32],
    sizes: &'a [f32],
    band: &'a Band,
}

impl WithSimd for Means<'_> {
    type Output = [[f32; MAX_LANES]; 3];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let spectra: &[[S::f32s; 2]] = cast_slice(self.spectra);
        let sizes: &[[S::f32s; 2]] = cast_slice(self.sizes);
        let (row_len, Range { start, end }) =
            (self.plan.bins / S::F32_LANES, self.band.vectors.clone());
        let (weights, len) = (&self.band.weights, end - start);
        let zero = Vector::splat(simd, 0.0);

        let mut partial = [Square::<S>::zeroed(); 4];
        for (n, pair) in self.pairs.iter().enumerate() {
            let spectrum = &spectra[n * row_len + start..][..len];
            let first = &sizes[pair.channels[0] * row_len + start..][..len];
            let second = &sizes[pair.channels[1] * row_len + start..][..len];
            let [mut power, mut coherence, mut re_sum, mut im_sum] = [zero; 4];
            for at in 0..len {
                let weight = Vector::load(simd, &weights[at * S::F32_LANES..]);
                let (re, im) = (Vector(simd, spectrum[at][0]), Vector(simd, spectrum[at][1]));
                // Normalised before they are squared, so that weak bins do not underflow.
                let normaliser = Vector(simd, first[at][0]) * Vector(simd, second[at][0]);
                let (x, y) = (re * normaliser, im * normaliser);
                let share = (x * x).plus_product(y, y).sqrt() * weight;
                let size = Vector(simd, first[at][1]) * Vector(simd, second[at][1]);
                (power, coherence) = (power.plus_product(share, size), coherence + share);
                (re_sum, im_sum) =
                    (re_sum.plus_product(re, weight), im_sum.plus_product(im, weight));
            }
            for (square, sum) in partial.iter_mut().zip([power, coherence, re_sum, im_sum]) {
                square[n] = sum.1;
            }
        }

        // Transposed, each pair's lanes add up to a lane of its own.
        let (transposer, mut totals) = (Transposer::new(), [zero; 4]);
        for (total, square) in totals.iter_mut().zip(&partial) {
            for &lanes in &transposer.transpose::<S>(square)[..S::F32_LANES] {
                *total = *total + Vector(simd, lanes);
            }
        }
        let [power, coherence, re, im] = totals;
        let mut means = [[0.0; MAX_LANES]; 3];
        for (out, mean) in means.iter_mut().zip([power, coherence, angle(re, im, slope(re, im))]) {
            mean.store(out);
        }
        means
    }
}
