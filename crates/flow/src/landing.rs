//! Landing a launch: frames in, segments out, and no receipt confirmed before its frame is on disk.
//!
//! Large steps go straight to a segment. Small or incomplete ones go to the launch's own spool,
//! with one sync for the group, and are sealed later. After an error, drop the landing and open
//! it again: that trusts only what is on disk.

mod recovery;

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use fluxline_model::{
    OnPath, Opening, Result,
    buffer::LARGE,
    frame::{Frame, MAX_BODY, Role},
};
use fluxline_store::{
    disk::{LazyFile, Throttle},
    index::Serials,
    naming::{Part, SegmentName},
    plan::Plan,
    seal::{Destination, WholeStep, seal},
};

use crate::{
    Options,
    assembly::{Added, Assembly, Kept, Key, key_of},
    catalog::supersession,
    frame_file::{Appender, SPOOL_ENDING, filed_length},
    pending::{Pending, Step},
    retention::Retention,
    roster::{ROSTER_ENDING, Roster},
};

/// How long a large frame waits in memory for the rest of its step. Less than a writer waits
/// before it spools.
const HOLD: Duration = Duration::from_millis(1500);
/// Large steps that come faster than this share a segment, up to `SEGMENT_BYTES`.
const SEGMENT_INTERVAL: Duration = Duration::from_millis(40);
const SEGMENT_BYTES: u64 = 48 << 20;
/// How long a small step stays in the spool, where stock readers do not see it.
const SEAL_AGE: Duration = Duration::from_secs(30);
/// How often the first part looks whether the others have written a step, so that old ones may go.
const RETENTION_PAUSE: Duration = Duration::from_millis(500);

/// What one landing may keep in memory.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Bytes of frames that are not yet on disk.
    pub bytes: u64,
    /// Puts and steps that are spooled and not yet sealed.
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
}

/// What has become ready since the last seal.
#[derive(Default)]
struct Tally {
    steps: usize,
    keys: HashSet<Key>,
    bytes: u64,
    records: usize,
    since: Option<Instant>,
}

