//! An inverse real FFT with a different spectrum in each lane, so that it needs no shuffles.
//!
//! The spectrum is folded into a complex one of half the length, which is transformed in place by
//! decimation in frequency. The result stays scrambled: [`LaneFft::position`] finds each value.

use std::f64::consts::TAU;
use std::ops::{Add, Sub};

use pulp::Simd;

use crate::simd::Vector;

/// A real and an imaginary part, as they lie in memory.
pub type Point<S> = [<S as Simd>::f32s; 2];

pub struct LaneFft {
    half: usize,
    fold_twiddles: Vec<[f32; 2]>,
    passes: Vec<Pass>,
}

struct Pass {
    radix: usize,
    /// The distance between the inputs of one butterfly.
    stride: usize,
    /// `radix - 1` for each butterfly of a group.
    twiddles: Vec<[f32; 2]>,
}

fn turn(numerator: usize, denominator: usize) -> [f32; 2] {
    let (sin, cos) = (TAU * numerator as f64 / denominator as f64).sin_cos();
    [cos as f32, sin as f32]
}

impl LaneFft {
    /// `None` unless `nfft` is even and has no prime factor above 5.
    pub fn new(nfft: usize) -> Option<Self> {
        if !nfft.is_multiple_of(2) {
            return None;
        }
        let half = nfft / 2;
        let mut passes = Vec::new();
        let mut len = half;
        while len > 1 {
            let radix = [4, 2, 3, 5].into_iter().find(|&radix| len.is_multiple_of(radix))?;
            let stride = len / radix;
            let twiddles = (0..stride).flat_map(|k| (1..radix).map(move |r| turn(k * r, len)));
            passes.push(Pass { radix, stride, twiddles: twiddles.collect() });
            len = stride;
        }
        Some(Self { half, fold_twiddles: (0..=half / 2).map(|k| turn(k, nfft)).collect(), passes })
    }

    /// The vector that holds output `n`, counting two to a point.
    pub fn position(&self, n: usize) -> usize {
        let (mut digits, mut point) = (n / 2, 0);
        for pass in &self.passes {
            point += digits % pass.radix * pass.stride;
            digits /= pass.radix;
        }
        2 * point + n % 2
    }

    /// Turns the `nfft / 2 + 1` bins at the start of `points` into `nfft * irfft(bins)`.
    #[inline(always)]
    pub fn run<S: Simd>(&self, simd: S, points: &mut [Point<S>]) {
        self.fold(simd, &mut points[..=self.half]);
        let points = &mut points[..self.half];
        for pass in &self.passes {
            match pass.radix {
                2 => pass.run::<S, 2>(simd, points),
                3 => pass.run::<S, 3>(simd, points),
                4 => pass.run::<S, 4>(simd, points),
                _ => pass.run::<S, 5>(simd, points),
            }
        }
    }

    /// Makes the spectrum of a signal with the even outputs as real parts and the odd as imaginary.
    #[inline(always)]
    fn fold<S: Simd>(&self, simd: S, bins: &mut [Point<S>]) {
        for (k, twiddle) in self.fold_twiddles.iter().enumerate() {
            let (low, high) =
                (Complex::load(simd, bins[k]), Complex::load(simd, bins[self.half - k]));
            let even = Complex { re: low.re + high.re, im: low.im - high.im };
            let odd = Complex { re: low.re - high.re, im: low.im + high.im }.rotate(twiddle);
            bins[k] = even.plus_i_times(odd).point();
            bins[self.half - k] = Complex { re: even.re + odd.im, im: odd.re - even.im }.point();
        }
    }
}

impl Pass {
    #[inline(always)]
    fn run<S: Simd, const RADIX: usize>(&self, simd: S, points: &mut [Point<S>]) {
        let stride = self.stride;
        let mut x = [Complex::load(simd, points[0]); RADIX];
        if stride == 1 {
            for group in points.as_chunks_mut::<RADIX>().0 {
                for r in 0..RADIX {
                    x[r] = Complex::load(simd, group[r]);
                }
                butterfly(&mut x);
                for r in 0..RADIX {
                    group[r] = x[r].point();
                }
            }
            return;
        }
        for group in points.chunks_exact_mut(RADIX * stride) {
            for (k, twiddles) in (0..stride).zip(self.twiddles.chunks_exact(RADIX - 1)) {
                for (r, x) in x.iter_mut().enumerate() {
                    // SAFETY: `k < stride`, `r < RADIX`, and `group` has `RADIX * stride` points.
                    *x = Complex::load(simd, unsafe { *group.get_unchecked(k + r * stride) });
                }
                butterfly(&mut x);
                for r in 0..RADIX {
                    let y = if r == 0 { x[0] } else { x[r].rotate(&twiddles[r - 1]) };
                    // SAFETY: the same places that were just read.
                    *unsafe { group.get_unchecked_mut(k + r * stride) } = y.point();
                }
            }
        }
    }
}

