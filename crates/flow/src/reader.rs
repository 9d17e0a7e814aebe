//! Readers and followers, the same on a folder and on a hub.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fluxline_link::{
    Invite,
    client::Client,
    protocol::{LONGEST_POLL, ListingRequest, Route},
};
use fluxline_model::{
    Kind, Result, Stamp,
    envelope::{Envelope, EnvelopeRequest},
    fail,
    host::{check_interrupt, in_parallel, notice, processors},
    listing::{Cursor, Resumption, Update},
    selection::Slice,
    summary::{BlockSummary, BlocksRequest},
    timeline::{Next, Place, Timeline},
};
use fluxline_remote::Steps;

use crate::{
    Target,
    catalog::Catalog,
    folder::Folder,
    survey::{RunSummary, is_launch, survey},
    verify::{Report, verify_run},
};

/// Where a run is read from.
pub struct Source {
    pub target: Target,
    way: Way,
    /// How long a read waits for a hub that is away; `None` for ever.
    patience: Option<Duration>,
}

enum Way {
    Folder(Catalog),
    Hub(Arc<Client>, Steps),
}

impl Source {
    /// Without `invites`, the user's are used.
    pub fn new(target: Target, invites: Vec<Invite>) -> Arc<Self> {
        Self::with_patience(target, invites, Some(Duration::ZERO))
    }

    /// For a follower, whose reads outlast an outage as its wait for steps does.
    pub fn with_patience(
        target: Target,
        invites: Vec<Invite>,
        patience: Option<Duration>,
    ) -> Arc<Self> {
        let way = match &target {
            Target::Folder(path) => Way::Folder(Catalog::new(path.clone(), None)),
            Target::Hub(address) => {
                let client = Arc::new(Client::new(address.clone(), invites));
                Way::Hub(client.clone(), Steps::new(client))
            }
        };
        Arc::new(Self { target, way, patience })
    }

    /// What is new since `cursor`, after waiting up to `wait` for something to be.
    fn update(&self, cursor: &Cursor, wait: Duration) -> Result<Update> {
        match &self.way {
            Way::Hub(client, steps) => {
                let wait_ms = wait.as_millis() as u64;
                client
                    .call(Route::Listing, &ListingRequest { cursor: cursor.clone(), wait_ms })
                    .inspect(|update| steps.note(update))
            }
            Way::Folder(catalog) => {
                let begun = Instant::now();
                loop {
                    let looked = Instant::now();
                    catalog.refresh(wait.is_zero())?;
                    if catalog.has_news(cursor) || begun.elapsed() >= wait {
                        return Ok(catalog.update(cursor));
                    }
                    check_interrupt()?;
                    // Quick while steps are coming, and gentle on the file system when not.
                    let pause = (looked.elapsed() * 5).max(begun.elapsed() / 10);
                    std::thread::sleep(
                        pause.clamp(Duration::from_millis(1), Duration::from_millis(100)),
                    );
                }
            }
        }
    }

    pub fn read(&self, slice: Slice, mut out: &mut [u8]) -> Result<()> {
        if slice.validate()? != out.len() as u64 {
            fail!(Invalid, "the slice has {} bytes, not {}", slice.bytes(), out.len());
        }
        // A hub streams a part of any size. Locally, parts let the user interrupt.
        let most = if matches!(self.way, Way::Hub(..)) { u64::MAX } else { 256 << 20 };
        for (index, part) in slice.parts(most).enumerate() {
            if index > 0 {
                check_interrupt()?;
            }
            let out = out.split_off_mut(..part.bytes() as usize).unwrap_or_default();
            match &self.way {
                Way::Folder(catalog) => read_together(catalog, part, out)?,
                Way::Hub(_, steps) => persistently(self.patience, || steps.read(&part, out))?,
            }
        }
        Ok(())
    }

