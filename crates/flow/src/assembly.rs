//! Putting frames, in any order and any number of times, back together as shares.
//!
//! A share is one rank's bytes of one step: the values of its puts, then their manifest.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    sync::Arc,
};

use bytes::Bytes;
use fluxline_model::{
    Field, Manifest, Placement, Result, Stamp, Variable, error, fail,
    frame::{Frame, Label, Role},
    launch::{MAX_MANIFEST_BYTES, MAX_STEP},
    record,
};
use fluxline_store::{
    block::{Block, Payload, Region},
    disk::LazyFile,
    index::Serials,
};
use rangemap::RangeInclusiveSet;

use crate::frame_file::read_frame;

/// A share's writer and serial.
pub type Key = (u64, u64);

pub fn key_of(label: &Label) -> Key {
    (label.writer, label.serial)
}

/// Where a frame's body is kept.
#[derive(Clone)]
pub enum Kept {
    Memory(Bytes),
    Filed(Arc<LazyFile>, u64),
}

#[derive(Clone)]
struct Piece {
    offset: u64,
    length: u64,
    kept: Kept,
}

pub struct PlacedPut {
    pub field: Field,
    pub region: Region,
    offset: u64,
}

#[derive(Default)]
pub struct Share {
    /// In order, and never overlapping.
    pieces: Vec<Piece>,
    pub bytes: u64,
    /// From the last frame: the share's length and its manifest's.
    end: Option<(u64, u32)>,
    /// Empty until the share is whole. Sorted by name, then in the order they were put.
    pub puts: Vec<PlacedPut>,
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
    /// Decoded once, not at each step.
    variables: HashMap<Bytes, Arc<Variable>>,
    variable_bytes: usize,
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
                (Kept::Filed(..), Kept::Memory(_)) => Added::Stored,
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
            Some((total, manifest)) => {
                let read = self.read_manifest(frame, total, manifest.into());
                read.map(Added::Whole).inspect_err(|_| drop(self.shares.remove(&key)))
            }
        }
    }

    fn read_manifest(&mut self, last_added: &Frame, total: u64, length: u64) -> Result<Stamp> {
        let (label, key) = (&last_added.label, key_of(&last_added.label));
        let values = total.checked_sub(length).filter(|_| length <= MAX_MANIFEST_BYTES as u64);
        let values = values.ok_or_else(|| error!(Invalid, "a step's manifest is too long"))?;
        let Manifest { stamp, puts } = if label.role == Role::End && label.offset <= values {
            record::decode(&last_added.body[(values - label.offset) as usize..], "manifest")?
        } else {
            let (payload, mut bytes) = (self.payload(key, true)?, Vec::new());
            while (bytes.len() as u64) < length {
                let at = values + bytes.len() as u64;
                let (start, piece) = payload.piece(at)?;
                bytes.extend_from_slice(&piece[(at - start) as usize..]);
            }
            record::decode(&bytes, "manifest")?
        };
        if stamp.number > MAX_STEP || stamp.previous >= Some(stamp.number) {
            fail!(Invalid, "step {} is out of order or past the limit", stamp.number);
        }
        let mut placed = Vec::with_capacity(puts.len());
        for put in puts {
            let variable = self.variable(put.variable)?;
            put.placement.validate(&put.count)?;
            let appended = put.placement == Placement::Append;
            let (shape, start) = match put.placement {
                Placement::Within { shape, start } => (shape, start),
                _ => (put.count.clone(), vec![0; put.count.len()]),
            };
            variable.validate_shape(&shape)?;
            if variable.dtype.bytes(&put.count)?.saturating_add(put.offset) > values {
                fail!(Invalid, "the values of {:?} lie outside their step", variable.name);
            }
            let region = Region { rank: label.rank, start, count: put.count, appended };
            placed.push(PlacedPut { field: Field { variable, shape }, region, offset: put.offset });
        }
        placed.sort_by(|a, b| a.field.name().cmp(b.field.name()));
        self.shares.entry(key).or_default().puts = placed;
        Ok(stamp)
    }

    fn variable(&mut self, encoded: Bytes) -> Result<Arc<Variable>> {
        if let Some(known) = self.variables.get(&encoded) {
            return Ok(known.clone());
        }
        let variable: Arc<Variable> = record::decode(&encoded, "variable")?;
        variable.validate()?;
        // Attributes may change at every step.
        self.variable_bytes += encoded.len();
        if self.variable_bytes > 8 << 20 {
            (self.variables, self.variable_bytes) = Default::default();
        }
        self.variables.insert(encoded, variable.clone());
        Ok(variable)
    }

    fn payload(&self, key: Key, held: bool) -> Result<Arc<Pieces>> {
        let pieces = self.get(key).map(|share| share.pieces.clone()).unwrap_or_default();
        let opened = pieces.iter().filter_map(|piece| match &piece.kept {
            Kept::Filed(name, _) if held => Some(name.open()),
            _ => None,
        });
        let _opened = opened.collect::<Result<_>>()?;
        Ok(Arc::new(Pieces { pieces, _opened }))
    }

    /// The blocks of a whole share: all of them, or one variable's. If `held`, they keep their
    /// files open.
    pub fn blocks(&self, key: Key, name: Option<&str>, held: bool) -> Result<Vec<Block>> {
        let mut puts = self.get(key).map_or(&[][..], |share| &share.puts);
        if let Some(name) = name {
            puts = &puts[puts.partition_point(|put| put.field.name() < name)..];
            puts = &puts[..puts.partition_point(|put| put.field.name() == name)];
        }
        let payload = self.payload(key, held)?;
        let block = |put: &PlacedPut| Block {
            field: put.field.clone(),
            region: put.region.clone(),
            payload: payload.clone(),
            offset: put.offset,
        };
        Ok(puts.iter().map(block).collect())
    }
}

/// A whole share's bytes.
struct Pieces {
    pieces: Vec<Piece>,
    /// Keeps the files readable even if they are deleted meanwhile.
    _opened: Vec<Arc<File>>,
}

impl Payload for Pieces {
    fn piece(&self, offset: u64) -> Result<(u64, Bytes)> {
        let piece = &self.pieces[self.pieces.partition_point(|piece| piece.offset <= offset) - 1];
        let body = match &piece.kept {
            Kept::Memory(body) => body.clone(),
            Kept::Filed(name, at) => read_frame(&*name.open()?, &name.path, *at)?.body,
        };
        if body.len() as u64 != piece.length {
            fail!(Damaged, "a spool has changed while it was being read");
        }
        Ok((piece.offset, body))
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
