//! A reader's picture of a run: which launch each step belongs to, and what follows what.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    Error, Field, Launch, Result, Stamp, error, fail,
    host::notice,
    listing::{Contents, Cursor, LaunchUpdate, Resumption, State, Status, Update},
};

pub struct LaunchView {
    pub launch: Launch,
    pub status: Status,
    /// Complete steps by number, each with an index into `layouts`.
    pub steps: BTreeMap<u64, (Stamp, u32)>,
    pub layouts: Vec<Vec<Field>>,
    variables: Vec<std::sync::Arc<crate::Variable>>,
    /// Each static variable, by the steps that put it.
    statics: BTreeMap<String, BTreeMap<u64, Field>>,
}

impl LaunchView {
    fn extend(&mut self, contents: Contents) -> Option<()> {
        self.variables.extend(contents.variables);
        for layout in contents.layouts {
            let field = |(variable, shape): (u32, Vec<u64>)| {
                let variable = self.variables.get(variable as usize)?.clone();
                variable.validate_shape(&shape).ok()?;
                Some(Field { variable, shape })
            };
            self.layouts.push(layout.into_iter().map(field).collect::<Option<_>>()?);
        }
        for alike in contents.steps.chunk_by(|a, b| a.1 == b.1) {
            let fields = self.layouts.get(alike[0].1 as usize)?;
            for field in fields.iter().filter(|field| field.variable.is_static) {
                let puts = self.statics.entry(field.name().to_owned()).or_default();
                puts.extend(alike.iter().map(|step| (step.0.number, field.clone())));
            }
        }
        let steps = contents.steps.into_iter().map(|step| (step.0.number, step));
        if self.steps.is_empty() {
            // Several times faster than inserting them.
            self.steps = steps.collect();
        } else {
            self.steps.extend(steps);
        }
        Some(())
    }

    /// No step below this number is left: retention has deleted them.
    pub fn floor(&self) -> u64 {
        self.status.deleted.map_or(0, |(_, last)| last.saturating_add(1))
    }

    /// The steps among these numbers that readers see, each with its layout.
    pub fn listed(&self, numbers: Range<u64>) -> impl DoubleEndedIterator<Item = (Stamp, u32)> {
        let from = numbers.start.max(self.floor()).min(numbers.end);
        self.steps.range(from..numbers.end).map(|(_, step)| *step).filter(|step| !step.0.hidden)
    }

    /// The launch's first step, once that is complete.
    pub fn first_step(&self) -> Option<u64> {
        if let Some((first, _)) = self.status.deleted {
            return Some(first);
        }
        let (stamp, _) = self.steps.values().next()?;
        (stamp.previous.is_none() && !stamp.hidden).then_some(stamp.number)
    }

    /// The last step known to be absent between `from` and the next complete step.
    fn absent_from(&self, from: u64) -> Option<u64> {
        let from = from.max(self.floor());
        match self.steps.range(from..).next() {
            Some((_, (stamp, _))) => stamp.previous,
            None => self.status.last_step,
        }
        .filter(|&absent| absent >= from)
    }

    /// For each gap, the first number that it may hold and the last step known to be absent.
    fn gaps(&self) -> impl Iterator<Item = (u64, u64)> {
        let stamps = self.steps.range(self.floor()..).map(|(_, step)| step.0);
        let ends = stamps.map(|stamp| (stamp.previous, stamp.number));
        let mut next = self.floor();
        ends.chain([(self.status.last_step, 0)]).filter_map(move |(previous, number)| {
            let from = std::mem::replace(&mut next, number + 1);
            previous.filter(|&absent| absent >= from).map(|absent| (from, absent))
        })
    }

    fn missing(&self, from: u64, last: u64) -> Error {
        let steps = match from == last {
            true => format!("step {last} is"),
            false => format!("steps in {from} to {last} are"),
        };
        error!(
            Damaged,
            "{steps} missing from launch {}; `fluxline drain` sends what a spool still holds, \
             and salvage=True reads the rest without",
            self.launch.name
        )
    }
}

/// A field, with the launch (an index into [`Timeline::launches`]) and step that hold it.
#[derive(Clone, Debug)]
pub struct Located {
    pub launch: usize,
    pub step: u64,
    pub field: Field,
}

/// The steps `from..until` that one launch contributes to the run.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub launch: usize,
    pub from: u64,
    pub until: u64,
}

#[derive(Default)]
pub struct Timeline {
    /// Oldest first.
    pub launches: Vec<LaunchView>,
    /// Shows this launch alone, superseded or not.
    pub only: Option<String>,
    cursor: Cursor,
}

