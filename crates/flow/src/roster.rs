//! Who has opened and closed each rank of a launch.

use std::collections::{BTreeMap, HashSet};

use fluxline_model::{
    Closing, Launch, Opening, Outcome, Result, fail,
    frame::{Frame, Role},
    listing::State,
};

pub const ROSTER_ENDING: &str = ".roster";

#[derive(Default)]
pub struct Roster {
    /// As rank 0 describes it or, until that is heard, as another rank does.
    pub launch: Option<Launch>,
    /// Each rank's latest writer, and its closing.
    ranks: BTreeMap<u32, (u64, Option<Closing>)>,
    writers: HashSet<u64>,
    /// The sum of the writers' windows.
    pub window: u64,
    /// When the latest writer started. Only a shared launch goes by it.
    last_start: u64,
}

impl Roster {
    pub fn knows(&self, writer: u64) -> bool {
        self.writers.contains(&writer)
    }

    /// Refuses a new writer that would mix its data with another's.
    pub fn check(&self, opening: &Opening) -> Result<()> {
        let Some(launch) = &self.launch else { return Ok(()) };
        let (name, rank) = (&launch.name, opening.rank);
        if launch.ranks != opening.launch.ranks {
            fail!(
                Conflict,
                "launch {name:?} has {} ranks, not {}; give each start of the program its own launch=",
                launch.ranks,
                opening.launch.ranks
            );
        }
        let resumes = launch.resume.is_some()
            && (&launch.resume, launch.shared) == (&opening.launch.resume, opening.launch.shared);
        if self.ranks.contains_key(&rank) && !resumes {
            fail!(
                Conflict,
                "another writer has claimed rank {rank} of launch {name:?}; give each start of \
                 the program its own launch="
            );
        }
        Ok(())
    }

    /// Takes in an opening or a closing.
    pub fn note(&mut self, frame: &Frame) -> Result<()> {
        let (rank, writer) = (frame.label.rank, frame.label.writer);
        if frame.label.role == Role::Close {
            let (closing, shared) = (frame.closing()?, self.is_shared());
            // Among a shared launch's closings the latest counts, but none undoes a finish.
            let order = |closing: &Closing| (closing.outcome == Outcome::Finished, closing.at);
            let counts = |seat: &&mut (u64, Option<Closing>)| match shared {
                true => !closing.leaves && seat.1.as_ref().map(order) < Some(order(&closing)),
                false => seat.0 == writer,
            };
            if let Some(seat) = self.ranks.get_mut(&rank).filter(counts) {
                seat.1 = Some(closing);
            }
            return Ok(());
        }
        let opening = frame.opening()?;
        self.last_start = self.last_start.max(opening.launch.started);
        if self.is_shared() {
            self.writers.insert(writer);
            if self.launch.as_ref().is_some_and(|known| opening.launch.started < known.started) {
                self.launch = Some(opening.launch);
            }
        } else if self.writers.insert(writer) {
            let first = self.ranks.insert(rank, (writer, None)).is_none();
            self.window = self.window.saturating_add(if first { opening.window } else { 0 });
            if self.launch.is_none() || (first && rank == 0) {
                self.launch = Some(opening.launch);
            }
        }
        Ok(())
    }

    fn is_shared(&self) -> bool {
        self.launch.as_ref().is_some_and(|launch| launch.shared)
    }

    fn closings(&self) -> impl Iterator<Item = &Closing> {
        let holds = |closing: &&Closing| {
            !self.is_shared()
                || closing.outcome == Outcome::Finished
                || closing.at >= self.last_start
        };
        self.ranks.values().filter_map(|seat| seat.1.as_ref()).filter(holds)
    }

    pub fn has_first_rank(&self) -> bool {
        self.ranks.contains_key(&0)
    }

    /// Whether `count` ranks have closed.
    pub fn closed(&self, count: usize) -> bool {
        self.ranks.len() == count && self.closings().count() == count
    }

    /// The launch's state, and its last step once that is known.
    pub fn state(&self) -> (State, Option<u64>) {
        let closings = || self.closings();
        let any = |outcome| closings().any(|closing| closing.outcome == outcome);
        let last_steps = || closings().map(|closing| closing.last_step);
        if any(Outcome::Failed) {
            // No step after a failed rank's last can become whole.
            let failed = closings().filter(|closing| closing.outcome == Outcome::Failed);
            (State::Failed, failed.map(|closing| closing.last_step).min().flatten())
        } else if !self.launch.as_ref().is_some_and(|launch| self.closed(launch.ranks as usize)) {
            (State::Open, None)
        } else if any(Outcome::Paused) {
            // Ranks that were told to stop need not have got equally far.
            (State::Paused, last_steps().min().flatten())
        } else {
            (State::Closed, last_steps().max().flatten())
        }
    }
}
