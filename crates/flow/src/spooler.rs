//! The thread that moves a backlog's frames to the spool, and tells the user how things stand.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use fluxline_model::{Kind, host::notice, sync::MutexGuard};

use crate::{
    backlog::{Backlog, State},
    spool::Spool,
};

/// Bounds what a crash of the source can take, and how long `flush` waits for a link.
pub const SPOOL_AGE: Duration = Duration::from_secs(3);
const BATCH_BYTES: u64 = 16 << 20;
const TICK: Duration = Duration::from_millis(100);

pub struct Policy {
    /// How long a frame may stay in memory only.
    pub age: Duration,
    /// The target is a folder on the spool's own disk, so spooling helps only if landing fails.
    pub same_disk: bool,
}

/// The counters at the start of a spell of overflow.
struct Spell {
    begun: Instant,
    taken: u64,
    spooled: u64,
    stalled: Duration,
}

struct Spooler {
    policy: Policy,
    spell: Option<Spell>,
    /// Until when overflow is left to the link.
    resting_until: Instant,
    /// Recent readings of the bytes delivered.
    history: VecDeque<(Instant, u64)>,
    /// The kind of problem that the user was last told of, and whether of a slow spool.
    told: Option<Kind>,
    told_slow: bool,
}

enum Job {
    /// Spool what was born by then.
    Old(Instant),
    Overflow,
}

pub fn run(backlog: &Backlog, mut spool: Option<Spool>, policy: Policy) {
    let now = Instant::now();
    let history = VecDeque::from([(now, 0)]);
    let mut spooler =
        Spooler { policy, spell: None, resting_until: now, history, told: None, told_slow: false };
    let mut state = backlog.lock();
    while !state.stopped {
        let now = Instant::now();
        if spooler.watch(&mut state, spool.as_ref(), now) {
            MutexGuard::unlocked(&mut state, || spool.as_mut().map(Spool::collect));
        }
        let parcels = match spool.is_some().then(|| spooler.choose(backlog, &state, now)).flatten()
        {
            Some(Job::Old(due)) => state.queue.choose_for_spool(Some(due), BATCH_BYTES),
            Some(Job::Overflow) => {
                state.queue.choose_for_spool(None, BATCH_BYTES.min(backlog.limit / 8))
            }
            None => Vec::new(),
        };
        let (Some(spool), false) = (&mut spool, parcels.is_empty()) else {
            backlog.spooler.wait_for(&mut state, TICK);
            continue;
        };
        let ((ids, parcels), last_chance): ((Vec<_>, Vec<_>), _) =
            (parcels.into_iter().unzip(), state.last_chance);
        MutexGuard::unlocked(&mut state, || {
            let written = spool.write(&parcels, last_chance);
            drop(parcels);
            if backlog.change(|state| {
                state.spool_problem = written.as_ref().err().cloned();
                // The caller that asked for a last try hears how it went.
                state.last_chance &= !(last_chance && written.is_err());
                for (id, stretch) in ids.into_iter().zip(written.into_iter().flatten()) {
                    spooler
                        .spell
                        .iter_mut()
                        .for_each(|spell| spell.spooled += stretch.range.end - stretch.range.start);
                    state.queue.note_spooled(id, stretch);
                }
                state.spool_problem.is_some()
            }) {
                std::thread::sleep(TICK * 2);
            }
        });
    }
    drop(state);
    spool.as_mut().map(Spool::collect);
}

impl Spooler {
    fn choose(&mut self, backlog: &Backlog, state: &State, now: Instant) -> Option<Job> {
        let (oldest, down) = (state.queue.oldest_volatile()?, state.health.failing.is_some());
        if state.with_agent {
            return None;
        } else if state.last_chance || (down && state.flushers > 0) {
            return Some(Job::Old(now));
        } else if self.policy.same_disk && !down {
            return None;
        } else if oldest + self.policy.age <= now {
            // Taking younger frames along saves a sync for each.
            return Some(Job::Old(now - self.policy.age / 3 * 2));
        }
        let link_moves = !down && now - state.health.last_progress < TICK * 5;
        if state.queue.memory <= backlog.high_water() || (now < self.resting_until && link_moves) {
            self.spell.take_if(|spell| now - spell.begun > Duration::from_secs(1));
            return None;
        }
        // Acknowledgements come in bursts, too late to tell the link's pace by.
        let (taken, stalled) = (state.queue.taken, state.stalled);
        let spell = self.spell.get_or_insert(Spell { begun: now, taken, spooled: 0, stalled });
        // The source outruns the spool's disk anyway. If the link keeps pace with that disk, the
        // spool would only make the same bytes be written twice.
        if stalled > spell.stalled && spell.spooled > 0 && taken - spell.taken >= spell.spooled / 2
        {
            (self.spell, self.resting_until) = (None, now + Duration::from_secs(5));
            return None;
        }
        if stalled > spell.stalled + Duration::from_secs(1)
            && state.spool_problem.is_none()
            && !self.told_slow
        {
            self.told_slow = true;
            notice(
                "the source waits: it outruns both the link and the spool's disk; a larger `buffer` takes longer bursts",
            );
        }
        Some(Job::Overflow)
    }

    /// Keeps the rate current and reports changes in the link. Returns whether a tick has passed.
    fn watch(&mut self, state: &mut State, spool: Option<&Spool>, now: Instant) -> bool {
        if state.queue.oldest_volatile().is_none_or(|born| now - born < TICK)
            && state.health.failing.is_none()
        {
            state.spool_problem = None;
        }
        let health = &state.health;
        // A link that drops and comes straight back is not worth a word.
        let lasting = health.problem.as_ref().filter(|cause| {
            !matches!(cause.kind, Kind::Unreachable | Kind::Damaged)
                || health.has_failed_for(Duration::from_secs(2))
        });
        // A failure at the start is raised to the caller instead.
        let lasting = lasting.filter(|_| state.queue.steps > 0 || health.has_failed_for(TICK * 5));
        if let Some(cause) = lasting.filter(|cause| self.told != Some(cause.kind)) {
            self.told = Some(cause.kind);
            match spool {
                Some(spool) => {
                    notice(format_args!("{cause}. Data waits in {}", spool.folder.display()))
                }
                None if health.refusal().is_none() => notice(format_args!("{cause}; still trying")),
                None => {}
            }
        } else if health.failing.is_none() && self.told.take().is_some() {
            notice("delivering again");
        }
        if self.history.back().is_some_and(|last| now - last.0 < TICK) {
            return false;
        }
        self.history.push_back((now, state.queue.delivered));
        self.history.drain(..self.history.len().saturating_sub(20));
        let (then, delivered) = self.history[0];
        state.rate = (state.queue.delivered - delivered) as f64 / (now - then).as_secs_f64();
        true
    }
}
