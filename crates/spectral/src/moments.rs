//! The statistics of each channel's samples.

use pulp::{Simd, WithSimd};

use crate::forward::{extremes, mean};
use crate::scratch::Scratch;
use crate::simd::InstructionSet;
use crate::{Result, Signals};

/// The mean, standard deviation, least and greatest sample, skewness and excess kurtosis, with no
/// correction for bias. All are NaN if a sample is not finite.
pub type Moments = [f64; 6];

pub fn moments(signals: &dyn Signals, channels: usize, samples: usize) -> Result<Vec<Moments>> {
    let (instructions, mut values) = (InstructionSet::best(), Scratch::new(samples)?);
    let of_channel = |channel| {
        if samples == 0 {
            return [f64::NAN; 6];
        }
        signals.read(channel, 0, &mut values);
        instructions.run(Measure(&values))
    };
    Ok((0..channels).map(of_channel).collect())
}

struct Measure<'a>(&'a [f64]);

impl WithSimd for Measure<'_> {
    type Output = Moments;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Moments {
        let (centre, [low, high]) = (mean(simd, self.0), extremes(simd, self.0));
        if !centre.is_finite() {
            return [f64::NAN; 6];
        }
        // In this unit the fourth powers neither overflow nor vanish.
        let unit = (high / 2.0 - low / 2.0).max(1e-300);
        let (origin, gain) = (simd.splat_f64s(centre), simd.splat_f64s(unit.recip()));
        let (couples, _) = S::as_simd_f64s(self.0).0.as_chunks::<2>();
        let mut partial = [[simd.splat_f64s(0.0); 3]; 2];
        for couple in couples {
            for (sums, &vector) in partial.iter_mut().zip(couple) {
                let x = simd.mul_f64s(simd.sub_f64s(vector, origin), gain);
                let square = simd.mul_f64s(x, x);
                sums[0] = simd.add_f64s(sums[0], square);
                sums[1] = simd.mul_add_e_f64s(square, x, sums[1]);
                sums[2] = simd.mul_add_e_f64s(square, square, sums[2]);
            }
        }
        let rest = &self.0[couples.len() * 2 * S::F64_LANES..];
        let mut powers = [0.0; 3];
        for (n, power) in powers.iter_mut().enumerate() {
            let tail: f64 = rest.iter().map(|x| ((x - centre) / unit).powi(n as i32 + 2)).sum();
            let sum = simd.reduce_sum_f64s(simd.add_f64s(partial[0][n], partial[1][n]));
            *power = (sum + tail) / self.0.len() as f64;
        }
        let [second, third, fourth] = powers;
        let deviation = second.sqrt();
        let (skewness, kurtosis) = (third / (second * deviation), fourth / (second * second) - 3.0);
        [centre, deviation * unit, low, high, skewness, kurtosis]
    }
}
