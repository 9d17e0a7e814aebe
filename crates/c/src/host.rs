//! Living in someone else's process: its signals, floating-point traps, forks and exit.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::{
        Arc, Once,
        atomic::{AtomicPtr, Ordering},
    },
};

use fluxline_model::sync::Mutex;

use crate::writer::Writer;

/// Room for any processor's `fenv_t`.
type FloatEnvironment = [u64; 8];
const DEFAULT_ENVIRONMENT: *const FloatEnvironment = ptr::without_provenance(usize::MAX);

/// The libc crate lacks these functions of the GNU C library.
/// cbindgen:ignore
#[allow(unused_doc_comments)]
#[link(name = "m")]
unsafe extern "C" {
    safe fn fegetexcept() -> c_int;
    fn fegetenv(saved: *mut FloatEnvironment) -> c_int;
    fn fesetenv(saved: *const FloatEnvironment) -> c_int;
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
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
            fesetenv(DEFAULT_ENVIRONMENT);
        }
        Self(saved)
    }

    /// Changing the environment costs as much as a small put.
    #[inline]
    pub fn if_trapping() -> Option<Self> {
        (fegetexcept() > 0).then(Self::new)
    }
}

impl Drop for Untrapped {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` filled it.
        unsafe { fesetenv(&self.0) };
    }
}

/// Runs work that may write to a broken connection, which by default kills a C program.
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
                    libc::sigtimedwait(&self.pipe, ptr::null_mut(), &at_once);
                    libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.pipe, ptr::null_mut());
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

/// One process's share of the library. A forked child starts a new one, since the locks of its
/// parent's may be held by threads that it does not have.
#[derive(Default)]
pub struct Process {
    pub unclosed: Mutex<Vec<Arc<Writer>>>,
}

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

impl Process {
    pub fn current() -> &'static Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            start_afresh();
            // SAFETY: the library is linked so that it is never unloaded.
            unsafe {
                libc::pthread_atfork(None, None, Some(start_afresh));
                on_exit(close_all, ptr::null_mut());
            }
        });
        // SAFETY: it has been set, and is never freed.
        unsafe { &*CURRENT.load(Ordering::Acquire) }
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        ptr::eq(self, CURRENT.load(Ordering::Relaxed))
    }
}

extern "C" fn start_afresh() {
    CURRENT.store(Box::into_raw(Box::default()), Ordering::Release);
}

extern "C" fn close_all(exit_status: c_int, _: *mut c_void) {
    let unclosed = Process::current().unclosed.lock().clone();
    unclosed.iter().for_each(|writer| writer.close_at_exit(exit_status == 0));
}
