//! Putting frames, in any order and any number of times, back together as shares.
//!
//! A share is one rank's bytes of one step: the values of its puts, then their manifest.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fluxline_model::{
    Result, Stamp, error, fail,
    frame::{Frame, Label, Role},
    launch::MAX_MANIFEST_BYTES,
};
use fluxline_store::{
    block::{Block, Payload},
    index::Serials,
};
use rangemap::RangeInclusiveSet;

use crate::{
    manifests::{Manifests, PlacedPut, Puts},
    pieces::{Access, Kept, Piece, Pieces},
};

/// A share's writer and serial.
pub type Key = (u64, u64);

pub fn key_of(label: &Label) -> Key {
    (label.writer, label.serial)
}

#[derive(Default)]
pub struct Share {
    /// In order, and never overlapping.
    pieces: Vec<Piece>,
    pub bytes: u64,
    /// From the last frame: the share's length and its manifest's.
    end: Option<(u64, u32)>,
    /// Empty until the share is whole.
    pub puts: Puts,
}

impl Share {
    pub fn payload(&self, access: Access) -> Result<Arc<dyn Payload>> {
        Ok(Arc::new(Pieces::new(&self.pieces, access)?))
    }

    /// All its blocks, or one variable's, in its `payload`.
    pub fn blocks(
        &self,
        name: Option<&str>,
        payload: Arc<dyn Payload>,
    ) -> impl Iterator<Item = Block> {
        let mut puts = &self.puts[..];
        if let Some(name) = name {
            puts = &puts[puts.partition_point(|put| put.field.name() < name)..];
            puts = &puts[..puts.partition_point(|put| put.field.name() == name)];
        }
        puts.iter().map(move |PlacedPut { field, region, offset }| Block {
            field: field.clone(),
            region: region.clone(),
            payload: payload.clone(),
            offset: *offset,
        })
    }

    /// Reads the manifest once the share is whole, as `last_added` has made it.
    fn finish(
        &mut self,
        last_added: &Frame,
        length: u64,
        manifests: &mut Manifests,
    ) -> Result<Stamp> {
        let (label, mut joined) = (&last_added.label, Vec::new());
        let values = self.bytes.checked_sub(length).filter(|_| length <= MAX_MANIFEST_BYTES as u64);
        let values = values.ok_or_else(|| error!(Invalid, "a step's manifest is too long"))?;
        let manifest = if label.role == Role::End && label.offset <= values {
            &last_added.body[(values - label.offset) as usize..]
        } else {
            let payload = self.payload(Access::Reopen)?;
            while (joined.len() as u64) < length {
                let at = values + joined.len() as u64;
                let (start, piece) = payload.piece(at, length)?;
                joined.extend_from_slice(&piece[(at - start) as usize..]);
            }
            &joined
        };
        let (stamp, puts) = manifests.read(manifest, label.rank, values)?;
        self.puts = puts;
        Ok(stamp)
    }
}

pub enum Added {
    /// The frame is on disk already.
    Stored,
    Piece,
    /// The frame completes its share, which belongs to this step.
    Whole(Stamp),
}

#[derive(Default)]
pub struct Assembly {
    shares: BTreeMap<Key, Share>,
    /// For each writer, the serials whose frames are no longer needed.
    settled: HashMap<u64, RangeInclusiveSet<u64>>,
    manifests: Manifests,
}

impl Assembly {
    pub fn get(&self, key: Key) -> Option<&Share> {
        self.shares.get(&key)
    }

    /// Forgets these shares, and ignores their frames from now on.
    pub fn settle(&mut self, Serials { writer, first, last }: Serials) {
        if first <= last {
            self.settled.entry(writer).or_default().insert(first..=last);
            let keys: Vec<_> =
                self.shares.range((writer, first)..=(writer, last)).map(|s| *s.0).collect();
            keys.iter().for_each(|key| drop(self.shares.remove(key)));
        }
    }

    /// Notes where a frame that has been added is kept now.
    pub fn relocate(&mut self, label: &Label, kept: Kept) {
        let Some(share) = self.shares.get_mut(&key_of(label)) else { return };
        if let Ok(index) = share.pieces.binary_search_by_key(&label.offset, |piece| piece.offset) {
            share.pieces[index].kept = kept;
        }
    }

    pub fn add(&mut self, frame: &Frame, kept: Kept) -> Result<Added> {
        let (label, key) = (&frame.label, key_of(&frame.label));
        if self.settled.get(&label.writer).is_some_and(|serials| serials.contains(&label.serial)) {
            return Ok(Added::Stored);
        }
        let share = self.shares.entry(key).or_default();
        let (offset, length) = (label.offset, frame.body.len() as u64);
        let index = share.pieces.partition_point(|piece| piece.offset < offset);
        let next = share.pieces.get_mut(index);
        if let Some(twin) = next.filter(|next| (next.offset, next.length) == (offset, length)) {
            return Ok(match (&twin.kept, kept) {
                (Kept::Filed { .. }, Kept::Memory(_)) => Added::Stored,
                (_, kept) => {
                    twin.kept = kept;
                    Added::Piece
                }
            });
        }
        let before =
            index.checked_sub(1).map_or(0, |i| share.pieces[i].offset + share.pieces[i].length);
        let limit = share.pieces.get(index).map(|next| next.offset).or(share.end.map(|end| end.0));
        let ends_early = label.role == Role::End && limit.is_some();
        if length == 0
            || before > offset
            || limit.is_some_and(|l| offset + length > l)
            || ends_early
        {
            fail!(Invalid, "rank {} sent frames that contradict one another", label.rank);
        }
        share.pieces.insert(index, Piece { offset, length, kept });
        share.bytes += length;
        if label.role == Role::End {
            share.end = Some((offset + length, label.manifest));
        }
        match share.end.filter(|end| end.0 == share.bytes) {
            None => Ok(Added::Piece),
            Some((_, manifest)) => {
                let read = share.finish(frame, manifest.into(), &mut self.manifests);
                read.map(Added::Whole).inspect_err(|_| drop(self.shares.remove(&key)))
            }
        }
    }
}

/// What the ranks of a step say together. If one ended a step that another skipped, that step is
/// the previous one, and readers see that it is missing.
pub fn merge_stamps(known: &mut Stamp, other: Stamp, other_is_first_rank: bool) {
    known.previous = known.previous.max(other.previous);
    known.hidden &= other.hidden;
    if known.time.is_nan() || (other_is_first_rank && !other.time.is_nan()) {
        known.time = other.time;
    }
}
