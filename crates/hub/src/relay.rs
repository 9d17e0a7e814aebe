//! The relay: it spools each writer's frames, acknowledges them, and forwards a copy to each hub.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use fluxline_flow::{
    Options, Target,
    courier::{Courier, Manner},
    reader::Source,
    spool::{Leftover, RELAY_PREFIX},
};
use fluxline_link::{Address, protocol::Stats, sender::Outbox};
use fluxline_model::sync::Mutex;
use fluxline_model::{
    Kind, Opening, Result, frame::Frame, listing::Resumption, names::RunPath, record::checksum,
};

use crate::{
    intake::{Inbox, Ticket},
    log::Log,
};

/// One writer's copies, one for each hub.
struct Copies(Vec<Arc<Courier>>);

impl Inbox for Copies {
    fn deliver(&self, frame: Frame, ticket: Ticket) {
        let shared = Arc::new(Mutex::new((self.0.len(), Some(ticket))));
        for courier in &self.0 {
            let shared = shared.clone();
            let on_disk = move || {
                let (left, ticket) = &mut *shared.lock();
                *left -= 1;
                ticket
                    .take_if(|_| *left == 0)
                    .into_iter()
                    .for_each(|ticket| ticket.receipt.confirm());
            };
            courier.backlog.push(frame.clone(), Some(Box::new(on_disk)));
        }
    }
}

/// One writer's frames on their way to one hub.
struct Forward {
    courier: Arc<Courier>,
    launch: (u64, String),
}

impl Forward {
    fn new(opening: &Opening, start: impl FnOnce(Manner) -> Result<Courier>) -> Result<Self> {
        let launch = (opening.launch.started, opening.launch.name.clone());
        let courier = Arc::new(start(Manner { age: Duration::ZERO, held_back: true })?);
        Ok(Self { courier, launch })
    }

    /// What an earlier launch of the run had here by `since` goes first, or followers would skip it.
    fn waits_for(&self, other: &Self, since: Instant) -> bool {
        let earlier = other.launch.0 < self.launch.0 && other.launch.1 != self.launch.1;
        earlier && other.courier.target == self.courier.target && {
            let state = other.courier.backlog.lock();
            let undelivered = state.queue.oldest().is_some_and(|born| born <= since);
            undelivered && (state.held_back || !other.courier.is_blocked(&state, since))
        }
    }
}

/// By target and writer.
type Forwards = HashMap<(String, u64), Forward>;

/// A launch's turn is judged from its first frame: its writer sends its predecessors' before that.
fn release(forwards: &Forwards) {
    for forward in forwards.values() {
        let backlog = &forward.courier.backlog;
        let first_frame =
            Some(backlog.lock()).filter(|s| s.held_back).and_then(|s| s.queue.oldest());
        if first_frame
            .is_some_and(|at| !forwards.values().any(|other| forward.waits_for(other, at)))
        {
            backlog.change(|state| state.held_back = false);
        }
    }
}

pub struct Relay {
    hubs: Vec<Address>,
    spool: PathBuf,
    options: Options,
    forwards: Mutex<Forwards>,
    log: Log,
}

impl Relay {
    /// Goes on with whatever an earlier relay left in `spool`.
    pub fn new(hubs: Vec<Address>, spool: PathBuf, options: Options, log: Log) -> Arc<Self> {
        let (mut forwards, mut leftovers) = (Forwards::new(), Leftover::find(&spool));
        leftovers.sort_by_cached_key(|left| left.opening().map(|opening| opening.launch.started));
        for leftover in leftovers {
            let resumed = leftover.adopt(options.spool_limit, &mut || Ok(())).and_then(|adopted| {
                let Some(adopted) = adopted else { return Ok(None) };
                let (opening, target) = (adopted.opening.clone(), Target::parse(&leftover.target)?);
                let forward = Forward::new(&opening, |manner| {
                    Courier::resume(target, adopted, &options, manner)
                })?;
                Ok(Some(((leftover.target.clone(), opening.writer), forward)))
            });
            match resumed {
                Ok(forward) => forwards.extend(forward),
                Err(cause) => log.say(format_args!("{} stays: {cause}", leftover.folder.display())),
            }
        }
        Arc::new(Self { hubs, spool, options, forwards: Mutex::new(forwards), log })
    }

