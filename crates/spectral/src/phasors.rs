//! From transforms to their unit phasors `X / |X|`, for the phase-locking value.
//!
//! This does need the two windows of a couple apart. With `P = Z[k]` and `Q = conj Z[-k]`, they are
//! `P + Q` and `P - Q`, but for factors that all channels share.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};

use crate::forward::{Batch, Couple, Levels, sum_squares};
use crate::polar::{magnitude, slope};
use crate::scratch::Scratch;
use crate::simd::Vector;
use crate::workers::Workers;
use crate::{Plan, Result};

impl Batch {
    /// The phasors of this batch of so many `windows`. Their products sum to a mean over the plan's.
    pub fn phasors(&self, plan: &Plan, windows: usize, workers: &Workers) -> Result<Self> {
        let channel_len = self.stride * 4 * plan.lanes;
        let used = 2 * self.couples * plan.transform_len();
        let mut transforms = Scratch::new(self.transforms.len())?;
        let mut auto_power = Scratch::new(self.levels.auto_power.len())?;
        let outputs = transforms.chunks_mut(channel_len).zip(auto_power.chunks_mut(plan.bins));
        workers.each(
            self.transforms.chunks(channel_len).zip(outputs),
            |(from, (to, auto_power))| {
                let (from, to) = (&from[..used], &mut to[..used]);
                plan.instructions.run(Normalise { plan, windows, from, to, auto_power });
                Ok(())
            },
        )?;
        let units = self.levels.units.iter().map(|&unit| if unit > 0.0 { 1.0 } else { unit });
        let levels = Levels { units: units.collect(), auto_power };
        Ok(Self { transforms, couples: self.couples, stride: self.stride, levels })
    }
}

struct Normalise<'a> {
    plan: &'a Plan,
    windows: usize,
    from: &'a [f32],
    to: &'a mut [f32],
    auto_power: &'a mut [f32],
}

impl WithSimd for Normalise<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { plan, windows, from, to, auto_power } = self;
        let (from, to): (&[Couple<S>], &mut [Couple<S>]) = (cast_slice(from), cast_slice_mut(to));
        let couples = windows.div_ceil(2);
        let zero = Vector::splat(simd, 0.0);
        let length = Vector::splat(simd, (plan.windows.count() as f32).sqrt().recip());

        for (vector, (from, to)) in from.chunks(couples).zip(to.chunks_mut(couples)).enumerate() {
            for (couple, (from, to)) in from.iter().zip(to).enumerate() {
                let (p_re, q_re) = (Vector(simd, from[0]), Vector(simd, from[1]));
                let (p_im, q_im) = (Vector(simd, from[2]), Vector(simd, from[3]));
                let lengths = [length, if 2 * couple + 1 < windows { length } else { zero }];
                let [a_re, a_im] = resized(p_re + q_re, p_im + q_im, lengths[0]);
                let [b_re, b_im] = resized(p_re - q_re, p_im - q_im, lengths[1]);
                for (part, mut value) in [a_re, b_re, a_im, b_im].into_iter().enumerate() {
                    if vector == 0 {
                        // This lane has bin 0 and Nyquist of each window, real and already apart.
                        let [sign, _] = resized(Vector(simd, from[part]), zero, lengths[part % 2]);
                        value = value.with_first_of(sign);
                    }
                    to[part] = value.1;
                }
            }
        }
        sum_squares(simd, plan, to, auto_power);
    }
}

/// The complex numbers with their angles kept and this `length`. Zero stays zero.
#[inline(always)]
fn resized<S: Simd>(re: Vector<S>, im: Vector<S>, length: Vector<S>) -> [Vector<S>; 2] {
    let least = Vector::splat(re.0, f32::MIN_POSITIVE);
    let factor = length / magnitude(re, im, slope(re, im)).max(least);
    [re * factor, im * factor]
}
