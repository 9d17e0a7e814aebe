//! Reduction: keeping less of a variable than was put, when its writer asks for that.

use serde::{Deserialize, Serialize};

use crate::{
    Class, Dtype, Placement, Result, Value, Variable, fail, selection::Axis, strided::View,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "stride is a whole number, or a list with one for each axis")]
pub enum Stride {
    All(u64),
    Each(Vec<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "deflate is true, or a level from 1 to 9")]
pub enum Deflate {
    On(bool),
    Level(u8),
}

/// The default keeps everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reduction {
    /// Leaves the variable out.
    pub skip: bool,
    /// Keeps it in the launch's first step and each nth after that.
    pub every: Option<u64>,
    pub stride: Option<Stride>,
    /// For each axis of the global array, the first index to keep and the one after the last.
    pub region: Option<Vec<[u64; 2]>>,
    pub float32: bool,
    /// The most that rounding may change a number by, as a part of itself.
    pub relative_error: Option<f64>,
    pub deflate: Option<Deflate>,
}

/// The part of one block that a stride and a region keep.
pub struct Sample {
    /// Within the block.
    pub axes: Vec<Axis>,
    pub placement: Placement,
}

impl Reduction {
    pub fn validate(&self) -> Result<()> {
        let zero_stride = match &self.stride {
            Some(Stride::All(stride)) => *stride == 0,
            Some(Stride::Each(strides)) => strides.contains(&0),
            None => false,
        };
        if self.every == Some(0) || zero_stride {
            fail!(Invalid, "every and stride are 1 or more; skip = true leaves a variable out");
        } else if self.region.iter().flatten().any(|[start, stop]| start >= stop) {
            fail!(Invalid, "a region is [start, stop] for each axis, with start below stop");
        } else if self.relative_error.is_some_and(|bound| !(bound > 0.0 && bound <= 0.5)) {
            fail!(Invalid, "relative_error is above 0 and at most 0.5, as in 1e-4");
        } else if self.float32 && self.relative_error.is_some_and(|bound| bound < FLOAT32_ERROR) {
            fail!(Invalid, "float32 errs by up to 6e-8; raise relative_error, or drop float32");
        } else if matches!(self.deflate, Some(Deflate::Level(10..))) {
            fail!(Invalid, "deflate is true, or a level from 1 to 9");
        }
        Ok(())
    }

    /// Whether a variable goes into the launch's step that has this many before it.
    pub fn keeps(&self, earlier_steps: u64, is_static: bool) -> bool {
        !self.skip && (is_static || earlier_steps.is_multiple_of(self.every.unwrap_or(1)))
    }

    /// The first index, the limit and the step along each of so many axes, if any is left out.
    fn lattice(&self, axes: usize) -> Result<Option<Vec<[u64; 3]>>> {
        if axes == 0 || (self.stride.is_none() && self.region.is_none()) {
            return Ok(None);
        }
        let strides = match &self.stride {
            Some(Stride::Each(strides)) => strides.clone(),
            Some(Stride::All(stride)) => vec![*stride; axes],
            None => vec![1; axes],
        };
        let region = self.region.clone().unwrap_or_else(|| vec![[0, u64::MAX]; axes]);
        if strides.len() != axes || region.len() != axes {
            fail!(
                Invalid,
                "its reduction's stride and region need an entry for each of {axes} axes"
            );
        }
        Ok(Some(region.iter().zip(strides).map(|(&[start, stop], n)| [start, stop, n]).collect()))
    }

