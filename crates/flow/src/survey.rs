//! Finding the runs below a folder.

use std::path::Path;

use fluxline_model::{OnPath, Result, listing::State, names::MAX_PARTS};
use fluxline_store::naming::SegmentName;
use serde::{Deserialize, Serialize};

use crate::{catalog::Catalog, folder::Folder, roster::ROSTER_ENDING};

#[derive(Serialize, Deserialize)]
pub struct RunSummary {
    /// Relative to the folder surveyed.
    pub path: String,
    pub state: State,
    pub launches: usize,
    pub steps: usize,
    pub bytes: u64,
    /// Nanoseconds since 1970.
    pub heard: u64,
    pub problem: Option<String>,
}

/// Whether a folder with these names in it is a launch's.
pub(crate) fn is_launch(names: &[String]) -> bool {
    names.iter().any(|name| name.ends_with(ROSTER_ENDING) || SegmentName::parse(name).is_some())
}

/// Calls `found` with each launch's folder at or below `folder`, and the names in it.
pub fn find_launches(
    folder: &Path,
    boundary: Option<&Path>,
    found: &mut dyn FnMut(&Path, &[String]),
) {
    fn walk(
        folder: &Path,
        boundary: Option<&Path>,
        depth: usize,
        found: &mut dyn FnMut(&Path, &[String]),
    ) {
        // A folder that cannot be listed holds nothing for this user.
        let names =
            Folder::new(folder.to_owned(), boundary).list(true).ok().flatten().unwrap_or_default();
        if is_launch(&names) {
            return found(folder, &names);
        }
        for path in names.iter().map(|name| folder.join(name)).filter(|_| depth <= MAX_PARTS) {
            // Links could lead in circles.
            if path.symlink_metadata().is_ok_and(|about| about.is_dir()) {
                walk(&path, boundary, depth + 1, found);
            }
        }
    }
    walk(folder, boundary, 0, found);
}

pub fn survey(folder: &Path, boundary: Option<&Path>) -> Result<Vec<RunSummary>> {
    std::fs::read_dir(folder).on("list", folder)?;
    let mut runs = std::collections::BTreeSet::new();
    find_launches(folder, boundary, &mut |launch, _| {
        runs.extend(launch.parent().filter(|run| run.starts_with(folder)).map(Path::to_owned));
    });
    let summarise = |run: std::path::PathBuf| {
        let path = run.strip_prefix(folder).unwrap_or(&run).to_string_lossy().into_owned();
        let (timeline, unreadable) = match Catalog::new(run, boundary).timeline() {
            Ok(timeline) => (timeline, None),
            Err(cause) => (Default::default(), Some(cause)),
        };
        let size = |launch: usize, layout: u32| -> u64 {
            timeline.launches[launch].layouts[layout as usize]
                .iter()
                .map(|field| field.bytes())
                .sum()
        };
        RunSummary {
            path,
            state: timeline.state(),
            launches: timeline.launches.len(),
            steps: timeline.steps().count(),
            bytes: timeline.steps().map(|(launch, _, layout)| size(launch, layout)).sum(),
            heard: timeline.launches.iter().map(|view| view.status.heard).max().unwrap_or(0),
            problem: unreadable.or(timeline.faults().pop()).map(|fault| fault.message),
        }
    };
    Ok(runs.into_iter().map(summarise).collect())
}