pub struct Landing<R> {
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
            self.held.push(Held { frame, receipt, since: now });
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
        self.count_ready(now);
        let most_held = allowance.bytes.min(self.roster.window / 4 * 3);
        let ready =
            || self.held.iter().filter(|held| self.tally.keys.contains(&key_of(&held.frame.label)));
        let direct = ready().any(|held| self.is_large(&held.frame))
            || ready().map(|held| held.frame.body.len()).sum::<usize>() >= MAX_BODY;
        let held_bytes: u64 = self.held.iter().map(|held| held.frame.footprint()).sum();
        let seal_at = match direct {
            true => Some(self.last_seal.map_or(now, |last| last + SEGMENT_INTERVAL)),
            false => self.tally.since.map(|since| since + SEAL_AGE),
        };
        let full = self.tally.bytes >= SEGMENT_BYTES
            || self.tally.records >= allowance.records
            || (direct && held_bytes > most_held / 2);
        let turn = self.tally.since.filter(|_| direct).map(|since| since + self.pace.delay);
        let seal_at = if full { Some(now) } else { seal_at }.max(turn);
        if seal_at.is_some_and(|at| at <= now) {
            self.seal_ready()?;
            self.pending.promote_next();
            self.last_seal = Some(now);
            return self.commit(now, allowance);
        }
        let is_old = |held: &Held<R>| {
            held.since + HOLD <= now && !self.tally.keys.contains(&key_of(&held.frame.label))
        };
        let overdue = held_bytes > most_held || self.held.iter().any(is_old);
        let (due, kept) = (std::mem::take(&mut self.held).into_iter()).partition(|held| {
            let about_to_be_sealed = direct && self.tally.keys.contains(&key_of(&held.frame.label));
            !about_to_be_sealed && (overdue || !self.is_large(&held.frame))
        });
        self.held = kept;
        self.spool_frames(due)?;
        self.record_closings()?;
        // Memory must not grow behind a step that never comes.
        if self.pending.waiting() > allowance.records
            && self.pending.ahead().values().all(|&n| n < 100)
        {
            self.seal_everything()?;
        }
        let unsealed =
            self.held.iter().find(|held| !self.tally.keys.contains(&key_of(&held.frame.label)));
        let retain_at = self.unretained.filter(|_| self.leads()).map(|(_, due)| due);
        Ok([unsealed.map(|held| held.since + HOLD), seal_at, retain_at].into_iter().flatten().min())
    }

    /// Whether a frame belongs to a step that is worth a segment of its own.
    fn is_large(&self, frame: &Frame) -> bool {
        frame.label.role == Role::Data
            || frame.label.offset > 0
            || (self.pending.ranks > 1 && frame.body.len() >= LARGE)
    }

    fn count_ready(&mut self, now: Instant) {
        for step in &self.pending.ready[self.tally.steps..] {
            for (key, share) in
                step.shares.values().filter_map(|&key| Some((key, self.assembly.get(key)?)))
            {
                self.tally.keys.insert(key);
                self.tally.bytes += share.bytes;
                self.tally.records += 2 + share.puts.len();
            }
            self.tally.since.get_or_insert(now);
        }
        self.tally.steps = self.pending.ready.len();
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
                let name = format!("{}.{:016x}{SPOOL_ENDING}", self.part, crate::unique_number());
                let spool = Appender::create(self.folder.join(name))?;
                self.spools.push(spool.name.clone());
                self.spool.insert(spool)
            }
        };
        Throttle::new(self.pace.rate)
            .spend(self.held[kept..].iter().map(|held| filed_length(&held.frame)).sum());
        let mut position = spool.append(self.held[kept..].iter().map(|held| &held.frame))?;
        for Held { frame, receipt, .. } in self.held.drain(kept..) {
            self.assembly.relocate(&frame.label, Kept::Filed(spool.name.clone(), position));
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

    /// A guess from the names alone, which spares every rank from reading every other's files.
    fn every_part_has(&self, step: u64) -> bool {
        let names = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let mut lacking = 0_i64;
        for name in names.filter_map(|name| name.into_string().ok()) {
            lacking += i64::from(name.ends_with(ROSTER_ENDING));
            lacking -=
                i64::from(SegmentName::parse(&name).is_some_and(|name| name.steps.contains(&step)));
        }
        lacking <= 0 || self.leads()
    }

    /// Deletes the steps that the launch no longer wants. A failure here must not stop new data.
    pub fn retain(&mut self) {
        let (Some(retention), Some((step, _))) = (&self.retention, self.unretained.take()) else {
            return;
        };
        let begun = Instant::now();
        match retention.apply() {
            Ok(newest) if newest >= Some(step) || self.part == Part::Whole => {}
            // Other parts are still being written.
            Ok(_) => {
                self.unretained = Some((step, begun + RETENTION_PAUSE.max(begun.elapsed() * 20)))
            }
            Err(cause) => {
                self.warn_once(String::new(), format!("old steps are not deleted: {cause}"))
            }
        }
    }

    /// Seals every complete step, also those that follow a gap.
    pub fn seal_everything(&mut self) -> Result<()> {
        self.seal_ready()?;
        while self.pending.promote_stranded() {
            self.seal_ready()?;
        }
        Ok(())
    }

    fn seal_consecutive(&mut self, ready: &[Step]) -> Result<()> {
        let (Some(first), Some(last), Some(launch)) =
            (ready.first(), ready.last(), &self.roster.launch)
        else {
            return Ok(());
        };
        let mut steps = Vec::with_capacity(ready.len());
        for step in ready {
            let (shares, mut blocks): (Vec<_>, _) =
                (step.shares.values().copied().collect(), Vec::new());
            for &key in &shares {
                blocks.append(&mut self.assembly.blocks(key, None, true)?);
            }
            steps.push(WholeStep { stamp: step.stamp, blocks, shares });
        }
        let (folder, part, rate) = (&self.folder, self.part, self.pace.rate);
        let to = Destination { folder, launch, part, ranks: &self.crew, rate, remnant: false };
        let sealed = seal(&to, &mut self.plan, steps)?;
        sealed.shares.into_iter().for_each(|serials| self.assembly.settle(serials));
        self.pending.note_sealed(first.stamp.number, last.stamp.number);
        let newest =
            ready.iter().rfind(|step| !step.stamp.hidden).filter(|_| self.retention.is_some());
        self.unretained =
            newest.map(|step| (step.stamp.number, Instant::now())).or(self.unretained);
        for (name, cause) in sealed.conflicts {
            self.warn_once(name.clone(), format!("{name:?} is stored but cannot be read: {cause}"));
        }
        Ok(())
    }

    fn seal_ready(&mut self) -> Result<()> {
        let mut ready = std::mem::take(&mut self.pending.ready);
        self.tally = Tally::default();
        ready.sort_by_key(|step| step.stamp.number);
        for consecutive in ready.chunk_by(|a, b| b.stamp.previous == Some(a.stamp.number)) {
            self.seal_consecutive(consecutive)?;
        }
        let sealed = |held: &mut Held<R>| self.assembly.get(key_of(&held.frame.label)).is_none();
        self.stored.extend(self.held.extract_if(.., sealed).map(|held| held.receipt));
        self.spool = None;
        for spool in self.spools.extract_if(.., |spool| Arc::strong_count(spool) == 1) {
            fs::remove_file(&spool.path).on("remove", &spool.path)?;
        }
        Ok(())
    }
}

/// The serials that a closing writer has given up: those of a step that it never ended.
fn after_closing(frame: &Frame) -> Option<Serials> {
    let (writer, first) = key_of(&frame.label);
    (frame.label.role == Role::Close).then_some(Serials { writer, first, last: 1 << 62 })
}
