//! Summaries: what a reader can learn of a block without reading it.

use serde::{Deserialize, Serialize};

use crate::{Class, Dtype};

/// The least and greatest number in some values, and how many are NaN. With no number, `min` is
/// above `max`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extremes {
    pub min: f64,
    pub max: f64,
    pub nans: u64,
}

/// One block as its rank put it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockSummary {
    pub rank: u32,
    pub start: Vec<u64>,
    pub count: Vec<u64>,
    pub extremes: Extremes,
}

/// Asks for the blocks of one variable at several steps of a launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlocksRequest {
    pub launch: String,
    pub variable: String,
    pub steps: Vec<u64>,
}

impl BlocksRequest {
    pub const MOST_STEPS: usize = 4096;
}

impl Extremes {
    pub const NONE: Self = Self { min: f64::INFINITY, max: f64::NEG_INFINITY, nans: 0 };

    /// Takes in up to 4 GiB of numbers of this type. The parts of a complex number count singly.
    pub fn add(&mut self, dtype: Dtype, bytes: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn wide(extremes: &mut Extremes, dtype: Dtype, bytes: &[u8]) {
                extremes.add_typed(dtype, bytes);
            }
            // SAFETY: the processor has AVX2.
            return unsafe { wide(self, dtype, bytes) };
        }
        self.add_typed(dtype, bytes);
    }

    #[inline(always)]
    fn add_typed(&mut self, dtype: Dtype, bytes: &[u8]) {
        macro_rules! integers {
            ($type:ty) => {{
                let numbers = bytes.as_chunks().0.iter().map(|&word| <$type>::from_le_bytes(word));
                let ends = (<$type>::MAX, <$type>::MIN);
                let (min, max) = numbers.fold(ends, |(min, max), n| (min.min(n), max.max(n)));
                if min <= max {
                    self.add_integers(min.into(), max.into());
                }
            }};
        }
        macro_rules! floats {
            ($type:ty, $bits:ty, $decode:expr) => {{
                // Integers that sort as the floats do: the compiler vectorises only their extremes.
                let flip = |bits: $bits| bits ^ ((bits >> (<$bits>::BITS - 1)) & <$bits>::MAX);
                let (mut min, mut max, mut nans) = (<$bits>::MAX, <$bits>::MIN, 0);
                for &word in bytes.as_chunks().0 {
                    let number: $type = $decode(word);
                    let (key, is_nan) = (flip(number.to_bits().cast_signed()), number.is_nan());
                    min = min.min(if is_nan { <$bits>::MAX } else { key });
                    max = max.max(if is_nan { <$bits>::MIN } else { key });
                    nans += <$bits>::from(is_nan);
                }
                let number = |key: $bits| <$type>::from_bits(flip(key).cast_unsigned()).into();
                if min <= max {
                    self.widen(number(min), number(max));
                }
                self.nans += nans as u64;
            }};
        }
        match (dtype.class, dtype.word()) {
            (Class::Bool | Class::Uint, 1) => integers!(u8),
            (Class::Uint, 2) => integers!(u16),
            (Class::Uint, 4) => integers!(u32),
            (Class::Uint, _) => integers!(u64),
            (Class::Int, 1) => integers!(i8),
            (Class::Int, 2) => integers!(i16),
            (Class::Int, 4) => integers!(i32),
            (Class::Int, _) => integers!(i64),
            (Class::Float, 2) => floats!(f32, i32, |word| half::f16::from_le_bytes(word).to_f32()),
            (Class::Float | Class::Complex, 4) => floats!(f32, i32, f32::from_le_bytes),
            (Class::Float | Class::Complex, 8) => floats!(f64, i64, f64::from_le_bytes),
            (Class::Text | Class::Bytes, _) => {}
            // Wider floats are not looked at, so they may hold any value.
            _ => self.widen(f64::NEG_INFINITY, f64::INFINITY),
        }
    }

    /// Rounds outwards, so that a search for a value never misses its block.
    fn add_integers(&mut self, min: i128, max: i128) {
        let (low, high) = (min as f64, max as f64);
        self.widen(
            if low as i128 > min { low.next_down() } else { low },
            if (high as i128) < max { high.next_up() } else { high },
        );
    }

    fn widen(&mut self, min: f64, max: f64) {
        (self.min, self.max) = (self.min.min(min), self.max.max(max));
    }
}
