//! What a run holds, without its values, in a form that can be sent as it grows.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Launch, Stamp, Variable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Open,
    /// Every rank has closed, but the run stays open for the next launch.
    Paused,
    Closed,
    Failed,
}

/// What changes about a launch, other than its steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    /// The last step that was ended, once every rank has closed.
    pub last_step: Option<u64>,
    /// When data last arrived, in nanoseconds since 1970.
    pub heard: u64,
    /// A message for each file that cannot be read.
    pub damage: Vec<String>,
    /// The launch's first step, and the last of those that retention has deleted from there on.
    #[serde(default)]
    pub deleted: Option<(u64, u64)>,
}

/// The variables of a step: an index into the launch's variables, and a shape, for each.
pub type Layout = Vec<(u32, Vec<u64>)>;

/// How many variables, layouts and steps of a launch a reader knows.
pub type Counts = [usize; 3];

/// Three lists that only grow, or their tails.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    pub variables: Vec<Arc<Variable>>,
    pub layouts: Vec<Layout>,
    /// Complete steps in the order they were found, each with an index into `layouts`.
    pub steps: Vec<(Stamp, u32)>,
}

impl Contents {
    pub fn counts(&self) -> Counts {
        [self.variables.len(), self.layouts.len(), self.steps.len()]
    }

    pub fn after(&self, [variables, layouts, steps]: Counts) -> Self {
        Self {
            variables: self.variables.get(variables..).unwrap_or_default().to_vec(),
            layouts: self.layouts.get(layouts..).unwrap_or_default().to_vec(),
            steps: self.steps.get(steps..).unwrap_or_default().to_vec(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchUpdate {
    pub name: String,
    /// Left out if the reader has it already.
    pub launch: Option<Launch>,
    pub status: Status,
    pub contents: Contents,
}

/// What a reader knows of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// Names one reading of the folder. Counts from another mean nothing.
    pub epoch: u64,
    pub revision: u64,
    pub launches: BTreeMap<String, Counts>,
}

/// Everything since a [`Cursor`], or since the beginning if the epoch differs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    pub epoch: u64,
    pub revision: u64,
    pub launches: Vec<LaunchUpdate>,
}

/// Where an unfinished launch of some resumable work stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resumption {
    pub launch: String,
    pub started: u64,
    /// No step up to this one is missing.
    pub last_step: Option<u64>,
}