impl Timeline {
    pub fn of_launch(only: Option<String>) -> Self {
        Self { only, ..Self::default() }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    pub fn apply(&mut self, update: Update) -> Result<()> {
        if update.epoch != self.cursor.epoch {
            *self = Self::of_launch(self.only.take());
        }
        (self.cursor.epoch, self.cursor.revision) = (update.epoch, update.revision);
        for launch in update.launches {
            if self.apply_launch(launch).is_none() {
                *self = Self::of_launch(self.only.take());
                fail!(Invalid, "the hub's list of steps contradicts itself; upgrade both ends");
            }
        }
        self.launches.sort_by(|a, b| {
            (a.launch.started, &a.launch.name).cmp(&(b.launch.started, &b.launch.name))
        });
        Ok(())
    }

    fn apply_launch(&mut self, update: LaunchUpdate) -> Option<()> {
        let counts = self.cursor.launches.entry(update.name.clone()).or_default();
        counts.iter_mut().zip(update.contents.counts()).for_each(|(count, more)| *count += more);
        if let Some(launch) = update.launch {
            self.launches.push(LaunchView {
                launch,
                status: Status::default(),
                steps: BTreeMap::new(),
                layouts: Vec::new(),
                variables: Vec::new(),
                statics: BTreeMap::new(),
            });
        }
        let view = self.launches.iter_mut().find(|view| view.launch.name == update.name)?;
        view.status = update.status;
        view.extend(update.contents)
    }

    /// The launch whose state and attributes are the run's.
    pub fn newest(&self) -> Option<usize> {
        let shown = |view: &LaunchView| self.only.as_ref().is_none_or(|n| *n == view.launch.name);
        self.launches.iter().rposition(shown)
    }

    pub fn state(&self) -> State {
        match self.newest().map(|newest| self.launches[newest].status.state) {
            Some(State::Paused) if self.only.is_some() => State::Closed,
            Some(State::Paused) | None => State::Open,
            Some(state) => state,
        }
    }

    /// In order of steps. Each launch supersedes earlier ones from its first step on.
    pub fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut until = u64::MAX;
        let oldest =
            self.launches.iter().position(|view| !view.steps.is_empty() || view.floor() > 0);
        for (launch, view) in self.launches.iter().enumerate().rev() {
            // A launch with nothing to supersede need not wait for its first step.
            let from = match &self.only {
                Some(only) => (*only == view.launch.name).then_some(0),
                None if oldest.is_none_or(|oldest| launch == oldest) => Some(0),
                None => view.first_step(),
            };
            if let Some(from) = from.filter(|&from| from < until) {
                spans.push(Span { launch, from, until });
                until = from;
            }
        }
        spans.reverse();
        spans
    }

    /// The run's complete steps: launch, stamp and layout.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = (usize, Stamp, u32)> {
        self.spans().into_iter().flat_map(move |Span { launch, from, until }| {
            self.launches[launch].listed(from..until).map(move |step| (launch, step.0, step.1))
        })
    }

    /// The static variables in force at a step of a launch, earlier launches' included.
    pub fn statics(&self, launch: usize, step: u64) -> BTreeMap<&str, Located> {
        let mut found = BTreeMap::new();
        // What an earlier launch put from here on has been superseded, unless nothing else is.
        let mut until = step.saturating_add(1);
        for (index, view) in self.launches[..=launch].iter().enumerate().rev() {
            for (name, puts) in &view.statics {
                let superseded = || puts.iter().next_back().filter(|_| index < launch);
                if let Some((&step, field)) = puts.range(..until).next_back().or_else(superseded) {
                    let located = || Located { launch: index, step, field: field.clone() };
                    found.entry(name.as_str()).or_insert_with(located);
                }
            }
            until = until.min(view.first_step().unwrap_or(u64::MAX));
        }
        found
    }

    /// The static variables in force at the end of the run.
    pub fn final_statics(&self) -> BTreeMap<&str, Located> {
        self.newest().map(|newest| self.statics(newest, u64::MAX)).unwrap_or_default()
    }

    /// Every variable that can be read at a step, static ones included.
    pub fn fields(&self, launch: usize, step: u64) -> Vec<Located> {
        let view = &self.launches[launch];
        let mut found = self.statics(launch, step);
        for field in view.steps.get(&step).map_or(&[][..], |step| &view.layouts[step.1 as usize]) {
            found.insert(field.name(), Located { launch, step, field: field.clone() });
        }
        found.into_values().collect()
    }

    /// Unreadable files, and steps that are absent although their launch has closed.
    pub fn faults(&self) -> Vec<Error> {
        let spans = self.spans();
        let mut faults = Vec::new();
        for (launch, view) in self.launches.iter().enumerate() {
            // A launch that has lost its first step has no span, but should have.
            let lost_start = self.only.is_none()
                && view.first_step().is_none()
                && spans.iter().all(|span| span.launch < launch || span.from > 0);
            let span = spans.iter().find(|span| span.launch == launch);
            let Some(until) = span.map(|span| span.until).or(lost_start.then_some(u64::MAX)) else {
                continue;
            };
            faults.extend(view.status.damage.iter().map(|damage| error!(Damaged, "{damage}")));
            if view.status.state != State::Open && view.status.damage.is_empty() {
                let gaps = view.gaps().take_while(|&(from, _)| from < until);
                faults.extend(gaps.map(|(from, last)| view.missing(from, last.min(until - 1))));
            }
        }
        faults
    }

    /// Where the newest launch stands, if it is an unfinished one of this work.
    pub fn resumption(&self, work: &str) -> Option<Resumption> {
        let view = self.launches.last()?;
        let unfinished = matches!(view.status.state, State::Open | State::Paused);
        (unfinished && view.launch.resume.as_deref() == Some(work)).then(|| {
            let mut last_step = view.status.deleted.map(|(_, last)| last);
            for (_, (stamp, _)) in view.steps.range(view.floor()..) {
                if stamp.previous != last_step {
                    break;
                }
                last_step = Some(stamp.number);
            }
            Resumption { launch: view.launch.name.clone(), started: view.launch.started, last_step }
        })
    }
}

