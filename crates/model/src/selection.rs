//! Selections: which elements of an array a reader wants.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Dtype, Result, fail};

/// Increasing indices along one axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    Range { start: u64, count: u64, step: u64 },
    List(Vec<u64>),
}

impl Axis {
    pub fn all(length: u64) -> Self {
        Self::Range { start: 0, count: length, step: 1 }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Range { count, .. } => *count,
            Self::List(indices) => indices.len() as u64,
        }
    }

    #[inline]
    pub fn index(&self, position: u64) -> u64 {
        match self {
            Self::Range { start, step, .. } => start + position * step,
            Self::List(indices) => indices[position as usize],
        }
    }

    /// The positions whose indices lie in `within`.
    pub fn positions(&self, within: Range<u64>) -> Range<u64> {
        let first_from = |index: u64| match self {
            Self::Range { start, count, step } => {
                index.saturating_sub(*start).div_ceil(*step).min(*count)
            }
            Self::List(indices) => indices.partition_point(|&other| other < index) as u64,
        };
        first_from(within.start)..first_from(within.end)
    }

    pub fn part(&self, positions: Range<u64>) -> Self {
        match self {
            Self::Range { step, .. } => Self::Range {
                start: self.index(positions.start),
                count: positions.end - positions.start,
                step: *step,
            },
            Self::List(all) => {
                Self::List(all[positions.start as usize..positions.end as usize].to_vec())
            }
        }
    }

    pub fn fits(&self, length: u64) -> bool {
        match self {
            Self::Range { step: 0, .. } => false,
            Self::Range { count: 0, .. } => true,
            Self::Range { start, count, step } => {
                (count - 1).saturating_mul(*step).saturating_add(*start) < length
            }
            Self::List(indices) => {
                indices.is_sorted_by(|a, b| a < b) && indices.last().is_none_or(|&i| i < length)
            }
        }
    }
}

pub fn whole(shape: &[u64]) -> Vec<Axis> {
    shape.iter().map(|&length| Axis::all(length)).collect()
}

pub fn elements(axes: &[Axis]) -> u64 {
    axes.iter().map(Axis::count).product()
}

/// Cuts a selection into parts of at most `most` elements that follow one another in C order.
pub fn slabs(axes: Vec<Axis>, most: u64) -> Box<dyn Iterator<Item = Vec<Axis>> + Send> {
    let total = elements(&axes);
    let Some(axis) = axes.iter().position(|axis| axis.count() > 1).filter(|_| total > most) else {
        return Box::new((total > 0).then_some(axes).into_iter());
    };
    let count = axes[axis].count();
    let at_once = (most / (total / count)).max(1);
    Box::new((0..count).step_by(at_once as usize).flat_map(move |first| {
        let cut = axes[axis].part(first..count.min(first + at_once));
        slabs([&axes[..axis], &[cut], &axes[axis + 1..]].concat(), most)
    }))
}

/// Asks for the same slice of one variable at several steps of a launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub launch: String,
    pub variable: String,
    /// What the reader expects, so that it never gets bytes of another meaning.
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub steps: Vec<u64>,
    pub axes: Vec<Axis>,
    /// One element, for the places that no block covers. Without it they are an error.
    #[serde(default)]
    pub fill: Option<Bytes>,
}

impl Slice {
    /// The size of the answer, once the slice is known to fit its array.
    pub fn validate(&self) -> Result<u64> {
        self.dtype.validate()?;
        self.dtype.bytes(&self.shape)?;
        let fits = |(axis, &length): (&Axis, &u64)| axis.fits(length);
        if self.axes.len() != self.shape.len() || !self.axes.iter().zip(&self.shape).all(fits) {
            fail!(Invalid, "the slice does not fit {:?}, of shape {:?}", self.variable, self.shape);
        }
        if self.fill.as_ref().is_some_and(|fill| fill.len() != self.dtype.size as usize) {
            fail!(Invalid, "the fill for {:?} must be one {}", self.variable, self.dtype);
        }
        self.dtype.bytes(&[self.steps.len() as u64, elements(&self.axes)])
    }

    pub fn bytes_per_step(&self) -> u64 {
        elements(&self.axes) * u64::from(self.dtype.size)
    }

    pub fn bytes(&self) -> u64 {
        self.steps.len() as u64 * self.bytes_per_step()
    }

    /// Consecutive parts of about `most` bytes or fewer, and never very many steps.
    pub fn parts(mut self, most: u64) -> impl Iterator<Item = Self> + Send {
        const MOST_STEPS: u64 = 1 << 16;
        let mut axes = vec![Axis::List(std::mem::take(&mut self.steps))];
        let per_step = elements(&self.axes).max(1);
        axes.append(&mut self.axes);
        let most =
            (most / u64::from(self.dtype.size)).clamp(1, per_step.saturating_mul(MOST_STEPS));
        slabs(axes, most).map(move |mut axes| {
            let steps = axes.remove(0);
            let steps = (0..steps.count()).map(|position| steps.index(position)).collect();
            Self { steps, axes, ..self.clone() }
        })
    }
}
