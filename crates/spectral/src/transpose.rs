//! Transposing a square of vectors: the only arithmetic that has a path for one kind of CPU.

use pulp::Simd;

use crate::simd::MAX_LANES;

/// As many vectors as there are lanes, and unused ones after them.
pub type Square<S> = [<S as Simd>::f32s; MAX_LANES];

#[derive(Clone, Copy)]
pub struct Transposer {
    #[cfg(target_arch = "x86_64")]
    avx: Option<pulp::x86::V3>,
}

impl Transposer {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            avx: pulp::x86::V3::try_new(),
        }
    }

    #[inline(always)]
    pub fn transpose<S: Simd>(self, square: &Square<S>) -> Square<S> {
        let lanes = S::F32_LANES;
        let mut out: Square<S> = bytemuck::Zeroable::zeroed();
        #[cfg(target_arch = "x86_64")]
        if lanes >= 8 {
            let Some(simd) = self.avx else { unreachable!("vectors this wide imply AVX2") };
            avx::transpose(
                simd,
                bytemuck::cast_slice(square),
                bytemuck::cast_slice_mut(&mut out),
                lanes / 8,
            );
            return out;
        }
        let from: &[f32] = bytemuck::cast_slice(square);
        let to: &mut [f32] = bytemuck::cast_slice_mut(&mut out);
        for row in 0..lanes {
            for column in 0..lanes {
                to[column * lanes + row] = from[row * lanes + column];
            }
        }
        out
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::__m256;

    use bytemuck::cast;
    use pulp::x86::V3;

    /// Transposes a square of `side` by `side` squares of eight.
    #[inline(always)]
    pub fn transpose(simd: V3, from: &[[f32; 8]], to: &mut [[f32; 8]], side: usize) {
        for down in 0..side {
            for across in 0..side {
                let mut rows = [simd.avx._mm256_setzero_ps(); 8];
                for (n, row) in rows.iter_mut().enumerate() {
                    *row = cast(from[(8 * down + n) * side + across]);
                }
                for (n, &column) in eight(simd, rows).iter().enumerate() {
                    to[(8 * across + n) * side + down] = cast(column);
                }
            }
        }
    }

    #[inline(always)]
    fn eight(simd: V3, rows: [__m256; 8]) -> [__m256; 8] {
        let (mut left, mut right) = ([rows[0]; 4], [rows[0]; 4]);
        for n in 0..4 {
            left[n] = simd.avx._mm256_permute2f128_ps::<0x20>(rows[n], rows[n + 4]);
            right[n] = simd.avx._mm256_permute2f128_ps::<0x31>(rows[n], rows[n + 4]);
        }
        cast([four_in_each_half(simd, left), four_in_each_half(simd, right)])
    }

    #[inline(always)]
    fn four_in_each_half(V3 { avx, .. }: V3, [a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
        let (ab_low, ab_high) = (avx._mm256_unpacklo_ps(a, b), avx._mm256_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (avx._mm256_unpacklo_ps(c, d), avx._mm256_unpackhi_ps(c, d));
        [
            avx._mm256_shuffle_ps::<0x44>(ab_low, cd_low),
            avx._mm256_shuffle_ps::<0xee>(ab_low, cd_low),
            avx._mm256_shuffle_ps::<0x44>(ab_high, cd_high),
            avx._mm256_shuffle_ps::<0xee>(ab_high, cd_high),
        ]
    }
}
