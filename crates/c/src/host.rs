//! Living in someone else's process: its signals, floating-point traps, forks and exit.

use std::{
    ffi::{c_int, c_void},
    marker::PhantomData,
    mem::MaybeUninit,
    ptr,
    sync::{
        Arc, Once,
        atomic::{AtomicPtr, Ordering},
    },
};

use parking_lot::Mutex;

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

/// While it lives, signals are blocked in this thread and in those that it starts.
pub struct Masked {
    before: libc::sigset_t,
    this_thread_only: PhantomData<*const ()>,
}

impl Masked {
    /// For starting threads, which must never take a signal that is meant for the program.
    pub fn all() -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigfillset` initialises the set.
        unsafe {
            libc::sigfillset(set.as_mut_ptr());
            for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
                libc::sigdelset(set.as_mut_ptr(), fault);
            }
            Self::block(set.assume_init_ref())
        }
    }

    fn block(set: &libc::sigset_t) -> Self {
        let mut before = MaybeUninit::zeroed();
        // SAFETY: both sets are valid, and all zeros is the empty one.
        let before = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, set, before.as_mut_ptr());
            before.assume_init()
        };
        Self { before, this_thread_only: PhantomData }
    }
}

impl Drop for Masked {
    fn drop(&mut self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }
}

/// Runs work that may write to a broken connection, which by default kills a C program.
pub fn without_sigpipe<T>(work: impl FnOnce() -> T) -> T {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set.
    let set = unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGPIPE);
        set.assume_init()
    };
    let masked = Masked::block(&set);
    let done = work();
    // SAFETY: the sets are valid. A program that blocks the signal itself keeps what is pending.
    unsafe {
        if libc::sigismember(&masked.before, libc::SIGPIPE) == 0 {
            libc::sigtimedwait(&set, ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
    }
    done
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
