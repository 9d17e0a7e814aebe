//! Opening a reader, and moving among a run's steps.

use std::{
    ffi::c_char,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use fluxline_flow::{
    Target,
    reader::{self, Follower, Source},
};
use fluxline_model::{Error, Kind, Result, error, fail, host::notice, sync::Mutex};
use fluxline_remote::{Tree, looks_like_tree};

use crate::{
    arguments,
    contents::Contents,
    host::{Untrapped, without_sigpipe},
    kept::Kept,
    run::{Feed, Run},
    settings::Settings,
    status::{FLUXLINE_END, Status, barrier},
    tree::Served,
};

/// For fluxline_select_step: the whole run, as fluxline_open shows it.
pub const FLUXLINE_ALL_STEPS: i64 = -1;
/// For fluxline_select_step: the last complete step.
pub const FLUXLINE_LAST_STEP: i64 = -2;

/// An open run, or a file or tree that a hub serves. Threads may share it.
pub struct Reader {
    opened: RwLock<Opened>,
    pub(crate) kept: Mutex<Kept>,
}

pub(crate) enum Opened {
    Run(Box<Run>),
    Tree(Served),
}

impl Opened {
    pub fn contents(&self) -> &dyn Contents {
        match self {
            Self::Run(run) => run.as_ref(),
            Self::Tree(tree) => tree,
        }
    }

    pub fn run(&self) -> Result<&Run> {
        match self {
            Self::Run(run) => Ok(run),
            Self::Tree(_) => Err(not_a_run()),
        }
    }

    fn run_mut(&mut self) -> Result<&mut Run> {
        match self {
            Self::Run(run) => Ok(run),
            Self::Tree(_) => Err(not_a_run()),
        }
    }
}

impl Reader {
    pub(crate) fn opened(&self) -> RwLockReadGuard<'_, Opened> {
        self.opened.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn opened_mut(&self) -> RwLockWriteGuard<'_, Opened> {
        self.opened.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the work of a call.
    ///
    /// # Safety
    /// The handle must be NULL or open.
    pub(crate) unsafe fn call(handle: *mut Self, work: impl FnOnce(&Self) -> Result<()>) -> Status {
        // Flushing to zero would change the smallest floats as they are converted.
        let _exact = Untrapped::new();
        // SAFETY: as the caller promises.
        barrier(|| without_sigpipe(|| work(unsafe { arguments::given(handle, "the reader") }?)))
    }

    /// # Safety
    /// The pointers must be NULL or valid.
    unsafe fn open(
        (target, options): (*const c_char, *const c_char),
        handle: *mut *mut Self,
        open: impl FnOnce(Target, Settings) -> Result<Opened>,
    ) -> Status {
        // SAFETY: as the caller promises.
        barrier(|| unsafe {
            arguments::make(handle, || {
                let target = Target::parse(arguments::text(target, "the target")?)?;
                let options = arguments::optional_text(options, "the options")?;
                let settings = Settings::parse(options.unwrap_or(""))?;
                let opened = RwLock::new(without_sigpipe(|| open(target, settings))?);
                Ok(Box::into_raw(Box::new(Self { opened, kept: Mutex::default() })))
            })
        })
    }
}

fn snapshot(source: Arc<Source>, launch: Option<String>, salvage: bool) -> Result<Box<Run>> {
    Ok(Box::new(Run::new(Feed::Snapshot(reader::Reader::open(source, launch, salvage)?))))
}

/// If neither finds anything, the likelier one says so.
fn either<T>(likely: impl Fn() -> Result<T>, other: impl Fn() -> Result<T>) -> Result<T> {
    let is_absent = |result: &Result<T>| result.as_ref().is_err_and(|e| e.kind == Kind::NotFound);
    let first = likely();
    is_absent(&first).then(other).filter(|second| !is_absent(second)).unwrap_or(first)
}

fn not_a_run() -> Error {
    error!(Invalid, "only a run has steps and blocks, and this is a file or tree")
}

fn no_step(run: &Run) -> Error {
    error!(NotFound, "{} has no complete step", run.target())
}

/// Opens a snapshot of a run, or a file or tree that a hub serves. Until a step is selected, a
/// run's variables have the steps as their first axis. `options` is NULL, or sets `launch`,
/// `salvage` or `invite`. On failure, `*reader` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_open(
    target: *const c_char,
    options: *const c_char,
    reader: *mut *mut Reader,
) -> Status {
    let open = |target: Target, mut settings: Settings| {
        let (launch, salvage) = (settings.take_text("launch")?, settings.take_flag("salvage")?);
        let invites = settings.only_invites("launch, salvage")?;
        let as_run = || {
            let source = Source::new(target.clone(), invites.clone());
            snapshot(source, launch.clone(), salvage).map(Opened::Run)
        };
        let address = match &target {
            Target::Hub(address) if launch.is_none() => address,
            Target::Folder(path) if path.is_file() => {
                fail!(Invalid, "{target} is a local file: use HDF5's library, or serve its folder")
            }
            _ => return as_run(),
        };
        let as_tree = || {
            Tree::open(address.clone(), invites.clone())
                .map(|tree| Opened::Tree(Served(tree.into())))
        };
        if looks_like_tree(address) { either(as_tree, as_run) } else { either(as_run, as_tree) }
    };
    // SAFETY: the caller's pointers are valid.
    unsafe { Reader::open((target, options), reader, open) }
}