    fn targets(&self, run: &RunPath) -> Result<Vec<Address>> {
        let below = |hub: &Address| {
            Ok(Address { path: RunPath::parse(&format!("{}{run}", hub.path))?, ..hub.clone() })
        };
        self.hubs.iter().map(below).collect()
    }

    pub fn admit(&self, run: &RunPath, opening: &Opening) -> Result<Arc<dyn Inbox>> {
        let mut forwards = self.forwards.lock();
        let mut copies = Vec::new();
        for address in self.targets(run)? {
            let key = (address.to_string(), opening.writer);
            if !forwards.contains_key(&key) {
                // One writer has a folder of the same name for each hub.
                let folder = format!("{RELAY_PREFIX}{:016x}", checksum(key.0.as_bytes()));
                let options =
                    Options { spool: Some(self.spool.join(folder)), ..self.options.clone() };
                let start = |manner| {
                    Courier::start(Target::Hub(address), opening.clone(), &options, manner)
                };
                forwards.insert(key.clone(), Forward::new(opening, start)?);
            }
            copies.push(forwards[&key].courier.clone());
        }
        Ok(Arc::new(Copies(copies)))
    }

    /// The point from which every hub can go on. If one cannot be asked, the work starts anew.
    pub fn resumption(&self, run: &RunPath, work: &str) -> Result<Option<Resumption>> {
        let mut answers = Vec::new();
        for address in self.targets(run)? {
            match Source::new(Target::Hub(address), self.options.invites.clone()).resumption(work) {
                Ok(Some(answer)) => answers.push(answer),
                Err(cause) if cause.kind != Kind::Unreachable => return Err(cause),
                _ => return Ok(None),
            }
        }
        let agreed = answers.windows(2).all(|pair| pair[0].launch == pair[1].launch);
        Ok(answers.into_iter().min_by_key(|answer| answer.last_step).filter(|_| agreed))
    }

    /// Starts the couriers whose turn has come, and ends those with no writer and nothing left.
    pub fn tidy(&self) {
        let idle = |_: &(String, u64), Forward { courier, .. }: &mut Forward| {
            Arc::strong_count(courier) == 1 && courier.backlog.lock().queue.is_empty()
        };
        let ended: Vec<_> = self.forwards.lock().extract_if(idle).collect();
        release(&self.forwards.lock());
        for ((target, _), Forward { courier, .. }) in ended {
            let steps = courier.backlog.stats().steps;
            self.log.say(format_args!("forwarded {steps} steps to {target}"));
            let root = courier.spool_folder.as_ref().and_then(|f| f.parent()).map(PathBuf::from);
            drop(courier);
            let _ = root.map(std::fs::remove_dir);
        }
    }

    /// Only for the runs at or below a path: others' names are not the caller's business.
    pub fn stats(&self, below: &RunPath) -> Vec<(String, Stats)> {
        let roots = self.targets(below).unwrap_or_default();
        let shown = |target: &Target| {
            let Target::Hub(address) = target else { return false };
            let under = |root: &Address| {
                root.authority() == address.authority() && address.path.is_within(&root.path)
            };
            below.as_str().is_empty() || roots.iter().any(under)
        };
        let forwards = self.forwards.lock();
        let couriers = forwards.values().map(|forward| &forward.courier);
        let couriers = couriers.filter(|courier| shown(&courier.target));
        couriers.map(|courier| (courier.target.to_string(), courier.backlog.stats())).collect()
    }

    pub fn stop(&self) {
        self.tidy();
        self.forwards.lock().clear();
    }
}
