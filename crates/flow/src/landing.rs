//! Landing a launch: frames in, segments out, and no receipt confirmed before its frame is on disk.
//!
//! Large steps go straight to a segment. Small or incomplete ones go to the launch's own spool,
//! with one sync for the group, and are sealed later. After an error, drop the landing and open
//! it again: that trusts only what is on disk.

mod recovery;
mod retaining;
mod sealing;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use fluxline_model::{
    Opening, Result,
    buffer::LARGE,
    frame::{Frame, MAX_BODY, Role},
};
use fluxline_store::{
    disk::{LazyFile, Throttle},
    finishing::Finisher,
    index::Serials,
    naming::Part,
    plan::Plan,
};

use crate::{
    Options,
    assembly::{Added, Assembly, Key, key_of},
    catalog::supersession,
    frame_file::{Appender, SPOOL_ENDING, filed_length},
    manifests::Puts,
    pending::Pending,
    pieces::Kept,
    retention::Retention,
    roster::Roster,
};

/// How long a large frame waits in memory for the rest of its step. Less than a writer waits
/// before it spools.
const HOLD: Duration = Duration::from_millis(1500);
/// Large steps that come faster than this share a segment, up to `SEGMENT_BYTES`.
const SEGMENT_INTERVAL: Duration = Duration::from_millis(40);
const SEGMENT_BYTES: u64 = 48 << 20;
/// How often to look whether a segment has been synced.
const SYNC_POLL: Duration = Duration::from_micros(500);
/// Making a dataset costs about as much as writing so many bytes.
const DATASET_BYTES: u64 = 32 << 10;
/// How long a small step stays in the spool, where stock readers do not see it.
const SEAL_AGE: Duration = Duration::from_secs(30);

/// What one landing may keep in memory.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Bytes of frames that are not yet on disk.
    pub bytes: u64,
    /// Shares and puts that are spooled and not yet sealed. Repeated puts count for little.
    pub records: usize,
}

impl Allowance {
    /// A fair part for each of `landings`.
    pub fn shared_by(landings: usize) -> Self {
        let landings = landings.max(1);
        Self {
            bytes: (256 << 20) / landings as u64,
            records: (400_000 / landings).clamp(500, 50_000),
        }
    }
}

/// How a landing spares a file system that many nodes share.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// How long a large step waits for its turn.
    pub delay: Duration,
    /// Bytes a second.
    pub rate: Option<u64>,
}

impl Pace {
    pub fn of(opening: &Opening, options: &Options) -> Self {
        let delay = options.stagger * opening.rank / (opening.launch.ranks - 1).max(1);
        Self { delay, rate: options.disk_rate }
    }
}

struct Held<R> {
    frame: Frame,
    receipt: R,
    since: Instant,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// Its step is incomplete, or follows a gap.
    Waiting,
    /// The next seal takes its step.
    Ready,
    /// It is in a segment that is being synced.
    Sealing,
}

/// What has become ready since the last seal.
#[derive(Default)]
struct Tally {
    steps: usize,
    bytes: u64,
    records: usize,
    /// The most puts in one share.
    widest: usize,
    /// Those of the last step's shares.
    last_puts: Vec<Puts>,
    since: Option<Instant>,
}

pub struct Landing<R> {
    /// First, so that it has ended before the seat is given up.
    finisher: Finisher,
    unsynced: Option<sealing::Unsynced>,
    folder: PathBuf,
    part: Part,
    /// The ranks of a node's part.
    crew: Vec<u32>,
    pub pace: Pace,
    roster: Roster,
    seat: recovery::Seat,
    assembly: Assembly,
    pending: Pending,
    tally: Tally,
    plan: Plan,
    held: Vec<Held<R>>,
    closings: Vec<(Frame, R)>,
    spool: Option<Appender>,
    /// A spool is deleted once no share refers to it.
    spools: Vec<Arc<LazyFile>>,
    last_seal: Option<Instant>,
    retention: Option<Retention>,
    /// The last step sealed here while retention has yet to count it, and when to look again.
    unretained: Option<(u64, Instant)>,
    /// What the user has been warned about.
    told: HashSet<String>,
    /// For the caller to take: receipts of frames that are on disk, and words for the user.
    pub stored: Vec<R>,
    pub notices: Vec<String>,
}

impl<R> Landing<R> {
    /// Lets a writer in, durably, unless another has its rank.
    pub fn admit(&mut self, opening: &Opening) -> Result<()> {
        if !self.roster.knows(opening.writer) {
            self.roster.check(opening)?;
            let frame = Frame::open(opening)?;
            self.seat.file.append([&frame])?;
            self.roster.note(&frame)?;
        }
        Ok(())
    }

