//! Spreading a large read over several connections.

use std::{
    num::NonZero,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{RecvTimeoutError, channel},
    },
    time::Duration,
};

use fluxline_link::client::{Client, Watch};
use fluxline_model::{
    Result, error,
    host::{INTERRUPT_PERIOD, check_interrupt},
};

pub const MOST_LINES: u64 = 16;

/// Whether waiting for the hub costs more than the work at either end.
pub fn is_far(client: &Client) -> bool {
    client.round_trip() >= Duration::from_millis(8)
}

/// How many connections to use for `bytes` that take as long to prepare as `work` plain bytes.
pub fn lines_for(client: &Client, bytes: u64, work: u64) -> u64 {
    static CORES: LazyLock<u64> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get) as u64);
    // A new connection costs two round trips, and starts slowly.
    match is_far(client) {
        true => (bytes >> 21).max((work >> 29).min(*CORES)),
        false => (work >> 21).min(*CORES).min(8),
    }
    .clamp(1, MOST_LINES)
}

/// Does each task on a thread of its own, until one fails or the caller is interrupted.
pub fn together<T: Send>(
    tasks: Vec<T>,
    watch: Watch,
    work: impl Fn(T, Watch) -> Result<()> + Sync,
) -> Result<()> {
    if tasks.len() <= 1 {
        return tasks.into_iter().try_for_each(|task| work(task, watch));
    }
    let stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let (report, reports) = channel();
        for task in tasks {
            let (report, work, stopped) = (report.clone(), &work, &stopped);
            let run = move || drop(report.send(work(task, &|| unless(stopped))));
            std::thread::Builder::new().spawn_scoped(scope, run).map_err(|cause| {
                stopped.store(true, Relaxed);
                error!(Storage, "cannot start a thread ({cause}); raise the limit on processes")
            })?;
        }
        drop(report);
        loop {
            match reports.recv_timeout(INTERRUPT_PERIOD) {
                Ok(done) => done,
                Err(RecvTimeoutError::Timeout) => watch(),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            .inspect_err(|_| stopped.store(true, Relaxed))?;
        }
    })
}

pub fn unless(stopped: &AtomicBool) -> Result<()> {
    if stopped.load(Relaxed) { Err(error!(Interrupted, "interrupted")) } else { Ok(()) }
}

/// For work on the caller's thread.
pub const CALLER: Watch = &check_interrupt;
