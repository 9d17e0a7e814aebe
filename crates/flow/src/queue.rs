//! The bookkeeping of a backlog: which parcels are in memory, spooled, queued or in flight.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use fluxline_model::frame::Frame;

use crate::spool::{Stretch, Summary};

/// Called once a frame is on a disk: the spool's or the target's.
pub type OnDisk = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub enum Place {
    Memory(Vec<Frame>),
    Spooled(Stretch),
}

struct Entry {
    summary: Summary,
    born: Instant,
    place: Place,
    /// Bytes of memory that it occupies.
    footprint: u64,
    on_disk: Vec<OnDisk>,
}

/// Parcels are numbered in the order they came, and stay until they are acknowledged.
#[derive(Default)]
pub struct Queue {
    entries: BTreeMap<u64, Entry>,
    queued: BTreeSet<u64>,
    /// In memory only.
    volatile: BTreeSet<u64>,
    /// The newest parcel, while nobody has looked at it and frames may join it.
    growing: Option<u64>,
    next_id: u64,
    pub memory: u64,
    pub spooled: u64,
    /// Bytes handed to the link, and those that it has had acknowledged.
    pub taken: u64,
    pub delivered: u64,
    pub steps: u64,
    pub steps_waiting: u64,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The number that the next parcel will get. Frames pushed so far are in lower ones.
    pub fn mark(&mut self) -> u64 {
        self.growing = None;
        self.next_id
    }

    pub fn is_on_disk_before(&self, mark: u64) -> bool {
        self.volatile.first().is_none_or(|&id| id >= mark)
    }

    /// When the oldest parcel came, and the oldest of those in memory only.
    pub fn oldest(&self) -> Option<Instant> {
        self.entries.values().next().map(|entry| entry.born)
    }

    pub fn oldest_volatile(&self) -> Option<Instant> {
        self.volatile.first().map(|id| self.entries[id].born)
    }

    pub fn volatile_steps(&self) -> u64 {
        self.volatile.iter().map(|id| self.entries[id].summary.steps).sum()
    }

    fn insert(&mut self, summary: Summary, place: Place, now: Instant) -> u64 {
        let id = self.mark();
        self.next_id += 1;
        self.entries
            .insert(id, Entry { summary, born: now, place, footprint: 0, on_disk: Vec::new() });
        self.queued.insert(id);
        id
    }

    /// Returns whether the frame began a new parcel.
    pub fn push(&mut self, frame: Frame, on_disk: Option<OnDisk>) -> bool {
        let (summary, size) = (Summary::of(&frame), frame.footprint());
        let absorbs =
            |id: &u64| self.entries.get_mut(id).is_some_and(|entry| entry.summary.absorb(summary));
        let joined = self.growing.filter(absorbs);
        let id = joined.unwrap_or_else(|| {
            let id = self.insert(summary, Place::Memory(Vec::new()), Instant::now());
            self.volatile.insert(id);
            *self.growing.insert(id)
        });
        if let Some(Entry { place: Place::Memory(frames), footprint, on_disk: waiting, .. }) =
            self.entries.get_mut(&id)
        {
            frames.push(frame);
            *footprint += size;
            waiting.extend(on_disk);
        }
        self.memory += size;
        self.steps += summary.steps;
        self.steps_waiting += summary.steps;
        joined.is_none()
    }

    pub fn push_spooled(&mut self, summary: Summary, stretch: Stretch) {
        self.insert(summary, Place::Spooled(stretch), Instant::now());
        self.spooled += summary.bytes;
        self.steps += summary.steps;
        self.steps_waiting += summary.steps;
    }

    /// A closing waits until everything else is acknowledged.
    fn next(&self) -> Option<u64> {
        let data = self.queued.iter().find(|id| !self.entries[id].summary.closes);
        let only_closings = || self.entries.values().all(|entry| entry.summary.closes);
        data.or_else(|| self.queued.first().filter(|_| only_closings())).copied()
    }

    pub fn has_queued(&self) -> bool {
        self.next().is_some()
    }

    pub fn take(&mut self) -> Option<(u64, Place)> {
        let id = self.next()?;
        self.queued.remove(&id);
        self.taken += self.entries[&id].summary.bytes;
        self.growing.take_if(|growing| *growing == id);
        Some((id, self.entries[&id].place.clone()))
    }

    pub fn requeue(&mut self, id: u64) {
        self.queued.extend(self.entries.contains_key(&id).then_some(id));
    }

    pub fn acknowledge(&mut self, id: u64) {
        let Some(entry) = self.entries.remove(&id) else { return };
        if !self.volatile.remove(&id) {
            self.spooled -= entry.summary.bytes;
        }
        self.memory -= entry.footprint;
        self.delivered += entry.summary.bytes;
        self.steps_waiting -= entry.summary.steps;
        entry.on_disk.into_iter().for_each(|tell| tell());
    }

    /// Up to about `most` bytes of the parcels in memory: those born by `due`, oldest first, or
    /// else the newest, which are furthest from being acknowledged.
    pub fn choose_for_spool(&mut self, due: Option<Instant>, most: u64) -> Vec<(u64, Vec<Frame>)> {
        self.growing = None;
        let entries = self.volatile.iter().map(|id| (*id, &self.entries[id]));
        let candidates: Box<dyn Iterator<Item = _>> = match due {
            Some(due) => Box::new(entries.take_while(move |(_, entry)| entry.born <= due)),
            None => Box::new(entries.rev().filter(|(_, entry)| !entry.summary.closes)),
        };
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        for (id, entry) in candidates {
            if let Place::Memory(frames) = &entry.place {
                chosen.push((id, frames.clone()));
            }
            bytes += entry.summary.bytes;
            if bytes >= most {
                break;
            }
        }
        chosen.sort_by_key(|parcel| parcel.0);
        chosen
    }

    pub fn note_spooled(&mut self, id: u64, stretch: Stretch) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.place = Place::Spooled(stretch);
        self.volatile.remove(&id);
        self.memory -= std::mem::take(&mut entry.footprint);
        self.spooled += entry.summary.bytes;
        entry.on_disk.drain(..).for_each(|tell| tell());
    }
}
