//! From blocks of cross-spectra to power, coherence, phase and correlation.

use bytemuck::cast_slice;
use pulp::{Simd, WithSimd};

use crate::blocks::Pair;
use crate::inverse::{self, correlate};
use crate::polar::{angle, magnitude, slope};
use crate::rows::{Real, Rows, fence};
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector};
use crate::{Plan, Result, Transformed};

/// Where the results go: a row for each pair, of frequencies or of lags. An empty slice is a result
/// that is not wanted.
///
/// `M` is the mean over windows of `X_i conj(X_j)`, and `w` the periodic Hann taper.
pub struct Results<'a, T> {
    /// `|M|` as a one-sided density.
    pub power: &'a mut [T],
    /// `|M_ij| / sqrt(M_ii M_jj)`
    pub coherence: &'a mut [f32],
    /// `arg M`, positive where `i` leads `j`.
    pub phase: &'a mut [f32],
    /// `fftshift(irfft(M)) / sum(w^2)`
    pub correlation: &'a mut [T],
}

impl Transformed {
    /// Writes the four spectra of a group of pairs, at the sampling rate `fs`. See
    /// [`Self::fits_f32`] to choose `T`.
    pub fn write<T: Real>(&self, group: usize, fs: f64, results: Results<'_, T>) -> Result<()> {
        let (plan, levels) = (&*self.plan, self.levels());
        let (pairs, frequencies) = (plan.rows(group)?, plan.windows.frequencies());
        let mut normalisers = Scratch::new(levels.auto_power.len())?;
        for (normaliser, power) in normalisers.iter_mut().zip(levels.auto_power.iter()) {
            *normaliser = power.sqrt().recip();
        }
        let writer = Writer {
            plan,
            fs,
            units: &levels.units,
            normalisers: &normalisers,
            power: Rows::new("power", results.power, pairs, frequencies)?,
            coherence: Rows::new("coherence", results.coherence, pairs, frequencies)?,
            phase: Rows::new("phase", results.phase, pairs, frequencies)?,
            correlation: Rows::new("correlation", results.correlation, pairs, plan.windows.nfft())?,
        };
        self.each_block(group, &plan.all_vectors(), |pairs, spectra| {
            writer.write_block(pairs, spectra)
        })
    }
}

struct Writer<'a, T> {
    plan: &'a Plan,
    fs: f64,
    units: &'a [f64],
    /// `1 / sqrt(M_ii)`, indexed by channel and bin.
    normalisers: &'a [f32],
    power: Rows<'a, T>,
    coherence: Rows<'a, f32>,
    phase: Rows<'a, f32>,
    correlation: Rows<'a, T>,
}

