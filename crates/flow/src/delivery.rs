//! Starting and ending one writer's delivery: by itself or through an agent, and after what
//! earlier launches left in the spool.

use std::{
    path::PathBuf,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use fluxline_link::{
    protocol::Stats,
    sender::{Event, Outbox},
};
use fluxline_model::{
    Error, Kind, Opening, Result, error,
    host::{check_interrupt, notice, spawn},
};

use crate::{
    Options, Target,
    agent::{self, Publisher},
    backlog::Backlog,
    courier::{Courier, Role},
    drain::drain,
    orphans::Orphan,
    spool::Leftover,
};

/// How long opening waits to hear whether the hub accepts the writer.
pub const FIRST_ANSWER: Duration = Duration::from_secs(3);

/// How long closing waits for earlier launches to be sealed. The next launch does the rest.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Delivery {
    /// `None` only while it is dropped.
    courier: Option<Courier>,
    backlog: Arc<Backlog>,
    predecessors: Option<JoinHandle<()>>,
    orphans: Option<JoinHandle<()>>,
}

impl Delivery {
    /// With the way to publish frames, if an agent takes them.
    pub fn open(
        target: Target,
        opening: &Opening,
        options: &Options,
    ) -> Result<(Self, Option<Publisher>)> {
        let joined =
            options.agent.as_ref().map(|socket| agent::join(socket, &target, opening, options));
        let (session, refusal) = match joined {
            Some(Ok(session)) => (Some(session), None),
            Some(Err(cause)) if cause.kind == Kind::Interrupted => return Err(cause),
            Some(Err(cause)) => (None, Some(cause)),
            None => (None, None),
        };
        let publisher = session.as_ref().map(agent::Session::publisher).transpose()?;
        // If the agent's trouble is the target's, this raises it.
        let delivery =
            Self::start(target, opening, options, session.map_or(Role::Alone, Role::Through))?;
        if let Some(cause) = refusal {
            notice(format_args!("rank {} writes without an agent: {cause}", opening.rank));
        }
        Ok((delivery, publisher))
    }

    pub(crate) fn start(
        target: Target,
        opening: &Opening,
        options: &Options,
        role: Role,
    ) -> Result<Self> {
        let is_folder = matches!(target, Target::Folder(_));
        // For a hub, the agent has the link, and so sends them.
        let spool =
            options.spool.as_deref().filter(|_| is_folder || !matches!(role, Role::Through(_)));
        let mut leftovers = spool.map(Leftover::find).unwrap_or_default();
        leftovers.retain(|left| left.target == target.to_string());
        // Those that are drained are sealed by that. A shared launch has many first ranks.
        let run = match &target {
            Target::Folder(run) if opening.rank == 0 && !opening.launch.shared => Some(run.clone()),
            _ => None,
        }
        .filter(|_| leftovers.is_empty());
        leftovers.retain(|left| {
            left.opening().map_or(0, |o| o.rank) % opening.launch.ranks == opening.rank
                && !left.is_in_use()
        });
        let courier =
            Courier::for_writer(target, opening.clone(), options, role, !leftovers.is_empty())?;
        let (backlog, begun) = (courier.backlog.clone(), Instant::now());
        let problem = backlog.wait_until(None, |state| {
            (state.health.is_known() || begun.elapsed() > FIRST_ANSWER)
                .then(|| state.health.problem.clone())
        })?;
        // Mistakes that the user can correct are raised now. Outages and lost claims are spooled.
        match problem {
            Some(cause) if cause.kind == Kind::Conflict && backlog.has_spool => {}
            Some(cause)
                if !is_folder
                    && matches!(cause.kind, Kind::Unreachable | Kind::Storage | Kind::Damaged) => {}
            Some(cause) => return Err(cause),
            None => {}
        }
        let predecessors = (!leftovers.is_empty())
            .then(|| send_first(leftovers, &backlog, options))
            .transpose()?;
        let orphans =
            run.map(|run| seal_earlier(run, &opening.launch.name, &backlog)).transpose()?;
        Ok(Self { courier: Some(courier), backlog, predecessors, orphans })
    }

