//! The steps of a landing that are not yet in a segment, and which of them may go into the next.

use std::collections::{BTreeMap, HashMap};

use fluxline_model::Stamp;
use rangemap::RangeInclusiveSet;

use crate::assembly::{Key, merge_stamps};

pub struct Step {
    pub stamp: Stamp,
    pub shares: BTreeMap<u32, Key>,
}

pub struct Pending {
    /// How many shares make a step complete.
    pub ranks: usize,
    /// Whether a step need not wait for those before it, as in a shared launch.
    any_order: bool,
    /// Steps that lack a rank, or that follow one that does.
    waiting: BTreeMap<u64, Step>,
    /// Complete steps that follow one another, the first following a sealed step or none.
    /// In any order, all complete steps.
    pub ready: Vec<Step>,
    /// The ranges that segments state. Every step of the launch within them is sealed.
    sealed: RangeInclusiveSet<u64>,
    /// For each rank, how many of its shares wait for other ranks.
    ahead: HashMap<u32, usize>,
}

impl Pending {
    pub fn new(ranks: usize, any_order: bool) -> Self {
        let (waiting, ready, sealed, ahead) = Default::default();
        Self { ranks, any_order, waiting, ready, sealed, ahead }
    }

    pub fn note_sealed(&mut self, first: u64, last: u64) {
        self.sealed.insert(first..=last.max(first));
    }

    pub fn ahead(&self) -> &HashMap<u32, usize> {
        &self.ahead
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Takes in a whole share. `None` if another copy came first, else whether that completes
    /// its step.
    pub fn add(&mut self, stamp: Stamp, rank: u32, key: Key) -> Option<bool> {
        let number = stamp.number;
        if self.any_order {
            if self.sealed.contains(&number) {
                return None;
            }
            // Nothing waits for it to be in a segment, so it may count as sealed from now on.
            self.note_sealed(number, number);
            self.ready.push(Step { stamp, shares: [(rank, key)].into() });
            return Some(true);
        }
        let is_ready = self.ready.binary_search_by_key(&number, |step| step.stamp.number).is_ok();
        if is_ready || self.sealed.contains(&number) {
            return None;
        }
        let step = self.waiting.entry(number).or_insert(Step { stamp, shares: BTreeMap::new() });
        if *step.shares.entry(rank).or_insert(key) != key {
            return None;
        }
        merge_stamps(&mut step.stamp, stamp, rank == 0);
        if self.ranks > 1 {
            *self.ahead.entry(rank).or_default() += 1;
            if step.shares.len() < self.ranks {
                return Some(false);
            }
            step.shares.keys().for_each(|rank| *self.ahead.entry(*rank).or_insert(1) -= 1);
        }
        self.promote(number, false);
        Some(true)
    }

    /// Moves the complete steps that follow on from `number` to `ready`.
    fn promote(&mut self, mut number: u64, across_gap: bool) {
        while let Some((&next, step)) = self.waiting.range(number..).next() {
            let follows = match self.ready.last() {
                Some(last) => step.stamp.previous == Some(last.stamp.number) && !last.stamp.hidden,
                None => across_gap || step.stamp.previous.is_none_or(|p| self.sealed.contains(&p)),
            };
            if step.shares.len() < self.ranks || !follows {
                return;
            }
            self.ready.extend(self.waiting.remove(&next));
            number = next;
        }
    }

    /// With `ready` empty, fills it from a step that waited for those sealed since.
    pub fn promote_next(&mut self) {
        let follows = |step: &&Step| step.stamp.previous.is_some_and(|p| self.sealed.contains(&p));
        let mut complete = self.waiting.values().filter(|step| step.shares.len() == self.ranks);
        if let Some(first) = complete.find(follows).map(|step| step.stamp.number) {
            self.promote(first, false);
        }
    }

    /// With `ready` empty, fills it from the first complete step, whatever is missing before that.
    pub fn promote_stranded(&mut self) -> bool {
        let complete = self.waiting.values().find(|step| step.shares.len() == self.ranks);
        let first = complete.map(|step| step.stamp.number);
        first.inspect(|&first| self.promote(first, true)).is_some()
    }
}