impl<T: Real> Writer<'_, T> {
    fn write_block(&self, pairs: &[Pair], spectra: &[f32]) -> Result<()> {
        let plan = self.plan;
        let group = plan.lanes.min(pairs.len());
        // Room for three rows of frequencies, or one of lags, for each pair of a group.
        let mut stage = Scratch::new(3 * (group * plan.windows.frequencies() + MAX_LANES))?;
        let mut work = Scratch::new(inverse::work_len(plan))?;
        for (pairs, spectra) in pairs.chunks(group).zip(spectra.chunks(group * plan.spectrum_len()))
        {
            if self.power.is_wanted() || self.coherence.is_wanted() || self.phase.is_wanted() {
                self.write_polar(pairs, spectra, &mut stage);
            }
            if self.correlation.is_wanted() {
                self.write_correlation(pairs, spectra, &mut work, &mut stage);
            }
        }
        fence();
        Ok(())
    }

    fn write_polar(&self, pairs: &[Pair], spectra: &[f32], stage: &mut [f32]) {
        let plan = self.plan;
        let (power, stage) = stage.split_at_mut(stage.len() / 3);
        let (coherence, phase) = stage.split_at_mut(power.len());
        let scales = scales(pairs, self.units, 2.0 / self.fs);
        for (n, (pair, spectrum)) in
            pairs.iter().zip(spectra.chunks(plan.spectrum_len())).enumerate()
        {
            // Each row spills a little onto the next, which then overwrites it.
            let start = n * plan.windows.frequencies();
            let row = start..start + plan.bins;
            plan.instructions.run(PolarRow {
                spectrum,
                normalisers: pair.channels.map(|c| &self.normalisers[c * plan.bins..][..plan.bins]),
                scale: T::early_scale(scales[n]),
                power: &mut power[row.clone()],
                coherence: &mut coherence[row.clone()],
                phase: &mut phase[row.clone()],
            });
            // These have no negative twin to fold in.
            for bin in [0].into_iter().chain(plan.windows.nyquist()) {
                power[start + bin] /= 2.0;
            }
            if scales[n].is_nan() {
                for rows in [&mut *power, coherence, phase] {
                    rows[row.clone()].fill(f32::NAN);
                }
            }
        }
        // SAFETY: each row belongs to one block, and `write_block` ends with a fence.
        unsafe {
            self.power.write(pairs, power, &scales);
            self.coherence.write(pairs, coherence, &scales);
            self.phase.write(pairs, phase, &scales);
        }
    }

    fn write_correlation(
        &self,
        pairs: &[Pair],
        spectra: &[f32],
        work: &mut [f32],
        stage: &mut [f32],
    ) {
        let scales = scales(pairs, self.units, (self.plan.windows.nfft() as f64).recip());
        correlate(self.plan, spectra, &scales.map(T::early_scale)[..pairs.len()], work, stage);
        // SAFETY: each row belongs to one block, and `write_block` ends with a fence.
        unsafe { self.correlation.write(pairs, stage, &scales) };
    }
}

/// `factor` times the unit of each pair, for as many pairs as there are lanes.
pub fn scales(pairs: &[Pair], units: &[f64], factor: f64) -> [f64; MAX_LANES] {
    std::array::from_fn(|n| pairs.get(n).map_or(0.0, |pair| pair.unit(units) * factor))
}

/// The power, coherence and phase of one pair.
struct PolarRow<'a> {
    spectrum: &'a [f32],
    normalisers: [&'a [f32]; 2],
    scale: f32,
    power: &'a mut [f32],
    coherence: &'a mut [f32],
    phase: &'a mut [f32],
}

impl WithSimd for PolarRow<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let spectrum: &[[S::f32s; 2]] = cast_slice(self.spectrum);
        let len = spectrum.len();
        let first = &S::as_simd_f32s(self.normalisers[0]).0[..len];
        let second = &S::as_simd_f32s(self.normalisers[1]).0[..len];
        let power = &mut S::as_mut_simd_f32s(self.power).0[..len];
        let coherence = &mut S::as_mut_simd_f32s(self.coherence).0[..len];
        let phase = &mut S::as_mut_simd_f32s(self.phase).0[..len];
        let (scale, one) = (Vector::splat(simd, self.scale), Vector::splat(simd, 1.0));
        // Three short loops: in a single one the CPU waits on a long chain of dependent steps.
        for (n, &[re, im]) in spectrum.iter().enumerate() {
            phase[n] = slope(Vector(simd, re), Vector(simd, im)).1;
        }
        for (n, &[re, im]) in spectrum.iter().enumerate() {
            let magnitude = magnitude(Vector(simd, re), Vector(simd, im), Vector(simd, phase[n]));
            let ratio = magnitude * (Vector(simd, first[n]) * Vector(simd, second[n]));
            power[n] = (magnitude * scale).1;
            // Rounding can pass 1. Unlike `min`, this keeps the NaN of an empty bin.
            coherence[n] = one.if_below(ratio, one, ratio).1;
        }
        for (n, &[re, im]) in spectrum.iter().enumerate() {
            phase[n] = angle(Vector(simd, re), Vector(simd, im), Vector(simd, phase[n])).1;
        }
    }
}
