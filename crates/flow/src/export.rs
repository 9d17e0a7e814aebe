//! Writing a run as one file, laid out as a segment: its launches joined and its blocks whole.

use std::{collections::HashSet, path::Path};

use fluxline_model::{
    Result, Stamp, fail,
    selection::{Slice, whole},
    timeline::{Located, Timeline},
};
use fluxline_store::{
    plan::{Entry, Outline, Plan},
    write::{Contents, write_file},
};

use crate::reader::Reader;

/// Large enough to hide a long link's round trip.
const BYTES_AT_ONCE: u64 = 32 << 20;

/// Returns the number of steps. `progress` gets bytes done and in all.
pub fn export(
    reader: &Reader,
    path: &Path,
    progress: &mut dyn FnMut(u64, u64) -> Result<()>,
) -> Result<usize> {
    let timeline = &reader.timeline;
    let (steps, origins) = outline(timeline);
    let Some(newest) = timeline.newest().filter(|_| !steps.is_empty()) else {
        fail!(NotFound, "{} has no complete step yet", reader.source.target);
    };
    let (mut done, total) =
        (0, steps.iter().flat_map(|step| &step.entries).map(Entry::bytes).sum());
    let contents =
        Contents { launch: &timeline.launches[newest].launch, shares: Vec::new(), steps: &steps };
    write_file(path, contents, &mut Plan::default(), |array, sink| {
        let field = &array.entry.field;
        let origins: Vec<_> =
            array.sources.iter().map(|&(step, entry)| origins[step][entry]).collect();
        for of_launch in origins.chunk_by(|a, b| a.0 == b.0) {
            let slice = Slice {
                launch: timeline.launches[of_launch[0].0].launch.name.clone(),
                variable: field.name().to_owned(),
                dtype: field.variable.dtype,
                shape: field.shape.clone(),
                steps: of_launch.iter().map(|origin| origin.1).collect(),
                axes: whole(&field.shape),
            };
            for part in slice.parts(BYTES_AT_ONCE) {
                let mut bytes = vec![0; part.bytes() as usize];
                reader.source.read(part, &mut bytes)?;
                done += bytes.len() as u64;
                sink(bytes.into())?;
                progress(done, total)?;
            }
        }
        Ok(())
    })?;
    Ok(timeline.steps().count())
}

/// The file's steps and, for each of their entries, the launch and step to read it from.
fn outline(timeline: &Timeline) -> (Vec<Outline>, Vec<Vec<(usize, u64)>>) {
    let (mut steps, mut origins) = (Vec::new(), Vec::new());
    let mut written = HashSet::new();
    let mut add = |stamp: Stamp, mut fields: Vec<Located>| {
        fields.retain(|at| {
            !at.field.variable.is_static
                || written.insert((at.launch, at.step, at.field.name().to_owned()))
        });
        if !stamp.hidden || !fields.is_empty() {
            origins.push(fields.iter().map(|at| (at.launch, at.step)).collect());
            let entries =
                fields.into_iter().map(|at| Entry { field: at.field, part: None }).collect();
            steps.push(Outline { stamp, entries });
        }
    };
    let (mut previous, mut previous_launch) = (None, None);
    for (launch, stamp, layout) in timeline.steps() {
        // A launch's first step brings in the static variables that earlier launches put.
        let fields = if previous_launch.replace(launch) == Some(launch) {
            let own = timeline.launches[launch].layouts[layout as usize].iter();
            own.map(|field| Located { launch, step: stamp.number, field: field.clone() }).collect()
        } else {
            timeline.fields(launch, stamp.number)
        };
        add(Stamp { previous: previous.replace(stamp.number), ..stamp }, fields);
    }
    let number = previous.map_or(0, |last| last + 1);
    add(
        Stamp { number, time: f64::NAN, previous, hidden: true },
        timeline.final_statics().into_values().collect(),
    );
    (steps, origins)
}
