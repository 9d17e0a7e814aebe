//! Starting and ending one writer's delivery: by itself or through an agent, and after what
//! earlier launches left in the spool.

use std::{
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
    host::{notice, spawn},
};

use crate::{
    Options, Target,
    agent::{self, Publisher},
    backlog::Backlog,
    courier::{Courier, Role},
    drain::drain,
    spool::Leftover,
};

/// How long opening waits to hear whether the hub accepts the writer.
pub const FIRST_ANSWER: Duration = Duration::from_secs(3);

pub struct Delivery {
    /// `None` only while it is dropped.
    courier: Option<Courier>,
    backlog: Arc<Backlog>,
    predecessors: Option<JoinHandle<()>>,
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
        leftovers.retain(|left| {
            left.target == target.to_string()
                && left.opening().map_or(0, |o| o.rank) % opening.launch.ranks == opening.rank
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
        Ok(Self { courier: Some(courier), backlog, predecessors })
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
        self.settle(timeout).map(|advice| advice.into_iter().for_each(notice))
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
        Ok(Some(format!(
            "{steps_waiting} steps ({}) for {} are safe in the spool but not delivered: {why}. \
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
                Some(cause) => {
                    notice(format_args!("an earlier launch's spool {} stays: {cause}", left.folder))
                }
                None => notice(format_args!(
                    "delivered {} steps that an earlier launch left in the spool",
                    left.steps
                )),
            }
        }
        backlog.change(|state| state.held_back = false);
    })
}
