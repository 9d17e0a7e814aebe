//! Reading a run's folder: its launches, what is new in them, and slices of their values.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use fluxline_model::{
    Field, Kind, Launch, Result, error, fail,
    listing::{Cursor, LaunchUpdate, Update},
    selection::Slice,
    summary::{BlockSummary, BlocksRequest},
    sync::Mutex,
    timeline::Timeline,
};
use fluxline_store::{
    block::{Block, arrange},
    gather::gather,
};

use crate::{folder::Folder, launch_files::LaunchFiles};

pub struct Catalog {
    state: Mutex<State>,
}

struct State {
    folder: Folder,
    launches: BTreeMap<String, LaunchFiles>,
    epoch: u64,
    revision: u64,
}

impl Catalog {
    /// Links that lead out of `boundary` are not followed.
    pub fn new(folder: PathBuf, boundary: Option<&Path>) -> Self {
        let folder = Folder::new(folder, boundary);
        let epoch = new_epoch();
        Self { state: Mutex::new(State { folder, launches: BTreeMap::new(), epoch, revision: 0 }) }
    }

    /// Looks at the folder again. Only a `thorough` look is sure to see all that is there.
    pub fn refresh(&self, thorough: bool) -> Result<()> {
        let state = &mut *self.state.lock();
        let boundary = state.folder.boundary.clone();
        if let Some(names) = state.folder.list(thorough)? {
            let before = state.launches.len();
            state.launches.retain(|name, _| names.binary_search(name).is_ok());
            if state.launches.len() < before {
                state.epoch = new_epoch();
            }
            for name in names {
                let path = state.folder.path.join(&name);
                if !state.launches.contains_key(&name) && path.is_dir() {
                    state.launches.insert(name, LaunchFiles::new(path, boundary.as_deref()));
                }
            }
        }
        for (name, files) in &mut state.launches {
            let summary = |files: &LaunchFiles| {
                let (known, status) = (files.launch().is_some(), &files.status);
                (
                    known,
                    files.inventory.contents.counts(),
                    status.state,
                    status.damage.len(),
                    status.deleted,
                )
            };
            let (before, was_final) = (summary(files), files.launch_is_final());
            files.refresh(thorough)?;
            // Readers have been told things that no longer hold, so they must start again.
            if files.stale || (before.0 && was_final != files.launch_is_final()) {
                state.epoch = new_epoch();
            }
            if files.stale {
                *files = LaunchFiles::new(state.folder.path.join(name), boundary.as_deref());
                files.refresh(true)?;
            }
            state.revision += u64::from(summary(files) != before);
        }
        Ok(())
    }

    pub fn has_news(&self, cursor: &Cursor) -> bool {
        let state = self.state.lock();
        (state.epoch, state.revision) != (cursor.epoch, cursor.revision)
    }

    pub fn update(&self, cursor: &Cursor) -> Update {
        let state = self.state.lock();
        let launches = state.launches.iter().filter_map(|(name, files)| {
            let (launch, known) = (files.launch()?, cursor.launches.get(name));
            let known = known.filter(|_| cursor.epoch == state.epoch);
            Some(LaunchUpdate {
                name: name.clone(),
                // The folder's name counts, as a user may have renamed it.
                launch: known.is_none().then(|| Launch { name: name.clone(), ..launch.clone() }),
                status: files.status.clone(),
                contents: files.inventory.contents.after(known.copied().unwrap_or_default()),
            })
        });
        Update { epoch: state.epoch, revision: state.revision, launches: launches.collect() }
    }

    /// The run as it is now.
    pub fn timeline(&self) -> Result<Timeline> {
        let mut timeline = Timeline::default();
        self.refresh(true)?;
        timeline.apply(self.update(timeline.cursor()))?;
        Ok(timeline)
    }

    pub(crate) fn with_launch<T>(
        &self,
        name: &str,
        look: impl FnOnce(&LaunchFiles) -> Result<T>,
    ) -> Result<T> {
        look(
            self.state
                .lock()
                .launches
                .get(name)
                .ok_or_else(|| error!(NotFound, "no launch {name:?}"))?,
        )
    }

