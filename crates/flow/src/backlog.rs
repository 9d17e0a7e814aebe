//! The backlog: a bounded queue of frames, shared by a source, a spooler and a link or landing.

use std::time::{Duration, Instant};

use fluxline_link::{
    protocol::{Stats, WRITER_PATIENCE},
    sender::{Event, Outbox, Parcel},
};
use fluxline_model::{
    Error, Kind, Result,
    buffer::Pool,
    codec::Codec,
    frame::{Frame, MAX_BODY},
    host::{INTERRUPT_PERIOD, check_interrupt, notice},
    sync::{Condvar, Mutex, MutexGuard},
};
use tokio::sync::Notify;

use crate::{
    queue::{OnDisk, Place, Queue},
    spool::Stretch,
};

/// How the way to the target is doing.
pub struct Health {
    /// Why nothing is being delivered at this moment.
    pub problem: Option<Error>,
    /// When the first and the latest failure came. A reconnection alone does not end a spell of
    /// failures: a hub with a full disk accepts connections.
    pub failing: Option<(Instant, Instant)>,
    pub last_progress: Instant,
    connections: usize,
    codec: Codec,
}

impl Health {
    /// A refusal does not pass by itself.
    pub fn refusal(&self) -> Option<&Error> {
        self.problem
            .as_ref()
            .filter(|cause| matches!(cause.kind, Kind::Denied | Kind::Conflict | Kind::Invalid))
    }

    pub fn is_known(&self) -> bool {
        self.connections > 0 || self.problem.is_some()
    }

    pub fn has_failed_for(&self, time: Duration) -> bool {
        self.problem.is_some() && self.failing.is_some_and(|(since, _)| since.elapsed() >= time)
    }
}

pub struct State {
    pub queue: Queue,
    pub health: Health,
    /// Why the spool takes nothing.
    pub spool_problem: Option<Error>,
    /// Set while earlier launches' spools go first.
    pub held_back: bool,
    /// Set while an agent answers for the frames.
    pub with_agent: bool,
    /// Whether a spool file has failed its checksum.
    pub damaged: bool,
    /// Callers that wait for frames to reach a disk.
    pub flushers: usize,
    /// Everything must go to the spool now, as the process is about to end.
    pub last_chance: bool,
    pub stopped: bool,
    pub stalled: Duration,
    pub rate: f64,
}

pub struct Backlog {
    state: Mutex<State>,
    /// Bytes of memory.
    pub limit: u64,
    pub has_spool: bool,
    /// Whether a sender waits for each frame to be on a disk, as at a relay.
    pub spools_at_once: bool,
    pub pool: Pool,
    /// Wakes callers; the spooler; and a link or a landing.
    progress: Condvar,
    pub spooler: Condvar,
    pub landing: Condvar,
    link: Notify,
    pub stop: Notify,
}

