//! Reading one launch's folder, as it grows: which steps are complete, and where their blocks are.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use fluxline_model::{
    Field, Kind, Launch, Result, Stamp, Variable, fail,
    listing::{Contents, Layout, State, Status},
};
use fluxline_store::{block::Block, disk::LazyFile, naming::SegmentName, segment::Segment};

use crate::{
    assembly::{Added, Assembly, Kept, Key, key_of, merge_stamps},
    folder::{Folder, modified},
    frame_file::{SPOOL_ENDING, Scanner},
    roster::{ROSTER_ENDING, Roster},
};

enum Holder {
    Segment(Arc<Segment>, u32),
    Spool(Key),
}

struct Step {
    stamp: Stamp,
    /// By rank, or one holder of no rank that has them all.
    holders: Vec<(Option<u32>, Holder)>,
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
    pub segments: Vec<Arc<Segment>>,
    unreadable: BTreeMap<String, String>,
    assembly: Assembly,
    steps: BTreeMap<u64, Step>,
    pub contents: Contents,
    variable_ids: HashMap<Arc<Variable>, u32>,
    layout_ids: HashMap<Layout, u32>,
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
            contents: Contents::default(),
            variable_ids: HashMap::new(),
            layout_ids: HashMap::new(),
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
            if let Some(names) = &listing {
                self.note_files(names);
            }
            let (closings, vanished) = (self.read_rosters(), self.read_spools());
            if !closings? && !vanished? {
                break;
            }
            self.folder.forget();
            listing = self.folder.list(true)?;
        }
        let (state, last_step) = self.roster.state();
        // A failed rank closes while others still send. Followers get every step that can be whole.
        let all_closed = self.launch().is_some_and(|launch| self.roster.closed(launch.ranks));
        let whole =
            last_step.is_none_or(|last| self.steps.get(&last).is_some_and(|step| step.listed));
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
        let absent = |step: &u64| !self.steps.get(step).is_some_and(|step| step.listed);
        let step = self.contents.steps.iter().filter_map(|step| step.0.previous).find(absent)?;
        let path = spool.path.display();
        Some(format!("step {step} is missing, as {path} is damaged; salvage=True reads the rest"))
    }

    fn note_files(&mut self, names: &[String]) {
        let known = names.iter().filter(|name| self.segment_names.contains(*name)).count();
        self.stale |= known < self.segment_names.len();
        self.unreadable.retain(|name, _| names.contains(name));
        for name in names {
            let path = || self.folder.path.join(name);
            if self.segment_names.contains(name) {
                continue;
            } else if let Some(parsed) = SegmentName::parse(name) {
                match Segment::open(&path()) {
                    Ok(segment) => {
                        self.unreadable.remove(name);
                        self.segment_names.insert(name.clone());
                        self.add_segment(segment, parsed.rank);
                    }
                    Err(cause) => drop(self.unreadable.insert(name.clone(), cause.message)),
                }
            } else if name.ends_with(ROSTER_ENDING) && !self.rosters.contains_key(name) {
                self.rosters.insert(name.clone(), (LazyFile::new(path()), Scanner::default()));
            } else if name.ends_with(SPOOL_ENDING) && !self.spools.contains_key(name) {
                self.spools
                    .insert(name.clone(), (Arc::new(LazyFile::new(path())), Scanner::default()));
            }
        }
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
                    self.assembly.add(&frame, Kept::Filed(file.clone(), position))?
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
            self.add_holder(stamp, Some(rank), Holder::Spool(key), None);
        }
        vanished.iter().for_each(|name| drop(self.spools.remove(name)));
        outcome.map(|()| !vanished.is_empty())
    }

    fn add_segment(&mut self, mut segment: Segment, rank: Option<u32>) {
        self.described.get_or_insert_with(|| segment.index.launch.clone());
        // Every segment repeats these, and they can be large.
        (segment.index.plan, segment.index.launch.attrs) = Default::default();
        let segment = Arc::new(segment);
        segment.index.shares.iter().for_each(|&serials| self.assembly.settle(serials));
        let mut layout = None;
        for (position, &stamp) in (0..).zip(&segment.index.steps) {
            let repeated = layout.filter(|_| rank.is_none() && segment.repeats_previous(position));
            layout =
                self.add_holder(stamp, rank, Holder::Segment(segment.clone(), position), repeated);
        }
        self.segments.push(segment);
    }

    /// Lists the step if this completes it, and returns its layout then.
    fn add_holder(
        &mut self,
        stamp: Stamp,
        rank: Option<u32>,
        holder: Holder,
        layout: Option<u32>,
    ) -> Option<u32> {
        let ranks = self.launch().map(|launch| launch.ranks as usize);
        let new = || Step { stamp, holders: Vec::with_capacity(1), listed: false };
        let step = self.steps.entry(stamp.number).or_insert_with(new);
        merge_stamps(&mut step.stamp, stamp, rank == Some(0));
        match step.holders.binary_search_by_key(&rank, |known| known.0) {
            _ if rank.is_none() => step.holders = vec![(None, holder)],
            _ if step.holders.first().is_some_and(|known| known.0.is_none()) => {}
            Ok(index) if matches!(holder, Holder::Segment(..)) => step.holders[index].1 = holder,
            Ok(_) => {}
            Err(index) => step.holders.insert(index, (rank, holder)),
        }
        if step.listed || (rank.is_some() && Some(step.holders.len()) != ranks) {
            return None;
        }
        step.listed = true;
        let stamp = step.stamp;
        let layout = layout.unwrap_or_else(|| self.layout_of(stamp.number));
        self.contents.steps.push((stamp, layout));
        Some(layout)
    }

    fn layout_of(&mut self, step: u64) -> u32 {
        let mut fields: Vec<&Field> = Vec::new();
        for (_, holder) in &self.steps[&step].holders {
            match holder {
                Holder::Segment(segment, position) => fields.extend(segment.fields(*position)),
                Holder::Spool(key) => {
                    fields.extend(
                        self.assembly.get(*key).iter().flat_map(|s| &s.puts).map(|put| &put.field),
                    );
                }
            }
        }
        fields.sort_by_key(|field| field.name());
        fields.dedup_by_key(|field| field.name());
        let Contents { variables, layouts, steps } = &mut self.contents;
        let previous = steps.last().map_or(&[][..], |step| &layouts[step.1 as usize]);
        let member = |(index, field): (usize, &&Field)| {
            // Comparing with the last step's is cheaper than hashing attributes.
            let same = previous
                .get(index)
                .map(|m| m.0)
                .filter(|&id| variables[id as usize] == field.variable);
            let id = same.unwrap_or_else(|| {
                *self.variable_ids.entry(field.variable.clone()).or_insert_with(|| {
                    variables.push(field.variable.clone());
                    variables.len() as u32 - 1
                })
            });
            (id, field.shape.clone())
        };
        let layout: Layout = fields.iter().enumerate().map(member).collect();
        *self.layout_ids.entry(layout).or_insert_with_key(|layout| {
            layouts.push(layout.clone());
            layouts.len() as u32 - 1
        })
    }

    pub fn blocks(&self, step: u64, name: &str) -> Result<Vec<Block>> {
        let Some(step) = self.steps.get(&step).filter(|step| step.listed) else {
            fail!(NotFound, "the step is no longer in {}", self.folder.path.display());
        };
        let mut blocks = Vec::new();
        for (rank, holder) in &step.holders {
            let mut held = match holder {
                Holder::Segment(segment, position) => segment.blocks(*position, name)?,
                Holder::Spool(key) => self.assembly.blocks(*key, Some(name))?,
            };
            // A part's name says whose it is, also for arrays that its rank put whole.
            held.iter_mut().for_each(|block| block.region.rank = rank.unwrap_or(block.region.rank));
            blocks.append(&mut held);
        }
        Ok(blocks)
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
