//! Copying a caller's array, whatever its strides and byte order, into C order.

use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::{selection::Axis, streaming};

/// Inline, as an allocation would be much of a small put's cost.
type Axes = SmallVec<[(usize, isize); 3]>;

/// A borrowed array in the caller's memory.
#[derive(Clone)]
pub struct View<'a> {
    origin: *const u8,
    /// Length and stride in bytes, with axes that continue one another merged.
    axes: Axes,
    size: usize,
    /// Bytes per number if their order must be reversed, else 1.
    swap: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: a view only reads, like the shared slice that it stands for.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice holds that many single bytes.
        unsafe { Self::new(bytes.as_ptr(), &[bytes.len()], &[1], 1, 1) }
    }

    /// # Safety
    /// For `'a`, `size` bytes must be readable at every element that `shape` and `strides`
    /// (in bytes) reach from `origin`.
    #[inline]
    pub unsafe fn new(
        origin: *const u8,
        shape: &[usize],
        strides: &[isize],
        size: usize,
        swap: usize,
    ) -> Self {
        let mut axes = Axes::new();
        for (&length, &stride) in shape.iter().zip(strides).filter(|(length, _)| **length != 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == stride * length as isize => {
                    *outer = (outer.0 * length, stride);
                }
                _ => axes.push((length, stride)),
            }
        }
        Self { origin, axes, size, swap, borrow: PhantomData }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product::<usize>() * self.size
    }

    /// The array's own bytes, if they lie in little-endian C order already.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        let adjacent = match self.axes[..] {
            [] => true,
            [(_, stride)] => stride == self.size as isize,
            _ => false,
        };
        // SAFETY: these are exactly the elements that `new`'s caller vouched for.
        let bytes = || unsafe { std::slice::from_raw_parts(self.origin, self.bytes()) };
        (adjacent && self.swap == 1 && self.bytes() > 0).then(bytes)
    }

    /// How far from the origin the byte lies that is at `offset` in C order.
    fn distance(&self, offset: usize) -> isize {
        let (mut index, mut distance) = (offset / self.size, (offset % self.size) as isize);
        for &(length, stride) in self.axes.iter().rev() {
            distance += (index % length) as isize * stride;
            index /= length;
        }
        distance
    }

    /// Evenly spaced elements of the array, taken as one of this `shape` and element `size`.
    pub fn sample(&self, shape: &[u64], size: usize, axes: &[Axis]) -> Self {
        assert_eq!(shape.iter().product::<u64>() as usize * size, self.bytes());
        assert!(self.size == size || self.axes.len() <= 1 && self.size == 1);
        if axes.iter().any(|axis| axis.count() == 0) {
            return Self::of_bytes(&[]);
        }
        let (mut origin, mut row) = (self.origin, self.bytes());
        let (mut counts, mut strides) = (Vec::new(), Vec::new());
        for (&length, axis) in shape.iter().zip(axes) {
            assert!(matches!(axis, Axis::Range { .. }) && axis.index(axis.count() - 1) < length);
            row /= length as usize;
            let stride = self.distance(row);
            origin = origin.wrapping_offset(axis.index(0) as isize * stride);
            counts.push(axis.count() as usize);
            let step = if axis.count() > 1 { axis.index(1) - axis.index(0) } else { 1 };
            strides.push(stride * step as isize);
        }
        // SAFETY: every index is within its axis, so these are some of this view's elements.
        unsafe { Self::new(origin, &counts, &strides, size, self.swap) }
    }

    /// As [`Self::copy_to`], for bytes that would leave the cache before they are read.
    pub fn stream_to(&self, offset: usize, out: &mut [u8]) {
        match self.as_bytes() {
            Some(bytes) => streaming::copy(&bytes[offset..][..out.len()], out),
            None => self.copy_to(offset, out),
        }
    }

    /// Fills `out` with the bytes from `offset` on, as they lie in little-endian C order.
    pub fn copy_to(&self, offset: usize, out: &mut [u8]) {
        if let Some(bytes) = self.as_bytes() {
            return out.copy_from_slice(&bytes[offset..][..out.len()]);
        }
        assert!(offset + out.len() <= self.bytes());
        if out.is_empty() {
            return;
        }
        // SAFETY: the range lies within the array, all of which `new`'s caller vouched for.
        unsafe { self.copy_range(self.origin, &self.axes, offset, out) };
        match self.swap {
            1 => {}
            2 => reverse::<2>(out),
            4 => reverse::<4>(out),
            8 => reverse::<8>(out),
            other => out.chunks_exact_mut(other).for_each(<[u8]>::reverse),
        }
    }

    /// # Safety
    /// The range must lie within the sub-array that `axes` span from `from`.
    unsafe fn copy_range(
        &self,
        from: *const u8,
        axes: &[(usize, isize)],
        mut offset: usize,
        mut out: &mut [u8],
    ) {
        let contiguous = matches!(axes, [(_, stride)] if *stride == self.size as isize);
        let Some((&(_, stride), inner)) = axes.split_first().filter(|_| !contiguous) else {
            // SAFETY: these bytes are adjacent, and within the array.
            return unsafe { from.add(offset).copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        };
        let row = inner.iter().map(|axis| axis.0).product::<usize>() * self.size;
        while !out.is_empty() {
            let (within, rows) = (offset % row, out.len() / row);
            let whole = within == 0 && rows > 0;
            let length = if whole { rows * row } else { out.len().min(row - within) };
            let (now, later) = out.split_at_mut(length);
            // SAFETY: the rows from `offset / row` on that `now` covers are within the range.
            unsafe {
                let first = from.offset((offset / row) as isize * stride);
                if whole {
                    self.copy_rows(first, (rows, stride), inner, now);
                } else {
                    self.copy_range(first, inner, within, now);
                }
            }
            offset += length;
            out = later;
        }
    }

    /// # Safety
    /// The rows must lie within the array, and `out` must be exactly their size.
    unsafe fn copy_rows(
        &self,
        from: *const u8,
        (rows, stride): (usize, isize),
        inner: &[(usize, isize)],
        out: &mut [u8],
    ) {
        // Where neighbouring rows lie closer than neighbours within a row (Fortran order), several
        // rows are filled together so that each cache line is fetched once.
        const TOGETHER: usize = 16;
        let transposed = inner.last().is_none_or(|last| last.1.abs() > stride.abs() && stride != 0);
        let row = out.len() / rows;
        let together = match (inner.is_empty(), transposed) {
            (true, _) => rows,
            (false, true) => TOGETHER,
            (false, false) => 1,
        };
        for (group, out) in out.chunks_mut(together * row).enumerate() {
            // SAFETY: each group begins at one of the rows and ends with the last at the latest.
            unsafe {
                let from = from.offset((group * together) as isize * stride);
                let band = Band { rows: out.len() / row, stride, row, size: self.size };
                let to = out.as_mut_ptr();
                match self.size {
                    _ if !transposed => self.copy_range(from, inner, 0, out),
                    1 => band.copy::<1>(from, inner, to),
                    2 => band.copy::<2>(from, inner, to),
                    4 => band.copy::<4>(from, inner, to),
                    8 => band.copy::<8>(from, inner, to),
                    16 => band.copy::<16>(from, inner, to),
                    _ => band.copy::<0>(from, inner, to),
                }
            }
        }
    }
}

