//! From cross-spectra to correlations, with lag 0 in the middle.

use std::sync::Arc;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};
use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use crate::Plan;
use crate::lane_fft::LaneFft;
use crate::simd::{MAX_LANES, Vector};
use crate::transpose::{Square, Transposer};

/// Shorter rows are less than a vector, and longer ones overflow the cache when side by side.
const SIDE_BY_SIDE: std::ops::RangeInclusive<usize> = MAX_LANES..=16_384;

pub enum Inverse {
    /// A pair in each lane. `positions` says where the transform leaves each lag.
    SideBySide { fft: LaneFft, positions: Vec<u32> },
    /// Any length: one pair as the real part of a complex transform, and one as the imaginary part.
    TwoByTwo(Arc<dyn Fft<f32>>),
}

impl Inverse {
    pub fn new(nfft: usize) -> Self {
        match SIDE_BY_SIDE.contains(&nfft).then(|| LaneFft::new(nfft)).flatten() {
            Some(fft) => {
                let lags = 0..nfft.next_multiple_of(MAX_LANES);
                let positions = lags.map(|n| fft.position((n + nfft / 2) % nfft) as u32).collect();
                Self::SideBySide { fft, positions }
            }
            None => Self::TwoByTwo(FftPlanner::new().plan_fft_inverse(nfft)),
        }
    }
}

/// The length of `work` that [`correlate`] needs.
pub fn work_len(plan: &Plan) -> usize {
    match &plan.inverse {
        Inverse::SideBySide { .. } => plan.spectrum_len() * plan.lanes,
        Inverse::TwoByTwo(fft) => {
            2 * (plan.spectrum_len() + fft.len() + fft.get_inplace_scratch_len())
        }
    }
}

/// Writes a row of `scale * nfft * fftshift(irfft(spectrum))` to `out` for each of `spectra`.
///
/// There are at most as many spectra as lanes. `out` needs room for a vector after the last row.
pub fn correlate(plan: &Plan, spectra: &[f32], scales: &[f32], work: &mut [f32], out: &mut [f32]) {
    plan.instructions.run(Correlate { plan, spectra, scales, work, out });
}

struct Correlate<'a> {
    plan: &'a Plan,
    spectra: &'a [f32],
    scales: &'a [f32],
    work: &'a mut [f32],
    out: &'a mut [f32],
}

impl WithSimd for Correlate<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match &self.plan.inverse {
            Inverse::SideBySide { fft, positions } => self.side_by_side(simd, fft, positions),
            Inverse::TwoByTwo(fft) => self.two_by_two(simd, fft.as_ref()),
        }
    }
}

impl Correlate<'_> {
    #[inline(always)]
    fn side_by_side<S: Simd>(self, simd: S, fft: &LaneFft, positions: &[u32]) {
        let Self { plan, spectra, scales, work, out } = self;
        let (lanes, nfft, pairs) = (S::F32_LANES, plan.windows.nfft(), scales.len());
        let work = invert_in_lanes(simd, plan, fft, spectra, work);
        let transposer = Transposer::new();
        let mut square = Square::<S>::zeroed();

        let scale = Vector(simd, simd.partial_load_f32s(scales));
        // Backwards, so that a row's last vector spills only onto values not yet written.
        for start in (0..nfft).step_by(lanes).rev() {
            let positions = &positions[start..][..lanes];
            for lane in 0..lanes {
                square[lane] = (Vector(simd, work[positions[lane] as usize]) * scale).1;
            }
            let lags = transposer.transpose::<S>(&square);
            for (pair, &lags) in lags[..lanes].iter().enumerate() {
                if pair < pairs {
                    Vector(simd, lags).store(&mut out[pair * nfft + start..]);
                }
            }
        }
    }

    #[inline(always)]
    fn two_by_two<S: Simd>(self, simd: S, fft: &dyn Fft<f32>) {
        let Self { plan, spectra, scales, work, out } = self;
        let (nfft, len) = (plan.windows.nfft(), plan.spectrum_len());
        let (first, work) = work.split_at_mut(len);
        let (second, work) = work.split_at_mut(len);
        let (z, fft_scratch) = cast_slice_mut::<f32, Complex32>(work).split_at_mut(nfft);
        let frequencies = plan.windows.frequencies();

        let rows = spectra.chunks(2 * len).zip(out[..scales.len() * nfft].chunks_mut(2 * nfft));
        for ((spectra, out), scales) in rows.zip(scales.chunks(2)) {
            // A last pair without a partner goes with itself.
            let norms = [
                normalise(simd, &spectra[..len], first),
                normalise(simd, &spectra[spectra.len() - len..], second),
            ];
            let (a_re, a_im) = (&first[..frequencies], &first[plan.bins..][..frequencies]);
            let (b_re, b_im) = (&second[..frequencies], &second[plan.bins..][..frequencies]);
            let bins = a_re.iter().zip(a_im).zip(b_re.iter().zip(b_im));
            let (rising, falling) = z.split_at_mut(frequencies);
            for (z, ((a_re, a_im), (b_re, b_im))) in rising.iter_mut().zip(bins.clone()) {
                *z = Complex32::new(a_re - b_im, a_im + b_re);
            }
            for (z, ((a_re, a_im), (b_re, b_im))) in falling.iter_mut().rev().zip(bins.skip(1)) {
                *z = Complex32::new(a_re + b_im, b_re - a_im);
            }
            fft.process_with_scratch(z, fft_scratch);

            let (positive, negative) = z.split_at(nfft.div_ceil(2));
            for (part, out) in out.chunks_mut(nfft).enumerate() {
                let (before, after) = out.split_at_mut(nfft / 2);
                for (out, lags) in [(before, negative), (after, positive)] {
                    for (out, lag) in out.iter_mut().zip(lags) {
                        *out = if part == 0 { lag.re } else { lag.im } * norms[part] * scales[part];
                    }
                }
            }
        }
    }
}

