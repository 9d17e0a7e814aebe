//! Where a selection falls in an array's bytes, and in its chunks.

use fluxline_model::selection::Axis;

/// Bytes from one index to the next along each axis, in C order.
pub fn strides(shape: &[u64], size: u64) -> Vec<u64> {
    (1..=shape.len()).map(|inner| shape[inner..].iter().product::<u64>() * size).collect()
}

pub fn counts(axes: &[Axis]) -> Vec<u64> {
    axes.iter().map(Axis::count).collect()
}

/// The adjacent stretches of bytes that copy a selection from one array to a box in another.
pub struct Runs<'a> {
    /// Innermost first, each with its strides in both arrays.
    walk: Vec<(&'a Axis, u64, u64)>,
    first: u64,
    /// Bytes in every run.
    pub length: usize,
}

impl<'a> Runs<'a> {
    /// `from` and `to` are the arrays' strides. The selection is not empty.
    pub fn new(axes: &'a [Axis], from: &[u64], to: &[u64], size: u64) -> Self {
        let (mut walk, mut first, mut length) = (Vec::new(), 0, size);
        for ((axis, &from), &to) in axes.iter().zip(from).zip(to).rev() {
            let (count, low) = (axis.count(), axis.index(0));
            let adjacent = axis.index(count - 1) - low + 1 == count && from == length && to == from;
            if count == 1 || (adjacent && walk.is_empty()) {
                first += low * from;
                length *= count;
            } else {
                walk.push((axis, from, to));
            }
        }
        Self { walk, first, length: length as usize }
    }

    /// From an array of `shape` to a block of just the selection.
    pub fn gathering(axes: &'a [Axis], shape: &[u64], size: u64) -> Self {
        Self::new(axes, &strides(shape, size), &strides(&counts(axes), size), size)
    }

    /// Gives each run's offsets in both arrays, in C order.
    pub fn each(&self, mut visit: impl FnMut(u64, usize)) {
        fn descend(
            walk: &[(&Axis, u64, u64)],
            (from, to): (u64, u64),
            visit: &mut impl FnMut(u64, usize),
        ) {
            let Some((&(axis, from_stride, to_stride), inner)) = walk.split_last() else {
                return visit(from, to as usize);
            };
            for position in 0..axis.count() {
                let at = (from + axis.index(position) * from_stride, to + position * to_stride);
                match inner {
                    [] => visit(at.0, at.1 as usize),
                    _ => descend(inner, at, visit),
                }
            }
        }
        descend(&self.walk, (self.first, 0), &mut visit);
    }

    pub fn copy(&self, from: &[u8], to: &mut [u8]) {
        let length = self.length;
        self.each(|source, target| {
            to[target..][..length].copy_from_slice(&from[source as usize..][..length]);
        });
    }
}

/// The chunks that a selection touches, in C order.
pub struct Cut {
    axes: Vec<Axis>,
    chunk: Vec<u64>,
    /// Along each axis; `None` where every index has a chunk to itself.
    touched: Vec<Option<Axis>>,
}

/// What a selection takes of one chunk.
pub struct Share {
    /// The chunk's first element in the dataset.
    pub origin: Vec<u64>,
    /// Counted from there.
    pub within: Vec<Axis>,
    /// Where the share begins in the selection.
    pub position: Vec<u64>,
}

impl Cut {
    /// The selection is not empty, and no side of `chunk` is 0.
    pub fn new(axes: Vec<Axis>, chunk: Vec<u64>) -> Self {
        let along = |(axis, &side): (&Axis, &u64)| match axis {
            Axis::Range { step, .. } if *step > side => None,
            Axis::Range { start, count, .. } => {
                let (first, last) = (start / side, axis.index(count - 1) / side);
                Some(Axis::Range { start: first, count: last - first + 1, step: 1 })
            }
            Axis::List(indices) => {
                let mut numbers: Vec<_> = indices.iter().map(|index| index / side).collect();
                numbers.dedup();
                Some(Axis::List(numbers))
            }
        };
        Self { touched: axes.iter().zip(&chunk).map(along).collect(), axes, chunk }
    }

    fn count_along(&self, axis: usize) -> u64 {
        self.touched[axis].as_ref().unwrap_or(&self.axes[axis]).count()
    }

    pub fn count(&self) -> u64 {
        (0..self.axes.len()).map(|axis| self.count_along(axis)).product()
    }

    pub fn share(&self, mut ordinal: u64) -> Share {
        let rank = self.axes.len();
        let mut share =
            Share { origin: vec![0; rank], within: Vec::new(), position: vec![0; rank] };
        for (index, (axis, &side)) in self.axes.iter().zip(&self.chunk).enumerate().rev() {
            let nth = ordinal % self.count_along(index);
            ordinal /= self.count_along(index);
            let number = self.touched[index]
                .as_ref()
                .map_or_else(|| axis.index(nth) / side, |t| t.index(nth));
            let origin = number * side;
            let positions = axis.positions(origin..origin + side);
            (share.origin[index], share.position[index]) = (origin, positions.start);
            share.within.push(match axis {
                Axis::Range { step, .. } => Axis::Range {
                    start: axis.index(positions.start) - origin,
                    count: positions.end - positions.start,
                    step: *step,
                },
                Axis::List(_) => Axis::List(positions.map(|at| axis.index(at) - origin).collect()),
            });
        }
        share.within.reverse();
        share
    }
}

/// `axis` with every index moved by `by`, unless one would be negative.
pub fn shifted(axis: &Axis, by: i64) -> Option<Axis> {
    Some(match *axis {
        Axis::Range { start, count, step } => {
            Axis::Range { start: start.checked_add_signed(by)?, count, step }
        }
        Axis::List(ref indices) => {
            Axis::List(indices.iter().map(|i| i.checked_add_signed(by)).collect::<Option<_>>()?)
        }
    })
}

/// Where `inner` lies in the block that `outer` selects, if all of it does.
pub fn inside(inner: &[Axis], outer: &[Axis]) -> Option<Vec<Axis>> {
    let along = |(inner, outer): (&Axis, &Axis)| match *outer {
        Axis::Range { start, count, step: 1 } => {
            let covered = inner.positions(start..start + count) == (0..inner.count());
            shifted(inner, -(start as i64)).filter(|_| covered)
        }
        _ if inner == outer => Some(Axis::all(inner.count())),
        _ => {
            let find = |at| outer.positions(inner.index(at)..inner.index(at) + 1).next();
            (0..inner.count()).map(find).collect::<Option<_>>().map(Axis::List)
        }
    };
    inner.iter().zip(outer).map(along).collect()
}
