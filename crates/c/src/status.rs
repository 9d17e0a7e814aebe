//! Statuses and their messages, and the barrier that every call passes.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use fluxline_model::Result;

use crate::{arguments, host::Untrapped};

/// What a call returns. The numbers never change.
pub type Status = i32;

pub const FLUXLINE_OK: Status = 0;
/// A wrong argument or option, or a limit passed.
pub const FLUXLINE_INVALID: Status = 1;
/// No such run, step, variable or attribute, or a hole in a variable.
pub const FLUXLINE_NOT_FOUND: Status = 2;
/// No invite, a refused token or an untrusted certificate.
pub const FLUXLINE_DENIED: Status = 3;
/// Two writers claim one thing, or blocks disagree.
pub const FLUXLINE_CONFLICT: Status = 4;
/// Data is missing or fails its checksum.
pub const FLUXLINE_DAMAGED: Status = 5;
/// The hub does not answer.
pub const FLUXLINE_UNREACHABLE: Status = 6;
/// A disk refused a read or a write.
pub const FLUXLINE_STORAGE: Status = 7;
/// A timeout ran out.
pub const FLUXLINE_SILENCE: Status = 8;
/// The followed program failed.
pub const FLUXLINE_RUN_FAILED: Status = 9;
/// A fault in Fluxline itself.
pub const FLUXLINE_INTERNAL: Status = 99;
/// Not an error: the followed run has closed, and has no more steps.
pub const FLUXLINE_END: Status = -1;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

#[cold]
pub fn report(status: Status, message: &str) -> Status {
    // A program's exit handlers may call after the thread's storage has gone.
    let _ = MESSAGE.try_with(|kept| kept.replace(arguments::c_string(message)));
    status
}

/// Runs the work of a call, so that neither a panic nor a floating-point trap reaches the caller.
#[inline]
pub fn barrier(work: impl FnOnce() -> Result<()>) -> Status {
    let _untrapped = Untrapped::if_trapping();
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => FLUXLINE_OK,
        Ok(Err(error)) => report(error.kind as Status, &error.message),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown");
            report(FLUXLINE_INTERNAL, &format!("a fault in Fluxline ({text}); please report it"))
        }
    }
}

/// Why this thread's last failed call failed. It is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn fluxline_message() -> *const c_char {
    MESSAGE.try_with(|kept| kept.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Sets this thread's message and returns `status`, for wrappers that fail by themselves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_fail(status: Status, message: *const c_char) -> Status {
    // SAFETY: the caller's pointer is valid.
    let message = unsafe { arguments::optional_text(message, "the message") };
    let message = message.map_or_else(|cause| cause.message, |text| text.unwrap_or("").to_owned());
    report(status, &message)
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn fluxline_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use std::{ffi::CStr, panic::panic_any};

    use super::*;

    fn message() -> String {
        // SAFETY: it is valid until this thread's next failure.
        unsafe { CStr::from_ptr(fluxline_message()) }.to_string_lossy().into_owned()
    }

    #[test]
    fn a_panic_becomes_a_status_and_later_calls_work() {
        type Work = fn() -> Result<()>;
        let faults: [(Work, &str); 3] = [
            (|| panic!("plain"), "(plain)"),
            (|| panic!("with a zero byte: {}", char::from(0)), "(with a zero byte: \\0)"),
            (|| panic_any(7), "(unknown)"),
        ];
        for (fault, text) in faults {
            assert_eq!(barrier(fault), FLUXLINE_INTERNAL);
            assert!(message().contains(text), "{}", message());
            assert_eq!(barrier(|| Ok(())), FLUXLINE_OK);
        }
    }
}
