//! The thread that lands a backlog in a folder, in place of a link.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use fluxline_link::sender::{Event, Outbox};
use fluxline_model::{Opening, Result, codec::Codec, host::notice};
use fluxline_store::naming::Part;

use crate::{
    backlog::Backlog,
    landing::{Allowance, Landing, Pace},
};

/// Lands until the backlog stops. After a failure, such as a full disk, it tries again.
pub fn run(backlog: &Backlog, run_folder: PathBuf, opening: &Opening, pace: Pace) {
    let folder = run_folder.join(&opening.launch.name);
    let part = match &opening.launch {
        launch if launch.shared => Part::Worker(opening.writer),
        launch if launch.ranks > 1 => Part::Rank(opening.rank),
        _ => Part::Whole,
    };
    while !backlog.lock().stopped {
        // For each parcel taken, its frames that are not yet on disk.
        let mut in_flight = HashMap::new();
        let landed =
            Landing::open(&folder, part, std::slice::from_ref(opening)).and_then(|mut landing| {
                landing.pace = pace;
                landing.admit(opening)?;
                land(backlog, landing, &mut in_flight)
            });
        let Err(cause) = landed else { return };
        in_flight.into_keys().for_each(|id| backlog.requeue(id));
        backlog.report(Event::Down(cause));
        backlog
            .landing
            .wait_until(&mut backlog.lock(), Duration::from_secs(1), |state| state.stopped);
    }
}

fn land(
    backlog: &Backlog,
    mut landing: Landing<u64>,
    in_flight: &mut HashMap<u64, usize>,
) -> Result<()> {
    /// Bounds what is read back from the spool at once.
    const PARCELS_AT_ONCE: usize = 32;
    loop {
        backlog.report(Event::Up { connections: 1, codec: Codec::None });
        let now = Instant::now();
        for parcel in std::iter::from_fn(|| backlog.take()).take(PARCELS_AT_ONCE) {
            in_flight.insert(parcel.id, parcel.frames.len());
            parcel
                .frames
                .into_iter()
                .try_for_each(|frame| landing.accept(frame, parcel.id, now))?;
        }
        let allowance = Allowance { bytes: backlog.limit, ..Allowance::shared_by(1) };
        let due = landing.commit(now, allowance)?;
        landing.notices.drain(..).for_each(notice);
        for id in landing.stored.drain(..) {
            let left = in_flight.entry(id).or_insert(1);
            *left -= 1;
            if *left == 0 {
                in_flight.remove(&id);
                backlog.acknowledge(id);
            }
        }
        let mut state = backlog.lock();
        if state.stopped {
            return Ok(());
        } else if state.held_back || !state.queue.has_queued() || state.spool_problem.is_some() {
            let soon = Duration::from_millis(if state.spool_problem.is_some() { 10 } else { 1000 });
            let due = due.map_or(soon, |due| due.saturating_duration_since(Instant::now()));
            backlog.landing.wait_for(&mut state, due.min(soon));
        }
    }
}
