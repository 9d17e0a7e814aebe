//! The program that Fluxline runs inside: telling its user things, and letting it interrupt waits.

use std::{
    fmt::Display,
    io::Write,
    sync::{
        Once, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use crate::{Result, error, fail, sync::Mutex};

/// The longest that a caller's thread waits between two calls of [`check_interrupt`].
pub const INTERRUPT_PERIOD: Duration = Duration::from_millis(100);

static INTERRUPTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Lets a language binding end long waits, for example on Ctrl-C.
pub fn set_interrupt_check(interrupted: fn() -> bool) {
    let _ = INTERRUPTED.set(interrupted);
}

/// Call only on a caller's thread, with no lock held: the check may run the caller's code.
pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.get().is_some_and(|interrupted| interrupted()) {
        fail!(Interrupted, "interrupted");
    }
    Ok(())
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its forked children, without the cost of asking the system.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        static WATCHING: Once = Once::new();
        unsafe extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler only changes an atomic.
        WATCHING.call_once(|| unsafe { _ = libc::pthread_atfork(None, None, Some(count)) });
        Self(FORKS.load(Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// Starts a thread that keeps out of the program's way.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let work = move || {
        // A batch thread gets its fair share, but its waking never interrupts the program's `put`.
        #[cfg(target_os = "linux")]
        // SAFETY: the parameters are plain data, and zero is this policy's only priority.
        unsafe {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed())
        };
        work()
    };
    // The program's signals must go to its own threads. A new thread inherits this one's mask.
    // SAFETY: both sets are plain data, which these calls fill before they are read.
    let started = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let started = thread::Builder::new().name(format!("fluxline-{name}")).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    };
    started.map_err(|cause| {
        error!(Storage, "cannot start a thread ({cause}); raise the limit on processes")
    })
}

/// The processors that this process may use.
pub fn processors() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *COUNT.get_or_init(|| thread::available_parallelism().map_or(1, usize::from))
}

/// Does `work` on each item, here and on further threads up to so many in all, if they start.
pub fn in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (threads, items) = (threads.min(items.len()), Mutex::new(items.into_iter().enumerate()));
    let done = Mutex::new(Vec::new());
    let take_turns = || {
        for (position, item) in std::iter::from_fn(|| items.lock().next()) {
            let result = work(item);
            done.lock().push((position, result));
        }
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, take_turns)));
        take_turns();
    });
    let mut done = std::mem::take(&mut *done.lock());
    done.sort_unstable_by_key(|(position, _)| *position);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Tells the user something on standard error, in one write so that ranks do not interleave.
pub fn notice(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("fluxline: {text}\n").as_bytes());
}

/// Nanoseconds since 1970.
pub fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
