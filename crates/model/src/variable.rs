//! Variables: their element types, attributes and limits.

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Result, error, fail};

pub const MAX_NAME_BYTES: usize = 1024;
/// HDF5 allows 32, and a segment adds the step axis.
pub const MAX_DIMENSIONS: usize = 31;
pub const MAX_ATTRIBUTE_BYTES: usize = 1 << 20;
pub const MAX_TEXT_BYTES: u32 = 1 << 26;
pub const MAX_ARRAY_BYTES: u64 = 1 << 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Bool,
    Int,
    Uint,
    /// IEEE 754.
    Float,
    Complex,
    /// The x87 80-bit format, padded to 16 bytes.
    Extended,
    ExtendedComplex,
    /// UTF-8, padded with zero bytes.
    Text,
    /// Opaque bytes, padded with zero bytes.
    Bytes,
}

/// An element's type. Numbers are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dtype {
    pub class: Class,
    /// Bytes per element.
    pub size: u32,
}

impl Dtype {
    pub const INT64: Self = Self { class: Class::Int, size: 8 };
    pub const FLOAT64: Self = Self { class: Class::Float, size: 8 };

    pub fn validate(self) -> Result<()> {
        let known = match self.class {
            Class::Bool => self.size == 1,
            Class::Int | Class::Uint => [1, 2, 4, 8].contains(&self.size),
            Class::Float => [2, 4, 8, 16].contains(&self.size),
            Class::Complex => [8, 16, 32].contains(&self.size),
            Class::Extended => self.size == 16,
            Class::ExtendedComplex => self.size == 32,
            Class::Text | Class::Bytes => (1..=MAX_TEXT_BYTES).contains(&self.size),
        };
        if !known {
            fail!(Invalid, "{self} cannot be stored; text is limited to {MAX_TEXT_BYTES} bytes");
        }
        Ok(())
    }

    /// Bytes per number: the unit of byte order and of shuffling.
    #[inline]
    pub fn word(self) -> usize {
        match self.class {
            Class::Text | Class::Bytes => 1,
            Class::Complex | Class::ExtendedComplex => self.size as usize / 2,
            _ => self.size as usize,
        }
    }

    /// The size of an array of this type, refusing one past the limits.
    pub fn bytes(self, shape: &[u64]) -> Result<u64> {
        if shape.len() > MAX_DIMENSIONS {
            fail!(Invalid, "{} dimensions are past the limit of {MAX_DIMENSIONS}", shape.len());
        }
        // Empty axes count as 1 here, so that strides cannot overflow either.
        let bound = (shape.iter())
            .try_fold(u64::from(self.size), |bytes, &length| bytes.checked_mul(length.max(1)))
            .filter(|&bytes| bytes <= MAX_ARRAY_BYTES)
            .ok_or_else(|| {
                error!(Invalid, "shape {shape:?} is past the limit of 1 PiB an array")
            })?;
        Ok(if shape.contains(&0) { 0 } else { bound })
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = u64::from(self.size) * 8;
        match self.class {
            Class::Bool => write!(f, "bool"),
            Class::Int => write!(f, "int{bits}"),
            Class::Uint => write!(f, "uint{bits}"),
            Class::Float | Class::Extended => write!(f, "float{bits}"),
            Class::Complex | Class::ExtendedComplex => write!(f, "complex{bits}"),
            Class::Text => write!(f, "text[{}]", self.size),
            Class::Bytes => write!(f, "bytes[{}]", self.size),
        }
    }
}

/// A small array, scalars and text included.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub data: Bytes,
}

impl Value {
    pub fn text(text: &str) -> Self {
        let mut data = text.as_bytes().to_vec();
        data.resize(data.len().max(1), 0);
        let dtype = Dtype { class: Class::Text, size: data.len() as u32 };
        Self { dtype, shape: Vec::new(), data: data.into() }
    }

    pub fn integer(number: i64) -> Self {
        Self { dtype: Dtype::INT64, shape: Vec::new(), data: number.to_le_bytes().to_vec().into() }
    }

    pub fn float(number: f64) -> Self {
        Self { shape: Vec::new(), ..Self::floats([number]) }
    }

    pub fn integers(numbers: impl IntoIterator<Item = i64>) -> Self {
        Self::vector(Dtype::INT64, numbers.into_iter().flat_map(i64::to_le_bytes).collect())
    }

