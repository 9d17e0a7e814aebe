//! The names of segment files, and of what lies inside them.

use std::{fmt, ops::RangeInclusive};

/// Whose files these are, among those in a launch's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Of all its ranks.
    Whole,
    Rank(u32),
    /// Of several ranks, of which this is the lowest.
    Node(u32),
    /// Of one of a shared launch's writers.
    Worker(u64),
}

impl Part {
    /// Reads what [`fmt::Display`] writes.
    pub fn parse(stem: &str) -> Option<Self> {
        match stem.split_once('-') {
            Some(("rank", rank)) => rank.parse().ok().map(Self::Rank),
            Some(("node", rank)) => rank.parse().ok().map(Self::Node),
            Some(("worker", id)) => u64::from_str_radix(id, 16).ok().map(Self::Worker),
            _ => (stem == "launch").then_some(Self::Whole),
        }
    }

    /// Its lowest rank, unless it holds whole steps.
    pub fn rank(self) -> Option<u32> {
        match self {
            Self::Rank(rank) | Self::Node(rank) => Some(rank),
            Self::Whole | Self::Worker(_) => None,
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => f.write_str("launch"),
            Self::Rank(rank) => write!(f, "rank-{rank}"),
            Self::Node(rank) => write!(f, "node-{rank}"),
            Self::Worker(id) => write!(f, "worker-{id:016x}"),
        }
    }
}

/// What a segment's file name states.
#[derive(Clone, Debug, PartialEq)]
pub struct SegmentName {
    pub steps: RangeInclusive<u64>,
    pub part: Part,
    /// Whether it holds only the static variables of steps that have been deleted.
    pub remnant: bool,
}

impl SegmentName {
    pub fn parse(name: &str) -> Option<Self> {
        let (kind, name) = name.strip_suffix(".h5")?.split_once('-')?;
        let (steps, part) = match name.split_once('.') {
            Some((steps, stem)) => (steps, Part::parse(stem)?),
            None => (name, Part::Whole),
        };
        let (first, last) = steps.split_once('-')?;
        let steps = first.parse().ok()?..=last.parse().ok()?;
        ["steps", "static"].contains(&kind).then_some(Self {
            steps,
            part,
            remnant: kind == "static",
        })
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.remnant { "static" } else { "steps" };
        write!(f, "{kind}-{:010}-{:010}", self.steps.start(), self.steps.end())?;
        if self.part == Part::Whole { f.write_str(".h5") } else { write!(f, ".{}.h5", self.part) }
    }
}

/// The name of the empty file which says that these steps of a launch were deleted on request.
pub fn deletion_name((first, last): (u64, u64)) -> String {
    format!("deleted-{first:010}-{last:010}")
}

pub fn parse_deletion(name: &str) -> Option<(u64, u64)> {
    let (first, last) = name.strip_prefix("deleted-")?.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}

pub const OWN_GROUP: &str = "_fluxline";
pub const GROUP_PREFIX: &str = "from_step_";
/// What a segment's groups use for themselves. HDF5 reads `.` as the group itself.
pub const OWN_NAMES: [&str; 4] = ["step", "time", OWN_GROUP, "."];
const OWN_ATTRIBUTES: [&str; 10] = [
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "coordinates",
    "_Encoding",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_NCProperties",
    "_nc3_strict",
];

pub fn without_slashes(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}

/// A trailing underscore moves a name out of the way. Names that have some get one more, so that
/// no two meet.
fn avoiding(name: String, reserved: impl Fn(&str) -> bool) -> String {
    if reserved(name.trim_end_matches('_')) { name + "_" } else { name }
}

pub fn dataset_name(name: &str) -> String {
    avoiding(without_slashes(name), |stem| {
        OWN_NAMES.contains(&stem) || stem.starts_with(GROUP_PREFIX)
    })
}

pub fn attribute_name(name: &str) -> String {
    avoiding(name.to_owned(), |stem| {
        OWN_ATTRIBUTES.contains(&stem) || stem.starts_with("fluxline_")
    })
}