/// The inverse DFT of two to five points.
#[inline(always)]
fn butterfly<S: Simd>(x: &mut [Complex<S>]) {
    match x {
        [a, b] => (*a, *b) = (*a + *b, *a - *b),
        [a, b, c] => {
            const SIN_THIRD: f32 = 0.866_025_4;
            let sum = *b + *c;
            let (even, odd) = (a.plus_scaled(sum, -0.5), (*b - *c).scaled(SIN_THIRD));
            (*a, *b, *c) = (*a + sum, even.plus_i_times(odd), even.minus_i_times(odd));
        }
        [a, b, c, d] => {
            let (ac_sum, bd_sum, even, odd) = (*a + *c, *b + *d, *a - *c, *b - *d);
            (*a, *c) = (ac_sum + bd_sum, ac_sum - bd_sum);
            (*b, *d) = (even.plus_i_times(odd), even.minus_i_times(odd));
        }
        [a, b, c, d, e] => {
            // Of one fifth and two fifths of a turn.
            const COS: [f32; 2] = [0.309_017, -0.809_017];
            const SIN: [f32; 2] = [0.951_056_54, 0.587_785_24];
            let (sums, differences) = ([*b + *e, *c + *d], [*b - *e, *c - *d]);
            let even = a.plus_scaled(sums[0], COS[0]).plus_scaled(sums[1], COS[1]);
            let odd = differences[0].scaled(SIN[0]).plus_scaled(differences[1], SIN[1]);
            (*b, *e) = (even.plus_i_times(odd), even.minus_i_times(odd));
            let even = a.plus_scaled(sums[0], COS[1]).plus_scaled(sums[1], COS[0]);
            let odd = differences[0].scaled(SIN[1]).plus_scaled(differences[1], -SIN[0]);
            (*c, *d) = (even.plus_i_times(odd), even.minus_i_times(odd));
            *a = *a + sums[0] + sums[1];
        }
        _ => unreachable!("passes have radix 2 to 5"),
    }
}

#[derive(Clone, Copy)]
struct Complex<S: Simd> {
    re: Vector<S>,
    im: Vector<S>,
}

impl<S: Simd> Complex<S> {
    #[inline(always)]
    fn load(simd: S, [re, im]: Point<S>) -> Self {
        Self { re: Vector(simd, re), im: Vector(simd, im) }
    }

    #[inline(always)]
    fn point(self) -> Point<S> {
        [self.re.1, self.im.1]
    }

    #[inline(always)]
    fn rotate(self, twiddle: &[f32; 2]) -> Self {
        let (cos, sin) =
            (Vector::splat(self.re.0, twiddle[0]), Vector::splat(self.re.0, twiddle[1]));
        Self {
            re: (self.re * cos).minus_product(self.im, sin),
            im: (self.im * cos).plus_product(self.re, sin),
        }
    }

    #[inline(always)]
    fn scaled(self, factor: f32) -> Self {
        let factor = Vector::splat(self.re.0, factor);
        Self { re: self.re * factor, im: self.im * factor }
    }

    #[inline(always)]
    fn plus_scaled(self, other: Self, factor: f32) -> Self {
        let factor = Vector::splat(self.re.0, factor);
        Self {
            re: self.re.plus_product(other.re, factor),
            im: self.im.plus_product(other.im, factor),
        }
    }

    #[inline(always)]
    fn plus_i_times(self, other: Self) -> Self {
        Self { re: self.re - other.im, im: self.im + other.re }
    }

    #[inline(always)]
    fn minus_i_times(self, other: Self) -> Self {
        Self { re: self.re + other.im, im: self.im - other.re }
    }
}

impl<S: Simd> Add for Complex<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<S: Simd> Sub for Complex<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}