    pub fn floats(numbers: impl IntoIterator<Item = f64>) -> Self {
        Self::vector(Dtype::FLOAT64, numbers.into_iter().flat_map(f64::to_le_bytes).collect())
    }

    fn vector(dtype: Dtype, data: Vec<u8>) -> Self {
        Self { dtype, shape: vec![data.len() as u64 / u64::from(dtype.size)], data: data.into() }
    }
}

pub type Attrs = BTreeMap<String, Value>;

pub fn validate_attrs(attrs: &Attrs) -> Result<()> {
    let mut total = 0;
    for (name, value) in attrs {
        validate_name(name, "an attribute")?;
        value.dtype.validate()?;
        if value.dtype.bytes(&value.shape)? != value.data.len() as u64 {
            fail!(Invalid, "attribute {name:?} does not match its shape");
        }
        total += name.len() + value.data.len() + 64;
    }
    if total > MAX_ATTRIBUTE_BYTES {
        fail!(
            Invalid,
            "attributes are limited to 1 MiB in all; put large ones as static variables"
        );
    }
    Ok(())
}

fn validate_name(name: &str, of: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        fail!(
            Invalid,
            "{:?} cannot name {of}: use 1 to {MAX_NAME_BYTES} bytes and no control character",
            name.chars().take(60).collect::<String>()
        );
    }
    Ok(())
}

/// Everything about a variable but its shape and values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub dtype: Dtype,
    /// A name for each axis, or none at all.
    pub dims: Vec<String>,
    pub units: Option<String>,
    /// The variables that give this one's positions.
    pub coords: Vec<String>,
    #[serde(rename = "static")]
    pub is_static: bool,
    pub attrs: Attrs,
    /// The level at which segments compress it, or 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub deflate: u8,
}

fn is_zero(level: &u8) -> bool {
    *level == 0
}

impl Variable {
    pub fn new(name: &str, dtype: Dtype) -> Self {
        Self {
            name: name.to_owned(),
            dtype,
            dims: Vec::new(),
            units: None,
            coords: Vec::new(),
            is_static: false,
            attrs: Attrs::new(),
            deflate: 0,
        }
    }

    pub fn validate(&self) -> Result<()> {
        validate_name(&self.name, "a variable")?;
        self.dtype.validate()?;
        if self.deflate > 9 {
            fail!(Invalid, "deflate is a level from 1 to 9");
        }
        if self.dims.len().max(self.coords.len()) > MAX_DIMENSIONS {
            fail!(Invalid, "dims and coords are limited to {MAX_DIMENSIONS} names each");
        }
        for (axis, dim) in self.dims.iter().enumerate() {
            validate_name(dim, "a dimension")?;
            if self.dims[..axis].contains(dim) {
                fail!(Invalid, "dims names {dim:?} twice; give each axis its own name");
            }
        }
        self.coords.iter().try_for_each(|name| validate_name(name, "a coordinate"))?;
        if let Some(units) = self.units.as_deref().filter(|units| !units.is_empty()) {
            validate_name(units, "units")?;
        }
        validate_attrs(&self.attrs)
    }

    #[inline]
    pub fn validate_shape(&self, shape: &[u64]) -> Result<()> {
        if !self.dims.is_empty() && self.dims.len() != shape.len() {
            fail!(Invalid, "dims {:?} do not fit shape {shape:?}; name every axis", self.dims);
        }
        self.dtype.bytes(shape).map(drop)
    }
}

/// A variable as one step holds it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub variable: Arc<Variable>,
    pub shape: Vec<u64>,
}

impl Field {
    pub fn name(&self) -> &str {
        &self.variable.name
    }

    /// A name for each axis, made up where the writer gave none.
    pub fn dims(&self) -> impl Iterator<Item = String> {
        let unnamed = |axis| format!("{}_dim{axis}", self.name());
        let name =
            move |axis| self.variable.dims.get(axis).cloned().unwrap_or_else(|| unnamed(axis));
        (0..self.shape.len()).map(name)
    }

    /// The size of one step of it. Shapes are validated where they enter.
    pub fn bytes(&self) -> u64 {
        self.shape.iter().product::<u64>() * u64::from(self.variable.dtype.size)
    }
}
