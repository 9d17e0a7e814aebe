//! A backlog with the two threads that empty it: one to the target, one to the spool.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use fluxline_link::{
    client::Reactor,
    sender::{self, Event, Outbox},
};
use fluxline_model::{Error, Opening, Result, error, fail, frame::Frame, host::spawn};

use crate::{
    Options, Target,
    agent::Session,
    backlog::{Backlog, State},
    delivery::send_first,
    folder_sink,
    landing::Pace,
    spool::{Adopted, Leftover, Spool},
    spooler::{self, Policy, SPOOL_AGE},
};

/// How long `finish` bears a link that is down, and a hub that answers but takes nothing.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(3);
const IDLE_PATIENCE: Duration = Duration::from_secs(60);

/// How a courier differs between a writer, a drain and a relay.
#[derive(Clone, Copy)]
pub struct Manner {
    /// How long a frame may stay in memory only.
    pub age: Duration,
    /// Whether it sends nothing until its backlog's `held_back` is cleared.
    pub held_back: bool,
}

/// Whose frames a writer's courier carries.
pub(crate) enum Role {
    Alone,
    /// Its own, but only if this agent fails.
    Through(Session),
    /// In an agent, a rank's.
    OnBehalf,
}

pub struct Courier {
    pub backlog: Arc<Backlog>,
    pub target: Target,
    pub spool_folder: Option<PathBuf>,
    same_disk: bool,
    spooler: Option<JoinHandle<()>>,
    sender: Option<JoinHandle<()>>,
}

impl Courier {
    pub fn start(
        target: Target,
        opening: Opening,
        options: &Options,
        manner: Manner,
    ) -> Result<Self> {
        let spool = new_spool(&target, &opening, options)?;
        let backlog = Backlog::new(options.buffer, spool.is_some());
        Self::launch(backlog, spool, target, opening, options, manner, None)
    }

    pub(crate) fn for_writer(
        target: Target,
        opening: Opening,
        options: &Options,
        role: Role,
        held_back: bool,
    ) -> Result<Self> {
        let spool = new_spool(&target, &opening, options)?;
        let backlog = Backlog::new(options.buffer, spool.is_some());
        let (spool, agent) = match role {
            Role::Alone => (spool, None),
            Role::Through(agent) => (spool, agent.take_over(&backlog).map(|()| Some(agent))?),
            Role::OnBehalf => (spool.map(Spool::on_behalf), None),
        };
        let manner = Manner { age: SPOOL_AGE, held_back };
        Self::launch(backlog, spool, target, opening, options, manner, agent)
    }

    /// Goes on with a spool that another process left.
    pub fn resume(
        target: Target,
        adopted: Adopted,
        options: &Options,
        manner: Manner,
    ) -> Result<Self> {
        let backlog = Backlog::new(options.buffer, true);
        backlog.change(|state| {
            state.damaged = adopted.damaged;
            adopted
                .parcels
                .into_iter()
                .for_each(|(summary, stretch)| state.queue.push_spooled(summary, stretch));
        });
        Self::launch(backlog, Some(adopted.spool), target, adopted.opening, options, manner, None)
    }

    fn launch(
        mut backlog: Backlog,
        spool: Option<Spool>,
        target: Target,
        opening: Opening,
        options: &Options,
        manner: Manner,
        agent: Option<Session>,
    ) -> Result<Self> {
        let spool_folder = spool.as_ref().map(|spool| spool.folder.clone());
        let same_disk = matches!((&target, &spool_folder), (Target::Folder(a), Some(b)) if disk_of(a) == disk_of(b));
        fluxline_store::prepare();
        let Manner { age, held_back } = manner;
        backlog.lock().held_back = held_back;
        backlog.spools_at_once = age.is_zero();
        let backlog = Arc::new(backlog);
        let (for_spooler, for_sender) = (backlog.clone(), backlog.clone());
        let mut courier = Self {
            backlog,
            target: target.clone(),
            spool_folder,
            same_disk,
            spooler: None,
            sender: None,
        };
        courier.spooler = Some(spawn("spool", move || {
            spooler::run(&for_spooler, spool, Policy { age, same_disk })
        })?);
        let name = if matches!(target, Target::Folder(_)) { "land" } else { "link" };
        let options = options.clone();
        courier.sender = Some(spawn(name, move || {
            let sent = match agent {
                Some(agent) => outlast(agent, &for_sender, &opening, &options),
                None => Ok(true),
            };
            let sent = sent.and_then(|needed| match needed {
                true => send(&for_sender, target, &opening, &options),
                false => Ok(()),
            });
            sent.unwrap_or_else(|cause| for_sender.report(Event::Down(cause)));
        })?);
        Ok(courier)
    }

