//! Sending what finished or killed writers left in a spool.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use fluxline_link::sender::Outbox;
use fluxline_model::{Error, Kind, Result, error};
use serde::Serialize;

use crate::{
    Options, Target,
    courier::{Courier, Manner},
    spool::Leftover,
    spooler::SPOOL_AGE,
};

/// Each has threads and sockets of its own.
const AT_ONCE: usize = 64;
/// A rank that a hub holds back for this long makes way for the ranks that it may be waiting for.
const TURN: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub struct Drained {
    pub folder: String,
    pub target: String,
    pub steps: u64,
    pub bytes: u64,
    pub problem: Option<Error>,
}

struct Job {
    leftover: Leftover,
    launch: String,
    result: Drained,
    /// The steps that were left when its last turn ended.
    left: u64,
}

impl Job {
    fn same_launch(&self, other: &Self) -> bool {
        (&self.result.target, &self.launch) == (&other.result.target, &other.launch)
    }
}

struct Active {
    job: Job,
    courier: Courier,
    begun: Instant,
}

enum Standing {
    Going,
    MakesWay,
    Ended,
}

/// Launch by launch, oldest first: a follower that sees a newer one no longer waits for the older.
fn in_order(leftovers: Vec<Leftover>, to: Option<&Target>) -> VecDeque<Job> {
    let mut started = HashMap::new();
    let job = |leftover: Leftover| {
        let launch = leftover.opening().map(|opening| opening.launch);
        let (launch, time) = launch.map(|launch| (launch.name, launch.started)).unwrap_or_default();
        started.entry(launch.clone()).or_insert(time);
        let folder = leftover.folder.display().to_string();
        let target = to.map_or(leftover.target.clone(), Target::to_string);
        let result = Drained { folder, target, steps: 0, bytes: 0, problem: None };
        Job { leftover, launch, result, left: u64::MAX }
    };
    let mut jobs: Vec<_> = leftovers.into_iter().map(job).collect();
    jobs.sort_by_cached_key(|job| (started[&job.launch], job.launch.clone()));
    jobs.into()
}

/// Sends each leftover to its own target, or all to `to`. If `patient`, it waits out outages.
/// `progress` gets bytes done and in all, and whether they are moving.
pub fn drain(
    leftovers: Vec<Leftover>,
    to: Option<&Target>,
    options: &Options,
    patient: bool,
    progress: &mut dyn FnMut(u64, u64, bool) -> Result<()>,
) -> Result<Vec<Drained>> {
    let total = leftovers.iter().map(Leftover::bytes).sum();
    let (mut waiting, mut active) = (in_order(leftovers, to), Vec::<Active>::new());
    let mut results = Vec::<Drained>::new();
    while !waiting.is_empty() || !active.is_empty() {
        let mut done: u64 = results.iter().map(|result| result.bytes).sum();
        while let Some(mut job) = next_job(&mut waiting, &active) {
            let adopted = job.leftover.adopt(None, &mut || progress(done, total, true));
            let manner = Manner { age: SPOOL_AGE, held_back: false };
            let start = |adopted| {
                Courier::resume(Target::parse(&job.result.target)?, adopted, options, manner)
            };
            job.result.problem = match adopted.and_then(|adopted| adopted.map(start).transpose()) {
                Ok(Some(courier)) => {
                    active.push(Active { job, courier, begun: Instant::now() });
                    continue;
                }
                Ok(None) if job.leftover.is_in_use() => {
                    Some(error!(Conflict, "its writer is still running"))
                }
                Ok(None) => continue,
                Err(cause) if cause.kind == Kind::Interrupted => return Err(cause),
                Err(cause) => Some(cause),
            };
            results.push(job.result);
        }
        let mut moving = false;
        for mut one in std::mem::take(&mut active) {
            moving |=
                one.courier.backlog.lock().health.last_progress.elapsed() < Duration::from_secs(1);
            let last_of_launch = waiting.iter().rposition(|job| job.same_launch(&one.job));
            let standing = one.standing(patient, last_of_launch.is_some());
            done += one.job.result.bytes;
            match standing {
                Standing::Going => active.push(one),
                Standing::MakesWay => {
                    waiting.insert(last_of_launch.map_or(0, |last| last + 1), one.job)
                }
                Standing::Ended => results.push(one.job.result),
            }
        }
        progress(done, total, moving)?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(results)
}

/// A launch's ranks go together, as a hub holds back one that runs far ahead.
fn next_job(waiting: &mut VecDeque<Job>, active: &[Active]) -> Option<Job> {
    let may_start = |job: &Job| {
        let in_the_way =
            |other: &Job| other.result.target == job.result.target && other.launch != job.launch;
        active.len() < AT_ONCE && !active.iter().any(|other| in_the_way(&other.job))
    };
    waiting.remove(waiting.iter().position(may_start)?)
}

impl Active {
    fn standing(&mut self, patient: bool, others_wait: bool) -> Standing {
        let (courier, result, stats) =
            (&self.courier, &mut self.job.result, self.courier.backlog.stats());
        (result.steps, result.bytes) = (stats.steps - stats.steps_waiting, stats.delivered);
        let state = courier.backlog.lock();
        if state.queue.is_empty() && stats.steps_waiting == 0 {
            let damaged =
                || error!(Damaged, "part of it is damaged; `fluxline verify` names the steps");
            result.problem = state.damaged.then(damaged);
            return Standing::Ended;
        }
        let held = state.health.failing.is_none() && state.health.last_progress.elapsed() > TURN;
        if held && others_wait && stats.steps_waiting < self.job.left {
            self.job.left = stats.steps_waiting;
            return Standing::MakesWay;
        }
        let gives_up = !patient || courier.is_blocked(&state, self.begun);
        result.problem = courier.obstacle(&state, self.begun).filter(|_| gives_up);
        if result.problem.is_some() { Standing::Ended } else { Standing::Going }
    }
}
