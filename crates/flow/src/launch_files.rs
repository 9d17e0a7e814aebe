//! Reading one launch's folder, as it grows: which steps are complete, and where their blocks are.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use fluxline_model::{
    Kind, Launch, Result, Stamp, fail,
    host::in_parallel,
    listing::{State, Status},
};
use fluxline_store::{
    block::Block,
    disk::LazyFile,
    naming::{Part, SegmentName, parse_deletion},
    plan::Entry,
    segment::Segment,
};
use rangemap::RangeInclusiveMap;

use crate::{
    assembly::{Added, Assembly, Key, key_of, merge_stamps},
    folder::{Folder, modified},
    frame_file::{SPOOL_ENDING, Scanner},
    inventory::Inventory,
    pieces::{Access, Kept},
    roster::{ROSTER_ENDING, Roster},
};

/// The most files that the blocks of one variable keep open. A launch can have more ranks than a
/// process may open files.
const HELD_FILES: usize = 64;

/// Where one rank's share of a step is.
#[derive(Clone, Copy)]
enum Holder {
    Spool(Key),
    /// An index into the segments, and the step's position there.
    Segment(usize, u32),
    /// In a node's part, joined with lower ranks' shares.
    Joined,
}

/// A step that lies in parts and spools.
struct Step {
    stamp: Stamp,
    /// In order of rank.
    holders: Vec<(u32, Holder)>,
    listed: bool,
}

pub struct LaunchFiles {
    folder: Folder,
    roster: Roster,
    /// From a segment, for a launch whose segments were copied without its roster.
    described: Option<Launch>,
    rosters: HashMap<String, (LazyFile, Scanner)>,
    spools: HashMap<String, (Arc<LazyFile>, Scanner)>,
    segment_names: HashSet<String>,
    pub segments: Vec<(SegmentName, Arc<Segment>)>,
    /// Which of the segments holds whole steps of which numbers.
    whole: RangeInclusiveMap<u64, usize>,
    unreadable: BTreeMap<String, String>,
    assembly: Assembly,
    steps: BTreeMap<u64, Step>,
    pub inventory: Inventory,
    pub status: Status,
    /// Set when a file that was read has gone, so that the launch must be read afresh.
    pub stale: bool,
}

impl LaunchFiles {
    pub fn new(path: PathBuf, boundary: Option<&Path>) -> Self {
        Self {
            folder: Folder::new(path, boundary),
            roster: Roster::default(),
            described: None,
            rosters: HashMap::new(),
            spools: HashMap::new(),
            segment_names: HashSet::new(),
            segments: Vec::new(),
            unreadable: BTreeMap::new(),
            assembly: Assembly::default(),
            steps: BTreeMap::new(),
            whole: RangeInclusiveMap::new(),
            inventory: Inventory::default(),
            status: Status::default(),
            stale: false,
        }
    }

    pub fn launch(&self) -> Option<&Launch> {
        self.roster.launch.as_ref().or(self.described.as_ref())
    }

    /// Whether [`Self::launch`] is rank 0's description, and so final.
    pub fn launch_is_final(&self) -> bool {
        self.roster.has_first_rank()
    }

    pub fn refresh(&mut self, thorough: bool) -> Result<()> {
        let mut listing = self.folder.list(thorough)?;
        // A landing deletes a spool after sealing it, and records a closing after all its data. So
        // each such sign means that a listing made now is complete.
        for _ in 0..100 {
            let deleted = listing.is_some_and(|names| self.note_files(&names));
            let (closings, vanished) = (self.read_rosters(), self.read_spools());
            if !closings? && !vanished? && !deleted {
                break;
            }
            self.folder.forget();
            listing = self.folder.list(true)?;
        }
        let (state, last_step) = self.roster.state();
        // A failed rank closes while others still send. Followers get every step that can be whole.
        let all_closed =
            self.launch().is_some_and(|launch| self.roster.closed(launch.ranks as usize));
        let whole = last_step.is_none_or(|last| self.holders(last).is_some());
        let settling = state == State::Failed && !all_closed && !whole;
        (self.status.state, self.status.last_step) =
            if settling { (State::Open, None) } else { (state, last_step) };
        let growing = self.spools.values().map(|spool| modified(&spool.0.path));
        self.status.heard =
            growing.chain([self.folder.modified, self.status.heard]).max().unwrap_or(0);
        self.status.damage =
            self.unreadable.values().cloned().chain(self.lost_in_spool()).collect();
        Ok(())
    }