    /// Takes in a frame of an admitted writer. Only [`Self::commit`] writes.
    pub fn accept(&mut self, frame: Frame, receipt: R, now: Instant) -> Result<()> {
        if frame.label.role == Role::Close {
            frame.closing()?;
            self.closings.push((frame, receipt));
        } else if self.add(&frame, Kept::Memory(frame.body.clone()))? {
            self.held.push(Held { frame, receipt, since: now, fate: Fate::Waiting });
        } else {
            self.stored.push(receipt);
        }
        Ok(())
    }

    /// Returns whether the frame is still needed.
    fn add(&mut self, frame: &Frame, kept: Kept) -> Result<bool> {
        let stamp = match self.assembly.add(frame, kept)? {
            Added::Stored => return Ok(false),
            Added::Piece => return Ok(true),
            Added::Whole(stamp) => stamp,
        };
        let key @ (writer, serial) = key_of(&frame.label);
        let Some(complete) = self.pending.add(stamp, frame.label.rank, key) else {
            // The first copy wins, so it must be on disk before this one is confirmed.
            let held = std::mem::take(&mut self.held);
            self.spool_frames(held)?;
            self.assembly.settle(Serials { writer, first: serial, last: serial });
            return Ok(false);
        };
        if complete && stamp.previous.is_none() && !stamp.hidden && self.leads() {
            let launch = self.roster.launch.as_ref();
            self.notices
                .extend(launch.and_then(|launch| supersession(&self.folder, launch, stamp.number)));
        }
        Ok(true)
    }

    /// Whether rank 0 lands here.
    fn leads(&self) -> bool {
        self.part.rank().is_none_or(|rank| rank == 0)
    }

    fn warn_once(&mut self, about: String, text: String) {
        if self.told.len() < 100 && self.told.insert(about) {
            self.notices.push(text);
        }
    }

    /// For each rank, how many of its steps wait for other ranks.
    pub fn ahead(&self) -> &HashMap<u32, usize> {
        self.pending.ahead()
    }

    /// The receipts of frames that are not yet on disk.
    pub fn receipts(&self) -> impl Iterator<Item = &R> {
        self.held
            .iter()
            .map(|held| &held.receipt)
            .chain(self.closings.iter().map(|closing| &closing.1))
    }

    /// Writes what is due, and returns when to call again if no frame comes first.
    pub fn commit(&mut self, now: Instant, allowance: Allowance) -> Result<Option<Instant>> {
        // Not straight after the seal, which would delay its acknowledgements.
        if self.leads() && self.unretained.is_some_and(|(_, due)| due <= now) {
            self.retain();
        }
        if !self.finisher.is_busy() {
            self.finish_sealing()?;
        }
        self.count_ready(now);
        let most_held = allowance.bytes.min(self.roster.window / 4 * 3);
        let (mut held_bytes, mut ready_bytes, mut any_large) = (0, 0, false);
        for Held { frame, fate, .. } in &self.held {
            held_bytes += frame.footprint();
            if *fate == Fate::Ready {
                ready_bytes += frame.body.len();
                any_large |= self.is_large(frame);
            }
        }
        let direct = (any_large || ready_bytes >= MAX_BODY)
            && self.tally.bytes >= self.tally.widest as u64 * DATASET_BYTES;
        let seal_at = match direct {
            // Steps gather while the last segment is synced, unless there are enough for the next.
            _ if self.unsynced.is_some() => None,
            true => Some(self.last_seal.map_or(now, |last| last + SEGMENT_INTERVAL)),
            false => self.tally.since.map(|since| since + SEAL_AGE),
        };
        let full = self.tally.bytes >= SEGMENT_BYTES
            || self.tally.records >= allowance.records
            || (direct && held_bytes > most_held / 2 && self.unsynced.is_none());
        let turn = self.tally.since.filter(|_| direct).map(|since| since + self.pace.delay);
        let seal_at = if full { Some(now) } else { seal_at }.map(|at| at.max(turn.unwrap_or(at)));
        if seal_at.is_some_and(|at| at <= now) {
            self.seal_ready()?;
            self.pending.promote_next();
            self.last_seal = Some(now);
            return self.commit(now, allowance);
        } else if held_bytes > most_held && self.unsynced.is_some() {
            self.finish_sealing()?;
            return self.commit(now, allowance);
        }
        let excess = if held_bytes > most_held { held_bytes - most_held / 4 * 3 } else { 0 };
        self.spool_due(now, direct, excess)?;
        self.record_closings()?;
        // Memory must not grow behind a step that never comes.
        if self.pending.waiting() > allowance.records
            && self.pending.ahead().values().all(|&n| n < 100)
        {
            self.seal_everything()?;
        }
        let waiting = self.held.iter().find(|held| held.fate == Fate::Waiting);
        let retain_at = self.unretained.filter(|_| self.leads()).map(|(_, due)| due);
        let synced_at = self.unsynced.as_ref().map(|_| Instant::now() + SYNC_POLL);
        let times = [waiting.map(|held| held.since + HOLD), seal_at, retain_at, synced_at];
        Ok(times.into_iter().flatten().min())
    }

