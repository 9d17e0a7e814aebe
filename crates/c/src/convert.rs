//! Converting between stored elements and the caller's. A value is kept, or it is an error.

use fluxline_model::{Class, Dtype, Result, error, fail};
use half::f16;

use crate::types::Element;

/// Rewrites elements of the caller's, in place, as they are stored.
pub fn to_stored(element: Element, bytes: &mut Vec<u8>) {
    let elements = bytes.chunks_exact_mut(element.size());
    if element.dtype.class == Class::Bool {
        // Compilers write .true. as 1 or as -1.
        *bytes = elements.map(|logical| logical[0] & 1).collect();
    } else if element.dtype.class == Class::Text {
        for text in elements {
            // What follows the zero byte in a C buffer may be anything.
            let mut length = text.iter().position(|&byte| byte == 0).unwrap_or(text.len());
            while element.blanks && text[..length].ends_with(b" ") {
                length -= 1;
            }
            text[length..].fill(0);
        }
    }
}

/// Refuses a conversion that no value would survive.
pub fn check(stored: Dtype, wanted: Element) -> Result<()> {
    let is_text = |dtype: Dtype| matches!(dtype.class, Class::Text | Class::Bytes);
    let is_wide = |dtype: Dtype| dtype.word() > 8;
    let wanted_type = wanted.dtype;
    let possible = stored == wanted_type
        || if is_text(stored) || is_text(wanted_type) {
            is_text(stored) && is_text(wanted_type)
        } else {
            !is_wide(stored)
                && !is_wide(wanted_type)
                && (stored.class != Class::Complex || wanted_type.class == Class::Complex)
        };
    if !possible {
        let x87 = |dtype: Dtype| match dtype.class {
            Class::Extended | Class::ExtendedComplex => " (x87)",
            _ => "",
        };
        fail!(
            Invalid,
            "it is {stored}{}, which does not convert to {}{}; read it as its own type",
            x87(stored),
            wanted.stored(),
            x87(wanted_type)
        );
    }
    Ok(())
}

/// Converts as many elements as `from` holds.
pub fn from_stored(stored: Dtype, from: &[u8], wanted: Element, to: &mut [u8]) -> Result<()> {
    check(stored, wanted)?;
    let (from_size, to_size) = (stored.size as usize, wanted.size());
    if wanted.is(stored) {
        to.copy_from_slice(from);
    } else if matches!(stored.class, Class::Text | Class::Bytes) {
        for (from, to) in from.chunks_exact(from_size).zip(to.chunks_exact_mut(to_size)) {
            copy_text(from, wanted, to)?;
        }
    } else {
        // Going through a batch of `Number` needs a loop for each type, not for each pair.
        const BATCH: usize = 512;
        let mut numbers = Vec::new();
        for (from, to) in from.chunks(BATCH * from_size).zip(to.chunks_mut(BATCH * to_size)) {
            numbers.clear();
            decode(stored, from, &mut numbers);
            encode(&numbers, wanted.dtype, to).map_err(|unfit| {
                let (unfit, wanted) = (unfit.text(), wanted.stored());
                error!(Invalid, "it holds {unfit}, which {wanted} cannot; read it as {stored}")
            })?;
        }
    }
    Ok(())
}

fn copy_text(from: &[u8], wanted: Element, to: &mut [u8]) -> Result<()> {
    let length = from.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let needed = length + usize::from(wanted.dtype.class == Class::Text && !wanted.blanks);
    if needed > to.len() {
        fail!(Invalid, "it holds text that needs {needed} bytes, and there are {}", to.len());
    }
    to[..length].copy_from_slice(&from[..length]);
    to[length..].fill(if wanted.blanks { b' ' } else { 0 });
    Ok(())
}

#[derive(Clone, Copy)]
enum Number {
    Signed(i64),
    Unsigned(u64),
    Real(f64),
    Complex(f64, f64),
}

impl Number {
    fn text(self) -> String {
        match self {
            Self::Signed(number) => number.to_string(),
            Self::Unsigned(number) => number.to_string(),
            Self::Real(number) => format!("{number:?}"),
            Self::Complex(real, imaginary) => format!("({real:?}, {imaginary:?})"),
        }
    }

