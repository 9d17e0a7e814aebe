//! Opening, flushing and closing a writer.

use std::{
    ffi::{CString, c_char, c_int},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicPtr, Ordering},
    },
    thread::sleep,
    time::Duration,
};

use fluxline_flow::{
    Options, Target,
    writer::{self, Identity, new_launch_name},
};
use fluxline_model::{
    Attrs, Outcome, Result, error, fail,
    host::{Process, notice},
};

use crate::{
    arguments::{self, c_string},
    describe::Notes,
    host::{Untrapped, at_exit},
    settings::Settings,
    status::{Status, barrier},
};

/// For fluxline_end_step: the last step's number plus 1, or 0 at first.
pub const FLUXLINE_NEXT_STEP: i64 = -1;
/// Room for the name of a launch and its zero byte.
pub const FLUXLINE_LAUNCH_SIZE: usize = 201;

/// For fluxline_close_as: the run is closed, and followers end.
pub const FLUXLINE_FINISHED: i32 = 0;
/// The run stays open for the next launch.
pub const FLUXLINE_PAUSED: i32 = 1;
/// The run has failed. What was put after the last step is dropped.
pub const FLUXLINE_FAILED: i32 = 2;

/// How long an exiting program waits for another thread's call, and a failing one for its target.
const HURRY: Duration = Duration::from_secs(2);

/// One rank of one launch of a run. Threads may share it.
pub struct Writer {
    state: Mutex<State>,
    process: Process,
    launch: CString,
}

pub(crate) struct State {
    pub core: writer::Writer,
    pub notes: Notes,
}

/// The writers that this process has opened and not closed.
fn unclosed() -> MutexGuard<'static, Vec<Arc<Writer>>> {
    static CURRENT: AtomicPtr<(Process, Mutex<Vec<Arc<Writer>>>)> =
        AtomicPtr::new(std::ptr::null_mut());
    loop {
        let known = CURRENT.load(Ordering::Acquire);
        // SAFETY: it is NULL or was leaked below.
        if let Some((process, writers)) = unsafe { known.as_ref() }
            && process.is_current()
        {
            return writers.lock().unwrap_or_else(PoisonError::into_inner);
        }
        // A forked child starts a new list: a thread that it does not have may hold the old one.
        let new = Box::leak(Box::new((Process::current(), Mutex::default())));
        let _ = CURRENT.compare_exchange(known, new, Ordering::Release, Ordering::Relaxed);
    }
}

fn close_all(exit_status: Option<c_int>) {
    let (outcome, timeout) = match exit_status {
        Some(0) => (Outcome::Finished, None),
        Some(_) => (Outcome::Failed, Some(HURRY)),
        // Neither success nor failure may be claimed.
        None => (Outcome::Paused, None),
    };
    let writers = unclosed().clone();
    writers.iter().for_each(|writer| writer.close_at_exit(outcome, timeout));
}

impl Writer {
    fn open(target: &str, options: &str, identity: Identity) -> Result<Arc<Self>> {
        let target = Target::parse(target)?;
        let mut settings = Settings::parse(options)?;
        let identity = Identity { attrs: settings.take_attrs()?, ..identity };
        let invites = settings.take_invites()?;
        let options = Options { invites, ..Options::resolve_for(Some(&target), &settings.rest())? };
        let process = Process::current();
        let _inherited_by_threads = Untrapped::new();
        let core = writer::Writer::open(target, identity, &options)?;
        let launch = c_string(core.launch());
        let state = Mutex::new(State { core, notes: Notes::default() });
        let writer = Arc::new(Self { state, process, launch });
        unclosed().push(writer.clone());
        at_exit(close_all);
        Ok(writer)
    }

    /// # Safety
    /// The handle must be NULL or open.
    #[inline]
    pub(crate) unsafe fn lock<'a>(handle: *mut Self) -> Result<MutexGuard<'a, State>> {
        // SAFETY: as the caller promises.
        let writer = unsafe { arguments::given(handle, "the writer") }?;
        // In a child, the lock may belong to a thread that was not copied.
        if !writer.process.is_current() {
            fail!(Invalid, "this writer belongs to the parent process; open another after a fork");
        }
        Ok(writer.state())
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn close_at_exit(&self, outcome: Outcome, timeout: Option<Duration>) {
        barrier(|| {
            // A signal handler that calls `exit` may have interrupted this very thread's call.
            let busy = || error!(Invalid, "the program exited in the middle of a call");
            let attempt = |_| self.state.try_lock().inspect_err(|_| sleep(HURRY / 1000)).ok();
            let state = (0..1000).find_map(attempt).ok_or_else(busy);
            let closed = state.and_then(|mut state| state.core.close(outcome, true, timeout));
            closed.inspect_err(|cause| notice(format_args!("cannot close at exit: {cause}")))
        });
    }
}

/// Starts a launch that has one rank. `target` is a folder or https://host:port/run. `options` is
/// NULL, or text such as `keep = 2, buffer = "1 GB"`. On failure, `*writer` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_writer_open(
    target: *const c_char,
    options: *const c_char,
    writer: *mut *mut Writer,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe { fluxline_writer_open_rank(target, options, 0, 1, std::ptr::null(), writer) }
}

