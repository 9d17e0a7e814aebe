//! Checking every stored byte of a run or a spool, and naming what is damaged.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use fluxline_model::{
    Kind, Result, Stamp, fail,
    frame::{Label, Role},
    timeline::Timeline,
};
use fluxline_store::{block::Block, disk::LazyFile};
use serde::{Deserialize, Serialize};

use crate::{
    assembly::{Added, Assembly, Key, key_of},
    catalog::Catalog,
    frame_file::{Scanner, read_label},
    pieces::Kept,
    spool::Leftover,
};

/// Bytes between two reports of progress.
const AT_ONCE: u64 = 16 << 20;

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
        let steps: Vec<_> = view.steps.values().collect();
        for alike in steps.chunk_by(|a, b| a.1 == b.1) {
            let numbers: Vec<_> = alike.iter().map(|step| step.0.number).collect();
            for field in &view.layouts[alike[0].1 as usize] {
                let mut checked = 0;
                while checked < numbers.len() {
                    let (some, before) = (&numbers[checked..], checked);
                    let some =
                        &some[..some.len().min((AT_ONCE / field.bytes().max(1)).max(1) as usize)];
                    let check = |_, blocks: &[Block]| {
                        for block in blocks {
                            block.payload.summaries(block.offset)?;
                            block.pour(|_| Ok(()))?;
                        }
                        checked += 1;
                        Ok(())
                    };
                    if let Err(cause) = catalog.with_blocks((&name, field.name()), some, check) {
                        report.problems.push(format!("launch {name}, {cause}"));
                        checked += 1;
                    }
                    report.bytes += field.bytes() * (checked - before) as u64;
                    progress(report.bytes, total)?;
                }
            }
        }
        report.steps += steps.iter().filter(|step| !step.0.hidden).count() as u64;
        let (segments, frames) = catalog
            .with_launch(&name, |files| Ok((files.segments.clone(), files.frame_files())))?;
        // Their steps are counted above.
        let mut spooled = Report::default();
        verify_frames(frames, &mut spooled, &mut |_| progress(report.bytes, total))?;
        report.problems.extend(spooled.problems);
        report.problems.extend(
            segments.iter().filter_map(|s| s.1.verify_structure().err()).map(|cause| cause.message),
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
        verify_frames(leftover.files(), &mut report, &mut |done| progress(done, total))?;
    }
    Ok((!leftovers.is_empty()).then_some(report))
}

/// Checks files of frames that belong together.
fn verify_frames(
    paths: Vec<PathBuf>,
    report: &mut Report,
    progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let (mut assembly, mut whole, mut damaged) = (Assembly::default(), BTreeMap::new(), Vec::new());
    for path in paths {
        let (file, mut scanner) = (Arc::new(LazyFile::new(path)), Scanner::default());
        let scanned = scanner.scan_all(&file, |frame, position| {
            if matches!(frame.label.role, Role::Data | Role::End)
                && let Added::Whole(stamp) =
                    assembly.add(&frame, Kept::filed(&frame, &file, position))?
            {
                whole.insert(key_of(&frame.label), stamp);
            }
            report.bytes += frame.body.len() as u64;
            progress(report.bytes)
        });
        // A live spool may be delivered and deleted meanwhile.
        scanned.or_else(|cause| if cause.kind == Kind::NotFound { Ok(()) } else { Err(cause) })?;
        damaged.extend(scanner.damage().map(|range| (file.clone(), range.clone())));
    }
    report.steps += whole.len() as u64;
    for (file, Range { start, end }) in damaged {
        let loss = match read_label(&file, start) {
            Some(label) if whole.contains_key(&key_of(&label)) => {
                "another copy is sound".to_owned()
            }
            Some(label) if matches!(label.role, Role::Data | Role::End) => {
                name_step(&label, &whole, &assembly)
            }
            Some(label) => format!("rank {}'s opening or closing is lost", label.rank),
            None => "a frame's header is lost, and its step with it".to_owned(),
        };
        let path = file.path.display();
        report
            .problems
            .push(format!("bytes {start} to {end} of {path} fail their checksum: {loss}"));
    }
    Ok(())
}

/// A damaged share's manifest may be gone with it, but its neighbours tell which step it is.
fn name_step(label: &Label, whole: &BTreeMap<Key, Stamp>, assembly: &Assembly) -> String {
    let (writer, serial) = key_of(label);
    let next = whole.get_key_value(&(writer, serial + 1));
    let before = whole.range((writer, 0)..(writer, serial)).next_back();
    let step = match (next.and_then(|next| next.1.previous), before) {
        (Some(number), _) => format!("step {number}"),
        (None, Some((key, stamp))) => {
            format!("the step {} after step {}", serial - key.1, stamp.number)
        }
        (None, None) => format!("its writer's step {serial}, counted from 0,"),
    };
    let beside = next.or(before).and_then(|(&key, _)| assembly.get(key));
    let names: Vec<_> =
        beside.iter().flat_map(|share| &*share.puts).map(|put| put.field.name()).collect();
    let like = if names.is_empty() {
        String::new()
    } else {
        format!(" (the step beside it holds {names:?})")
    };
    format!("all of {step} from rank {} is lost{like}", label.rank)
}