    fn whole<T: TryFrom<i128>>(self) -> Option<T> {
        let whole = match self {
            Self::Signed(number) => number.into(),
            Self::Unsigned(number) => number.into(),
            Self::Real(number) if number.fract() == 0.0 => number as i128,
            _ => return None,
        };
        whole.try_into().ok()
    }

    fn parts(self) -> [f64; 2] {
        match self {
            Self::Signed(number) => [number as f64, 0.0],
            Self::Unsigned(number) => [number as f64, 0.0],
            Self::Real(number) => [number, 0.0],
            Self::Complex(real, imaginary) => [real, imaginary],
        }
    }
}

fn decode(stored: Dtype, bytes: &[u8], numbers: &mut Vec<Number>) {
    macro_rules! each {
        ($type:ty, $kind:ident) => {{
            let words = bytes.as_chunks().0.iter();
            numbers.extend(words.map(|&word| Number::$kind(<$type>::from_le_bytes(word).into())))
        }};
    }
    macro_rules! pairs {
        ($type:ty) => {{
            let pairs = bytes.as_chunks().0.as_chunks().0.iter();
            let part = |word| <$type>::from_le_bytes(word).into();
            numbers.extend(pairs.map(|&[re, im]| Number::Complex(part(re), part(im))))
        }};
    }
    match (stored.class, stored.size) {
        (Class::Int, 1) => each!(i8, Signed),
        (Class::Int, 2) => each!(i16, Signed),
        (Class::Int, 4) => each!(i32, Signed),
        (Class::Int, _) => each!(i64, Signed),
        (Class::Float, 2) => each!(f16, Real),
        (Class::Float, 4) => each!(f32, Real),
        (Class::Float, _) => each!(f64, Real),
        (Class::Complex, 8) => pairs!(f32),
        (Class::Complex, _) => pairs!(f64),
        (_, 1) => each!(u8, Unsigned),
        (_, 2) => each!(u16, Unsigned),
        (_, 4) => each!(u32, Unsigned),
        _ => each!(u64, Unsigned),
    }
}

/// Floats are rounded to the nearest. The error is the first number that does not fit.
fn encode(numbers: &[Number], wanted: Dtype, bytes: &mut [u8]) -> std::result::Result<(), Number> {
    macro_rules! integers {
        ($type:ty) => {
            for (&number, word) in numbers.iter().zip(bytes.as_chunks_mut().0) {
                *word = number.whole::<$type>().ok_or(number)?.to_le_bytes();
            }
        };
    }
    macro_rules! floats {
        ($parts:literal, $round:expr) => {{
            let elements = bytes.as_chunks_mut().0.as_chunks_mut::<$parts>().0;
            for (&number, words) in numbers.iter().zip(elements) {
                for (part, word) in number.parts().into_iter().zip(words) {
                    let rounded = $round(part);
                    if rounded.is_infinite() && part.is_finite() {
                        return Err(number);
                    }
                    *word = rounded.to_le_bytes();
                }
            }
        }};
    }
    match (wanted.class, wanted.size) {
        (Class::Bool, size) => {
            bytes.fill(0);
            for (&number, logical) in numbers.iter().zip(bytes.chunks_exact_mut(size as usize)) {
                logical[0] = number.whole().filter(|&bit: &u8| bit <= 1).ok_or(number)?;
            }
        }
        (Class::Int, 1) => integers!(i8),
        (Class::Int, 2) => integers!(i16),
        (Class::Int, 4) => integers!(i32),
        (Class::Int, _) => integers!(i64),
        (Class::Float, 2) => floats!(1, f16::from_f64),
        (Class::Float, 4) => floats!(1, |part| part as f32),
        (Class::Float, _) => floats!(1, std::convert::identity::<f64>),
        (Class::Complex, 8) => floats!(2, |part| part as f32),
        (Class::Complex, _) => floats!(2, std::convert::identity::<f64>),
        (_, 1) => integers!(u8),
        (_, 2) => integers!(u16),
        (_, 4) => integers!(u32),
        _ => integers!(u64),
    }
    Ok(())
}
