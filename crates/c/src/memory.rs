//! An array in the caller's memory, without its ghost cells.

use std::mem::MaybeUninit;

use fluxline_model::{Result, error, fail, strided::View};

use crate::{
    arguments::{self, FLUXLINE_MAX_DIMS},
    convert,
    types::Element,
};

/// Room for the strides of a [`Memory`], so that a small put need not allocate or clear it.
pub type Strides = [MaybeUninit<isize>; FLUXLINE_MAX_DIMS];
pub const NO_STRIDES: Strides = [MaybeUninit::uninit(); FLUXLINE_MAX_DIMS];

pub struct Memory<'a> {
    pub element: Element,
    pub count: &'a [u64],
    /// The first element that is not a ghost.
    origin: *mut u8,
    /// In bytes.
    strides: &'a [isize],
}

/// The fields that blocks and slices have in common.
pub struct Arrangement {
    pub ndim: i32,
    pub count: *const i64,
    pub ghosts: *const i64,
    pub strides: *const i64,
}

impl<'a> Memory<'a> {
    /// # Safety
    /// The arrangement's pointers must be valid, and so must the array, for `'a`.
    #[inline]
    pub unsafe fn new(
        data: *mut u8,
        element: Element,
        given: Arrangement,
        room: &'a mut Strides,
    ) -> Result<Self> {
        let ndim = arguments::axis_count(given.ndim)?;
        // SAFETY: each is NULL or has a number for each axis.
        let (count, ghosts, strides) = unsafe {
            (
                arguments::lengths(given.count, ndim, "count")?,
                arguments::lengths(given.ghosts, ndim, "ghosts")?,
                arguments::numbers(given.strides, ndim),
            )
        };
        let count = (count.or((ndim == 0).then_some(&[])))
            .ok_or_else(|| error!(Invalid, "count is NULL, but ndim is {ndim}"))?;
        let (mut packed, mut skipped) = (element.size() as isize, 0_isize);
        for axis in (0..ndim).rev() {
            let ghosts = ghosts.map_or(0, |ghosts| ghosts[axis] as isize);
            let stride = strides.map_or(packed, |strides| strides[axis] as isize);
            room[axis].write(stride);
            let length = ghosts.saturating_mul(2).saturating_add(count[axis] as isize);
            packed = packed.saturating_mul(length.max(1));
            skipped = skipped.saturating_add(ghosts.saturating_mul(stride));
        }
        if packed > 1 << 50 {
            fail!(
                Invalid,
                "count {count:?} is past the limit of 1 PiB; is it an array of int64_t?"
            );
        } else if data.is_null() && !count.contains(&0) {
            fail!(Invalid, "the data is NULL");
        }
        // SAFETY: the loop has written one for each axis.
        let strides = unsafe { std::slice::from_raw_parts(room.as_ptr().cast(), ndim) };
        Ok(Self { element, count, origin: data.wrapping_offset(skipped), strides })
    }

    pub fn elements(&self) -> usize {
        self.count.iter().product::<u64>() as usize
    }

    /// # Safety
    /// The array must be readable for `'v`.
    pub unsafe fn view<'v>(&self) -> View<'v> {
        const _: () = assert!(usize::BITS == u64::BITS);
        // SAFETY: both integer types have the same layout, and the caller vouches for the array.
        unsafe {
            let shape = std::slice::from_raw_parts(self.count.as_ptr().cast(), self.count.len());
            View::new(self.origin, shape, self.strides, self.element.size(), 1)
        }
    }

    /// A copy of the values as they are stored.
    pub fn stored_bytes(&self) -> Vec<u8> {
        // SAFETY: the view does not outlive `self`.
        convert::to_stored(self.element, &unsafe { self.view() })
    }

    /// How many axes lie outside the longest rows of adjacent elements, and a row's bytes.
    fn rows(&self) -> (usize, usize) {
        let (mut outer, mut row) = (self.count.len(), self.element.size());
        while outer > 0 && (self.strides[outer - 1] == row as isize || self.count[outer - 1] == 1) {
            outer -= 1;
            row *= self.count[outer] as usize;
        }
        (outer, row)
    }

    /// The whole array, if it is in C order with no gaps.
    ///
    /// # Safety
    /// The array must be writable.
    pub unsafe fn packed(&mut self) -> Option<&mut [u8]> {
        let (outer, row) = self.rows();
        // SAFETY: the array is these adjacent bytes.
        (outer == 0 && row > 0).then(|| unsafe { std::slice::from_raw_parts_mut(self.origin, row) })
    }

    /// Writes the bytes that lie from `offset` on in C order.
    ///
    /// # Safety
    /// The array must be writable.
    pub unsafe fn scatter(&mut self, mut offset: usize, mut bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.elements() * self.element.size());
        let (outer, row) = self.rows();
        let (along, stride) =
            outer.checked_sub(1).map_or((1, 0), |axis| (self.count[axis], self.strides[axis]));
        while !bytes.is_empty() {
            let (first, within) = ((offset / row) as u64, offset % row);
            let (mut to, mut rest) = (self.origin.wrapping_add(within), first);
            for axis in (0..outer).rev() {
                to = to.wrapping_offset((rest % self.count[axis]) as isize * self.strides[axis]);
                rest /= self.count[axis];
            }
            // Whole rows to the end of their axis, or else a part of one.
            let rows = (bytes.len() / row).min((along - first % along) as usize);
            let part = bytes.len().min(row - within);
            let (now, later) = bytes.split_at(if part == row { rows * row } else { part });
            // SAFETY: these rows, or this part of one, lie within the array.
            unsafe {
                // Constant lengths turn single elements into plain moves.
                match part {
                    1 => spread(now, 1, to, stride),
                    2 => spread(now, 2, to, stride),
                    4 => spread(now, 4, to, stride),
                    8 => spread(now, 8, to, stride),
                    16 => spread(now, 16, to, stride),
                    _ => spread(now, part, to, stride),
                }
            }
            (offset, bytes) = (offset + now.len(), later);
        }
    }
}

/// # Safety
/// Each row's place, `stride` bytes after the last one's, must be writable.
#[inline(always)]
unsafe fn spread(rows: &[u8], length: usize, to: *mut u8, stride: isize) {
    for (index, row) in rows.chunks_exact(length).enumerate() {
        // SAFETY: as the caller promises.
        unsafe { row.as_ptr().copy_to_nonoverlapping(to.offset(index as isize * stride), length) };
    }
}