    /// A gap in an open launch is a step on its way, unless a damaged spool explains it.
    fn lost_in_spool(&self) -> Option<String> {
        let (spool, _) = self.spools.values().find(|spool| spool.1.has_skipped())?;
        let deleted = self.status.deleted.map(|(_, last)| last);
        let absent = |&step: &u64| self.holders(step).is_none() && Some(step) > deleted;
        let step =
            self.inventory.contents.steps.iter().filter_map(|step| step.0.previous).find(absent)?;
        let path = spool.path.display();
        Some(format!("step {step} is missing, as {path} is damaged; salvage=True reads the rest"))
    }

    /// Returns whether a file was deleted before it could be read.
    fn note_files(&mut self, names: &[String]) -> bool {
        let known = names.iter().filter(|name| self.segment_names.contains(*name)).count();
        self.stale |= known < self.segment_names.len();
        self.unreadable.retain(|name, _| names.contains(name));
        let mut new = Vec::new();
        for name in names.iter().filter(|name| !self.segment_names.contains(*name)) {
            let path = || self.folder.path.join(name);
            if let Some(parsed) = SegmentName::parse(name) {
                new.push((name, parsed, path()));
            } else if let Some(deleted) = parse_deletion(name) {
                self.status.deleted = self.status.deleted.max(Some(deleted));
            } else if name.ends_with(ROSTER_ENDING) && !self.rosters.contains_key(name) {
                self.rosters.insert(name.clone(), (LazyFile::new(path()), Scanner::default()));
            } else if name.ends_with(SPOOL_ENDING) && !self.spools.contains_key(name) {
                self.spools
                    .insert(name.clone(), (Arc::new(LazyFile::new(path())), Scanner::default()));
            }
        }
        // Many are opened by several threads, as each may wait for a disk or a file server.
        let (paths, threads) = (new.iter().map(|new| &*new.2).collect(), (new.len() / 32).min(8));
        let (opened, mut vanished) = (in_parallel(paths, threads, Segment::open), false);
        for ((name, parsed, path), segment) in new.into_iter().zip(opened) {
            match segment {
                Ok(segment) => {
                    self.unreadable.remove(name);
                    self.segment_names.insert(name.clone());
                    self.add_segment(parsed, segment);
                }
                Err(_) if path.symlink_metadata().is_err() => vanished = true,
                Err(cause) => drop(self.unreadable.insert(name.clone(), cause.message)),
            }
        }
        vanished
    }

    /// Returns whether any had news.
    fn read_rosters(&mut self) -> Result<bool> {
        let mut news = false;
        for (file, scanner) in self.rosters.values_mut() {
            let scanned = scanner.scan_all(file, |frame, _| {
                news = true;
                self.roster.note(&frame)
            });
            match scanned {
                Err(cause) if cause.kind == Kind::NotFound => self.stale = true,
                scanned => scanned?,
            }
        }
        Ok(news)
    }

