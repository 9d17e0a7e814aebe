//! Checked reading and writing of the caller's pointers, each of which is NULL or valid.

use std::{
    ffi::{CStr, CString, c_char},
    time::Duration,
};

use fluxline_model::{Result, error, fail, variable::MAX_DIMENSIONS};

/// The most axes that an array can have, the step axis included.
pub const FLUXLINE_MAX_DIMS: usize = 32;
/// A timeout that never runs out.
pub const FLUXLINE_FOREVER: f64 = -1.0;

const _: () = assert!(FLUXLINE_MAX_DIMS == MAX_DIMENSIONS + 1);

pub unsafe fn given<'a, T>(pointer: *const T, what: &str) -> Result<&'a T> {
    // SAFETY: it is NULL or valid.
    unsafe { pointer.as_ref() }.ok_or_else(|| error!(Invalid, "{what} is NULL"))
}

pub unsafe fn optional_text<'a>(text: *const c_char, what: &str) -> Result<Option<&'a str>> {
    // SAFETY: it is valid, and ends with a zero byte.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    let check = |text: &'a CStr| {
        text.to_str().map_err(|_| error!(Invalid, "{what} is not UTF-8: {text:.60?}"))
    };
    text.map(check).transpose()
}

pub unsafe fn text<'a>(text: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: it is NULL or valid.
    unsafe { optional_text(text, what) }?.ok_or_else(|| error!(Invalid, "{what} is NULL"))
}

pub fn axis_count(ndim: i32) -> Result<usize> {
    (usize::try_from(ndim).ok().filter(|&ndim| ndim <= FLUXLINE_MAX_DIMS))
        .ok_or_else(|| error!(Invalid, "ndim is 0 to {FLUXLINE_MAX_DIMS}, not {ndim}"))
}

/// One number for each axis.
pub unsafe fn numbers<'a>(numbers: *const i64, ndim: usize) -> Option<&'a [i64]> {
    // SAFETY: it points at that many.
    (!numbers.is_null()).then(|| unsafe { std::slice::from_raw_parts(numbers, ndim) })
}

/// One number from 0 on for each axis.
pub unsafe fn lengths<'a>(given: *const i64, ndim: usize, what: &str) -> Result<Option<&'a [u64]>> {
    // SAFETY: it is NULL or points at that many.
    let Some(signed) = (unsafe { numbers(given, ndim) }) else { return Ok(None) };
    if signed.iter().any(|&number| number < 0) {
        fail!(Invalid, "{what} {signed:?} has a negative number; is it an array of int64_t?");
    }
    // SAFETY: both types have the same layout.
    Ok(Some(unsafe { std::slice::from_raw_parts(given.cast(), ndim) }))
}

/// Sets an output that the caller may have left out.
pub unsafe fn store<T>(output: *mut T, value: T) {
    if !output.is_null() {
        // SAFETY: it is valid.
        unsafe { output.write(value) };
    }
}

/// Makes a handle, or sets it to NULL so that a failure cannot leave a wild one.
pub unsafe fn make<T>(handle: *mut *mut T, build: impl FnOnce() -> Result<*mut T>) -> Result<()> {
    if handle.is_null() {
        fail!(Invalid, "the place for the handle is NULL");
    }
    // SAFETY: it is valid.
    unsafe {
        handle.write(std::ptr::null_mut());
        handle.write(build()?);
    }
    Ok(())
}

pub fn timeout(seconds: f64) -> Result<Option<Duration>> {
    if seconds == FLUXLINE_FOREVER || seconds >= 1e9 {
        return Ok(None);
    }
    Duration::try_from_secs_f64(seconds).map(Some).map_err(|_| {
        error!(Invalid, "a timeout is 0 or more seconds, or FLUXLINE_FOREVER, not {seconds}")
    })
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