    /// Spools the frames that should not wait for a seal, and the oldest `excess` bytes of the rest.
    /// Ready steps are about to be sealed if `direct`.
    fn spool_due(&mut self, now: Instant, direct: bool, mut excess: u64) -> Result<()> {
        let is_overdue = |held: &Held<R>| held.fate == Fate::Waiting && held.since + HOLD <= now;
        // Taking slightly younger frames along saves a sync for each.
        let age = if self.held.iter().any(is_overdue) { HOLD / 5 * 4 } else { HOLD };
        let is_due = |held: &Held<R>| match held.fate {
            Fate::Ready => !direct,
            Fate::Sealing => false,
            Fate::Waiting => {
                let crowded = excess > 0;
                excess = excess.saturating_sub(held.frame.footprint());
                crowded || held.since + age <= now || !self.is_large(&held.frame)
            }
        };
        let fates: Vec<_> = self.held.iter().map(is_due).collect();
        let mut fates = fates.into_iter();
        let due = self.held.extract_if(.., |_| fates.next() == Some(true)).collect();
        self.spool_frames(due)
    }

    /// Whether a frame belongs to a step that is worth a segment of its own.
    fn is_large(&self, frame: &Frame) -> bool {
        frame.label.role == Role::Data
            || frame.label.offset > 0
            || (self.pending.ranks > 1 && frame.body.len() >= LARGE)
    }

    /// Adds the steps that have become ready to the tally, and marks their frames.
    fn count_ready(&mut self, now: Instant) {
        let (tally, mut keys) = (&mut self.tally, Vec::<Key>::new());
        for step in &self.pending.ready[tally.steps..] {
            keys.extend(step.shares.values());
            let shares = step.shares.values().filter_map(|&key| self.assembly.get(key));
            tally.last_puts.resize(step.shares.len(), Puts::default());
            for (share, last) in shares.zip(&mut tally.last_puts) {
                let repeats = Arc::ptr_eq(&std::mem::replace(last, share.puts.clone()), last);
                tally.bytes += share.bytes;
                tally.records += 2 + share.puts.len() / if repeats { 16 } else { 1 };
                tally.widest = tally.widest.max(share.puts.len());
            }
            tally.since.get_or_insert(now);
        }
        tally.steps = self.pending.ready.len();
        keys.sort_unstable();
        for held in self.held.iter_mut().filter(|held| held.fate == Fate::Waiting) {
            if keys.binary_search(&key_of(&held.frame.label)).is_ok() {
                held.fate = Fate::Ready;
            }
        }
    }

    fn new_spool_path(&self) -> PathBuf {
        self.folder.join(format!("{}.{:016x}{SPOOL_ENDING}", self.part, crate::unique_number()))
    }

    fn spool_frames(&mut self, due: Vec<Held<R>>) -> Result<()> {
        if due.is_empty() {
            return Ok(());
        }
        // They stay held until they are written, so that their senders can be told of a failure.
        let kept = self.held.len();
        self.held.extend(due);
        let spool = match &mut self.spool {
            Some(spool) => spool,
            None => {
                let spool = Appender::create(self.new_spool_path())?;
                self.spools.push(spool.name.clone());
                self.spool.insert(spool)
            }
        };
        Throttle::new(self.pace.rate)
            .spend(self.held[kept..].iter().map(|held| filed_length(&held.frame)).sum());
        let mut position = spool.append(self.held[kept..].iter().map(|held| &held.frame))?;
        for Held { frame, receipt, .. } in self.held.drain(kept..) {
            self.assembly.relocate(&frame.label, Kept::filed(&frame, &spool.name, position));
            position += filed_length(&frame);
            self.stored.push(receipt);
        }
        Ok(())
    }

    /// A closing is recorded last, so that whoever sees it finds the launch's segments too.
    fn record_closings(&mut self) -> Result<()> {
        if self.closings.is_empty() {
            return Ok(());
        }
        let frames: Vec<_> = self.closings.iter().map(|closing| closing.0.clone()).collect();
        for frame in &frames {
            self.roster.note(frame)?;
            after_closing(frame).into_iter().for_each(|serials| self.assembly.settle(serials));
        }
        if self.roster.closed(self.pending.ranks) || matches!(self.part, Part::Worker(_)) {
            self.seal_everything()?;
            // The part that is the last to write makes the step whole.
            if self.unretained.is_some_and(|(step, _)| self.every_part_has(step)) {
                self.retain();
            }
        }
        self.seat.file.append(&frames)?;
        self.stored.extend(self.closings.drain(..).map(|closing| closing.1));
        Ok(())
    }
}

/// The serials that a closing writer has given up: those of a step that it never ended.
fn after_closing(frame: &Frame) -> Option<Serials> {
    let (writer, first) = key_of(&frame.label);
    (frame.label.role == Role::Close).then_some(Serials { writer, first, last: 1 << 62 })
}
