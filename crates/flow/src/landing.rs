//! Landing a launch: frames in, segments out, and no receipt confirmed before its frame is on disk.
//!
//! Large steps go straight to a segment. Small or incomplete ones go to the launch's own spool,
//! with one sync for the group, and are sealed later. After an error, drop the landing and open
//! it again: that trusts only what is on disk.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use fluxline_model::{
    Launch, OnPath, Opening, Result,
    buffer::{LARGE, footprint},
    error, fail,
    frame::{Frame, MAX_BODY, Role},
    record,
};
use fluxline_store::{
    disk::{LazyFile, create_folder, sync_folder},
    index::Serials,
    naming::SegmentName,
    plan::Plan,
    seal::{Destination, WholeStep, seal},
    segment::Segment,
    write::UNFINISHED,
};

use crate::{
    assembly::{Added, Assembly, Kept, Key, key_of},
    catalog::supersession,
    frame_file::{Appender, SPOOL_ENDING, Scanner, filed_length},
    pending::Pending,
    roster::{ROSTER_ENDING, Roster, stem},
};

/// How long a large frame waits in memory for the rest of its step. Less than a writer waits
/// before it spools.
const HOLD: Duration = Duration::from_millis(1500);
/// Large steps that come faster than this share a segment, up to `SEGMENT_BYTES`.
const SEGMENT_INTERVAL: Duration = Duration::from_millis(40);
const SEGMENT_BYTES: u64 = 48 << 20;
/// How long a small step stays in the spool, where stock readers do not see it.
const SEAL_AGE: Duration = Duration::from_secs(30);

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
    /// The one rank that lands here, if the others write parts of their own.
    part: Option<u32>,
    roster: Roster,
    /// Its lock keeps other processes from landing here.
    roster_file: Appender,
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
    /// For the caller to take: receipts of frames that are on disk, and words for the user.
    pub stored: Vec<R>,
    pub notices: Vec<String>,
}

