//! The magnitude and angle of a vector of complex numbers.

use std::f32::consts::{FRAC_PI_2, PI};

use pulp::Simd;

use crate::simd::Vector;

/// `atan(t) / t` on [0, 1] as a polynomial in `t^2`, fitted to keep the angle within 1e-6.
const ARCTANGENT: [f32; 7] =
    [0.9999961, -0.33317366, 0.19807804, -0.13233294, 0.07962275, -0.0336034, 0.0068115154];

/// Nothing is squared but the ratio of the parts, so that weak bins do not underflow.
#[inline(always)]
pub fn polar<S: Simd>(re: Vector<S>, im: Vector<S>) -> (Vector<S>, Vector<S>) {
    let simd = re.0;
    let (x, y) = (re.abs(), im.abs());
    let larger = x.max(y);
    let ratio = x.min(y) / larger.max(Vector::splat(simd, f32::MIN_POSITIVE));
    let square = ratio * ratio;
    let magnitude = larger * (square + Vector::splat(simd, 1.0)).sqrt();

    let [lower @ .., highest] = ARCTANGENT;
    let mut series = Vector::splat(simd, highest);
    for &coefficient in lower.iter().rev() {
        series = Vector::splat(simd, coefficient).plus_product(series, square);
    }
    let angle = series * ratio;
    let angle = x.if_below(y, Vector::splat(simd, FRAC_PI_2) - angle, angle);
    let angle = re.if_below(Vector::splat(simd, 0.0), Vector::splat(simd, PI) - angle, angle);
    (magnitude, angle.times_sign_of(im))
}