    /// Returns whether any has been deleted.
    fn read_spools(&mut self) -> Result<bool> {
        let (mut vanished, mut whole) = (Vec::new(), Vec::new());
        let mut outcome = Ok(());
        for (name, (file, scanner)) in &mut self.spools {
            // A landing that cannot sync takes back what it wrote.
            self.stale |= file.path.metadata().is_ok_and(|now| now.len() < scanner.position);
            let scanned = scanner.scan_all(file, |frame, position| {
                if let Added::Whole(stamp) =
                    self.assembly.add(&frame, Kept::filed(&frame, file, position))?
                {
                    whole.push((stamp, frame.label.rank, key_of(&frame.label)));
                }
                Ok(())
            });
            match scanned {
                Err(cause) if cause.kind == Kind::NotFound => vanished.push(name.clone()),
                scanned => outcome = outcome.and(scanned),
            }
        }
        for (stamp, rank, key) in whole {
            self.add_holders(stamp, [(rank, Holder::Spool(key))].into_iter());
        }
        vanished.iter().for_each(|name| drop(self.spools.remove(name)));
        outcome.map(|()| !vanished.is_empty())
    }

    fn add_segment(&mut self, name: SegmentName, mut segment: Segment) {
        self.described.get_or_insert_with(|| segment.index.launch.clone());
        // Every segment repeats these, and they can be large.
        (segment.index.plan, segment.index.launch.attrs) = Default::default();
        let (segment, number, part) = (Arc::new(segment), self.segments.len(), name.part);
        segment.index.shares.iter().for_each(|&serials| self.assembly.settle(serials));
        self.segments.push((name, segment.clone()));
        let (stamps, mut layout) = (&segment.index.steps, None);
        if let Some(first_rank) = part.rank() {
            for (position, &stamp) in (0..).zip(stamps) {
                let joined = segment.index.ranks.iter().filter(|&&rank| rank != first_rank);
                let holders = joined.map(|&rank| (rank, Holder::Joined));
                self.add_holders(
                    stamp,
                    holders.chain([(first_rank, Holder::Segment(number, position))]),
                );
            }
            return;
        }
        let (Some(first), Some(last)) = (stamps.first(), stamps.last()) else { return };
        let range = first.number..=last.number.max(first.number);
        let is_new =
            !self.whole.overlaps(&range) && self.steps.range(range.clone()).next().is_none();
        for (position, &stamp) in (0..).zip(stamps) {
            let repeated = layout.take().filter(|_| segment.repeats_previous(position));
            let spooled = if is_new { None } else { self.steps.remove(&stamp.number) };
            if is_new
                || !(spooled.is_some_and(|step| step.listed)
                    || self.whole_holder(stamp.number).is_some())
            {
                let blocks = || segment.entries(position).map(Entry::as_block).collect();
                let known = repeated.unwrap_or_else(|| self.inventory.layout(blocks()));
                self.inventory.list(stamp, *layout.insert(known));
            }
        }
        // A remnant has gaps, and of a shared launch's copies the first counts.
        let free: Vec<_> = match self.segments[number].0.remnant {
            true => stamps.iter().map(|stamp| stamp.number..=stamp.number).collect(),
            false => self.whole.gaps(&range).collect(),
        };
        free.into_iter().for_each(|steps| self.whole.insert(steps, number));
    }

    fn whole_holder(&self, step: u64) -> Option<Holder> {
        let number = *self.whole.get(&step)?;
        let position =
            self.segments[number].1.index.steps.binary_search_by_key(&step, |stamp| stamp.number);
        Some(Holder::Segment(number, position.ok()? as u32))
    }

