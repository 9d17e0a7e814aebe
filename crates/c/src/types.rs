//! The codes by which a caller names the type of its elements.

use fluxline_model::{Class, Dtype, Result, error, variable::MAX_TEXT_BYTES};

/// The type of an array's elements: one of the constants from FLUXLINE_BOOL to FLUXLINE_LOGICAL.
pub type Type = i32;

pub const FLUXLINE_BOOL: Type = 1;
pub const FLUXLINE_INT8: Type = 2;
pub const FLUXLINE_INT16: Type = 3;
pub const FLUXLINE_INT32: Type = 4;
pub const FLUXLINE_INT64: Type = 5;
pub const FLUXLINE_UINT8: Type = 6;
pub const FLUXLINE_UINT16: Type = 7;
pub const FLUXLINE_UINT32: Type = 8;
pub const FLUXLINE_UINT64: Type = 9;
pub const FLUXLINE_FLOAT16: Type = 10;
/// float
pub const FLUXLINE_FLOAT32: Type = 11;
/// double
pub const FLUXLINE_FLOAT64: Type = 12;
/// IEEE quadruple precision, which is long double on Linux on Arm.
pub const FLUXLINE_FLOAT128: Type = 13;
/// long double on x86, in 16 bytes.
pub const FLUXLINE_FLOAT80: Type = 14;
/// Two FLOAT32, the real part first.
pub const FLUXLINE_COMPLEX64: Type = 15;
/// Two FLOAT64.
pub const FLUXLINE_COMPLEX128: Type = 16;
/// Two FLOAT128.
pub const FLUXLINE_COMPLEX256: Type = 17;
/// Two FLOAT80.
pub const FLUXLINE_COMPLEX160: Type = 18;
/// FLUXLINE_TEXT + n is text in char[n]. What is read always ends with a zero byte.
pub const FLUXLINE_TEXT: Type = 0x10000000;
/// FLUXLINE_BYTES + n is n opaque bytes.
pub const FLUXLINE_BYTES: Type = 0x20000000;
/// FLUXLINE_CHARACTER + n is Fortran's character(n): text that is padded with blanks.
pub const FLUXLINE_CHARACTER: Type = 0x30000000;
/// FLUXLINE_LOGICAL + n is Fortran's logical of n bytes. It is stored as FLUXLINE_BOOL.
pub const FLUXLINE_LOGICAL: Type = 0x40000000;

const NUMBERS: [(Type, Class, u32); 18] = [
    (FLUXLINE_BOOL, Class::Bool, 1),
    (FLUXLINE_INT8, Class::Int, 1),
    (FLUXLINE_INT16, Class::Int, 2),
    (FLUXLINE_INT32, Class::Int, 4),
    (FLUXLINE_INT64, Class::Int, 8),
    (FLUXLINE_UINT8, Class::Uint, 1),
    (FLUXLINE_UINT16, Class::Uint, 2),
    (FLUXLINE_UINT32, Class::Uint, 4),
    (FLUXLINE_UINT64, Class::Uint, 8),
    (FLUXLINE_FLOAT16, Class::Float, 2),
    (FLUXLINE_FLOAT32, Class::Float, 4),
    (FLUXLINE_FLOAT64, Class::Float, 8),
    (FLUXLINE_FLOAT128, Class::Float, 16),
    (FLUXLINE_FLOAT80, Class::Extended, 16),
    (FLUXLINE_COMPLEX64, Class::Complex, 8),
    (FLUXLINE_COMPLEX128, Class::Complex, 16),
    (FLUXLINE_COMPLEX256, Class::Complex, 32),
    (FLUXLINE_COMPLEX160, Class::ExtendedComplex, 32),
];

/// An element in the caller's memory. Unlike a stored one, a `Bool` may be wider than a byte.
#[derive(Clone, Copy)]
pub struct Element {
    pub dtype: Dtype,
    /// Whether text is padded with blanks, and needs no zero byte at its end.
    pub blanks: bool,
}

impl Element {
    pub fn of(code: Type) -> Result<Self> {
        let (family, size) = (code & !(FLUXLINE_TEXT - 1), (code & (FLUXLINE_TEXT - 1)) as u32);
        let class_and_size = match (family, size) {
            (0, 1..) => NUMBERS.get(size as usize - 1).map(|&(_, class, size)| (class, size)),
            (FLUXLINE_LOGICAL, 1 | 2 | 4 | 8) => Some((Class::Bool, size)),
            (_, size) if size == 0 || size > MAX_TEXT_BYTES + 1 => None,
            (FLUXLINE_TEXT | FLUXLINE_CHARACTER, _) => Some((Class::Text, size)),
            (FLUXLINE_BYTES, _) => Some((Class::Bytes, size)),
            _ => None,
        };
        let (class, size) = class_and_size.ok_or_else(|| {
            error!(
                Invalid,
                "{code} is not a type; give one such as FLUXLINE_FLOAT64, or FLUXLINE_TEXT plus a \
                 width of 1 byte to 64 MiB"
            )
        })?;
        Ok(Self { dtype: Dtype { class, size }, blanks: family == FLUXLINE_CHARACTER })
    }

    pub fn size(self) -> usize {
        self.dtype.size as usize
    }

    /// Whether its bytes are those of this stored type, whatever the value.
    pub fn is(self, stored: Dtype) -> bool {
        self.dtype == stored && stored.class != Class::Text
    }

    /// The type that it is stored as.
    pub fn stored(self) -> Dtype {
        if self.dtype.class == Class::Bool { Dtype { size: 1, ..self.dtype } } else { self.dtype }
    }
}

/// The type that reads stored values as they are. Text gets room for its zero byte.
pub fn code_of(stored: Dtype) -> Type {
    let number = NUMBERS.iter().find(|&&(_, class, size)| Dtype { class, size } == stored);
    match (number, stored.class) {
        (Some(&(code, ..)), _) => code,
        (None, Class::Text) => FLUXLINE_TEXT + stored.size as Type + 1,
        (None, _) => FLUXLINE_BYTES + stored.size as Type,
    }
}

/// The bytes in one element of a type, or 0 if it is not a type.
#[unsafe(no_mangle)]
pub extern "C" fn fluxline_type_size(r#type: Type) -> i64 {
    Element::of(r#type).map_or(0, |element| element.dtype.size.into())
}
