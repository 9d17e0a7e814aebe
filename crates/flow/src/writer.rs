//! The writer: what a simulation calls, in any language.

use std::{
    collections::HashMap,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use fluxline_link::{
    protocol::Stats,
    sender::{Event, Outbox},
};
use fluxline_model::{
    Attrs, Closing, Dtype, Kind, Launch, Manifest, Opening, Outcome, Placement, Put, Result, Stamp,
    Variable, error, fail,
    frame::Frame,
    host::{nanoseconds, notice},
    launch::{MAX_MANIFEST_BYTES, MAX_STEP},
    record,
    strided::View,
};

use crate::{
    Options, Target,
    backlog::Backlog,
    courier::{Courier, Manner, spawn},
    drain::drain,
    reader::{Source, persistently},
    share::ShareWriter,
    spool::Leftover,
    spooler::SPOOL_AGE,
};

/// How long opening waits to hear whether the hub accepts the writer.
const FIRST_ANSWER: Duration = Duration::from_secs(3);

/// Who is writing.
pub struct Identity {
    pub rank: u32,
    pub ranks: u32,
    pub launch: Option<String>,
    pub attrs: Attrs,
    /// Continues the run's newest launch if that is an unfinished one of this work.
    pub resume: Option<String>,
}

/// What a `put` says of its variable. What it leaves out stays as the last one said.
#[derive(Default)]
pub struct Description {
    pub dims: Option<Vec<String>>,
    pub units: Option<String>,
    pub coords: Option<Vec<String>>,
    pub is_static: Option<bool>,
    pub attrs: Option<Attrs>,
}

impl Description {
    fn fits(&self, variable: &Variable) -> bool {
        fn same<T: PartialEq>(given: &Option<T>, known: &T) -> bool {
            given.as_ref().is_none_or(|given| given == known)
        }
        same(&self.dims, &variable.dims)
            && same(&self.coords, &variable.coords)
            && same(&self.is_static, &variable.is_static)
            && same(&self.attrs, &variable.attrs)
            && (self.units.is_none() || self.units == variable.units)
    }

    fn apply(self, known: Variable) -> Variable {
        Variable {
            dims: self.dims.unwrap_or(known.dims),
            units: self.units.or(known.units),
            coords: self.coords.unwrap_or(known.coords),
            is_static: self.is_static.unwrap_or(known.is_static),
            attrs: self.attrs.unwrap_or(known.attrs),
            ..known
        }
    }
}

/// The values of one `put`.
pub struct Array<'a> {
    pub view: View<'a>,
    pub dtype: Dtype,
    pub count: Vec<u64>,
    pub placement: Placement,
}

struct Declared {
    variable: Variable,
    encoded: Bytes,
    /// The serial of the last step that has it, and whether as a whole array.
    last_put: Option<(u64, bool)>,
}

pub struct Writer {
    opening: Opening,
    pub backlog: Arc<Backlog>,
    /// `None` once closed.
    courier: Option<Courier>,
    predecessors: Option<JoinHandle<()>>,
    share: ShareWriter,
    declared: HashMap<String, Declared>,
    puts: Vec<Put>,
    manifest_bytes: usize,
    only_static_puts: bool,
    pub last_step: Option<u64>,
    closing: bool,
    process: u32,
}

/// A name that sorts by time and that no other launch has.
pub fn new_launch_name() -> String {
    format!(
        "{}-{:06x}",
        jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"),
        crate::unique_number() >> 40
    )
}

impl Writer {
    pub fn open(target: Target, identity: Identity, options: &Options) -> Result<Self> {
        let Identity { rank, ranks, launch, attrs, resume } = identity;
        if matches!(&target, Target::Hub(address) if address.path.as_str().is_empty()) {
            fail!(Invalid, "{target} names no run; add a path, as in {target}shot42");
        } else if ranks > 1 && (launch.is_none() || resume.is_some()) {
            fail!(
                Invalid,
                "several ranks need a launch= that they share, or comm=, and cannot resume="
            );
        }
        let source = Source::new(target.clone(), options.invites.clone());
        let patience = options.spool.as_ref().map(|_| FIRST_ANSWER);
        let resumed =
            resume.as_ref().map(|work| persistently(patience, || source.resumption(work)));
        let (name, started, last_step) = match resumed.transpose()?.flatten() {
            Some(resumed) => (resumed.launch, resumed.started, resumed.last_step),
            None => (launch.unwrap_or_else(new_launch_name), nanoseconds(SystemTime::now()), None),
        };
        let launch = Launch { name, started, ranks, attrs, resume };
        let opening =
            Opening { launch, rank, writer: crate::unique_number(), window: options.buffer };
        opening.validate()?;

        let mut leftovers = options.spool.as_deref().map(Leftover::find).unwrap_or_default();
        leftovers.retain(|left| {
            left.target == target.to_string()
                && left.opening().map_or(0, |o| o.rank) % ranks == rank
        });
        let manner = Manner { age: SPOOL_AGE, held_back: !leftovers.is_empty() };
        let courier = Courier::start(target, opening.clone(), options, manner)?;
        let backlog = courier.backlog.clone();
        let begun = Instant::now();
        let problem = backlog.wait_until(None, |state| {
            (state.health.is_known() || begun.elapsed() > FIRST_ANSWER)
                .then(|| state.health.problem.clone())
        })?;
        // Mistakes that the user can correct are raised now. Outages and lost claims are spooled.
        let is_folder = matches!(courier.target, Target::Folder(_));
        match problem {
            Some(cause) if cause.kind == Kind::Conflict && backlog.has_spool => {}
            Some(cause)
                if !is_folder
                    && matches!(cause.kind, Kind::Unreachable | Kind::Storage | Kind::Damaged) => {}
            Some(cause) => return Err(cause),
            None => {}
        }
        Ok(Self {
            predecessors: (!leftovers.is_empty())
                .then(|| send_first(leftovers, &backlog, options))
                .transpose()?,
            share: ShareWriter::new(backlog.clone(), rank, opening.writer)?,
            opening,
            backlog,
            courier: Some(courier),
            declared: HashMap::new(),
            puts: Vec::new(),
            manifest_bytes: 0,
            only_static_puts: true,
            last_step,
            closing: false,
            process: std::process::id(),
        })
    }