    /// Does `work` on the blocks of a variable at each of some steps.
    pub(crate) fn with_blocks(
        &self,
        (launch, name): (&str, &str),
        steps: &[u64],
        mut work: impl FnMut(usize, &[Block]) -> Result<()>,
    ) -> Result<()> {
        // The last step's blocks keep their files open for the next, and hold for so many more.
        let (mut blocks, mut left) = (Vec::<Block>::new(), 0);
        for (position, &step) in steps.iter().enumerate() {
            if left > 0
                && blocks.iter_mut().all(|block| block.advance_to(step))
                && work(position, &blocks).is_ok()
            {
                left -= 1;
                continue;
            }
            let mut attempt = || {
                (blocks, left) =
                    self.with_launch(launch, |files| files.blocks(&steps[position..], name))?;
                left -= 1;
                if blocks.is_empty() {
                    fail!(NotFound, "the step has no such variable");
                }
                arrange(&mut blocks).and_then(|()| work(position, &blocks))
            };
            match attempt() {
                // The step may have moved from a spool to a segment, or be new to this catalogue.
                Err(cause) if cause.kind != Kind::Conflict => {
                    self.refresh(true).and_then(|()| attempt())
                }
                done => done,
            }
            .map_err(|cause| cause.about(format_args!("{name:?} at step {step}")))?;
        }
        Ok(())
    }

    /// Fills `out`, which has the size that [`Slice::validate`] returned.
    pub fn read(&self, slice: &Slice, out: &mut [u8]) -> Result<()> {
        let per_step = slice.bytes_per_step() as usize;
        let steps = if per_step == 0 { &[][..] } else { &slice.steps };
        self.with_blocks((&slice.launch, &slice.variable), steps, |position, blocks| {
            check_form(blocks, slice)?;
            let out = &mut out[position * per_step..][..per_step];
            let mut filled = gather(blocks, &slice.axes, out)?;
            if let Some(fill) = slice.fill.as_ref().filter(|_| !filled) {
                out.chunks_mut(fill.len()).for_each(|element| element.copy_from_slice(fill));
                filled = gather(blocks, &slice.axes, out).map(|_| true)?;
            }
            if !filled {
                fail!(NotFound, "no rank put part of this slice; list the variable's blocks and read those, or give a fill");
            }
            Ok(())
        })
    }

    /// For each step, the blocks that its ranks put, in order of rank.
    pub fn summaries(&self, request: &BlocksRequest) -> Result<Vec<Vec<BlockSummary>>> {
        if request.steps.len() > BlocksRequest::MOST_STEPS {
            fail!(
                Invalid,
                "ask for the blocks of at most {} steps at once",
                BlocksRequest::MOST_STEPS
            );
        }
        let mut steps = Vec::new();
        self.with_blocks((&request.launch, &request.variable), &request.steps, |_, blocks| {
            let mut summaries =
                blocks.iter().map(Block::summaries).collect::<Result<Vec<_>>>()?.concat();
            summaries.sort_by(|a, b| (a.rank, &a.start).cmp(&(b.rank, &b.start)));
            steps.push(summaries);
            Ok(())
        })?;
        Ok(steps)
    }
}

/// A reader must never get bytes of another meaning than it expects.
pub(crate) fn check_form(blocks: &[Block], slice: &Slice) -> Result<()> {
    let Field { variable, shape } = &blocks[0].field;
    if (variable.dtype, shape) != (slice.dtype, &slice.shape) {
        fail!(Invalid, "it is {} {shape:?} there; open the run again", variable.dtype);
    }
    Ok(())
}

/// Never 0, which a new reader's cursor has.
fn new_epoch() -> u64 {
    crate::unique_number().max(1)
}

/// What to tell the user when `launch`, in `folder`, completes its first step.
pub(crate) fn supersession(folder: &Path, launch: &Launch, first: u64) -> Option<String> {
    let run = folder.parent()?;
    std::fs::read_dir(run).ok()?.nth(1)?.ok()?;
    let mut timeline =
        Catalog::new(run.to_owned(), run.canonicalize().ok().as_deref()).timeline().ok()?;
    timeline.launches.retain(|earlier| earlier.launch.started < launch.started);
    let (earlier, last, _) = timeline.steps().next_back().filter(|step| step.1.number >= first)?;
    Some(format!(
        "launch {} supersedes steps {first} to {}; they stay readable with launch={:?}",
        launch.name, last.number, timeline.launches[earlier].launch.name
    ))
}
