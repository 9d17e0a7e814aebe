//! From cross-spectra to correlations, with lag 0 in the middle.

use std::sync::Arc;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};
use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner};

use crate::Plan;
use crate::lane_fft::LaneFft;
use crate::simd::{MAX_LANES, Vector};
use crate::transpose::{Square, Transposer};

/// Shorter rows are less than a vector, and longer ones overflow the cache when side by side.
const SIDE_BY_SIDE: std::ops::RangeInclusive<usize> = MAX_LANES..=16_384;

pub enum Inverse {
    /// A pair in each lane. `positions` says where the transform leaves each lag.
    SideBySide {
        fft: LaneFft,
        positions: Vec<u32>,
    },
    OneByOne(Arc<dyn ComplexToReal<f32>>),
}

impl Inverse {
    pub fn new(nfft: usize) -> Self {
        match SIDE_BY_SIDE.contains(&nfft).then(|| LaneFft::new(nfft)).flatten() {
            Some(fft) => {
                let lags = 0..nfft.next_multiple_of(MAX_LANES);
                let positions = lags.map(|n| fft.position((n + nfft / 2) % nfft) as u32).collect();
                Self::SideBySide { fft, positions }
            }
            None => Self::OneByOne(RealFftPlanner::new().plan_fft_inverse(nfft)),
        }
    }
}

/// The length of `work` that [`correlate`] needs.
pub fn work_len(plan: &Plan) -> usize {
    match &plan.inverse {
        Inverse::SideBySide { .. } => plan.spectrum_len() * plan.lanes,
        Inverse::OneByOne(fft) => plan.spectrum_len() + 2 * fft.get_scratch_len(),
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
            Inverse::OneByOne(fft) => self.one_by_one::<S>(fft.as_ref()),
        }
    }
}

impl Correlate<'_> {
    #[inline(always)]
    fn side_by_side<S: Simd>(self, simd: S, fft: &LaneFft, positions: &[u32]) {
        let Self { plan, spectra, scales, work, out } = self;
        let (lanes, nfft, pairs) = (S::F32_LANES, plan.windows.nfft(), scales.len());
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
    fn one_by_one<S: Simd>(self, fft: &dyn ComplexToReal<f32>) {
        let Self { plan, spectra, scales, work, out } = self;
        let (lanes, nfft) = (S::F32_LANES, plan.windows.nfft());
        let (bins, scratch) = cast_slice_mut::<f32, Complex32>(work).split_at_mut(plan.bins);
        let rows = spectra.chunks(plan.spectrum_len()).zip(out.chunks_mut(nfft));
        for ((spectrum, out), scale) in rows.zip(scales) {
            for (bins, parts) in bins.chunks_exact_mut(lanes).zip(spectrum.chunks_exact(2 * lanes))
            {
                for lane in 0..lanes {
                    bins[lane] = Complex32::new(parts[lane], parts[lanes + lane]);
                }
            }
            let done =
                fft.process_with_scratch(&mut bins[..plan.windows.frequencies()], out, scratch);
            debug_assert!(done.is_ok(), "the lengths are the plan's, and the real bins are real");
            out.rotate_right(nfft / 2);
            out.iter_mut().for_each(|value| *value *= scale);
        }
    }
}
