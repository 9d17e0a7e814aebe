//! Deleting a run's old steps, for launches that asked to keep only the last few.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use fluxline_model::{
    Kind, OnPath, Result, Stamp, record,
    timeline::{Span, Timeline},
};
use fluxline_store::{
    disk::sync_folder,
    finishing::Finisher,
    naming::{SegmentName, deletion_name, parse_deletion},
    plan::Plan,
    seal::{Blocks, Destination, WholeStep, seal},
    segment::Segment,
};

use crate::catalog::Catalog;

/// Several processes may apply it at once: each action is harmless when repeated.
pub struct Retention {
    run: PathBuf,
    launch: String,
    keep: usize,
    catalog: Catalog,
}

impl Retention {
    pub fn new(launch_folder: &Path, keep: u32) -> Option<Self> {
        let (run, launch) =
            (launch_folder.parent()?.to_owned(), launch_folder.file_name()?.to_str()?.to_owned());
        let catalog = Catalog::new(run.clone(), run.canonicalize().ok().as_deref());
        Some(Self { run, launch, keep: keep as usize, catalog })
    }

    /// Returns the newest of the launch's steps that lies wholly in segments.
    pub fn apply(&self) -> Result<Option<u64>> {
        let mut timeline = self.catalog.timeline()?;
        let Some(own) = timeline.launches.iter().position(|view| view.launch.name == self.launch)
        else {
            return Ok(None);
        };
        // What a spool shows may not be synced yet, and a segment gets its name only when it is.
        let is_sealed = |&(launch, stamp, _): &(usize, Stamp, u32)| {
            let name = &timeline.launches[launch].launch.name;
            launch <= own
                && self.catalog.with_launch(name, |files| Ok(files.is_sealed(stamp.number)))
                    == Ok(true)
        };
        let kept: Vec<_> = timeline.steps().rev().filter(is_sealed).take(self.keep).collect();
        let newest = kept.first().filter(|step| step.0 == own).map(|step| step.1.number);
        let Some(oldest) =
            kept.get(self.keep - 1).map(|step| step.1.number).filter(|_| newest.is_some())
        else {
            return Ok(newest);
        };
        for launch in kept.iter().map(|step| step.0).collect::<HashSet<_>>() {
            sync_folder(&self.run.join(&timeline.launches[launch].launch.name))?;
        }
        let mut spans = timeline.spans();
        spans.retain(|span| {
            span.launch <= own && timeline.launches[span.launch].launch.keep.is_some()
        });
        for span in &spans {
            let view = &mut timeline.launches[span.launch];
            let last = view.listed(span.from..span.until.min(oldest).max(span.from)).next_back();
            if let (Some(first), Some((last, _))) = (view.first_step(), last) {
                mark(&self.run.join(&view.launch.name), (first, last.number))?;
                view.status.deleted = Some((first, last.number));
            }
        }
        let needed = needed_statics(&timeline);
        spans.iter().try_for_each(|span| self.sweep(&timeline, span, &needed))?;
        Ok(newest)
    }

    /// Removes the segments that hold only deleted steps.
    fn sweep(
        &self,
        timeline: &Timeline,
        span: &Span,
        needed: &HashSet<(usize, u64)>,
    ) -> Result<()> {
        let view = &timeline.launches[span.launch];
        let segments =
            self.catalog.with_launch(&view.launch.name, |files| Ok(files.segments.clone()))?;
        for (name, segment) in segments.iter().filter(|(name, _)| *name.steps.end() < view.floor())
        {
            let is_needed = |stamp: &Stamp| needed.contains(&(span.launch, stamp.number));
            let any_needed = segment.index.steps.iter().any(is_needed);
            if any_needed && name.remnant {
                continue;
            }
            match any_needed.then(|| save_statics(name, &segment.file.path, is_needed)) {
                // Another process has come first.
                Some(Err(cause)) if cause.kind == Kind::NotFound => continue,
                Some(Err(cause)) if cause.kind != Kind::Conflict => return Err(cause),
                _ => remove(&segment.file.path)?,
            }
        }
        Ok(())
    }
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.on("remove", path),
    }
}

/// Tells readers, before any file goes, that these steps are not lost.
fn mark(folder: &Path, deleted: (u64, u64)) -> Result<()> {
    let path = folder.join(deletion_name(deleted));
    File::options().append(true).create(true).open(&path).on("create", &path)?;
    sync_folder(folder)?;
    for entry in fs::read_dir(folder).on("list", folder)?.flatten() {
        if entry.file_name().to_str().and_then(parse_deletion).is_some_and(|old| old.1 < deleted.1)
        {
            remove(&entry.path())?;
        }
    }
    Ok(())
}

/// The launches and steps that put a static variable which holds at some step that is left,
/// superseded or not.
fn needed_statics(timeline: &Timeline) -> HashSet<(usize, u64)> {
    let firsts = timeline.launches.iter().enumerate().filter_map(|(launch, view)| {
        Some(timeline.statics(launch, view.listed(0..u64::MAX).next()?.0.number))
    });
    let in_force =
        firsts.chain([timeline.final_statics()]).flat_map(|statics| statics.into_values());
    in_force.map(|at| (at.launch, at.step)).collect()
}

/// Copies the static variables of some of a segment's steps into a file of their own. A part that
/// has none makes one too, as a step counts only with all its ranks.
fn save_statics(name: &SegmentName, path: &Path, is_needed: impl Fn(&Stamp) -> bool) -> Result<()> {
    let (segment, mut steps) = (Arc::new(Segment::open(path)?), Vec::new());
    for (position, stamp) in (0..).zip(&segment.index.steps).filter(|(_, stamp)| is_needed(stamp)) {
        let statics = segment.entries(position).filter(|entry| entry.is_static());
        let mut blocks = Vec::new();
        for variable in statics.map(|entry| entry.field.name()).collect::<HashSet<_>>() {
            blocks.append(&mut segment.blocks(position, variable, true)?);
        }
        blocks.iter_mut().for_each(|block| block.ascribe(name.part));
        steps.push(WholeStep {
            stamp: Stamp { hidden: true, ..*stamp },
            blocks: Blocks::New(blocks),
            shares: Vec::new(),
        });
    }
    let to = Destination {
        folder: path.parent().unwrap_or(path),
        launch: &segment.index.launch,
        part: name.part,
        ranks: &segment.index.ranks,
        rate: None,
        remnant: true,
    };
    let plan: Plan = record::decode(&segment.index.plan, "plan")?;
    let mut finisher = Finisher::default();
    seal(&to, &mut plan.for_remnant(), steps, &mut finisher).and_then(|_| finisher.wait())
}