    /// `None` if the whole block is kept. Indices are global, so ranks need not know of each other.
    pub fn sample(&self, count: &[u64], placement: &Placement) -> Result<Option<Sample>> {
        let Some(lattice) = self.lattice(count.len())? else { return Ok(None) };
        let origin = vec![0; count.len()];
        let (shape, start) = match placement {
            Placement::Within { shape, start } => (&shape[..], start),
            _ => (count, &origin),
        };
        let (mut axes, mut kept_shape, mut kept_start) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, [first, limit, step]) in lattice.into_iter().enumerate() {
            let length = limit.min(shape[axis]).saturating_sub(first).div_ceil(step);
            let kept = Axis::Range { start: first, count: length, step };
            let here = kept.positions(start[axis]..start[axis] + count[axis]);
            let from = if here.is_empty() { 0 } else { kept.index(here.start) - start[axis] };
            axes.push(Axis::Range { start: from, count: here.end - here.start, step });
            kept_shape.push(length);
            kept_start.push(here.start);
        }
        let placement = match placement {
            Placement::Within { .. } => Placement::Within { shape: kept_shape, start: kept_start },
            other => other.clone(),
        };
        Ok(Some(Sample { axes, placement }))
    }

    /// `None` if numbers of this type stay as they are.
    pub fn rounding(&self, dtype: Dtype) -> Option<Rounding> {
        let mantissa: u32 = match (dtype.class, dtype.word()) {
            (Class::Float | Class::Complex, 4) => 23,
            (Class::Float | Class::Complex, 8) => 52,
            _ => return None,
        };
        let narrows = self.float32 && mantissa == 52;
        // Rounding to nearest with n bits after the point errs by at most 2^-(n+1).
        let is_enough = |&bits: &u32| self.relative_error >= Some(0.5_f64.powi(bits as i32 + 1));
        let dropped = (0..mantissa).find(is_enough).map_or(0, |bits| mantissa - bits);
        (narrows || dropped > 0).then_some(Rounding { word: dtype.word(), narrows, dropped })
    }

    /// The variable as it is stored, with a record of what was done to it.
    pub fn describe(&self, variable: &Variable, axes: usize) -> Result<Variable> {
        let mut stored = variable.clone();
        let mut record =
            |name: &str, value| stored.attrs.insert(format!("reduction_{name}"), value);
        if let Some(every) = self.every.filter(|_| !variable.is_static) {
            record("every", Value::integer(every as i64));
        }
        if let Some(lattice) = self.lattice(axes)? {
            record("start", Value::integers(lattice.iter().map(|axis| axis[0] as i64)));
            record("stride", Value::integers(lattice.iter().map(|axis| axis[2] as i64)));
        }
        if let Some(rounding) = self.rounding(variable.dtype) {
            record("relative_error", Value::float(rounding.relative_error()));
            record("dtype", Value::text(&variable.dtype.to_string()));
            stored.dtype.size /= if rounding.narrows { 2 } else { 1 };
        }
        stored.deflate = match self.deflate {
            Some(Deflate::Level(level)) => level,
            Some(Deflate::On(on)) => on.into(),
            None => 0,
        };
        Ok(stored)
    }
}

/// 2^-24.
const FLOAT32_ERROR: f64 = f32::EPSILON as f64 / 2.0;

/// How floating-point numbers lose precision as they are copied.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// Bytes per number as put.
    word: usize,
    /// Whether they become float32.
    narrows: bool,
    /// How many of the mantissa's low bits become zero.
    dropped: u32,
}

macro_rules! round {
    ($type:ty, $number:expr, $dropped:expr) => {{
        let (number, bits): ($type, _) = ($number, $number.to_bits());
        let unit = 1 << $dropped;
        // Ties go to the even neighbour, so that sums gain no bias.
        let half = if $dropped > 0 { unit / 2 - 1 + ((bits >> $dropped) & 1) } else { 0 };
        let rounded = <$type>::from_bits(bits.wrapping_add(half) & !(unit - 1));
        // The bound would not hold for subnormal numbers, or for those that become infinite.
        if number.is_normal() && rounded.is_finite() { rounded } else { number }
    }};
}

impl Rounding {
    fn relative_error(self) -> f64 {
        let mantissa = if self.word == 8 { 52 } else { 23 };
        let bound = 0.5_f64.powi(mantissa - self.dropped as i32 + 1);
        if self.narrows { bound.max(FLOAT32_ERROR) } else { bound }
    }

    /// Bytes per number once it is rounded.
    pub fn word(self) -> usize {
        if self.narrows { 4 } else { self.word }
    }

    /// The size of an array once it is rounded.
    pub fn bytes(self, view: &View) -> usize {
        view.bytes() / self.word * self.word()
    }

    /// Fills `out` with whole rounded numbers, from byte `offset` of them on.
    pub fn copy(self, view: &View, offset: usize, out: &mut [u8]) -> Result<()> {
        /// Stays in the fastest cache between its copy and its rounding.
        const PIECE: usize = 8 << 10;
        let mut wide = [0; PIECE * 2];
        for (offset, out) in (offset..).step_by(PIECE).zip(out.chunks_mut(PIECE)) {
            if self.narrows {
                let wide = &mut wide[..out.len() * 2];
                view.copy_to(offset * 2, wide);
                self.narrow(wide.as_chunks().0, out.as_chunks_mut().0)?;
                continue;
            }
            view.copy_to(offset, out);
            if self.word == 8 {
                for word in out.as_chunks_mut().0 {
                    *word = round!(f64, f64::from_le_bytes(*word), self.dropped).to_le_bytes();
                }
            } else {
                for word in out.as_chunks_mut().0 {
                    *word = round!(f32, f32::from_le_bytes(*word), self.dropped).to_le_bytes();
                }
            }
        }
        Ok(())
    }

    fn narrow(self, wide: &[[u8; 8]], out: &mut [[u8; 4]]) -> Result<()> {
        let mut overflows = false;
        for (word, out) in wide.iter().zip(out) {
            let number = round!(f64, f64::from_le_bytes(*word), self.dropped);
            overflows |= number.is_finite() & (number as f32).is_infinite();
            *out = (number as f32).to_le_bytes();
        }
        if overflows {
            fail!(
                Invalid,
                "it exceeds 3.4e38, the most that float32 holds; reduce it with relative_error instead"
            );
        }
        Ok(())
    }
}