    pub fn launch(&self) -> &str {
        &self.opening.launch.name
    }

    pub fn stats(&self) -> Stats {
        self.backlog.stats()
    }

    /// A forked child has a copy of the writer but none of its threads.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    fn check_open(&self) -> Result<()> {
        if self.closing {
            fail!(Invalid, "the writer is closed; make a new one for another launch");
        }
        Ok(())
    }

    fn check_own(&self) -> Result<()> {
        if self.is_inherited() {
            fail!(
                Invalid,
                "this writer belongs to the parent process; make a new one after a fork"
            );
        }
        self.check_open()
    }

    pub fn put(&mut self, name: &str, array: Array, description: Description) -> Result<()> {
        // Asking for the process id costs as much as a small put, which touches nothing shared.
        if array.view.bytes() > 1 << 12 { self.check_own() } else { self.check_open() }?;
        let about = |cause: fluxline_model::Error| cause.about(format_args!("cannot put {name:?}"));
        let variable = self.declare(name, &array, description).map_err(about)?;
        let size = variable.len() + 64 + 27 * array.count.len();
        if self.manifest_bytes + size > MAX_MANIFEST_BYTES {
            return Err(about(error!(
                Invalid,
                "a step is limited to 64 MiB of names and attributes; end it"
            )));
        }
        let offset = self.share.append(&array.view, array.dtype.word())?;
        if let Some(declared) = self.declared.get_mut(name) {
            declared.last_put =
                Some((self.share.label.serial, array.placement == Placement::Whole));
            self.only_static_puts &= declared.variable.is_static;
        }
        self.manifest_bytes += size;
        self.puts.push(Put { variable, count: array.count, placement: array.placement, offset });
        Ok(())
    }

    /// Checks a put, and returns its variable encoded.
    fn declare(&mut self, name: &str, array: &Array, description: Description) -> Result<Bytes> {
        array.placement.validate(&array.count)?;
        let shape = match &array.placement {
            Placement::Whole => &array.count,
            Placement::Within { shape, .. } => shape,
        };
        let known = self.declared.get(name);
        let last_put = known.and_then(|known| known.last_put);
        let whole = array.placement == Placement::Whole;
        if last_put.is_some_and(|(serial, was_whole)| {
            serial == self.share.label.serial && (whole || was_whole)
        }) {
            fail!(Invalid, "this step has it already; call end_step() before putting it again");
        }
        let known = match known {
            Some(known)
                if known.variable.dtype == array.dtype && description.fits(&known.variable) =>
            {
                return known.variable.validate_shape(shape).map(|()| known.encoded.clone());
            }
            Some(known)
                if description.is_static.is_some_and(|given| given != known.variable.is_static) =>
            {
                fail!(
                    Invalid,
                    "a variable is either static or not, for the whole launch; use another name"
                );
            }
            Some(known) => Variable { dtype: array.dtype, ..known.variable.clone() },
            None => Variable::new(name, array.dtype),
        };
        let variable = description.apply(known);
        variable.validate()?;
        variable.validate_shape(shape)?;
        let encoded = Bytes::from(record::encode(&variable)?);
        self.declared
            .insert(name.to_owned(), Declared { variable, encoded: encoded.clone(), last_put });
        Ok(encoded)
    }

    /// Returns the step's number.
    pub fn end_step(&mut self, time: Option<f64>, step: Option<u64>) -> Result<u64> {
        self.check_own()?;
        let next = self.last_step.map_or(0, |last| last + 1);
        let number = step.unwrap_or(next);
        if !(next..=MAX_STEP).contains(&number) {
            fail!(
                Invalid,
                "step numbers must increase, up to {MAX_STEP}: give {next} or more, not {number}"
            );
        }
        self.end(Stamp {
            number,
            time: time.unwrap_or(f64::NAN),
            previous: self.last_step,
            hidden: false,
        })?;
        Ok(number)
    }

    fn end(&mut self, stamp: Stamp) -> Result<()> {
        let manifest = Manifest { stamp, puts: std::mem::take(&mut self.puts) };
        let mut encoded = Vec::with_capacity(self.manifest_bytes + 32);
        let ended =
            record::encode_compact(&manifest, &mut encoded).and_then(|()| self.share.end(&encoded));
        // An interrupted step can still be ended.
        self.puts = manifest.puts;
        ended?;
        self.puts.clear();
        (self.manifest_bytes, self.only_static_puts, self.last_step) =
            (0, true, Some(stamp.number));
        Ok(())
    }

    pub fn flush(&self) -> Result<()> {
        self.check_own()?;
        self.backlog.flush()
    }

    /// After an error the writer keeps its frames, and can be closed again. If `abandon`, a step
    /// that was begun is dropped as not whole; else it is ended.
    pub fn close(
        &mut self,
        outcome: Outcome,
        abandon: bool,
        timeout: Option<Duration>,
    ) -> Result<()> {
        if self.is_inherited() {
            return Ok(());
        }
        if !self.closing {
            // The writer that resumes this work will put them again.
            let resumed_later = outcome == Outcome::Paused && self.opening.launch.resume.is_some();
            let ended = self.last_step;
            if !self.puts.is_empty() && !abandon && !resumed_later {
                self.end_last_puts()?;
            }
            // Other ranks may have no such last puts, and then that step is not missing.
            let last_step = if self.opening.launch.ranks > 1 { ended } else { self.last_step };
            let closing = Closing { outcome, last_step };
            self.backlog
                .push(Frame::close(&self.opening, self.share.label.serial, &closing)?, None);
            self.closing = true;
        }
        let Some(courier) = &self.courier else { return Ok(()) };
        if let (Some(why), Some(folder)) = (courier.finish(timeout)?, &courier.spool_folder) {
            let Stats { steps_waiting, spool, .. } = self.stats();
            let root =
                folder.parent().unwrap_or(folder).display().to_string().replace('\'', "'\\''");
            let elsewhere = if why.kind == Kind::Conflict { " --to ANOTHER_RUN" } else { "" };
            notice(format_args!(
                "{steps_waiting} steps ({}) for {} are safe in the spool but not delivered: {why}. \
                 To send them: fluxline drain '{root}'{elsewhere}",
                bytesize::ByteSize(spool).display().si(),
                courier.target
            ));
        }
        self.stop();
        Ok(())
    }

    fn end_last_puts(&mut self) -> Result<()> {
        let (hidden, alone) = (self.only_static_puts, self.opening.launch.ranks == 1);
        let number = self.last_step.map_or(0, |last| last + 1).min(MAX_STEP);
        if !hidden || !alone {
            let proviso = if alone { "" } else { ", which is readable only if every rank has it" };
            notice(format_args!(
                "variables were put after the last end_step(); they go in step {number}{proviso}"
            ));
        }
        self.end(Stamp { number, time: f64::NAN, previous: self.last_step, hidden })
    }

    fn stop(&mut self) {
        let root = self
            .courier
            .take()
            .and_then(|courier| Some(courier.spool_folder.as_ref()?.parent()?.to_owned()));
        let _ = self.predecessors.take().map(JoinHandle::join);
        self.backlog.pool.trim(0);
        // The default spool should not litter the working directory. Only an empty one goes.
        let _ = root.filter(|root| root.ends_with("fluxline-spool")).map(std::fs::remove_dir);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget((self.courier.take(), self.predecessors.take()));
        } else {
            self.stop();
        }
    }
}

/// Sends earlier launches' spools ahead of this launch's frames, so that followers miss nothing.
fn send_first(
    leftovers: Vec<Leftover>,
    backlog: &Arc<Backlog>,
    options: &Options,
) -> Result<JoinHandle<()>> {
    let (backlog, options) = (backlog.clone(), options.clone());
    spawn("drain", move || {
        let drained = drain(leftovers, None, &options, true, &mut |_, _, moving| {
            if moving {
                backlog.report(Event::Progress);
            }
            if backlog.lock().stopped { Err(error!(Interrupted, "closed")) } else { Ok(()) }
        });
        for left in drained.into_iter().flatten() {
            match left.problem {
                Some(cause) => {
                    notice(format_args!("an earlier launch's spool {} stays: {cause}", left.folder))
                }
                None => notice(format_args!(
                    "delivered {} steps that an earlier launch left in the spool",
                    left.steps
                )),
            }
        }
        backlog.change(|state| state.held_back = false);
    })
}
