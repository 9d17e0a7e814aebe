//! Opening a landing: learning from the disk what earlier ones, and an agent, have done.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    path::Path,
    sync::Arc,
};

use fluxline_model::{OnPath, Opening, Result, error, fail, frame::Role, record};
use fluxline_store::{
    disk::{LazyFile, create_folder, sync, sync_folder},
    naming::{Part, SegmentName, parse_deletion},
    segment::Segment,
    write::UNFINISHED,
};

use super::{Landing, after_closing};
use crate::{
    frame_file::{Appender, SPOOL_ENDING, Scanner},
    pending::Pending,
    pieces::Kept,
    retention::Retention,
    roster::{ROSTER_ENDING, Roster},
};

/// A roster's file, with the lock that keeps other processes from landing here.
pub struct Seat {
    pub file: Appender,
    lock: File,
}

impl Drop for Seat {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has the file open too.
        let _ = self.lock.unlock();
    }
}

impl<R> Landing<R> {
    /// Opens a launch's folder, new or not. `openings` are those of a part's ranks. Without any,
    /// it takes over what the part's writers have left there.
    pub fn open(folder: &Path, part: Part, openings: &[Opening]) -> Result<Self> {
        create_folder(folder)?;
        let path = folder.join(format!("{part}{ROSTER_ENDING}"));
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
        let mut recorded = BTreeMap::new();
        let (mut roster, mut scanner, mut abandoned) =
            (Roster::default(), Scanner::default(), Vec::new());
        scanner.scan_all(&LazyFile::new(path.clone()), |frame, _| {
            abandoned.extend(after_closing(&frame));
            if frame.label.role == Role::Open {
                recorded.insert(frame.label.rank, frame.opening()?);
            }
            roster.note(&frame)
        })?;
        let (orphaned, recorded) = (openings.is_empty(), Vec::from_iter(recorded.into_values()));
        let openings = if orphaned { &recorded } else { openings };
        // What is left of a torn frame would look like damage behind a shorter one.
        if scanner.damage().next().is_none() {
            file.set_len(scanner.position).on("write", &path)?;
        }
        sync(&file).on("sync", &path)?;
        let launch = roster.launch.as_ref().or(openings.first().map(|opening| &opening.launch));
        let launch = launch.ok_or_else(|| error!(NotFound, "{} is empty", path.display()))?;
        let ranks = if part == Part::Whole { launch.ranks as usize } else { openings.len() };
        let lock = file.try_clone().on("open", &path)?;
        let mut landing = Self {
            finisher: Default::default(),
            unsynced: None,
            folder: folder.to_owned(),
            part,
            crew: openings
                .iter()
                .map(|o| o.rank)
                .filter(|_| matches!(part, Part::Node(_)))
                .collect(),
            pending: Pending::new(ranks, launch.shared),
            retention: launch.keep.and_then(|keep| Retention::new(folder, keep)),
            roster,
            seat: Seat { file: Appender::resume(path, file, scanner.position), lock },
            assembly: Default::default(),
            tally: Default::default(),
            plan: Default::default(),
            pace: Default::default(),
            held: Vec::new(),
            closings: Vec::new(),
            spool: None,
            spools: Vec::new(),
            last_seal: None,
            unretained: None,
            told: Default::default(),
            stored: Vec::new(),
            notices: Vec::new(),
        };
        abandoned.into_iter().for_each(|serials| landing.assembly.settle(serials));
        landing.recover(openings, orphaned)?;
        Ok(landing)
    }

    /// The other parts that have landed for these writers: those of an agent that they have lost.
    /// Refuses a writer whose rank another has there.
    fn predecessors(&self, names: &[String], openings: &[Opening]) -> Result<Vec<Part>> {
        let mut found = Vec::new();
        for name in names {
            let part = name.strip_suffix(ROSTER_ENDING).and_then(Part::parse);
            let may_share_a_rank = |part: &Part| match (*part, self.part) {
                (Part::Worker(_), _) | (_, Part::Worker(_)) | (Part::Rank(_), Part::Rank(_)) => {
                    false
                }
                (theirs, own) => theirs != own,
            };
            let Some(part) = part.filter(may_share_a_rank) else { continue };
            let (file, mut roster) = (LazyFile::new(self.folder.join(name)), Roster::default());
            Scanner::default().scan_all(&file, |frame, _| roster.note(&frame))?;
            for opening in openings {
                match roster.knows(opening.writer) {
                    true => found.extend(
                        (part.rank().is_none() || matches!(part, Part::Node(_))).then_some(part),
                    ),
                    false => roster.check(opening)?,
                }
            }
        }
        Ok(found)
    }

    /// Reads what earlier landings left. They may have died before a sync, so it is synced here:
    /// frames that come again are confirmed without being written.
    fn recover(&mut self, openings: &[Opening], orphaned: bool) -> Result<()> {
        let entries = fs::read_dir(&self.folder).on("list", &self.folder)?.flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        let predecessors = self.predecessors(&names, openings)?;
        let part_of = |name: &str| {
            SegmentName::parse(name).filter(|name| !name.remnant).map(|name| name.part)
        };
        let mut plan = None;
        for name in &names {
            let path = self.folder.join(name);
            let unfinished = name
                .strip_prefix('.')
                .and_then(|name| name.strip_suffix(UNFINISHED)?.rsplit_once('.'));
            if unfinished.is_some_and(|name| part_of(name.0) == Some(self.part)) {
                fs::remove_file(&path).on("remove", &path)?;
            } else if let Some((first, last)) = parse_deletion(name) {
                // Spooled steps may hold static variables, which retention saves from segments.
                if !orphaned {
                    self.pending.note_sealed(first, last);
                }
            } else if let Some(part) =
                part_of(name).filter(|p| *p == self.part || predecessors.contains(p))
            {
                // A damaged segment is the readers' to report. It must not stop new data.
                let Ok(Segment { index, .. }) = Segment::open(&path) else { continue };
                index.shares.iter().for_each(|&serials| self.assembly.settle(serials));
                if let (Some(first), Some(last)) = (index.steps.first(), index.steps.last()) {
                    self.pending.note_sealed(first.number, last.number);
                }
                plan = (part == self.part).then_some(index.plan).or(plan);
            }
        }
        self.plan = plan.map(|plan| record::decode(&plan, "plan")).transpose()?.unwrap_or_default();
        for name in names.iter().filter(|name| name.ends_with(SPOOL_ENDING)) {
            let part = name.split_once('.').and_then(|(stem, _)| Part::parse(stem));
            let own = part == Some(self.part);
            if !own && !part.is_some_and(|part| predecessors.contains(&part)) {
                continue;
            }
            let mut path = self.folder.join(name);
            if own && orphaned {
                // A writer that is alive beyond the reach of locks notices this at its next write.
                let taken = self.new_spool_path();
                fs::rename(&path, &taken).on("take over", &path)?;
                path = taken;
            }
            let (spool, mut scanner) = (Arc::new(LazyFile::new(path)), Scanner::default());
            sync(&*spool.open()?).on("sync", &spool.path)?;
            scanner.scan_all(&spool, |frame, at| {
                if own || openings.iter().any(|opening| opening.writer == frame.label.writer) {
                    self.add(&frame, Kept::filed(&frame, &spool, at))?;
                }
                Ok(())
            })?;
            // A damaged spool stays, for `verify` to report, and an agent's holds other ranks too.
            self.spools.extend((own && scanner.damage().next().is_none()).then_some(spool));
        }
        self.notices.clear();
        sync_folder(&self.folder)
    }
}