    /// For each step, the blocks that its ranks put.
    pub fn summaries(&self, request: &BlocksRequest) -> Result<Vec<Vec<BlockSummary>>> {
        let mut found = Vec::new();
        for steps in request.steps.chunks(BlocksRequest::MOST_STEPS) {
            check_interrupt()?;
            let (launch, variable) = (request.launch.clone(), request.variable.clone());
            let part = BlocksRequest { launch, variable, steps: steps.to_vec() };
            found.append(&mut match &self.way {
                Way::Folder(catalog) => catalog.summaries(&part)?,
                Way::Hub(client, _) => {
                    persistently(self.patience, || client.call(Route::Blocks, &part))?
                }
            });
        }
        Ok(found)
    }

    pub fn envelope(&self, request: &EnvelopeRequest) -> Result<Envelope> {
        match &self.way {
            Way::Folder(catalog) => catalog.envelope(request),
            Way::Hub(client, _) => {
                persistently(self.patience, || client.call(Route::Envelope, request))
            }
        }
    }

    /// The runs at and below the target.
    pub fn runs(&self) -> Result<Vec<RunSummary>> {
        match (&self.way, &self.target) {
            (Way::Hub(client, _), _) => client.call(Route::Runs, &()),
            (_, Target::Folder(path)) => survey(path, None),
            _ => Ok(Vec::new()),
        }
    }

    /// Checks every stored byte, where it is stored.
    pub fn verify(&self, progress: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<Report> {
        match &self.way {
            Way::Folder(catalog) => verify_run(catalog, progress),
            Way::Hub(client, _) => client.call(Route::Verify, &()),
        }
        .map_err(|cause| {
            if cause.kind == Kind::NotFound { cause.about(&self.target) } else { cause }
        })
    }

    /// Where the run's newest launch stands, if it is an unfinished one of this work.
    pub fn resumption(&self, work: &str) -> Result<Option<Resumption>> {
        match &self.way {
            Way::Folder(catalog) => Ok(catalog.timeline()?.resumption(work)),
            Way::Hub(client, _) => client.call(Route::Resumption, &work),
        }
    }
}

/// Shares a large read among the processors.
fn read_together(catalog: &Catalog, slice: Slice, mut out: &mut [u8]) -> Result<()> {
    /// Less does not repay waking a processor, and upsets the kernel's reading ahead.
    const THREAD_BYTES: usize = 32 << 20;
    let threads = (out.len() / THREAD_BYTES).min(8);
    if threads < 2 || processors() < 2 {
        return catalog.read(&slice, out);
    }
    let threads = threads.min(processors());
    let parts = slice.parts(out.len().div_ceil(threads) as u64);
    let place =
        |part: Slice| (out.split_off_mut(..part.bytes() as usize).unwrap_or_default(), part);
    let read = |(out, part): (&mut [u8], Slice)| catalog.read(&part, out);
    in_parallel(parts.map(place).collect(), threads, read).into_iter().collect()
}

/// A snapshot of a run.
pub struct Reader {
    pub source: Arc<Source>,
    pub timeline: Timeline,
    /// Whether to read on although steps are missing.
    salvage: bool,
}

impl Reader {
    pub fn open(source: Arc<Source>, launch: Option<String>, salvage: bool) -> Result<Self> {
        let mut reader = Self { source, timeline: Timeline::of_launch(launch), salvage };
        reader.refresh()?;
        Ok(reader)
    }

