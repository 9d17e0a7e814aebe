//! Run-time choice of the instruction set, and arithmetic on vectors of any width.
//!
//! Whatever a kernel calls must be `#[inline(always)]`, or it is compiled for the baseline CPU.

use std::ops::{Add, Div, Mul, Sub};

use pulp::{Arch, Simd, WithSimd};

/// The `f32` lanes of the widest vector.
pub const MAX_LANES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    Native(Arch),
    /// NEON's width, on any machine.
    #[cfg(test)]
    Emulated4,
    /// AVX-512's width, on any machine.
    #[cfg(test)]
    Emulated16,
}

impl InstructionSet {
    pub fn best() -> Self {
        Self::Native(Arch::new())
    }

    pub fn run<K: WithSimd>(self, kernel: K) -> K::Output {
        match self {
            Self::Native(arch) => arch.dispatch(kernel),
            #[cfg(test)]
            Self::Emulated4 => pulp::Scalar128b.vectorize(kernel),
            #[cfg(test)]
            Self::Emulated16 => pulp::Scalar512b.vectorize(kernel),
        }
    }

    pub fn lanes(self) -> usize {
        struct Count;
        impl WithSimd for Count {
            type Output = usize;
            fn with_simd<S: Simd>(self, _: S) -> usize {
                S::F32_LANES
            }
        }
        self.run(Count)
    }
}

/// A vector of `f32`, with the proof that the CPU has its instructions.
#[derive(Clone, Copy)]
pub struct Vector<S: Simd>(pub S, pub S::f32s);

macro_rules! operators {
    ($($trait:ident $method:ident $instruction:ident;)*) => {$(
        impl<S: Simd> $trait for Vector<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.1))
            }
        }
    )*};
}
operators! { Add add add_f32s; Sub sub sub_f32s; Mul mul mul_f32s; Div div div_f32s; }

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    /// Reads the start of `values`, aligned or not.
    #[inline(always)]
    pub fn load(simd: S, values: &[f32]) -> Self {
        Self(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..S::F32_LANES])))
    }

    #[inline(always)]
    pub fn reversed(self) -> Self {
        let mut vector = [self.1];
        let (from, to): (&[f32], &mut [f32]) = (
            bytemuck::cast_slice(std::slice::from_ref(&self.1)),
            bytemuck::cast_slice_mut(&mut vector),
        );
        for lane in 0..S::F32_LANES {
            to[lane] = from[S::F32_LANES - 1 - lane];
        }
        Self(self.0, vector[0])
    }

    /// Overwrites the start of `values`, aligned or not.
    #[inline(always)]
    pub fn store(self, values: &mut [f32]) {
        values[..S::F32_LANES].copy_from_slice(bytemuck::cast_slice(&[self.1]));
    }

    /// `self + a * b`
    #[inline(always)]
    pub fn plus_product(self, a: Self, b: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(a.1, b.1, self.1))
    }

    /// `self - a * b`
    #[inline(always)]
    pub fn minus_product(self, a: Self, b: Self) -> Self {
        Self(self.0, self.0.negate_mul_add_e_f32s(a.1, b.1, self.1))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.abs_f32s(self.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    /// What becomes of a NaN depends on the CPU.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Self(self.0, self.0.min_f32s(self.1, other.1))
    }

    /// What becomes of a NaN depends on the CPU.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self(self.0, self.0.max_f32s(self.1, other.1))
    }

    /// `then` in the lanes where `self < limit`, and `otherwise` in the rest.
    #[inline(always)]
    pub fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        let below = self.0.less_than_f32s(self.1, limit.1);
        Self(self.0, self.0.select_f32s(below, then.1, otherwise.1))
    }

    /// With the first lane taken from `other`.
    #[inline(always)]
    pub fn with_first_of(self, other: Self) -> Self {
        const FIRST: [f32; MAX_LANES] = {
            let mut first = [0.0; MAX_LANES];
            first[0] = 1.0;
            first
        };
        let first = Self(self.0, S::as_simd_f32s(&FIRST).0[0]);
        Self::splat(self.0, 0.0).if_below(first, other, self)
    }

    /// Negated in the lanes where `sign` is negative.
    #[inline(always)]
    pub fn times_sign_of(self, sign: Self) -> Self {
        let simd = self.0;
        Self(simd, simd.xor_f32s(self.1, simd.and_f32s(sign.1, simd.splat_f32s(-0.0))))
    }
}

/// Asks for a value to be brought near. Any address will do.
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    for line in (0..size_of::<T>()).step_by(64) {
        let _address = value.cast::<i8>().wrapping_add(line);
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address);
        }
    }
}