    /// Why it is no use waiting, since `begun`, for the rest to be delivered.
    pub fn obstacle(&self, state: &State, begun: Instant) -> Option<Error> {
        let health = &state.health;
        let idle = health.last_progress.max(begun).elapsed() > IDLE_PATIENCE && !self.same_disk;
        if health.refusal().is_some()
            || (self.backlog.has_spool && health.has_failed_for(OUTAGE_PATIENCE))
        {
            health.problem.clone()
        } else {
            (idle && self.backlog.has_spool)
                .then(|| error!(Unreachable, "{} has taken nothing for a minute", self.target))
        }
    }

    /// Whether the target answers and yet takes nothing, so that patience will not help.
    pub fn is_blocked(&self, state: &State, begun: Instant) -> bool {
        state.health.refusal().is_some()
            || (state.health.failing.is_none() && self.obstacle(state, begun).is_some())
    }

    /// Waits while the link makes progress, then spools the rest. Returns why there is a rest, if
    /// there is. An error means that some frames are on no disk.
    pub fn finish(&self, timeout: Option<Duration>) -> Result<Option<Error>> {
        let begun = Instant::now();
        let why = self.backlog.wait_until(None, |state| match state.queue.is_empty() {
            true => Some(None),
            false if timeout.is_some_and(|limit| begun.elapsed() >= limit) => Some(
                state.health.problem.clone().or(Some(error!(Silence, "the time to close ran out"))),
            ),
            false => self.obstacle(state, begun).map(Some),
        })?;
        let Some(why) = why else { return Ok(None) };
        if !self.backlog.has_spool {
            return Err(why);
        }
        let mark = self.backlog.change(|state| {
            state.last_chance = true;
            state.queue.mark()
        });
        self.backlog.wait_until(None, |state| {
            (state.queue.is_on_disk_before(mark) || !state.last_chance).then_some(())
        })?;
        let state = self.backlog.lock();
        if let Some(cause) =
            state.spool_problem.as_ref().filter(|_| !state.queue.is_on_disk_before(mark))
        {
            let steps = state.queue.volatile_steps();
            fail!(
                Storage,
                "{steps} steps are only in memory: {why}, and {cause}. Then close again"
            );
        }
        Ok(Some(why).filter(|_| !state.queue.is_empty()))
    }
}

fn new_spool(target: &Target, opening: &Opening, options: &Options) -> Result<Option<Spool>> {
    options
        .spool
        .as_ref()
        .map(|root| Spool::new(root, target, opening, options.spool_limit))
        .transpose()
}

/// Leaves delivery to the agent for as long as that lasts. Returns whether any is left to do.
fn outlast(
    agent: Session,
    backlog: &Arc<Backlog>,
    opening: &Opening,
    options: &Options,
) -> Result<bool> {
    if agent.run(backlog) {
        return Ok(false);
    }
    // What the agent acknowledged from its spool is older than all that is here.
    let mut spooled = options.spool.as_deref().map(Leftover::find).unwrap_or_default();
    spooled.retain(|left| {
        left.opening().is_some_and(|its| its.writer == opening.writer) && !left.is_in_use()
    });
    if !spooled.is_empty() {
        backlog.lock().held_back = true;
        send_first(spooled, backlog, options)?;
    }
    Ok(true)
}

/// Until the backlog stops.
fn send(
    backlog: &Arc<Backlog>,
    target: Target,
    opening: &Opening,
    options: &Options,
) -> Result<()> {
    let address = match target {
        Target::Folder(folder) => {
            folder_sink::run(backlog, folder, opening, Pace::of(opening, options));
            return Ok(());
        }
        Target::Hub(address) => address,
    };
    let settings = sender::Settings {
        address,
        invites: options.invites.clone(),
        most_connections: options.connections,
        may_compress: options.compression,
        rate_limit: options.rate_limit,
    };
    let opening = Frame::open(opening)?;
    Reactor::new()?.run(async {
        tokio::select! {
            () = sender::send(settings, opening, backlog.clone()) => Ok(()),
            () = backlog.stop.notified() => Ok(()),
        }
    })
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.backlog.halt();
        // A landing that is behind may be stuck on its file system, and a process must exit.
        let stuck =
            matches!(self.target, Target::Folder(_)) && !self.backlog.lock().queue.is_empty();
        for thread in
            [self.sender.take().filter(|_| !stuck), self.spooler.take()].into_iter().flatten()
        {
            let _ = thread.join();
        }
    }
}

fn disk_of(path: &Path) -> Option<u64> {
    path.ancestors().find_map(|ancestor| ancestor.metadata().ok()).map(|about| about.dev())
}