    pub fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    /// Why it is no use waiting, since `begun`, for the rest to be delivered.
    pub fn obstacle(&self, begun: Instant) -> Option<Error> {
        self.courier.as_ref()?.obstacle(&self.backlog.lock(), begun)
    }

    /// Waits while the target takes data, spools the rest, and tells the user if there is any.
    pub fn finish(&self, timeout: Option<Duration>) -> Result<()> {
        let begun = Instant::now();
        self.settle(timeout)?.into_iter().for_each(notice);
        let patience = timeout.unwrap_or(Duration::MAX).min(ORPHAN_PATIENCE);
        while self.orphans.as_ref().is_some_and(|thread| !thread.is_finished())
            && begun.elapsed() < patience
        {
            check_interrupt()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Seals what killed writers of any launch of the run have left, if that lies in a folder.
    pub fn seal_orphans(&self) {
        if let Some(Courier { target: Target::Folder(run), .. }) = &self.courier {
            Orphan::find(run).iter().for_each(seal_or_say_why);
        }
    }

    /// As [`Self::finish`], but returns what the user should be told.
    pub fn settle(&self, timeout: Option<Duration>) -> Result<Option<String>> {
        let Some(courier) = &self.courier else { return Ok(None) };
        let (Some(why), Some(folder)) = (courier.finish(timeout)?, &courier.spool_folder) else {
            return Ok(None);
        };
        let Stats { steps_waiting, spool, .. } = self.backlog.stats();
        let root = folder.parent().unwrap_or(folder).display().to_string().replace('\'', "'\\''");
        let elsewhere = if why.kind == Kind::Conflict { " --to ANOTHER_RUN" } else { "" };
        let (steps, are) = match steps_waiting {
            0 => ("the closing".into(), "is"),
            1 => ("1 step".into(), "is"),
            _ => (format!("{steps_waiting} steps"), "are"),
        };
        Ok(Some(format!(
            "{steps} ({}) for {} {are} safe in the spool but not delivered: {why}. \
             To send them: fluxline drain '{root}'{elsewhere}",
            bytesize::ByteSize(spool).display().si(),
            courier.target
        )))
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let root = (self.courier.take())
            .and_then(|courier| Some(courier.spool_folder.as_ref()?.parent()?.to_owned()));
        let _ = self.predecessors.take().map(JoinHandle::join);
        self.backlog.pool.leave_arena();
        // The default spool should not litter the working directory. Only an empty one goes.
        let _ = root.filter(|root| root.ends_with("fluxline-spool")).map(std::fs::remove_dir);
    }
}

fn seal_or_say_why(orphan: &Orphan) {
    if let Err(cause) = orphan.seal() {
        notice(format_args!(
            "some steps in {} stay in its spool: {cause}",
            orphan.folder.display()
        ));
    }
}

/// Seals what killed writers of the run's other launches have left, until the backlog stops.
fn seal_earlier(run: PathBuf, launch: &str, backlog: &Arc<Backlog>) -> Result<JoinHandle<()>> {
    let (own, backlog) = (run.join(launch), backlog.clone());
    spawn("seal", move || {
        let mut orphans = Orphan::find(&run);
        orphans.retain(|orphan| orphan.folder != own);
        orphans.iter().take_while(|_| !backlog.lock().stopped).for_each(seal_or_say_why);
    })
}

/// Sends these spools ahead of the backlog's own frames, so that followers miss nothing.
pub(crate) fn send_first(
    leftovers: Vec<Leftover>,
    backlog: &Arc<Backlog>,
    options: &Options,
) -> Result<JoinHandle<()>> {
    let (backlog, options) = (backlog.clone(), options.clone());
    spawn("drain", move || {
        let drained = drain(leftovers, None, &options, true, &mut |_, _, moving| {
            if moving {
                backlog.report(Event::Progress);
            }
            if backlog.lock().stopped { Err(error!(Interrupted, "closed")) } else { Ok(()) }
        });
        for left in drained.into_iter().flatten() {
            match left.problem {
                Some(cause) => notice(format_args!("the spool {} stays: {cause}", left.folder)),
                None => notice(format_args!(
                    "delivered {} steps that were left in the spool",
                    left.steps
                )),
            }
        }
        backlog.change(|state| state.held_back = false);
    })
}
