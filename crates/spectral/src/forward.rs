//! From samples to the transforms of their windows.
//!
//! The arithmetic is in `f64`, because an `f32` transform buries weak bins in the rounding of
//! strong ones. Rounding its *result* to `f32` is harmless: each bin keeps its own seven digits.
//!
//! Two windows `a` and `b` share one complex transform, `Z = FFT(a + ib)`, and need no separating:
//! `Z[k]` and `conj Z[-k]` are an orthogonal mix of `A[k]` and `B[k]`, so they give the same sums
//! of cross-products, doubled.
//!
//! Bin 0 and Nyquist are real, so Nyquist travels as the imaginary part of bin 0. For a power of
//! two that saves a whole vector.

use std::f64::consts::{SQRT_2, TAU};
use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use pulp::{Simd, WithSimd};
use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use crate::products::run_len;
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector, prefetch};
use crate::workers::Workers;
use crate::{Plan, Result, Signals, Windows};

/// One vector of frequencies of two windows: both real parts, then both imaginary parts.
pub type Couple<S> = [<S as Simd>::f32s; 4];

pub struct Forward {
    fft: Arc<dyn Fft<f64>>,
    /// Periodic Hann, scaled so that the sum of products over all couples is `M / sum(w^2)`.
    taper: Vec<f64>,
}

impl Forward {
    pub fn new(windows: Windows) -> Self {
        let nfft = windows.nfft();
        let hann = |n| 0.5 - 0.5 * (TAU * n as f64 / nfft as f64).cos();
        let mut taper: Vec<f64> = if nfft == 1 { vec![1.0] } else { (0..nfft).map(hann).collect() };
        let energy: f64 = taper.iter().map(|w| w * w).sum();
        let norm = (2.0 * windows.count() as f64 * energy).sqrt();
        taper.iter_mut().for_each(|w| *w /= norm);
        Self { fft: FftPlanner::new().plan_fft_forward(nfft), taper }
    }
}

/// The size of each channel, in units of its own that keep it well inside the range of `f32`.
pub struct Levels {
    /// What 1 stands for: 0 if the channel is constant, and NaN if a sample is not finite.
    pub units: Vec<f64>,
    /// Indexed by channel and bin.
    pub auto_power: Scratch<f32>,
}

/// The transforms of some windows of every channel, in the units of `levels`.
pub struct Batch {
    /// [`Couple`]s, indexed by channel, vector of frequencies and time.
    pub transforms: Scratch<f32>,
    pub couples: usize,
    /// The couples from one channel to the next.
    pub stride: usize,
    pub levels: Levels,
}

impl Batch {
    pub fn new(
        plan: &Plan,
        signals: &dyn Signals,
        windows: Range<usize>,
        workers: &Workers,
    ) -> Result<Self> {
        let channels = plan.channels.len();
        let couples = windows.len().div_ceil(2);
        let stride = channel_stride(plan, couples);
        let channel_len = stride * 4 * plan.lanes;
        let mut transforms = Scratch::new(channels * channel_len)?;
        let mut auto_power = Scratch::new(channels * plan.bins)?;
        let mut units = vec![0.0; channels];

        let span = plan.windows.samples(&windows);
        let outputs = transforms.chunks_mut(channel_len).zip(auto_power.chunks_mut(plan.bins));
        let tasks = plan.channels.iter().zip(&mut units).zip(outputs);
        workers.each(tasks, |((&channel, unit), (transforms, auto_power))| {
            let mut samples = Scratch::new(span.len())?;
            signals.read(channel, span.start, &mut samples);
            let transforms = &mut transforms[..2 * couples * plan.transform_len()];
            let kernel = Transform { plan, samples: &samples, transforms, auto_power };
            *unit = plan.instructions.run(kernel)?;
            Ok(())
        })?;
        Ok(Self { transforms, couples, stride, levels: Levels { units, auto_power } })
    }
}

/// Leaves a gap, so that the runs of neighbouring channels fall in different sets of the cache.
fn channel_stride(plan: &Plan, couples: usize) -> usize {
    let couples_per_way = 4096 / (4 * plan.lanes * size_of::<f32>());
    let len = plan.vectors * couples;
    if len < 4 * couples_per_way {
        len
    } else {
        len.next_multiple_of(couples_per_way) + run_len(couples)
    }
}

/// Transforms one channel, and returns its unit.
struct Transform<'a> {
    plan: &'a Plan,
    samples: &'a [f64],
    transforms: &'a mut [f32],
    auto_power: &'a mut [f32],
}