/// Transforms a spectrum in each lane. The lags are at the plan's `positions` in the result.
#[inline(always)]
fn invert_in_lanes<'a, S: Simd>(
    simd: S,
    plan: &Plan,
    fft: &LaneFft,
    spectra: &[f32],
    work: &'a mut [f32],
) -> &'a [S::f32s] {
    let (lanes, pairs) = (S::F32_LANES, spectra.len() / plan.spectrum_len());
    let spectra: &[S::f32s] = cast_slice(spectra);
    let work: &mut [S::f32s] = cast_slice_mut(work);
    let transposer = Transposer::new();
    let mut square = Square::<S>::zeroed();

    // The last pair stands in for the missing ones.
    let len = plan.spectrum_len() / lanes;
    let mut rows = [spectra; MAX_LANES];
    for (lane, row) in rows[..lanes].iter_mut().enumerate() {
        *row = &spectra[lane.min(pairs - 1) * len..][..len];
    }
    for index in 0..len {
        for lane in 0..lanes {
            square[lane] = rows[lane][index];
        }
        let bins = transposer.transpose::<S>(&square);
        let points = &mut work[index / 2 * 2 * lanes + index % 2..][..2 * lanes - 1];
        for lane in 0..lanes {
            points[2 * lane] = bins[lane];
        }
    }

    fft.run(simd, cast_slice_mut(work));
    work
}

/// The greatest value of some rows that [`correlate`] would write, and where in its row each is.
#[derive(Default)]
pub struct Peaks {
    pub heights: [f32; MAX_LANES],
    pub places: [f32; MAX_LANES],
}

/// The peaks of the correlations of `spectra`, unscaled. `stage` needs room for their rows.
pub fn peaks(plan: &Plan, spectra: &[f32], work: &mut [f32], stage: &mut [f32]) -> Peaks {
    if let Inverse::SideBySide { fft, positions } = &plan.inverse {
        return plan.instructions.run(FindPeaks { plan, fft, positions, spectra, work });
    }
    let (pairs, mut peaks) = (spectra.len() / plan.spectrum_len(), Peaks::default());
    correlate(plan, spectra, &[1.0; MAX_LANES][..pairs], work, stage);
    for (pair, row) in stage.chunks(plan.windows.nfft()).take(pairs).enumerate() {
        let place =
            (1..row.len()).fold(0, |best, lag| if row[lag] > row[best] { lag } else { best });
        (peaks.heights[pair], peaks.places[pair]) = (row[place], place as f32);
    }
    peaks
}

/// With a pair in each lane, the rows need never be laid out.
struct FindPeaks<'a> {
    plan: &'a Plan,
    fft: &'a LaneFft,
    positions: &'a [u32],
    spectra: &'a [f32],
    work: &'a mut [f32],
}

impl WithSimd for FindPeaks<'_> {
    type Output = Peaks;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Peaks {
        let Self { plan, fft, positions, spectra, work } = self;
        let lags = invert_in_lanes(simd, plan, fft, spectra, work);
        let (zero, one) = (Vector::splat(simd, 0.0), Vector::splat(simd, 1.0));
        let (mut height, mut place, mut here) = (Vector::splat(simd, f32::MIN), zero, zero);
        for &position in &positions[..plan.windows.nfft()] {
            let value = Vector(simd, lags[position as usize]);
            (height, place) = (height.max(value), height.if_below(value, here, place));
            here = here + one;
        }
        let mut peaks = Peaks::default();
        height.store(&mut peaks.heights);
        place.store(&mut peaks.places);
        peaks
    }
}

/// Divides `spectrum` by its norm, which it returns, so that neither of two partners drowns in the
/// other's rounding. `out` gets the real parts, then the imaginary; zeros for an empty or NaN one.
#[inline(always)]
fn normalise<S: Simd>(simd: S, spectrum: &[f32], out: &mut [f32]) -> f32 {
    let zero = Vector::splat(simd, 0.0);
    let (vectors, _) = S::as_simd_f32s(spectrum);
    let (mut peaks, mut squares) = (zero, zero);
    for &vector in vectors {
        peaks = peaks.max(Vector(simd, vector).abs());
    }
    // Relative to the peak, the squares cannot all underflow.
    let peak = simd.reduce_max_f32s(peaks.1);
    for &vector in vectors {
        let relative = Vector(simd, vector) * Vector::splat(simd, peak.recip());
        squares = squares.plus_product(relative, relative);
    }
    let norm = peak * simd.reduce_sum_f32s(squares.1).sqrt();
    if !norm.is_normal() {
        out.fill(0.0);
        return 0.0;
    }
    let gain = Vector::splat(simd, norm.recip());
    let (re, im) = S::as_mut_simd_f32s(out).0.split_at_mut(vectors.len() / 2);
    for ((re, im), parts) in re.iter_mut().zip(im).zip(vectors.chunks_exact(2)) {
        (*re, *im) = ((Vector(simd, parts[0]) * gain).1, (Vector(simd, parts[1]) * gain).1);
    }
    norm
}