    /// Lists the step if this completes it.
    fn add_holders(&mut self, stamp: Stamp, holders: impl Iterator<Item = (u32, Holder)>) {
        if self.whole_holder(stamp.number).is_some() {
            return;
        }
        let ranks = self.launch().map(|launch| launch.ranks as usize);
        let new = || Step { stamp, holders: Vec::with_capacity(1), listed: false };
        let step = self.steps.entry(stamp.number).or_insert_with(new);
        // A rank that has lost its agent may store a step again. A node's part cannot be divided.
        let precedence = |holder: &Holder| match holder {
            Holder::Spool(_) => 0,
            Holder::Segment(number, _)
                if matches!(self.segments[*number].0.part, Part::Rank(_)) =>
            {
                1
            }
            _ => 2,
        };
        for (rank, holder) in holders {
            merge_stamps(&mut step.stamp, stamp, rank == 0);
            match step.holders.binary_search_by_key(&rank, |known| known.0) {
                Ok(index) if precedence(&holder) > precedence(&step.holders[index].1) => {
                    step.holders[index].1 = holder
                }
                Ok(_) => {}
                Err(index) => step.holders.insert(index, (rank, holder)),
            }
        }
        if step.listed || Some(step.holders.len()) != ranks {
            return;
        }
        step.listed = true;
        let mut blocks = Vec::new();
        for (_, holder) in &step.holders {
            match *holder {
                Holder::Segment(number, position) => {
                    blocks.extend(self.segments[number].1.entries(position).map(Entry::as_block))
                }
                Holder::Spool(key) => {
                    let puts = self.assembly.get(key).into_iter().flat_map(|share| &*share.puts);
                    blocks.extend(puts.map(|put| (&put.field, put.region.appended)));
                }
                Holder::Joined => {}
            }
        }
        let layout = self.inventory.layout(blocks);
        self.inventory.list(step.stamp, layout);
    }

    /// Of a complete step.
    fn holders(&self, step: u64) -> Option<Vec<Holder>> {
        self.whole_holder(step).map(|holder| vec![holder]).or_else(|| {
            let step = self.steps.get(&step).filter(|step| step.listed)?;
            Some(step.holders.iter().map(|holder| holder.1).collect())
        })
    }

    /// Whether a step is complete, with nothing of it in a spool only.
    pub fn is_sealed(&self, step: u64) -> bool {
        self.holders(step)
            .is_some_and(|all| !all.iter().any(|holder| matches!(holder, Holder::Spool(_))))
    }

    /// A variable's blocks at the first of `steps`, and how many of those steps, one at least, they
    /// can [advance](Block::advance_to) through.
    pub fn blocks(&self, steps: &[u64], name: &str) -> Result<(Vec<Block>, usize)> {
        let Some(holders) = steps.first().and_then(|&step| self.holders(step)) else {
            fail!(NotFound, "the step is no longer in {}", self.folder.path.display());
        };
        let whole = self.whole.get_key_value(&steps[0]).map(|(range, _)| *range.end());
        let (mut blocks, mut until) =
            (Vec::new(), steps[steps.len() - 1].min(whole.unwrap_or(u64::MAX)));
        for holder in holders {
            let held = blocks.len() < HELD_FILES;
            match holder {
                Holder::Segment(number, position) => {
                    let ((segment_name, segment), before) = (&self.segments[number], blocks.len());
                    blocks.append(&mut segment.blocks(position, name, held)?);
                    blocks[before..].iter_mut().for_each(|block| block.ascribe(segment_name.part));
                    until = segment.unchanged_until(position, name, until);
                }
                Holder::Spool(key) => {
                    if let Some(share) = self.assembly.get(key) {
                        let payload =
                            share.payload(if held { Access::Hold } else { Access::Reopen });
                        blocks.extend(share.blocks(Some(name), payload?));
                    }
                    until = 0;
                }
                Holder::Joined => {}
            }
        }
        let is_complete = |step| whole.is_some() || self.steps.get(step).is_some_and(|s| s.listed);
        let follows = |pair: &&[u64]| pair[0] < pair[1] && pair[1] <= until;
        let later = steps.windows(2).take_while(follows).take_while(|pair| is_complete(&pair[1]));
        Ok((blocks, 1 + later.count()))
    }

    /// Its spools and rosters.
    pub fn frame_files(&self) -> Vec<PathBuf> {
        self.spools
            .keys()
            .chain(self.rosters.keys())
            .map(|name| self.folder.path.join(name))
            .collect()
    }
}