/// The same for one of several ranks. They share `launch`, a name that is new for each start of
/// the program. With MPI, use fluxline_writer_open_mpi from fluxline_mpi.h.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_writer_open_rank(
    target: *const c_char,
    options: *const c_char,
    rank: i32,
    ranks: i32,
    launch: *const c_char,
    writer: *mut *mut Writer,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    barrier(|| unsafe {
        arguments::make(writer, || {
            let target = arguments::text(target, "the target")?;
            let options = arguments::optional_text(options, "the options")?;
            let launch = arguments::optional_text(launch, "the launch")?.map(str::to_owned);
            if !(0..ranks).contains(&rank) {
                fail!(Invalid, "rank {rank} of {ranks}: need 0 <= rank < ranks");
            } else if ranks > 1 && launch.is_none() {
                fail!(Invalid, "several ranks need the name of a launch, which they share");
            }
            let (rank, ranks) = (rank as u32, ranks as u32);
            let identity = Identity { rank, ranks, launch, attrs: Attrs::new(), resume: None };
            let writer = Writer::open(target, options.unwrap_or(""), identity)?;
            // The process's list keeps it alive until it is closed.
            Ok(Arc::as_ptr(&writer).cast_mut())
        })
    })
}

/// Writes a name that no other launch has into `name`, which has FLUXLINE_LAUNCH_SIZE bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_new_launch_name(name: *mut c_char) -> Status {
    // SAFETY: the caller's pointer is valid, and has room for any launch's name.
    barrier(|| unsafe {
        if name.is_null() {
            fail!(Invalid, "the place for the name is NULL");
        }
        let new = c_string(&new_launch_name());
        name.copy_from_nonoverlapping(new.as_ptr(), new.count_bytes() + 1);
        Ok(())
    })
}

/// Ends the step. Every rank ends every step, under the same increasing number, but none waits
/// for another. `time` is NAN if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_end_step(writer: *mut Writer, time: f64, step: i64) -> Status {
    barrier(|| {
        if step < FLUXLINE_NEXT_STEP {
            fail!(Invalid, "a step's number is 0 or more, or FLUXLINE_NEXT_STEP, not {step}");
        }
        // SAFETY: the caller's handle is valid.
        unsafe { Writer::lock(writer) }?.core.end_step(Some(time), step.try_into().ok()).map(drop)
    })
}

/// Returns once every ended step is on a disk: the target's or the spool's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_flush(writer: *mut Writer) -> Status {
    // SAFETY: the caller's handle is valid.
    barrier(|| unsafe { Writer::lock(writer) }?.core.flush())
}

/// Finishes the run: waits while the target takes data, spools any rest, and frees the writer.
/// After a failure the writer is still open, and can be closed again. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_close(writer: *mut Writer) -> Status {
    // SAFETY: the caller's handle is valid.
    unsafe { fluxline_close_as(writer, FLUXLINE_FINISHED, arguments::FLUXLINE_FOREVER) }
}

/// The same with an outcome: FLUXLINE_FINISHED, FLUXLINE_PAUSED or FLUXLINE_FAILED. It waits for
/// the target at most `timeout` seconds, or FLUXLINE_FOREVER.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_close_as(
    writer: *mut Writer,
    outcome: i32,
    timeout: f64,
) -> Status {
    barrier(|| {
        let outcome = match outcome {
            FLUXLINE_FINISHED => Outcome::Finished,
            FLUXLINE_PAUSED => Outcome::Paused,
            FLUXLINE_FAILED => Outcome::Failed,
            _ => fail!(Invalid, "{outcome} is not an outcome such as FLUXLINE_PAUSED"),
        };
        let timeout = arguments::timeout(timeout)?;
        // A child leaves its parent's writer alone, and an exit handler may have closed it.
        let is_it = |other: &Arc<Writer>| std::ptr::eq(Arc::as_ptr(other), writer);
        let Some(writer) = unclosed().iter().find(|other| is_it(other)).cloned() else {
            return Ok(());
        };
        writer.state().core.close(outcome, outcome == Outcome::Failed, timeout)?;
        unclosed().retain(|other| !is_it(other));
        Ok(())
    })
}

/// The name of the writer's launch. It is valid until the writer is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_launch(writer: *mut Writer) -> *const c_char {
    // SAFETY: the caller's handle is valid.
    unsafe { writer.as_ref() }.map_or(c"".as_ptr(), |writer| writer.launch.as_ptr())
}

/// How a writer is doing. Sizes are in bytes and times in seconds.
#[repr(C)]
pub struct Stats {
    /// Steps ended.
    pub steps: i64,
    /// Those that the target has not acknowledged.
    pub steps_waiting: i64,
    /// Acknowledged by the target.
    pub delivered: i64,
    /// Waiting in memory.
    pub backlog: i64,
    /// Waiting in the spool.
    pub spool: i64,
    /// Bytes acknowledged a second, of late.
    pub rate: f64,
    /// The age of the oldest data that is not acknowledged.
    pub lag: f64,
    /// How long calls have waited for room, in all.
    pub stalled: f64,
}

/// Fills in `*stats`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_get_stats(writer: *mut Writer, stats: *mut Stats) -> Status {
    barrier(|| {
        // SAFETY: the caller's handle is valid.
        let now = unsafe { Writer::lock(writer) }?.core.stats();
        let now = Stats {
            steps: now.steps as i64,
            steps_waiting: now.steps_waiting as i64,
            delivered: now.delivered as i64,
            backlog: now.backlog as i64,
            spool: now.spool as i64,
            rate: now.rate,
            lag: now.lag,
            stalled: now.stalled,
        };
        // SAFETY: the caller's pointer is valid.
        unsafe { arguments::store(stats, now) };
        Ok(())
    })
}
