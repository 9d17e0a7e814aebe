//! Syncing one segment while the next is written, and bounding how many are on their way.

use std::{thread::JoinHandle, time::Duration};

use fluxline_model::{
    Result, error,
    host::{Process, spawn},
    sync::{Condvar, Mutex},
};

use crate::write::Written;

/// A turn to seal. Each seal holds buffers, and a disk gains nothing from more than a few at once.
pub(crate) struct Turn;

/// The process whose threads are sealing, and how many are.
static SEALING: (Mutex<(Option<Process>, usize)>, Condvar) =
    (Mutex::new((None, 0)), Condvar::new());

impl Turn {
    const AT_ONCE: usize = 4;

    pub fn wait() -> Self {
        let (process, mut sealing) = (Some(Process::current()), SEALING.0.lock());
        if sealing.0 != process {
            *sealing = (process, 0);
        }
        SEALING.1.wait_until(&mut sealing, Duration::MAX, |sealing| sealing.1 < Self::AT_ONCE);
        sealing.1 += 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        SEALING.0.lock().1 -= 1;
        SEALING.1.notify();
    }
}

/// Finishes a launch's segments in order.
#[derive(Default)]
pub struct Finisher {
    /// Whether to leave that to another thread, which pays only while more steps are coming.
    pub overlaps: bool,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Finisher {
    pub(crate) fn start(&mut self, written: Written, turn: Option<Turn>) -> Result<()> {
        self.wait()?;
        let finish = move || (written.finish(), turn).0;
        match self.overlaps {
            true => spawn("sync", finish).map(|thread| self.thread = Some(thread)),
            false => finish(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Returns once every segment so far has its name.
    pub fn wait(&mut self) -> Result<()> {
        let ended = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|_| Err(error!(Storage, "a segment could not be synced")))
    }
}

impl Drop for Finisher {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