impl<R> Landing<R> {
    /// Opens a launch's folder, new or not. Without `launch`, it must be described there.
    pub fn open(folder: &Path, part: Option<u32>, launch: Option<&Launch>) -> Result<Self> {
        create_folder(folder)?;
        let path = folder.join(stem(part) + ROSTER_ENDING);
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .on("open", &path)?;
        // Where the file system has no locks, the roster's contents still tell writers apart.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            fail!(
                Conflict,
                "another writer is using {}; give each its own launch=",
                folder.display()
            );
        }
        let (mut roster, mut scanner, mut abandoned) =
            (Roster::default(), Scanner::default(), Vec::new());
        scanner.scan_all(&LazyFile::new(path.clone()), |frame, _| {
            abandoned.extend(after_closing(&frame));
            roster.note(&frame)
        })?;
        // What is left of a torn frame would look like damage behind a shorter one.
        if scanner.damage().next().is_none() {
            file.set_len(scanner.position).on("write", &path)?;
        }
        file.sync_data().on("sync", &path)?;
        let launch = roster.launch.as_ref().or(launch);
        let ranks = launch.ok_or_else(|| error!(NotFound, "{} is empty", path.display()))?.ranks;
        let mut landing = Self {
            folder: folder.to_owned(),
            part,
            roster,
            roster_file: Appender::resume(path, file, scanner.position),
            assembly: Assembly::default(),
            pending: Pending::new(if part.is_some() { 1 } else { ranks }),
            tally: Tally::default(),
            plan: Plan::default(),
            held: Vec::new(),
            closings: Vec::new(),
            spool: None,
            spools: Vec::new(),
            last_seal: None,
            stored: Vec::new(),
            notices: Vec::new(),
        };
        abandoned.into_iter().for_each(|serials| landing.assembly.settle(serials));
        landing.recover()?;
        Ok(landing)
    }

    /// Reads what earlier landings left. They may have died before a sync, so it is synced here:
    /// frames that come again are confirmed without being written.
    fn recover(&mut self) -> Result<()> {
        let entries = fs::read_dir(&self.folder).on("list", &self.folder)?.flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        let is_own =
            |name: &str| SegmentName::parse(name).is_some_and(|name| name.rank == self.part);
        let mut plan = None;
        for name in &names {
            let path = self.folder.join(name);
            let unfinished = name.strip_prefix('.').and_then(|name| name.strip_suffix(UNFINISHED));
            if unfinished.and_then(|name| name.rsplit_once('.')).is_some_and(|name| is_own(name.0))
            {
                fs::remove_file(&path).on("remove", &path)?;
            } else if is_own(name) {
                // A damaged segment is the readers' to report. It must not stop new data.
                let Ok(Segment { index, .. }) = Segment::open(&path) else { continue };
                index.shares.iter().for_each(|&serials| self.assembly.settle(serials));
                if let (Some(first), Some(last)) = (index.steps.first(), index.steps.last()) {
                    self.pending.note_sealed(first.number, last.number);
                }
                plan = Some(index.plan);
            }
        }
        self.plan = plan.map(|plan| record::decode(&plan, "plan")).transpose()?.unwrap_or_default();
        let prefix = stem(self.part) + ".";
        for name in
            names.iter().filter(|name| name.starts_with(&prefix) && name.ends_with(SPOOL_ENDING))
        {
            let (spool, mut scanner) =
                (Arc::new(LazyFile::new(self.folder.join(name))), Scanner::default());
            spool.open()?.sync_data().on("sync", &spool.path)?;
            scanner.scan_all(&spool, |frame, at| {
                self.add(&frame, Kept::Filed(spool.clone(), at)).map(drop)
            })?;
            // A damaged spool stays, for `verify` to report.
            self.spools.extend(scanner.damage().next().is_none().then_some(spool));
        }
        self.notices.clear();
        sync_folder(&self.folder)
    }

    /// Lets a writer in, durably, unless another has its rank.
    pub fn admit(&mut self, opening: &Opening) -> Result<()> {
        if !self.roster.knows(opening.writer) {
            self.roster.check(opening)?;
            let frame = Frame::open(opening)?;
            self.roster_file.append([&frame])?;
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
        if complete
            && stamp.previous.is_none()
            && !stamp.hidden
            && self.part.is_none_or(|rank| rank == 0)
        {
            let launch = self.roster.launch.as_ref();
            self.notices
                .extend(launch.and_then(|launch| supersession(&self.folder, launch, stamp.number)));
        }
        Ok(true)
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
        self.count_ready(now);
        let most_held = allowance.bytes.min(self.roster.window / 2);
        let ready =
            || self.held.iter().filter(|held| self.tally.keys.contains(&key_of(&held.frame.label)));
        let direct = ready().any(|held| self.is_large(&held.frame))
            || ready().map(|held| held.frame.body.len()).sum::<usize>() >= MAX_BODY;
        let held_bytes: u64 =
            self.held.iter().map(|held| footprint(held.frame.body.len()) as u64).sum();
        let seal_at = match direct {
            true => Some(self.last_seal.map_or(now, |last| last + SEGMENT_INTERVAL)),
            false => self.tally.since.map(|since| since + SEAL_AGE),
        };
        let full = self.tally.bytes >= SEGMENT_BYTES
            || self.tally.records >= allowance.records
            || (direct && held_bytes > most_held / 2);
        if full || seal_at.is_some_and(|at| at <= now) {
            self.seal_ready()?;
            self.pending.promote_next();
            self.last_seal = Some(now);
            return self.commit(now, allowance);
        }
        let overdue =
            held_bytes > most_held || self.held.first().is_some_and(|h| h.since + HOLD <= now);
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
        Ok(self.held.first().map(|held| held.since + HOLD).into_iter().chain(seal_at).min())
    }

    /// Whether a frame belongs to a step that is worth a segment of its own.
    fn is_large(&self, frame: &Frame) -> bool {
        let joined =
            self.part.is_none() && self.roster.launch.as_ref().is_some_and(|l| l.ranks > 1);
        frame.label.role == Role::Data
            || frame.label.offset > 0
            || (joined && frame.body.len() >= LARGE)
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
                let name =
                    format!("{}.{:016x}{SPOOL_ENDING}", stem(self.part), crate::unique_number());
                let spool = Appender::create(self.folder.join(name))?;
                self.spools.push(spool.name.clone());
                self.spool.insert(spool)
            }
        };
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
        let ranks =
            self.roster.launch.as_ref().filter(|_| self.part.is_none()).map_or(1, |l| l.ranks);
        if self.roster.closed(ranks) {
            self.seal_everything()?;
        }
        self.roster_file.append(&frames)?;
        self.stored.extend(self.closings.drain(..).map(|closing| closing.1));
        Ok(())
    }

    /// Seals every complete step, also those that follow a gap.
    pub fn seal_everything(&mut self) -> Result<()> {
        self.seal_ready()?;
        while self.pending.promote_stranded() {
            self.seal_ready()?;
        }
        Ok(())
    }

    fn seal_ready(&mut self) -> Result<()> {
        let (ready, mut steps) = (std::mem::take(&mut self.pending.ready), Vec::new());
        self.tally = Tally::default();
        for step in &ready {
            let shares: Vec<_> = step.shares.values().copied().collect();
            let blocks = shares.iter().map(|&key| self.assembly.blocks(key, None));
            let blocks = blocks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            steps.push(WholeStep { stamp: step.stamp, blocks, shares });
        }
        if let (Some(first), Some(last), Some(launch)) =
            (ready.first(), ready.last(), &self.roster.launch)
        {
            let to = Destination { folder: &self.folder, launch, rank: self.part };
            seal(&to, &mut self.plan, steps)?
                .into_iter()
                .for_each(|serials| self.assembly.settle(serials));
            self.pending.note_sealed(first.stamp.number, last.stamp.number);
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
