//! Every vector width against a plain `f64` computation of the definitions.

use std::f64::consts::TAU;
use std::num::NonZeroUsize;
use std::ops::Range;

use pulp::Arch;
use rustfft::num_complex::Complex64;

use crate::simd::InstructionSet;
use crate::{BandResults, Error, Plan, Results, Strided, Transformed, Wanted, Windows};

const FS: f64 = 1e3;
const TOLERANCE: f64 = 1e-5;

fn instruction_sets() -> Vec<InstructionSet> {
    let narrow = [InstructionSet::Native(Arch::Scalar), InstructionSet::Emulated4];
    // On x86-64, vectors of 16 lanes are transposed with AVX2, as they are under AVX-512.
    #[cfg(target_arch = "x86_64")]
    let wide = pulp::x86::V3::try_new().map_or(vec![], |avx2| {
        vec![InstructionSet::Native(Arch::V3(avx2)), InstructionSet::Emulated16]
    });
    #[cfg(not(target_arch = "x86_64"))]
    let wide = vec![InstructionSet::Emulated16];
    [&narrow[..], &wide, &[InstructionSet::best()]].concat()
}

struct Case {
    x: Vec<f64>,
    samples: usize,
    windows: Windows,
    pairs: Vec<[usize; 2]>,
}

impl Case {
    /// Noise with a common line, and every ordered pair.
    fn new(channels: usize, samples: usize, nfft: usize, overlap: usize) -> Self {
        let mut state = 1u64;
        let mut noise = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 11) as f64 / (1u64 << 53) as f64
        };
        Self {
            x: (0..channels * samples).map(|n| noise() + (0.7 * n as f64).sin()).collect(),
            samples,
            windows: Windows::new(samples, nfft, overlap).unwrap(),
            pairs: (0..channels * channels).map(|n| [n / channels, n % channels]).collect(),
        }
    }

    fn transform(&self, instructions: InstructionSet, threads: usize) -> Transformed {
        let channels = self.x.len() / self.samples;
        let wanted = Wanted { groups: &[&self.pairs], phasors: true };
        let plan = Plan::for_instructions(channels, self.windows, wanted, instructions).unwrap();
        let signals = Strided::contiguous(&self.x, self.samples);
        plan.transform(&signals, NonZeroUsize::new(threads)).unwrap()
    }

    fn compute(&self, instructions: InstructionSet, threads: usize) -> [Vec<f32>; 4] {
        self.spectra(&self.transform(instructions, threads))
    }

    /// Power, coherence and phase in one band, and the correlation's peak and its lag.
    fn band(&self, transformed: &Transformed, bins: Range<usize>) -> [Vec<f32>; 5] {
        let mut results = [(); 5].map(|()| vec![f32::INFINITY; self.pairs.len()]);
        let [power, coherence, phase, peak, lag] = &mut results;
        let out = BandResults { power, coherence, phase, peak, lag };
        transformed.write_bands(0, FS, &[bins], out).unwrap();
        results
    }

    fn spectra(&self, transformed: &Transformed) -> [Vec<f32>; 4] {
        assert!(transformed.fits_f32(FS));
        let (frequencies, lags) = (self.windows.frequencies(), self.windows.nfft());
        let widths = [frequencies, frequencies, frequencies, lags];
        let mut results = widths.map(|width| vec![f32::INFINITY; width * self.pairs.len()]);
        let [power, coherence, phase, correlation] = &mut results;
        transformed.write(0, FS, Results { power, coherence, phase, correlation }).unwrap();
        results
    }

    /// By the slow DFT: indexed by channel, window and bin, and scaled to give `M / sum(w^2)`.
    fn transforms(&self, roots: &[Complex64]) -> Vec<Vec<Vec<Complex64>>> {
        let nfft = self.windows.nfft();
        let taper: Vec<f64> = roots.iter().map(|root| 0.5 - 0.5 * root.re).collect();
        let norm = (taper.iter().map(|w| w * w).sum::<f64>() * self.windows.count() as f64).sqrt();
        let transform = |window: &[f64]| {
            let mean = window.iter().sum::<f64>() / nfft as f64;
            let term = |k: usize, n: usize| {
                (window[n] - mean) * taper[n] / norm * roots[k * n % nfft].conj()
            };
            (0..nfft).map(|k| (0..nfft).map(|n| term(k, n)).sum()).collect()
        };
        let channels = self.x.chunks(self.samples);
        channels
            .map(|x| x.windows(nfft).step_by(self.windows.hop()).map(transform).collect())
            .collect()
    }

    fn check(&self) {
        let (nfft, frequencies) = (self.windows.nfft(), self.windows.frequencies());
        let roots: Vec<_> =
            (0..nfft).map(|n| Complex64::cis(TAU * n as f64 / nfft as f64)).collect();
        let transforms = self.transforms(&roots);
        let mean = |i: usize, j: usize| -> Vec<Complex64> {
            let windows = || transforms[i].iter().zip(&transforms[j]);
            (0..nfft).map(|k| windows().map(|(a, b)| a[k] * b[k].conj()).sum()).collect()
        };
        let bins = frequencies / 3..frequencies;
        let all_results = |set| {
            let transformed = self.transform(set, 2);
            let [_, locking, ..] = self.spectra(&transformed.phasors().unwrap());
            (set, self.spectra(&transformed), locking, self.band(&transformed, bins.clone()))
        };
        let results: Vec<_> = instruction_sets().into_iter().map(all_results).collect();

        for (row, &[i, j]) in self.pairs.iter().enumerate() {
            let (cross, first, second) = (mean(i, j), mean(i, i), mean(j, j));
            let sides = |k: usize| if (2 * k).is_multiple_of(nfft) { 1.0 } else { 2.0 };
            let density: Vec<_> =
                (0..frequencies).map(|k| cross[k].norm() * sides(k) / FS).collect();
            let at_lag =
                |lag: usize| (0..nfft).map(|k| (cross[k] * roots[k * lag % nfft]).re).sum::<f64>();
            let covariance: Vec<_> =
                (0..nfft).map(|n| at_lag(n + nfft - nfft / 2) / nfft as f64).collect();

            let locking_at = |k: usize| {
                let windows = transforms[i].iter().zip(&transforms[j]);
                let phasors = windows.map(|(a, b)| Complex64::cis(a[k].arg() - b[k].arg()));
                phasors.sum::<Complex64>().norm() / self.windows.count() as f64
            };
            let locking: Vec<_> = (0..frequencies).map(locking_at).collect();

            for (set, [power, coherence, phase, correlation], found_locking, band) in &results {
                let context = format!("{set:?}, {:?}, pair ({i}, {j})", self.windows);
                assert_near_peak(&power[row * frequencies..], &density, &context);
                assert_near_peak(&correlation[row * nfft..], &covariance, &context);
                for k in 0..frequencies {
                    let at = row * frequencies + k;
                    let found = Complex64::from_polar(coherence[at].into(), phase[at].into());
                    let expected = cross[k] / (first[k].re * second[k].re).sqrt();
                    assert!((found - expected).norm() < TOLERANCE, "{context}, bin {k}");
                    assert!((f64::from(found_locking[at]) - locking[k]).abs() < 1e-4, "{context}");
                }

                let [power, band_coherence, phase, peak, lag] =
                    band.each_ref().map(|values| f64::from(values[row]));
                let mean = |values: &dyn Fn(usize) -> f64| {
                    bins.clone().map(values).sum::<f64>() / bins.len() as f64
                };
                assert!((power / mean(&|k| density[k]) - 1.0).abs() < 1e-4, "{context}");
                let expected = mean(&|k| coherence[row * frequencies + k].into());
                assert!((band_coherence - expected).abs() < TOLERANCE, "{context}");
                let sum: Complex64 = cross[bins.clone()].iter().sum();
                let error = (Complex64::from_polar(sum.norm(), phase) - sum).norm();
                assert!(error < 1e-3 * mean(&|k| cross[k].norm()), "{context}");
                let place = ((lag * FS).round() + (nfft / 2) as f64) as usize;
                let slack = TOLERANCE * covariance.iter().map(|x| x.abs()).fold(0.0, f64::max);
                assert!((peak - covariance[place]).abs() < slack, "{context}");
                assert!(covariance.iter().all(|&other| other < peak + slack), "{context}");
            }
        }
    }
}

