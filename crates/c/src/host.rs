//! Living in someone else's process: its signals, floating-point traps and exit.

use std::ffi::c_int;

/// Room for any processor's `fenv_t`.
type FloatEnvironment = [u64; 8];

/// The libc crate lacks these.
/// cbindgen:ignore
#[allow(unused_doc_comments)]
#[link(name = "m")]
unsafe extern "C" {
    fn fegetenv(saved: *mut FloatEnvironment) -> c_int;
    fn fesetenv(saved: *const FloatEnvironment) -> c_int;
    #[cfg(target_env = "gnu")]
    safe fn fegetexcept() -> c_int;
    #[cfg(target_env = "gnu")]
    fn on_exit(handler: extern "C" fn(c_int, *mut ()), argument: *mut ()) -> c_int;
    #[cfg(target_os = "macos")]
    static _FE_DFL_ENV: u64;
}

/// C's macro `FE_DFL_ENV`.
fn default_environment() -> *const FloatEnvironment {
    #[cfg(target_os = "macos")]
    return (&raw const _FE_DFL_ENV).cast();
    #[cfg(target_os = "linux")]
    return std::ptr::without_provenance(usize::MAX);
}

/// While it lives, this thread and those that it starts compute by IEEE defaults. Programs trap on
/// NaN (`-ffpe-trap`) or flush small numbers to zero (`-ffast-math`), and data may hold both.
pub struct Untrapped(FloatEnvironment);

impl Untrapped {
    pub fn new() -> Self {
        let mut saved = FloatEnvironment::default();
        // SAFETY: there is room for the environment, and the default one is what Rust assumes.
        unsafe {
            fegetenv(&mut saved);
            fesetenv(default_environment());
        }
        Self(saved)
    }

    /// Changing the environment costs as much as a small put. Only the GNU C library can tell
    /// whether that is needed.
    #[inline]
    pub fn if_trapping() -> Option<Self> {
        #[cfg(target_env = "gnu")]
        if fegetexcept() <= 0 {
            return None;
        }
        Some(Self::new())
    }
}

impl Drop for Untrapped {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` filled it.
        unsafe { fesetenv(&self.0) };
    }
}

/// Runs work that may write to a broken connection, which by default kills a C program.
#[cfg(target_os = "linux")]
pub fn without_sigpipe<T>(work: impl FnOnce() -> T) -> T {
    struct Blocked {
        pipe: libc::sigset_t,
        before: libc::sigset_t,
    }

    impl Drop for Blocked {
        fn drop(&mut self) {
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: the sets are valid. A program that blocks it itself keeps what is pending.
            unsafe {
                if libc::sigismember(&self.before, libc::SIGPIPE) == 0 {
                    libc::sigtimedwait(&self.pipe, std::ptr::null_mut(), &at_once);
                    libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.pipe, std::ptr::null_mut());
                }
            }
        }
    }

    // SAFETY: both sets are plain data, which these calls fill.
    let _blocked = unsafe {
        let (mut pipe, mut before) = std::mem::zeroed();
        libc::sigemptyset(&mut pipe);
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        Blocked { pipe, before }
    };
    work()
}

/// The sockets themselves are told not to raise it, with `SO_NOSIGPIPE`.
#[cfg(target_os = "macos")]
pub fn without_sigpipe<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Has the first `handler` run when the program exits. Only the GNU C library tells it the status.
pub fn at_exit(handler: fn(Option<c_int>)) {
    static HANDLER: std::sync::OnceLock<fn(Option<c_int>)> = std::sync::OnceLock::new();
    if HANDLER.set(handler).is_err() {
        return;
    }
    #[cfg(target_env = "gnu")]
    {
        extern "C" fn exiting(status: c_int, _: *mut ()) {
            HANDLER.get().inspect(|handler| handler(Some(status)));
        }
        // SAFETY: the library is linked so that it is never unloaded.
        unsafe { on_exit(exiting, std::ptr::null_mut()) };
    }
    #[cfg(not(target_env = "gnu"))]
    {
        extern "C" fn exiting() {
            HANDLER.get().inspect(|handler| handler(None));
        }
        // SAFETY: neither macOS nor musl unloads a library such as this, which has thread-locals.
        unsafe { libc::atexit(exiting) };
    }
}