pub enum Next {
    Step { launch: usize, stamp: Stamp },
    Wait,
    End,
}

/// A follower's place in a run.
pub struct Place {
    start: u64,
    /// The launch and step that the follower got last.
    last: Option<(String, u64)>,
}

impl Place {
    pub fn new(start: u64) -> Self {
        Self { start, last: None }
    }

    /// The step number to go on from: further back if a newer launch has superseded what was seen.
    fn resume_from(&self, run: &Timeline, spans: &[Span]) -> u64 {
        let Some((name, step)) = &self.last else { return self.start };
        let seen = run.launches.iter().position(|view| view.launch.name == *name);
        let newer = spans.iter().find(|span| seen.is_none_or(|seen| span.launch > seen));
        newer.map_or(u64::MAX, |span| span.from).min(step + 1).max(self.start)
    }

    pub fn advance(&mut self, run: &Timeline) -> Result<Next> {
        let spans = run.spans();
        let wanted = self.resume_from(run, &spans);
        for span in spans.iter().filter(|span| span.until > wanted) {
            let view = &run.launches[span.launch];
            let from = wanted.max(span.from).max(view.floor());
            let next = view.steps.range(from..).next().map(|(_, step)| step.0);
            // Absent steps that lead up to the next launch's first may all be superseded.
            if let Some(absent) = view.absent_from(from) {
                if let Some(damage) = view.status.damage.first() {
                    fail!(Damaged, "{damage}");
                } else if view.status.state != State::Open || run.state() != State::Open {
                    if view.status.state == State::Open && absent >= span.until {
                        continue;
                    }
                    return Err(view.missing(from, absent.min(span.until - 1)));
                } else if absent < span.until {
                    return Ok(Next::Wait);
                }
            }
            if let Some(stamp) = next.filter(|stamp| stamp.number < span.until && !stamp.hidden) {
                let floor = spans.iter().map(|span| run.launches[span.launch].floor()).max();
                if self.last.is_some() && floor > Some(wanted) && stamp.previous >= Some(wanted) {
                    notice(format_args!(
                        "the steps from {wanted} to before {} were deleted, as their writer set \
                         `keep`, before this follower came to them",
                        stamp.number
                    ));
                }
                self.last = Some((view.launch.name.clone(), stamp.number));
                return Ok(Next::Step { launch: span.launch, stamp });
            }
        }
        let Some(newest) = run.newest().filter(|_| run.state() != State::Open) else {
            return Ok(Next::Wait);
        };
        let view = &run.launches[newest];
        if view.status.state == State::Failed {
            fail!(
                RunFailed,
                "launch {} failed; see the writing program's output",
                view.launch.name
            );
        }
        match view.absent_from(0).filter(|_| spans.iter().all(|span| span.launch != newest)) {
            Some(absent) => Err(view.missing(0, absent)),
            None => Ok(Next::End),
        }
    }
}