fn assert_near_peak(found: &[f32], expected: &[f64], context: &str) {
    let peak = expected.iter().fold(0.0, |peak, value| value.abs().max(peak));
    for (&found, expected) in found.iter().zip(expected) {
        assert!((f64::from(found) - expected).abs() < TOLERANCE * peak, "{context}");
    }
}

#[test]
fn window_lengths_of_every_kind() {
    for nfft in (2..=36).chain([50, 60, 64, 90, 97, 128, 150, 256]) {
        Case::new(3, 4 * nfft + 3, nfft, nfft / 2).check();
    }
}

#[test]
fn channel_counts_around_tiles_and_blocks() {
    for channels in [1, 2, 4, 5, 12, 13, 26] {
        Case::new(channels, 64, 16, 3).check();
    }
}

#[test]
fn window_counts_around_runs_and_batches() {
    for windows in [1, 2, 3, 48, 49, 101, 1024, 1025, 2177] {
        Case::new(2, 15 + windows, 16, 15).check();
    }
}

#[test]
fn pairs_may_repeat_and_skip_channels() {
    let mut case = Case::new(30, 100, 32, 16);
    case.pairs = [[29, 3], [3, 3], [17, 29]].repeat(200);
    case.check();
}

#[test]
fn streamed_rows_equal_copied_ones() {
    let mut case = Case::new(3, 200, 90, 45);
    let copied = case.compute(InstructionSet::best(), 1);
    case.pairs = case.pairs.repeat(1700);
    let streamed = case.compute(InstructionSet::best(), 2);
    assert!(streamed == copied.map(|rows| rows.repeat(1700)));
}

