//! The names of segment files, and of what lies inside them.

use std::ops::RangeInclusive;

/// What a segment's file name states.
#[derive(Clone, Debug, PartialEq)]
pub struct SegmentName {
    pub steps: RangeInclusive<u64>,
    /// Set for a part: one rank's share of its steps.
    pub rank: Option<u32>,
}

impl SegmentName {
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.strip_prefix("steps-")?.strip_suffix(".h5")?;
        let (steps, rank) = match name.split_once(".rank-") {
            Some((steps, rank)) => (steps, Some(rank.parse().ok()?)),
            None => (name, None),
        };
        let (first, last) = steps.split_once('-')?;
        Some(Self { steps: first.parse().ok()?..=last.parse().ok()?, rank })
    }
}

impl std::fmt::Display for SegmentName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "steps-{:010}-{:010}", self.steps.start(), self.steps.end())?;
        self.rank.map_or(Ok(()), |rank| write!(f, ".rank-{rank}"))?;
        f.write_str(".h5")
    }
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
