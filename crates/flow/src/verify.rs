//! Checking every stored byte of a run or a spool, and naming what is damaged.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use fluxline_model::{
    Result, fail,
    frame::{Label, Role},
    timeline::Timeline,
};
use fluxline_store::{block::check_agreement, disk::LazyFile};
use serde::{Deserialize, Serialize};

use crate::{
    assembly::{Added, Assembly, Kept},
    catalog::Catalog,
    frame_file::Scanner,
    spool::Leftover,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub steps: u64,
    pub bytes: u64,
    pub problems: Vec<String>,
}

/// Checks all launches, superseded or not. `progress` gets bytes done and in all.
pub fn verify_run(
    catalog: &Catalog,
    progress: &mut dyn FnMut(u64, u64) -> Result<()>,
) -> Result<Report> {
    let mut timeline: Timeline = catalog.timeline()?;
    if timeline.launches.is_empty() {
        fail!(NotFound, "there is no run or spool here; `fluxline ls` lists runs");
    }
    let mut report = Report::default();
    let fields = timeline
        .launches
        .iter()
        .flat_map(|view| view.steps.values().flat_map(|s| &view.layouts[s.1 as usize]));
    let total = fields.map(|field| field.bytes()).sum();
    for index in 0..timeline.launches.len() {
        let name = timeline.launches[index].launch.name.clone();
        timeline.only = Some(name.clone());
        report.problems.extend(timeline.faults().into_iter().map(|fault| fault.message));
        let view = &timeline.launches[index];
        // The last blocks keep their files open for the next.
        let mut blocks = Vec::new();
        for (&step, &(stamp, layout)) in &view.steps {
            for field in &view.layouts[layout as usize] {
                let mut check = || {
                    blocks =
                        catalog.with_launch(&name, |files| files.blocks(step, field.name()))?;
                    check_agreement(&blocks)?;
                    blocks.iter().try_for_each(|block| block.pour(|_| Ok(())))
                };
                // A live launch may have sealed the step meanwhile.
                if let Err(cause) =
                    check().or_else(|_| catalog.refresh(true).and_then(|()| check()))
                {
                    report
                        .problems
                        .push(format!("launch {name}, step {step}, {:?}: {cause}", field.name()));
                }
                report.bytes += field.bytes();
                progress(report.bytes, total)?;
            }
            report.steps += u64::from(!stamp.hidden);
        }
        let (segments, frames) = catalog
            .with_launch(&name, |files| Ok((files.segments.clone(), files.damaged_frames())))?;
        report.problems.extend(frames);
        report.problems.extend(
            segments.iter().filter_map(|s| s.verify_structure().err()).map(|cause| cause.message),
        );
    }
    Ok(report)
}

/// Checks what writers have left in a spool folder. `None` if it is not one.
pub fn verify_spool(
    folder: &Path,
    progress: &mut dyn FnMut(u64, u64) -> Result<()>,
) -> Result<Option<Report>> {
    let leftovers = Leftover::find(folder);
    let (mut report, total) = (Report::default(), leftovers.iter().map(Leftover::bytes).sum());
    for leftover in &leftovers {
        let (mut assembly, mut steps, mut damaged) =
            (Assembly::default(), BTreeMap::new(), Vec::new());
        for path in leftover.files() {
            let (file, mut scanner) = (Arc::new(LazyFile::new(path)), Scanner::default());
            scanner.scan_all(&file, |frame, position| {
                if matches!(frame.label.role, Role::Data | Role::End)
                    && let Added::Whole(stamp) =
                        assembly.add(&frame, Kept::Filed(file.clone(), position))?
                {
                    steps.insert(frame.label.serial, stamp);
                }
                report.bytes += frame.body.len() as u64;
                progress(report.bytes, total)
            })?;
            damaged.extend(scanner.damage().map(|range| (file.clone(), range.clone())));
        }
        report.steps += steps.len() as u64;
        for (file, range) in damaged {
            let label = crate::frame_file::read_label(&file, range.start);
            let step = label.map_or("its header is lost".to_owned(), |label| {
                name_step(&label, &steps, &assembly)
            });
            let path = file.path.display();
            report.problems.push(format!(
                "bytes {} to {} of {path} fail their checksum: {step}",
                range.start, range.end
            ));
        }
    }
    Ok((!leftovers.is_empty()).then_some(report))
}

/// A damaged share's manifest may be gone with it, but its neighbours tell which step it is.
fn name_step(
    label: &Label,
    whole: &BTreeMap<u64, fluxline_model::Stamp>,
    assembly: &Assembly,
) -> String {
    let next = whole.get(&(label.serial + 1)).and_then(|next| next.previous);
    let before = whole.range(..label.serial).next_back();
    let step = match (next, before) {
        (Some(number), _) => format!("step {number}"),
        (None, Some((serial, stamp))) => {
            format!("the step {} after step {}", label.serial - serial, stamp.number)
        }
        (None, None) => format!("step number {} of its writer, counted from 0", label.serial),
    };
    let neighbour = assembly
        .keys()
        .find(|key| key.1.abs_diff(label.serial) == 1)
        .and_then(|key| assembly.get(key));
    let names: Vec<_> =
        neighbour.iter().flat_map(|share| &share.puts).map(|put| put.field.name()).collect();
    let like = if names.is_empty() {
        String::new()
    } else {
        format!(" (the step beside it holds {names:?})")
    };
    format!("all of {step} from rank {} is lost{like}", label.rank)
}
