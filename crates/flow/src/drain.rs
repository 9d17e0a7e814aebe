//! Sending what finished or killed writers left in a spool.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use fluxline_link::sender::Outbox;
use fluxline_model::{Error, Kind, Result, error};
use serde::Serialize;

use crate::{Options, Target, courier::Courier, spool::Leftover, spooler::SPOOL_AGE};

/// Each has threads and sockets of its own.
const AT_ONCE: usize = 64;

#[derive(Serialize)]
pub struct Drained {
    pub folder: String,
    pub target: String,
    pub steps: u64,
    pub bytes: u64,
    pub problem: Option<Error>,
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
    let (mut waiting, mut active, mut results) =
        (VecDeque::from(leftovers), Vec::new(), Vec::<Drained>::new());
    while !waiting.is_empty() || !active.is_empty() {
        let finished: u64 = results.iter().map(|result| result.bytes).sum();
        // Ranks go together, as a hub holds back one that runs far ahead.
        while let Some(leftover) = (active.len() < AT_ONCE).then(|| waiting.pop_front()).flatten() {
            let target = to.map_or(leftover.target.clone(), Target::to_string);
            let mut result = Drained {
                folder: leftover.folder.display().to_string(),
                target,
                steps: 0,
                bytes: 0,
                problem: None,
            };
            let started =
                leftover.adopt(None, &mut || progress(finished, total, true)).and_then(|adopted| {
                    let start = |adopted| {
                        Courier::resume(Target::parse(&result.target)?, adopted, options, SPOOL_AGE)
                    };
                    adopted.map(start).transpose()
                });
            match started {
                Ok(Some(courier)) => {
                    active.push((courier, result, Instant::now()));
                    continue;
                }
                Ok(None) if leftover.is_in_use() => {
                    result.problem = Some(error!(Conflict, "its writer is still running"))
                }
                Ok(None) => continue,
                Err(cause) if cause.kind == Kind::Interrupted => return Err(cause),
                Err(cause) => result.problem = Some(cause),
            }
            results.push(result);
        }
        let (mut done, mut moving) = (finished, false);
        let ended = active.extract_if(.., |(courier, result, begun)| {
            let stats = courier.backlog.stats();
            (result.steps, result.bytes) = (stats.steps - stats.steps_waiting, stats.delivered);
            let state = courier.backlog.lock();
            done += stats.delivered;
            moving |= state.health.last_progress.elapsed() < Duration::from_secs(1);
            let damaged =
                || error!(Damaged, "part of it is damaged; `fluxline verify` names the steps");
            result.problem = match state.queue.is_empty() {
                true if stats.steps_waiting > 0 => return false,
                true => state.damaged.then(damaged),
                false if patient => state.health.refusal().cloned(),
                false => courier.obstacle(&state, *begun),
            };
            state.queue.is_empty() || result.problem.is_some()
        });
        results.extend(ended.map(|(_, result, _)| result));
        progress(done, total, moving)?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(results)
}
