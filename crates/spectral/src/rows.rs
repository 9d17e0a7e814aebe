//! Result arrays whose rows are written by several threads, past the cache if they are large.

use std::marker::PhantomData;

use crate::blocks::Pair;
use crate::{Error, Result};

/// Larger arrays would only push the transforms out of the cache.
const STREAMED_BYTES: usize = 2 << 20;

/// `f32` or `f64`: the type of the results that carry the signals' units.
///
/// Rows are computed in `f32`. For `f64` they are scaled only on their way out.
pub trait Real: Copy + Send + Sync {
    /// The factor for the `f32` arithmetic to apply, if the whole is `scale`.
    #[doc(hidden)]
    fn early_scale(scale: f64) -> f32;

    /// Copies rows, applying what [`Self::early_scale`] left of their `scales`.
    #[doc(hidden)]
    fn copy_rows(from: &[f32], scales: &[f64], to: &mut [Self], streamed: bool);
}

impl Real for f32 {
    fn early_scale(scale: f64) -> f32 {
        scale as f32
    }

    fn copy_rows(from: &[f32], _: &[f64], to: &mut [f32], streamed: bool) {
        if streamed { stream(from, to) } else { to.copy_from_slice(from) }
    }
}

impl Real for f64 {
    fn early_scale(_: f64) -> f32 {
        1.0
    }

    fn copy_rows(from: &[f32], scales: &[f64], to: &mut [f64], _: bool) {
        let width = from.len() / scales.len();
        for ((from, to), scale) in from.chunks(width).zip(to.chunks_mut(width)).zip(scales) {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = f64::from(from) * scale);
        }
    }
}

pub struct Rows<'a, T> {
    start: *mut T,
    rows: usize,
    width: usize,
    streamed: bool,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the array is borrowed exclusively, and callers of `write` keep to rows of their own.
unsafe impl<T: Send> Sync for Rows<'_, T> {}

impl<'a, T: Real> Rows<'a, T> {
    /// Empty `values` are a result that is not wanted, and take no writes.
    pub fn new(name: &'static str, values: &'a mut [T], rows: usize, width: usize) -> Result<Self> {
        let rows = if values.is_empty() { 0 } else { rows };
        if values.len() != rows * width {
            return Err(Error::ResultSize { name, found: values.len(), needed: rows * width });
        }
        let streamed = size_of_val(values) >= STREAMED_BYTES;
        Ok(Self { start: values.as_mut_ptr(), rows, width, streamed, borrow: PhantomData })
    }

    pub fn is_wanted(&self) -> bool {
        self.rows > 0
    }

    /// Copies consecutive rows of `from` to the rows of `pairs`.
    ///
    /// # Safety
    /// No other thread may write the same rows, and this one must [`fence`] before they are read.
    pub unsafe fn write(&self, pairs: &[Pair], from: &[f32], scales: &[f64]) {
        if !self.is_wanted() {
            return;
        }
        let mut done = 0;
        // Neighbouring rows go together: a cache line that is split between two copies is slow.
        for run in pairs.chunk_by(|a, b| a.row + 1 == b.row) {
            assert!(run[0].row + run.len() <= self.rows);
            let len = run.len() * self.width;
            // SAFETY: the rows are inside the array, and the caller has them to itself.
            let to = unsafe {
                std::slice::from_raw_parts_mut(self.start.add(run[0].row * self.width), len)
            };
            let scales = &scales[done..][..run.len()];
            T::copy_rows(&from[done * self.width..][..len], scales, to, self.streamed);
            done += run.len();
        }
    }
}

/// Copies without first reading the destination into the cache.
#[cfg(target_arch = "x86_64")]
fn stream(from: &[f32], to: &mut [f32]) {
    use std::arch::x86_64::{__m128, _mm_stream_ps, _mm_stream_si32};

    let (head, body, tail) = bytemuck::pod_align_to_mut::<f32, __m128>(to);
    let (from_head, from) = from.split_at(head.len());
    let (from_body, from_tail) = from.as_chunks::<4>();
    let stream_singly = |from: &[f32], to: &mut [f32]| {
        for (to, from) in to.iter_mut().zip(from) {
            // SAFETY: `to` is a valid place of four bytes, and a fence precedes any other access.
            unsafe { _mm_stream_si32(std::ptr::from_mut(to).cast(), from.to_bits() as i32) };
        }
    };
    stream_singly(from_head, head);
    for (to, &from) in body.iter_mut().zip(from_body) {
        // SAFETY: `to` is a valid, aligned vector, and a fence precedes any other access.
        unsafe { _mm_stream_ps(std::ptr::from_mut(to).cast(), bytemuck::cast(from)) };
    }
    stream_singly(from_tail, tail);
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(from: &[f32], to: &mut [f32]) {
    to.copy_from_slice(from);
}

/// Makes this thread's streamed rows visible.
pub fn fence() {
    // SAFETY: every x86-64 CPU has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
