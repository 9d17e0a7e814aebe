//! Threads that also work in a forked child, where rayon's global pool would hang.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;

struct Started {
    process: u32,
    limit: Option<NonZeroUsize>,
    workers: Workers,
}

static STARTED: Mutex<Vec<Started>> = Mutex::new(Vec::new());

/// A pool of threads, or just the calling one.
#[derive(Clone)]
pub struct Workers(Option<Arc<ThreadPool>>);

impl Workers {
    pub const CALLER: Self = Self(None);

    /// At most `limit` threads. Without one: `RAYON_NUM_THREADS`, or a thread for each core.
    pub fn new(limit: Option<NonZeroUsize>) -> Self {
        if limit == Some(NonZeroUsize::MIN) {
            return Self::CALLER;
        }
        // Waiting could be for ever: the holder may be a thread that a fork left behind.
        let Ok(mut started) = STARTED.try_lock() else { return Self::start(limit) };
        let process = std::process::id();
        // A parent's pools stay in the list: dropping one would signal threads that are not here.
        if let Some(pool) = started.iter().find(|s| s.process == process && s.limit == limit) {
            return pool.workers.clone();
        }
        let workers = Self::start(limit);
        started.push(Started { process, limit, workers: workers.clone() });
        workers
    }

    fn start(limit: Option<NonZeroUsize>) -> Self {
        let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let pool = ThreadPoolBuilder::new()
            .num_threads(limit.map_or(0, |limit| limit.min(cores).get()))
            .thread_name(|index| format!("spectral-{index}"))
            .build();
        // Where threads are refused, the caller does the work.
        Self(pool.ok().filter(|pool| pool.current_num_threads() > 1).map(Arc::new))
    }

    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, |pool| pool.current_num_threads())
    }

    pub fn each<T: Send>(
        &self,
        mut tasks: impl Iterator<Item = T>,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let Some(pool) = &self.0 else { return tasks.try_for_each(work) };
        let tasks: Vec<T> = tasks.collect();
        pool.install(|| tasks.into_par_iter().with_max_len(1).try_for_each(&work))
    }
}
