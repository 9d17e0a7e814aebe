//! The magnitude and angle of a vector of complex numbers.

use std::f32::consts::{FRAC_PI_2, PI};

use pulp::Simd;

use crate::simd::Vector;

/// `atan(t) / t` on [0, 1] as a polynomial in `t^2`, fitted to keep the angle within 2e-6.
const ARCTANGENT: [[f32; 2]; 3] =
    [[0.99997723, -0.33262277], [0.19353993, -0.116425306], [0.05264602, -0.011718592]];

/// The smaller part over the larger, in size, from which both magnitude and angle follow.
#[inline(always)]
pub fn slope<S: Simd>(re: Vector<S>, im: Vector<S>) -> Vector<S> {
    let (x, y) = (re.abs(), im.abs());
    x.min(y) / x.max(y).max(Vector::splat(re.0, f32::MIN_POSITIVE))
}

/// Only the slope is squared, so that weak bins do not underflow.
#[inline(always)]
pub fn magnitude<S: Simd>(re: Vector<S>, im: Vector<S>, slope: Vector<S>) -> Vector<S> {
    re.abs().max(im.abs()) * Vector::splat(re.0, 1.0).plus_product(slope, slope).sqrt()
}

#[inline(always)]
pub fn angle<S: Simd>(re: Vector<S>, im: Vector<S>, slope: Vector<S>) -> Vector<S> {
    let simd = re.0;
    let square = slope * slope;
    // In pairs of terms, which halves the chain of dependent operations.
    let mut pairs = [square; 3];
    for (pair, &[low, high]) in pairs.iter_mut().zip(&ARCTANGENT) {
        *pair = Vector::splat(simd, low).plus_product(Vector::splat(simd, high), square);
    }
    let fourth = square * square;
    let series = pairs[0].plus_product(pairs[1].plus_product(pairs[2], fourth), fourth);
    let angle = series * slope;
    let angle = re.abs().if_below(im.abs(), Vector::splat(simd, FRAC_PI_2) - angle, angle);
    let angle = re.if_below(Vector::splat(simd, 0.0), Vector::splat(simd, PI) - angle, angle);
    angle.times_sign_of(im)
}