/// Rows that are filled together, element by element.
struct Band {
    rows: usize,
    stride: isize,
    /// Bytes per row and per element in the output.
    row: usize,
    size: usize,
}

impl Band {
    /// `SIZE` is the element's size, or 0 for any other.
    ///
    /// # Safety
    /// `from` and `to` must be the same element of the band's first row, in array and output.
    unsafe fn copy<const SIZE: usize>(
        &self,
        from: *const u8,
        axes: &[(usize, isize)],
        to: *mut u8,
    ) {
        let size = if SIZE == 0 { self.size } else { SIZE };
        let (length, step) = axes.first().copied().unwrap_or((1, 0));
        let inner = axes.get(1..).unwrap_or_default();
        let span = inner.iter().map(|axis| axis.0).product::<usize>() * size;
        for index in 0..length {
            // SAFETY: both pointers walk the same elements of the band.
            unsafe {
                let (from, to) = (from.offset(index as isize * step), to.add(index * span));
                if !inner.is_empty() {
                    self.copy::<SIZE>(from, inner, to);
                    continue;
                }
                for row in 0..self.rows {
                    from.offset(row as isize * self.stride)
                        .copy_to_nonoverlapping(to.add(row * self.row), size);
                }
            }
        }
    }
}

fn reverse<const WORD: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<WORD>().0.iter_mut().for_each(|word| word.reverse());
}