impl Backlog {
    pub fn new(limit: u64, has_spool: bool) -> Self {
        let health = Health {
            problem: None,
            failing: None,
            last_progress: Instant::now(),
            connections: 0,
            codec: Codec::None,
        };
        let state = Mutex::new(State {
            queue: Queue::default(),
            health,
            spool_problem: None,
            held_back: false,
            with_agent: false,
            damaged: false,
            flushers: 0,
            last_chance: false,
            stopped: false,
            stalled: Duration::ZERO,
            rate: 0.0,
        });
        let (progress, spooler, landing, link, stop, pool) = Default::default();
        Self {
            state,
            limit,
            has_spool,
            spools_at_once: false,
            pool,
            progress,
            spooler,
            landing,
            link,
            stop,
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state and wakes everyone who may care.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.progress.notify();
        self.spooler.notify();
        self.wake_sender();
        result
    }

    fn wake_sender(&self) {
        self.landing.notify();
        self.link.notify_one();
    }

    /// From here on the spooler makes room, so that the source need not wait for it to begin.
    pub fn high_water(&self) -> u64 {
        self.limit / 4 * 3
    }

    /// Never waits: a source calls [`Self::wait_for_room`] first.
    pub fn push(&self, frame: Frame, on_disk: Option<OnDisk>) {
        let (urgent, small) =
            (on_disk.is_some() && self.spools_at_once, frame.footprint() < MAX_BODY as u64);
        let mut state = self.lock();
        let new_parcel = state.queue.push(frame, on_disk);
        let memory = state.queue.memory;
        drop(state);
        if new_parcel {
            self.wake_sender();
            if small {
                // Idle buffers and small frames together must stay within the limit.
                self.pool.trim(self.limit.saturating_sub(memory) as usize);
            }
        }
        if urgent || (new_parcel && memory > self.high_water()) {
            self.spooler.notify();
        }
    }

    fn has_room(&self, state: &State) -> bool {
        state.queue.memory < self.limit
    }

    pub fn is_full(&self) -> bool {
        !self.has_room(&self.lock())
    }

    /// Waits on a caller's thread until `done` gives an answer. After a second it says why.
    pub fn wait_until<T>(
        &self,
        doing: Option<&str>,
        mut done: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let (mut state, mut doing) = (self.lock(), doing);
        if let Some(answer) = done(&mut state) {
            return Ok(answer);
        }
        let (begun, mut checked) = (Instant::now(), Instant::now());
        loop {
            self.progress.wait_for(&mut state, INTERRUPT_PERIOD);
            if let Some(answer) = done(&mut state) {
                return Ok(answer);
            }
            if checked.elapsed() >= INTERRUPT_PERIOD {
                let why = state
                    .spool_problem
                    .as_ref()
                    .filter(|_| begun.elapsed() > Duration::from_secs(1));
                if let Some((why, doing)) = why.and_then(|why| Some((why, doing.take()?))) {
                    notice(format_args!("{doing} waits, and drops nothing: {why}"));
                }
                MutexGuard::unlocked(&mut state, check_interrupt)?;
                checked = Instant::now();
            }
        }
    }

    /// With no spool to fall back on, a refusal is the caller's error.
    pub fn dead_end(&self, state: &State) -> Option<Error> {
        state.health.refusal().filter(|_| !self.has_spool).cloned()
    }

    pub fn wait_for_room(&self) -> Result<()> {
        let mut since: Option<Instant> = None;
        self.wait_until(Some("the source"), |state| {
            if let Some(since) = &mut since {
                state.stalled += std::mem::replace(since, Instant::now()).elapsed();
            }
            if self.has_room(state) {
                return Some(Ok(()));
            }
            since.get_or_insert_with(Instant::now);
            self.dead_end(state).map(Err)
        })?
    }

    /// Waits until every frame pushed so far is on a disk.
    pub fn flush(&self) -> Result<()> {
        let mark = self.change(|state| {
            state.flushers += 1;
            state.queue.mark()
        });
        let flushed =
            self.wait_until(Some("flush"), |state| match state.queue.is_on_disk_before(mark) {
                true => Some(Ok(())),
                false => self.dead_end(state).map(Err),
            });
        self.lock().flushers -= 1;
        flushed?
    }

    pub fn halt(&self) {
        self.change(|state| state.stopped = true);
        self.stop.notify_one();
    }
}

impl Outbox for Backlog {
    fn take(&self) -> Option<Parcel> {
        let mut state = self.lock();
        let (id, place) = (!state.held_back).then(|| state.queue.take())??;
        if state.queue.has_queued() {
            self.link.notify_one();
        }
        drop(state);
        let stretch = match place {
            Place::Memory(frames) => return Some(Parcel { id, frames }),
            Place::Spooled(stretch) => stretch,
        };
        let (frames, sound) = match stretch.read() {
            Ok(read) => read,
            Err(cause) if cause.kind == Kind::Storage => {
                // The disk may recover. The sender asks again within a second.
                let mut state = self.lock();
                state.queue.requeue(id);
                state.spool_problem = Some(cause);
                return None;
            }
            Err(_) => (Vec::new(), false),
        };
        if !sound {
            Stretch::set_aside(&stretch.file);
            self.lock().damaged = true;
            let path = stretch.file.path.display();
            notice(format_args!("{path} is damaged or gone; `fluxline verify` names the steps"));
        }
        if frames.is_empty() {
            self.acknowledge(id);
            self.wake_sender();
            return None;
        }
        Some(Parcel { id, frames })
    }

    fn has_queued(&self) -> bool {
        let state = self.lock();
        !state.held_back && state.queue.has_queued()
    }

    fn arrivals(&self) -> &Notify {
        &self.link
    }

    fn acknowledge(&self, id: u64) {
        let mut state = self.lock();
        state.queue.acknowledge(id);
        (state.health.failing, state.health.last_progress) = (None, Instant::now());
        self.progress.notify();
        // That may have let a closing through.
        if state.queue.has_queued() {
            self.wake_sender();
        }
    }

    fn requeue(&self, id: u64) {
        self.lock().queue.requeue(id);
        self.wake_sender();
    }

    fn report(&self, event: Event) {
        let (now, mut state) = (Instant::now(), self.lock());
        let health = &mut state.health;
        match event {
            Event::Progress => health.last_progress = now,
            Event::Up { connections, codec } => {
                (health.problem, health.connections, health.codec) = (None, connections, codec);
                if health.failing.take_if(|(_, latest)| now - *latest > WRITER_PATIENCE).is_some() {
                    health.last_progress = now;
                }
                self.progress.notify();
            }
            Event::Down(cause) => {
                (health.problem, health.connections) = (Some(cause), 0);
                health.failing.get_or_insert((now, now)).1 = now;
                self.progress.notify();
                self.spooler.notify();
            }
        }
    }

    fn stats(&self) -> Stats {
        let State { queue, health, spool_problem, stalled, rate, .. } = &*self.lock();
        Stats {
            steps: queue.steps,
            steps_waiting: queue.steps_waiting,
            delivered: queue.delivered,
            rate: *rate,
            backlog: queue.memory,
            spool: queue.spooled,
            lag: queue.oldest().map_or(0.0, |born| born.elapsed().as_secs_f64()),
            stalled: stalled.as_secs_f64(),
            connections: health.connections,
            compression: health.codec.name().to_owned(),
            problem: health
                .problem
                .as_ref()
                .or(spool_problem.as_ref())
                .map(|cause| cause.message.clone()),
        }
    }
}