/// Opens a run at its last complete step, whatever became of later ones. FLUXLINE_NOT_FOUND means
/// that there is none to restart from. With MPI, use fluxline_restart_mpi from fluxline_mpi.h.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_restart(
    target: *const c_char,
    options: *const c_char,
    reader: *mut *mut Reader,
) -> Status {
    let open = |target, mut settings: Settings| {
        let launch = settings.take_text("launch")?;
        let source = Source::new(target, settings.only_invites("launch")?);
        let mut run = snapshot(source, launch.clone(), true).map_err(|cause| match launch {
            // A misspelt launch must not look like a first start.
            Some(_) if cause.kind == Kind::NotFound => error!(Invalid, "{cause}"),
            _ => cause,
        })?;
        let last = run.select(0, u64::MAX);
        let launches = &run.timeline().launches;
        let damage = launches.iter().rev().find_map(|launch| launch.status.damage.last());
        match (last, damage) {
            (None, None) => return Err(no_step(&run)),
            (None, Some(damage)) => fail!(Damaged, "{}: {damage}", no_step(&run)),
            (Some(last), Some(damage)) => {
                notice(format_args!("restarting from step {}, although {damage}", last.number));
            }
            (Some(_), None) => {}
        }
        Ok(Opened::Run(run))
    };
    // SAFETY: the caller's pointers are valid.
    unsafe { Reader::open((target, options), reader, open) }
}

/// Opens a run, which need not have begun, for fluxline_next_step to go through from the step
/// numbered `start` on. `timeout` is the seconds to wait for each step, or FLUXLINE_FOREVER.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_follow(
    target: *const c_char,
    options: *const c_char,
    start: i64,
    timeout: f64,
    reader: *mut *mut Reader,
) -> Status {
    let open = |target, mut settings: Settings| {
        let start = u64::try_from(start)
            .map_err(|_| error!(Invalid, "start is a step's number, from 0 on, not {start}"))?;
        let (launch, timeout) = (settings.take_text("launch")?, arguments::timeout(timeout)?);
        let source = Source::with_patience(target, settings.only_invites("launch")?, timeout);
        let follower = Follower::new(source, launch, start, timeout);
        Ok(Opened::Run(Box::new(Run::new(Feed::Following(follower)))))
    };
    // SAFETY: the caller's pointers are valid.
    unsafe { Reader::open((target, options), reader, open) }
}

/// Waits for a follower's next step, and selects it. After the last, it returns FLUXLINE_END.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_next_step(reader: *mut Reader) -> Status {
    let mut more = true;
    let advance = |reader: &Reader| {
        more = reader.opened_mut().run_mut()?.advance()?;
        Ok(())
    };
    // SAFETY: the caller's handle is valid.
    let status = unsafe { Reader::call(reader, advance) };
    if more { status } else { FLUXLINE_END }
}

/// Shows only the step with this number, or FLUXLINE_LAST_STEP, or again FLUXLINE_ALL_STEPS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_select_step(reader: *mut Reader, step: i64) -> Status {
    let select = |reader: &Reader| {
        let mut opened = reader.opened_mut();
        let run = opened.run_mut()?;
        match step {
            FLUXLINE_ALL_STEPS => run.show_all(),
            FLUXLINE_LAST_STEP => _ = run.select(0, u64::MAX).ok_or_else(|| no_step(run))?,
            0.. if run.select(step as u64, step as u64).is_some() => {}
            _ => fail!(NotFound, "{} {step}; fluxline_steps lists those it has", no_step(run)),
        }
        Ok(())
    };
    // SAFETY: the caller's handle is valid.
    unsafe { Reader::call(reader, select) }
}

/// The number and time of the selected step. Either output may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_step(
    reader: *mut Reader,
    step: *mut i64,
    time: *mut f64,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            let stamp = reader.opened().run()?.selected();
            let stamp = stamp.ok_or_else(|| error!(Invalid, "no step is selected"))?;
            arguments::store(step, stamp.number as i64);
            arguments::store(time, stamp.time);
            Ok(())
        })
    }
}

/// Lists the numbers and times of a run's complete steps. Any output may be NULL. The lists are
/// valid until this is called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_steps(
    reader: *mut Reader,
    count: *mut i64,
    steps: *mut *const i64,
    times: *mut *const f64,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            let (opened, mut kept) = (reader.opened(), reader.kept.lock());
            let stamps = opened.run()?.timeline().steps().map(|(_, stamp, _)| stamp);
            kept.steps = stamps.map(|stamp| (stamp.number as i64, stamp.time)).unzip();
            arguments::store(count, kept.steps.0.len() as i64);
            arguments::store(steps, kept.steps.0.as_ptr());
            arguments::store(times, kept.steps.1.as_ptr());
            Ok(())
        })
    }
}

/// Renews the snapshot. No step is selected afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_refresh(reader: *mut Reader) -> Status {
    let refresh = |reader: &Reader| match &mut *reader.opened_mut() {
        Opened::Run(run) => run.refresh(),
        Opened::Tree(tree) => tree.0.refresh(),
    };
    // SAFETY: the caller's handle is valid.
    unsafe { Reader::call(reader, refresh) }
}

/// Frees a reader, and all text and lists that it gave. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_reader_close(reader: *mut Reader) -> Status {
    barrier(|| {
        if !reader.is_null() {
            // SAFETY: the handle came from `Box::into_raw`, and the caller gives it up.
            without_sigpipe(|| drop(unsafe { Box::from_raw(reader) }));
        }
        Ok(())
    })
}