#[test]
fn a_bad_channel_spoils_only_its_own_pairs() {
    for (set, bad) in
        instruction_sets().into_iter().flat_map(|set| [(set, f64::NAN), (set, f64::INFINITY)])
    {
        let mut case = Case::new(3, 200, 32, 16);
        let clean = case.compute(set, 1);
        case.x[250] = bad;
        for (clean, spoilt) in clean.iter().zip(case.compute(set, 1)) {
            let width = clean.len() / case.pairs.len();
            for (pair, (clean, spoilt)) in
                case.pairs.iter().zip(clean.chunks(width).zip(spoilt.chunks(width)))
            {
                assert!(if pair.contains(&1) {
                    spoilt.iter().all(|x| x.is_nan())
                } else {
                    spoilt == clean
                });
            }
        }
    }
}

#[test]
fn bands_are_the_same_without_the_frequencies_outside_them() {
    for (set, nfft) in instruction_sets().into_iter().flat_map(|set| [(set, 64), (set, 90)]) {
        let case = Case::new(3, 400, nfft, 0);
        let (transformed, last) = (case.transform(set, 1), nfft / 2);
        for bins in [0..1, 17..20, last - 1..last, last..last + 1] {
            // Stale spectra in the working memory must not help.
            Case::new(3, 300, nfft, 0).compute(set, 1);
            let mut means = [(); 3].map(|()| vec![0f32; case.pairs.len()]);
            let [power, coherence, phase] = &mut means;
            let out = BandResults { power, coherence, phase, peak: &mut [], lag: &mut [] };
            transformed.write_bands(0, FS, std::slice::from_ref(&bins), out).unwrap();
            assert_eq!(means, case.band(&transformed, bins)[..3]);
        }
    }
}

#[test]
fn results_of_the_wrong_size_are_refused() {
    let plan = Plan::new(1, Windows::new(4, 4, 0).unwrap(), &[[0, 0]]).unwrap();
    let transformed = plan.transform(&Strided::contiguous(&[1, 2, 4, 8], 4), None).unwrap();
    let [power, coherence, phase, correlation] = &mut [[0f32; 3]; 4];
    let written = transformed.write(0, FS, Results { power, coherence, phase, correlation });
    assert!(matches!(written, Err(Error::ResultSize { name: "correlation", .. })));
}
