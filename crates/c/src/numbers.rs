//! Converting numbers from one type to another. Floats are rounded; all else is kept or refused.

use std::fmt::Debug;

use fluxline_model::{Class, Dtype};
use half::f16;

/// The error is the first number that does not fit, as text.
type Fit = Result<(), String>;

/// Numbers pass through one of three types, which takes a loop for each type and not each pair.
trait Wide: Copy + Default + Debug {
    fn real(self) -> f64;
    fn whole(self) -> Option<i128>;
}

macro_rules! wide_integers {
    ($($type:ty),*) => {$(
        impl Wide for $type {
            fn real(self) -> f64 {
                self as f64
            }

            fn whole(self) -> Option<i128> {
                Some(self.into())
            }
        }
    )*};
}
wide_integers!(i64, u64);

impl Wide for f64 {
    fn real(self) -> f64 {
        self
    }

    fn whole(self) -> Option<i128> {
        // The first way is one instruction. Larger floats have no fraction.
        if self.abs() < 1e18 {
            (self as i64 as f64 == self).then_some((self as i64).into())
        } else {
            self.is_finite().then_some(self as i128)
        }
    }
}

/// Both types are numbers with parts of at most 8 bytes, and only `wanted` may be complex alone.
pub fn convert(stored: Dtype, from: &[u8], wanted: Dtype, to: &mut [u8]) -> Fit {
    if stored.class == Class::Complex {
        let part = |dtype: Dtype| Dtype { class: Class::Float, size: dtype.size / 2 };
        return convert(part(stored), from, part(wanted), to);
    }
    macro_rules! through {
        ($wide:ty, $type:ty) => {
            batches(from, |word| <$wide>::from(<$type>::from_le_bytes(word)), wanted, to)
        };
    }
    let to_floats = matches!(wanted.class, Class::Float | Class::Complex);
    macro_rules! narrow {
        ($type:ty) => {
            if to_floats { through!(f64, $type) } else { through!(i64, $type) }
        };
    }
    match (stored.class, stored.size) {
        (Class::Float, 2) => through!(f64, f16),
        (Class::Float, 4) => through!(f64, f32),
        (Class::Float, _) => through!(f64, f64),
        (Class::Int, 1) => narrow!(i8),
        (Class::Int, 2) => narrow!(i16),
        (Class::Int, 4) => narrow!(i32),
        (Class::Int, _) => through!(i64, i64),
        (_, 1) => narrow!(u8),
        (_, 2) => narrow!(u16),
        (_, 4) => narrow!(u32),
        _ => through!(u64, u64),
    }
}

fn batches<W: Wide, const SIZE: usize>(
    from: &[u8],
    decode: impl Fn([u8; SIZE]) -> W,
    wanted: Dtype,
    to: &mut [u8],
) -> Fit {
    const BATCH: usize = 512;
    let mut batch = [W::default(); BATCH];
    let places = to.chunks_mut(BATCH * wanted.size as usize);
    for (words, to) in from.as_chunks().0.chunks(BATCH).zip(places) {
        let numbers = &mut batch[..words.len()];
        numbers.iter_mut().zip(words).for_each(|(number, &word)| *number = decode(word));
        encode(numbers, wanted, to)?;
    }
    Ok(())
}

#[inline(never)]
fn encode<W: Wide>(numbers: &[W], wanted: Dtype, to: &mut [u8]) -> Fit {
    macro_rules! integers {
        ($type:ty, $most:expr) => {
            write(numbers, to, |number| {
                let whole = number.whole().and_then(|whole| <$type>::try_from(whole).ok());
                (whole.unwrap_or(0).to_le_bytes(), whole.is_some_and(|whole| whole <= $most))
            })
        };
        ($type:ty) => {
            integers!($type, <$type>::MAX)
        };
    }
    // An imaginary part is the zeros in the upper half of a wider word.
    macro_rules! floats {
        ($round:expr, $word:ty) => {
            write(numbers, to, |number| {
                let rounded = $round(number.real());
                let fits = !rounded.is_infinite() | number.real().is_infinite();
                (<$word>::from(rounded.to_bits()).to_le_bytes(), fits)
            })
        };
    }
    match (wanted.class, wanted.size) {
        (Class::Bool, 1) => integers!(u8, 1),
        (Class::Bool, 2) => integers!(u16, 1),
        (Class::Bool, 4) => integers!(u32, 1),
        (Class::Bool, _) => integers!(u64, 1),
        (Class::Int, 1) => integers!(i8),
        (Class::Int, 2) => integers!(i16),
        (Class::Int, 4) => integers!(i32),
        (Class::Int, _) => integers!(i64),
        (Class::Float, 2) => floats!(f16::from_f64, u16),
        (Class::Float, 4) => floats!(|real| real as f32, u32),
        (Class::Float, _) => floats!(f64::from, u64),
        (Class::Complex, 8) => floats!(|real| real as f32, u64),
        (Class::Complex, _) => floats!(f64::from, u128),
        (_, 1) => integers!(u8),
        (_, 2) => integers!(u16),
        (_, 4) => integers!(u32),
        _ => integers!(u64),
    }
}

/// `encode` gives a number's bytes, and whether it fits. The loop has no exit, to be vectorised.
fn write<W: Wide, const SIZE: usize>(
    numbers: &[W],
    to: &mut [u8],
    encode: impl Fn(W) -> ([u8; SIZE], bool),
) -> Fit {
    let mut all_fit = true;
    for (&number, word) in numbers.iter().zip(to.as_chunks_mut().0) {
        let (bytes, fits) = encode(number);
        *word = bytes;
        all_fit &= fits;
    }
    let unfit = || numbers.iter().find(|&&number| !encode(number).1);
    (!all_fit).then(unfit).flatten().map_or(Ok(()), |number| Err(format!("{number:?}")))
}
