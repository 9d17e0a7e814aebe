//! Envelopes: the least and greatest number in each bin of a slice, so that no spike is lost.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Class, Dtype, Result, fail, selection::Slice};

pub const MAX_BINS: u64 = 1 << 23;
const MAX_MISSING: usize = 256;

/// An axis of so many elements, cut into so many bins.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Binning {
    pub elements: u64,
    pub bins: u64,
}

impl Binning {
    pub fn bin(self, position: u64) -> usize {
        (u128::from(position) * u128::from(self.bins) / u128::from(self.elements)) as usize
    }

    /// The bins that these positions fall in, each with how many do.
    pub fn runs(self, mut positions: Range<u64>) -> impl Iterator<Item = (usize, usize)> {
        std::iter::from_fn(move || {
            let (start, bin) = (positions.start, self.bin(positions.next()?));
            let end = ((bin as u128 + 1) * u128::from(self.elements)).div_ceil(self.bins.into());
            positions.start = positions.end.min(end as u64);
            Some((bin, (positions.start - start) as usize))
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnvelopeRequest {
    pub slice: Slice,
    /// For the steps, and then for each axis.
    pub axes: Vec<Binning>,
    /// The position of the slice's first step among those that are binned.
    pub first: u64,
    /// Numbers that stand for no value.
    #[serde(default)]
    pub missing: Vec<f64>,
}

/// For each bin in C order, its least and its greatest number: little-endian float64, or NaN.
#[derive(Serialize, Deserialize)]
pub struct Envelope(pub Bytes);

impl EnvelopeRequest {
    /// The number of bins, once they are known to fit the slice.
    pub fn validate(&self) -> Result<usize> {
        let Slice { variable, dtype, steps, axes, .. } = &self.slice;
        self.slice.validate()?;
        let counts = [self.first.saturating_add(steps.len() as u64)]
            .into_iter()
            .chain(axes.iter().map(|a| a.count()));
        let fits = |(axis, count): (&Binning, u64)| {
            count <= axis.elements && (1..=axis.elements).contains(&axis.bins)
        };
        let bins = self.axes.iter().fold(1_u64, |bins, axis| bins.saturating_mul(axis.bins));
        if self.axes.len() != axes.len() + 1
            || !self.axes.iter().zip(counts).all(fits)
            || bins > MAX_BINS
        {
            fail!(
                Invalid,
                "an envelope has a bin or more on each axis, and at most {MAX_BINS} in all"
            );
        }
        if self.missing.len() > MAX_MISSING {
            fail!(Invalid, "{variable:?} has over {MAX_MISSING} missing values; read it instead");
        }
        to_floats(*dtype, &[], &mut Vec::new())
            .map_err(|cause| cause.about(format_args!("{variable:?}")))?;
        Ok(bins as usize)
    }
}

/// Replaces `out` by these numbers, complex ones by their magnitude.
pub fn to_floats(dtype: Dtype, bytes: &[u8], out: &mut Vec<f64>) -> Result<()> {
    macro_rules! numbers {
        ($type:ty) => {
            out.extend(bytes.as_chunks().0.iter().map(|&word| <$type>::from_le_bytes(word) as f64))
        };
    }
    out.clear();
    match (dtype.class, dtype.word()) {
        (Class::Bool | Class::Uint, 1) => numbers!(u8),
        (Class::Uint, 2) => numbers!(u16),
        (Class::Uint, 4) => numbers!(u32),
        (Class::Uint, _) => numbers!(u64),
        (Class::Int, 1) => numbers!(i8),
        (Class::Int, 2) => numbers!(i16),
        (Class::Int, 4) => numbers!(i32),
        (Class::Int, _) => numbers!(i64),
        (Class::Float, 2) => out.extend(
            bytes.as_chunks().0.iter().map(|&word| half::f16::from_le_bytes(word).to_f64()),
        ),
        (Class::Float | Class::Complex, 4) => numbers!(f32),
        (Class::Float | Class::Complex, 8) => numbers!(f64),
        _ => fail!(Invalid, "{dtype} has no envelope; read it instead"),
    }
    if dtype.class == Class::Complex {
        *out = out.as_chunks().0.iter().map(|[real, imaginary]| real.hypot(*imaginary)).collect();
    }
    Ok(())
}