impl WithSimd for Transform<'_> {
    type Output = Result<f64>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Result<f64> {
        let Self { plan, samples, transforms, auto_power } = self;
        let Forward { fft, taper } = &plan.forward;
        let nfft = taper.len();
        let transforms: &mut [Couple<S>] = cast_slice_mut(transforms);
        let couples = transforms.len() / plan.vectors;
        let mut work = Scratch::<f64>::new(2 * (nfft + fft.get_inplace_scratch_len()))?;
        let (z, fft_scratch) = cast_slice_mut::<f64, Complex64>(&mut work).split_at_mut(nfft);
        let mut rounded = Rounded::new(nfft)?;

        let [low, high] = extremes(simd, samples);
        let unit = (high / 2.0 - low / 2.0).max(1e-300);
        let mut windows = samples.windows(nfft).step_by(plan.windows.hop());
        let mut couple = 0;
        while let Some(first) = windows.next() {
            let gain = unit.recip();
            // Fetched while the transform runs.
            transforms[couple..].iter().step_by(couples).for_each(|couple| prefetch(couple));
            let (second, second_gain) = windows.next().map_or((first, 0.0), |next| (next, gain));
            let means = [mean(simd, first), mean(simd, second)];
            for (((z, w), a), b) in z.iter_mut().zip(taper).zip(first).zip(second) {
                *z = Complex64::new((a - means[0]) * gain * w, (b - means[1]) * second_gain * w);
            }
            fft.process_with_scratch(z, fft_scratch);
            rounded.fill(z);
            rounded.split(simd, &mut transforms[couple..], couples);
            let nyquist = plan.windows.nyquist().map_or(Complex64::ZERO, |bin| z[bin]);
            for (part, value) in
                transforms[couple].iter_mut().zip([z[0].re, z[0].im, nyquist.re, nyquist.im])
            {
                cast_slice_mut(std::slice::from_mut(part))[0] = (value * SQRT_2) as f32;
            }
            couple += 1;
        }

        sum_squares(simd, plan, transforms, auto_power);
        let total: f32 = auto_power[..plan.windows.frequencies()].iter().sum();
        Ok(if total > 0.0 { unit } else { total.into() })
    }
}

/// The least and the greatest sample.
#[inline(always)]
pub fn extremes<S: Simd>(simd: S, samples: &[f64]) -> [f64; 2] {
    let (vectors, rest) = S::as_simd_f64s(samples);
    let (mut low, mut high) = (simd.splat_f64s(samples[0]), simd.splat_f64s(samples[0]));
    for &vector in vectors {
        (low, high) = (simd.min_f64s(low, vector), simd.max_f64s(high, vector));
    }
    let low = rest.iter().fold(simd.reduce_min_f64s(low), |low, &x| low.min(x));
    let high = rest.iter().fold(simd.reduce_max_f64s(high), |high, &x| high.max(x));
    [low, high]
}

/// Sums differences from the first sample: an offset then costs no digits, and a constant is exact.
#[inline(always)]
pub fn mean<S: Simd>(simd: S, window: &[f64]) -> f64 {
    let (vectors, _) = S::as_simd_f64s(window);
    let (groups, _) = vectors.as_chunks::<4>();
    let first = simd.splat_f64s(window[0]);
    let mut sums = [simd.splat_f64s(0.0); 4];
    for group in groups {
        for (sum, &vector) in sums.iter_mut().zip(group) {
            *sum = simd.add_f64s(*sum, simd.sub_f64s(vector, first));
        }
    }
    let sum = simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
    let rest: f64 = window[groups.len() * 4 * S::F64_LANES..].iter().map(|x| x - window[0]).sum();
    window[0] + (simd.reduce_sum_f64s(sum) + rest) / window.len() as f64
}

/// A transform in `f32`: its real parts, then its imaginary parts, each with margins of a vector.
struct Rounded(Scratch<f32>);

impl Rounded {
    #[inline(always)]
    fn new(nfft: usize) -> Result<Self> {
        let mut parts = Scratch::new(2 * (nfft + 2 * MAX_LANES))?;
        parts.fill(0.0);
        Ok(Self(parts))
    }

    #[inline(always)]
    fn fill(&mut self, z: &[Complex64]) {
        let (re, im) = self.0.split_at_mut(z.len() + 2 * MAX_LANES);
        for ((re, im), z) in re[MAX_LANES..].iter_mut().zip(&mut im[MAX_LANES..]).zip(z) {
            (*re, *im) = (z.re as f32, z.im as f32);
        }
    }

    /// Puts `Z[k]` and `conj Z[-k]`, for `k` above 0, in every `stride`th couple of `out`.
    #[inline(always)]
    fn split<S: Simd>(&self, simd: S, out: &mut [Couple<S>], stride: usize) {
        let (re, im) = self.0.split_at(self.0.len() / 2);
        for (vector, couple) in out.iter_mut().step_by(stride).enumerate() {
            let up = MAX_LANES + vector * S::F32_LANES;
            let down = re.len() - up - (S::F32_LANES - 1);
            *couple = [
                Vector::load(simd, &re[up..]).1,
                Vector::load(simd, &re[down..]).reversed().1,
                Vector::load(simd, &im[up..]).1,
                simd.neg_f32s(Vector::load(simd, &im[down..]).reversed().1),
            ];
        }
    }
}

#[inline(always)]
pub fn sum_squares<S: Simd>(
    simd: S,
    plan: &Plan,
    transforms: &[Couple<S>],
    auto_power: &mut [f32],
) {
    let mut nyquist = [0.0; MAX_LANES];
    auto_power.fill(0.0);
    for (vector, history) in transforms.chunks_exact(transforms.len() / plan.vectors).enumerate() {
        let mut sums = [Vector::splat(simd, 0.0); 4];
        for couple in history {
            for (sum, &part) in sums.iter_mut().zip(couple) {
                *sum = sum.plus_product(Vector(simd, part), Vector(simd, part));
            }
        }
        let (re, im) = (sums[0] + sums[1], sums[2] + sums[3]);
        if vector == 0 {
            (re + im).with_first_of(re).store(auto_power);
            im.store(&mut nyquist);
        } else {
            (re + im).store(&mut auto_power[vector * S::F32_LANES..]);
        }
    }
    if let Some(bin) = plan.windows.nyquist() {
        auto_power[bin] = nyquist[0];
    }
}