    pub fn refresh(&mut self) -> Result<()> {
        let (target, timeline) = (&self.source.target, &mut self.timeline);
        timeline.apply(self.source.update(timeline.cursor(), Duration::ZERO)?)?;
        if timeline.launches.is_empty() {
            if let Target::Folder(path) = target
                && let Some((run, launch)) = path.parent().zip(path.file_name())
                && is_launch(&Folder::new(path.clone(), None).list(true)?.unwrap_or_default())
            {
                let run = run.display();
                fail!(
                    NotFound,
                    "{target} is one launch of a run; open {run} with launch={launch:?}"
                );
            }
            fail!(
                NotFound,
                "there is no run at {target}; `fluxline ls` lists the runs in a folder or hub"
            );
        }
        check_launch(timeline, target)?;
        match timeline.faults().into_iter().next().filter(|_| !self.salvage) {
            Some(fault) => Err(fault.about(target)),
            None => Ok(()),
        }
    }
}

fn check_launch(timeline: &Timeline, target: &Target) -> Result<()> {
    if let (Some(name), None) = (&timeline.only, timeline.newest()) {
        let known: Vec<_> =
            timeline.launches.iter().rev().take(10).map(|view| &view.launch.name).collect();
        fail!(NotFound, "{target} has no launch {name:?}; its latest are {known:?}");
    }
    Ok(())
}

/// Yields a run's steps in order: those stored, then the live ones.
pub struct Follower {
    pub source: Arc<Source>,
    pub timeline: Timeline,
    place: Place,
    timeout: Option<Duration>,
    /// The last reason for waiting that the user was told.
    told: Option<Kind>,
}

impl Follower {
    pub fn new(
        source: Arc<Source>,
        launch: Option<String>,
        start: u64,
        timeout: Option<Duration>,
    ) -> Self {
        Self {
            source,
            timeline: Timeline::of_launch(launch),
            place: Place::new(start),
            timeout,
            told: None,
        }
    }

    /// The next step and its launch, or `None` at the end of a closed run.
    pub fn next_step(&mut self) -> Result<Option<(usize, Stamp)>> {
        let (begun, mut asked, mut outage) = (Instant::now(), false, None::<String>);
        loop {
            let target = &self.source.target;
            match self.place.advance(&self.timeline).map_err(|cause| cause.about(target))? {
                Next::Step { launch, stamp } => return Ok(Some((launch, stamp))),
                Next::End => return Ok(None),
                Next::Wait => {}
            }
            let left =
                self.timeout.map_or(LONGEST_POLL, |limit| limit.saturating_sub(begun.elapsed()));
            if left.is_zero() && asked {
                check_launch(&self.timeline, target)?;
                let why = outage.as_deref().unwrap_or(match self.timeline.newest() {
                    Some(_) => "raise the timeout if its source is slow",
                    None => "there is no such run yet; check its name, or raise the timeout",
                });
                fail!(Silence, "no new step from {target} for {:.1?}: {why}", begun.elapsed());
            }
            let waiting_for = match (&outage, self.timeline.newest()) {
                _ if begun.elapsed() < LONGEST_POLL => None,
                (Some(why), _) => Some((Kind::Unreachable, format!("{why}; still trying"))),
                (None, None) => Some((Kind::NotFound, format!("waiting for {target} to begin"))),
                _ => None,
            };
            if let Some((kind, text)) = waiting_for.filter(|(kind, _)| self.told != Some(*kind)) {
                self.told = Some(kind);
                notice(text);
            }
            (asked, outage) = (true, None);
            match self.source.update(self.timeline.cursor(), left.min(LONGEST_POLL)) {
                Err(cause) if cause.kind == Kind::Unreachable => {
                    outage = Some(cause.message);
                    check_interrupt()?;
                    std::thread::sleep(left.min(Duration::from_millis(200)));
                }
                update => self.timeline.apply(update?)?,
            }
        }
    }
}

/// Repeats `attempt` while the hub is away, for at most `patience`.
pub fn persistently<T>(
    patience: Option<Duration>,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (begun, mut told) = (Instant::now(), false);
    loop {
        match attempt() {
            Err(cause)
                if cause.kind == Kind::Unreachable
                    && patience.is_none_or(|p| begun.elapsed() < p) =>
            {
                if !std::mem::replace(&mut told, true) {
                    notice(format_args!("{cause}; still trying"));
                }
                check_interrupt()?;
                std::thread::sleep(Duration::from_millis(200));
            }
            done => return done,
        }
    }
}
