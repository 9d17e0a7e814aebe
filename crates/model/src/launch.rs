//! What writers say about a launch and its steps: the bodies of frames.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Attrs, Result, fail, names, record, variable::validate_attrs};

pub const MAX_RANKS: u32 = 1 << 24;
/// Step numbers are stored as 64-bit signed integers, and the one after the last must fit too.
pub const MAX_STEP: u64 = i64::MAX as u64 - 1;
pub const MAX_MANIFEST_BYTES: usize = 1 << 26;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub name: String,
    /// Nanoseconds since 1970. Rank 0's orders the launches of a run.
    pub started: u64,
    pub ranks: u32,
    pub attrs: Attrs,
    /// Names the work, if a later writer of the same work may continue this launch.
    pub resume: Option<String>,
    /// How many of the run's last steps to keep. Older ones of such launches are deleted.
    #[serde(default)]
    pub keep: Option<u32>,
    /// Whether several writers at once write whole steps of it, in any order.
    #[serde(default)]
    pub shared: bool,
}

/// A writer's first frame: it claims one rank of a launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub launch: Launch,
    pub rank: u32,
    /// Tells this writer from any other that claims the same rank.
    pub writer: u64,
    /// Bytes that the writer can have unacknowledged before it must spool or wait.
    pub window: u64,
}

impl Opening {
    pub fn validate(&self) -> Result<()> {
        let ranks = self.launch.ranks;
        if self.rank >= ranks || ranks > MAX_RANKS {
            fail!(Invalid, "rank {} of {ranks}: need 0 <= rank < ranks <= {MAX_RANKS}", self.rank);
        }
        let Launch { keep, shared, resume, .. } = &self.launch;
        if *keep == Some(0) {
            fail!(Invalid, "keep is 1 or more steps");
        } else if *shared && (ranks > 1 || keep.is_some() || resume.is_none()) {
            fail!(Invalid, "a shared launch needs resume=, and has neither ranks nor keep");
        }
        names::validate_part(&self.launch.name).map_err(|cause| cause.about("launch"))?;
        validate_attrs(&self.launch.attrs)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Finished,
    /// The run stays open for the next launch.
    Paused,
    Failed,
}

/// A writer's last frame, sent once all the others are acknowledged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    pub outcome: Outcome,
    pub last_step: Option<u64>,
    /// Whether only this writer is done with a shared launch.
    #[serde(default)]
    pub leaves: bool,
    /// Nanoseconds since 1970. A writer that starts later opens a shared launch again.
    #[serde(default)]
    pub at: u64,
}

/// What all ranks agree on about a step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StampTuple", into = "StampTuple")]
pub struct Stamp {
    pub number: u64,
    /// NaN if the program gave none.
    pub time: f64,
    /// The launch's step before this one. It lets readers see gaps.
    pub previous: Option<u64>,
    /// Only carries static variables put after the last step: readers do not list it.
    pub hidden: bool,
}

type StampTuple = (u64, f64, Option<u64>, bool);

impl From<StampTuple> for Stamp {
    fn from((number, time, previous, hidden): StampTuple) -> Self {
        Self { number, time, previous, hidden }
    }
}

impl From<Stamp> for StampTuple {
    fn from(stamp: Stamp) -> Self {
        (stamp.number, stamp.time, stamp.previous, stamp.hidden)
    }
}

/// Where a block lies in its variable's global array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    Whole,
    Within {
        shape: Vec<u64>,
        start: Vec<u64>,
    },
    /// Along the first axis, after the blocks of lower ranks and this rank's earlier ones.
    Append,
}

impl Placement {
    pub fn validate(&self, count: &[u64]) -> Result<()> {
        if *self == Self::Append && count.is_empty() {
            fail!(Invalid, "a scalar has no axis to append along; put an array of length 1");
        }
        let Self::Within { shape, start } = self else { return Ok(()) };
        let fits = |axis: usize| start[axis].saturating_add(count[axis]) <= shape[axis];
        if shape.len() != count.len() || start.len() != count.len() || !(0..count.len()).all(fits) {
            fail!(Invalid, "a block of {count:?} at start {start:?} does not fit shape {shape:?}");
        }
        Ok(())
    }
}

/// One `put`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Put {
    /// An encoded [`crate::Variable`]. It rarely changes, so neither end re-reads it each step.
    pub variable: Bytes,
    pub count: Vec<u64>,
    pub placement: Placement,
    /// Where the values, in C order, begin in the share.
    pub offset: u64,
}

/// A [`Put`] in its encoded form, for any offset.
pub struct EncodedPut(Vec<u8>);

impl EncodedPut {
    pub fn new(variable: Bytes, count: Vec<u64>, placement: Placement) -> Result<Self> {
        let mut bytes = Vec::new();
        // The largest offset takes the widest form, which ends the record with its eight bytes.
        record::encode_compact(&Put { variable, count, placement, offset: u64::MAX }, &mut bytes)?;
        bytes.truncate(bytes.len() - 8);
        Ok(Self(bytes))
    }
}

/// Encodes a [`Manifest`] put by put, so that one like the last step's costs only a copy.
#[derive(Default)]
pub struct ManifestWriter {
    puts: Vec<u8>,
    count: u32,
}

impl ManifestWriter {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn has_room(&self, put: &EncodedPut) -> bool {
        self.puts.len() + put.0.len() + 64 <= MAX_MANIFEST_BYTES
    }

    #[inline]
    pub fn add(&mut self, put: &EncodedPut, offset: u64) {
        self.puts.extend_from_slice(&put.0);
        self.puts.extend_from_slice(&offset.to_be_bytes());
        self.count += 1;
    }

    /// The manifest, in two pieces.
    pub fn encode(&self, stamp: Stamp) -> Result<(Vec<u8>, &[u8])> {
        /// MessagePack's marker of an array with a 32-bit length.
        const LONG_ARRAY: u8 = 0xdd;
        let mut head = Vec::with_capacity(48);
        record::encode_compact(&Manifest { stamp, puts: Vec::new() }, &mut head)?;
        head.pop();
        head.extend([LONG_ARRAY].into_iter().chain(self.count.to_be_bytes()));
        Ok((head, &self.puts))
    }

    pub fn clear(&mut self) {
        self.puts.clear();
        self.count = 0;
    }
}

/// The tail of a share, which is one rank's bytes of one step. It says what the rest holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub stamp: Stamp,
    pub puts: Vec<Put>,
}

impl Manifest {
    /// An encoded manifest's stamp, and its puts still encoded: most steps repeat those.
    pub fn split(bytes: &[u8]) -> Option<(Stamp, &[u8])> {
        /// MessagePack's marker of an array of two.
        const PAIR: u8 = 0x92;
        let mut rest = bytes.strip_prefix(&[PAIR])?;
        Some((rmp_serde::from_read(&mut rest).ok()?, rest))
    }
}
