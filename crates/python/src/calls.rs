//! Calling the core from Python: errors, the GIL, Ctrl-C and progress.

use std::{
    cell::RefCell,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use fluxline_link::Invite;
use fluxline_model::{Error, Kind, Result, error, host::INTERRUPT_PERIOD, sync::Mutex};
use pyo3::prelude::*;
use serde::Serialize;

thread_local! {
    /// The exception behind the core's `Interrupted` error.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

fn keep(exception: PyErr) -> Error {
    RAISED.set(Some(exception));
    error!(Interrupted, "interrupted")
}

pub fn interrupted() -> bool {
    Python::try_attach(|py| py.check_signals().map_err(keep).is_err()).unwrap_or(false)
}

pub fn raise(error: Error) -> PyErr {
    let class = match error.kind {
        Kind::Invalid => "InvalidError",
        Kind::NotFound => "NotFoundError",
        Kind::Denied => "DeniedError",
        Kind::Conflict => "ConflictError",
        Kind::Damaged => "DamagedError",
        Kind::Unreachable => "UnreachableError",
        Kind::Storage => "StorageError",
        Kind::Silence => "SilenceError",
        Kind::RunFailed => "RunFailedError",
        Kind::Interrupted => match RAISED.take() {
            Some(exception) => return exception,
            None => "FluxlineError",
        },
    };
    Python::attach(|py| {
        let made = py
            .import("fluxline.errors")
            .and_then(|errors| errors.call_method1(class, (error.message,)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// Runs `work` without the GIL.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

/// Lets Python's threads take turns with an object. A signal handler that runs while its own
/// thread has the object gets an error, not a deadlock.
pub struct Turns<T> {
    object: Mutex<T>,
    /// The mark of the thread that has it, or 0.
    holder: AtomicUsize,
}

impl<T: Send> Turns<T> {
    pub fn new(object: T) -> Self {
        Self { object: Mutex::new(object), holder: AtomicUsize::new(0) }
    }

    /// A `brief` call keeps the GIL if it can: getting it back may take milliseconds.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        brief: bool,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        let mark = RAISED.with(|own| std::ptr::from_ref(own).addr());
        if self.holder.load(Relaxed) == mark {
            let busy = "called from a signal handler during another call; set a flag there instead";
            return Err(raise(error!(Invalid, "{busy}")));
        }
        let run = |object: &mut T| {
            self.holder.store(mark, Relaxed);
            let result = work(object);
            self.holder.store(0, Relaxed);
            result
        };
        match brief.then(|| self.object.try_lock()).flatten() {
            Some(mut object) => run(&mut object),
            None => py.detach(|| run(&mut self.object.lock())),
        }
        .map_err(raise)
    }
}

/// Passes progress to a Python callable now and then, which also lets Ctrl-C through.
pub fn reporter(callback: &Py<PyAny>) -> impl FnMut(u64, u64) -> Result<()> {
    let mut next = Instant::now();
    move |done, total| {
        if next > Instant::now() {
            return Ok(());
        }
        next = Instant::now() + INTERRUPT_PERIOD;
        Python::attach(|py| {
            py.check_signals()
                .and_then(|()| callback.call1(py, (done, total)).map(drop))
                .map_err(keep)
        })
    }
}

pub fn invites(path: Option<PathBuf>) -> Result<Vec<Invite>> {
    path.iter().map(|path| Invite::read(path)).collect()
}

pub fn duration(seconds: Option<f64>) -> Result<Option<Duration>> {
    let convert = |seconds: f64| {
        Duration::try_from_secs_f64(seconds)
            .map_err(|_| error!(Invalid, "a timeout is 0 or more seconds, not {seconds}"))
    };
    seconds.filter(|&seconds| seconds < 1e9 || seconds.is_nan()).map(convert).transpose()
}

/// Reports cross as JSON, which Python reads into plain dictionaries.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
