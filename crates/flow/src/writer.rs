//! The writer: what a simulation calls, in any language.

use std::{
    mem::discriminant,
    sync::Arc,
    time::{Duration, SystemTime},
};

use fluxline_link::{protocol::Stats, sender::Outbox};
use fluxline_model::{
    Attrs, Closing, Error, Launch, Opening, Outcome, Result, Stamp, fail,
    frame::Frame,
    host::{Process, nanoseconds, notice},
    launch::{MAX_STEP, ManifestWriter},
    selection::Axis,
};

pub use crate::declarations::{Array, Description};
use crate::{
    Options, Target,
    backlog::Backlog,
    declarations::Declarations,
    delivery::{Delivery, FIRST_ANSWER},
    reader::{Source, persistently},
    share::ShareWriter,
};

/// Who is writing.
#[derive(Clone)]
pub struct Identity {
    pub rank: u32,
    pub ranks: u32,
    pub launch: Option<String>,
    pub attrs: Attrs,
    /// Continues the run's newest launch if that is an unfinished one of this work.
    pub resume: Option<String>,
}

pub struct Writer {
    opening: Opening,
    pub backlog: Arc<Backlog>,
    /// `None` once closed.
    delivery: Option<Delivery>,
    share: ShareWriter,
    declarations: Declarations,
    manifest: ManifestWriter,
    only_static_puts: bool,
    pub last_step: Option<u64>,
    closing: bool,
    process: Process,
    /// Gets the same steps, for a second target. Its troubles never stop this one.
    copy: Option<Box<Writer>>,
    told_of_copy: bool,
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
        if ranks > 1 && (launch.is_none() || resume.is_some()) {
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
        let launch = Launch { name, started, ranks, attrs, resume, ..Launch::default() };
        Self::start(target, launch, rank, last_step, options)
    }

    /// One of any number of writers that put whole steps into one launch, in any order.
    pub fn open_shared(target: Target, identity: Identity, options: &Options) -> Result<Self> {
        let Identity { rank, ranks, launch: Some(name), attrs, resume } = identity else {
            fail!(Invalid, "a shared launch needs a launch= that all its writers give");
        };
        let started = nanoseconds(SystemTime::now());
        let launch = Launch { name, started, ranks, attrs, resume, keep: None, shared: true };
        Self::start(target, launch, rank, None, &Options { agent: None, ..options.clone() })
    }

    fn start(
        target: Target,
        launch: Launch,
        rank: u32,
        last_step: Option<u64>,
        options: &Options,
    ) -> Result<Self> {
        if matches!(&target, Target::Hub(address) if address.path.as_str().is_empty()) {
            fail!(Invalid, "{target} names no run; add a path, as in {target}shot42");
        } else if options.copy.as_ref() == Some(&target) {
            fail!(Invalid, "{target} cannot be its own copy; give copy another target");
        }
        let (launch, writer) = (Launch { keep: options.keep, ..launch }, crate::unique_number());
        let opening = Opening { launch, rank, writer, window: options.buffer };
        opening.validate()?;
        let start_copy = |target: &Target| {
            let reduce = options.copy_reduce.clone();
            let options = Options { keep: None, copy: None, reduce, ..options.clone() };
            let copy =
                Self::start(target.clone(), opening.launch.clone(), rank, last_step, &options);
            copy.map(Box::new).map_err(|cause| cause.about("the copy"))
        };
        let copy = options.copy.as_ref().map(start_copy).transpose()?;
        let (delivery, agent) = Delivery::open(target, &opening, options)?;
        let backlog = delivery.backlog().clone();
        Ok(Self {
            share: ShareWriter::new(backlog.clone(), agent, rank, writer)?,
            opening,
            backlog,
            delivery: Some(delivery),
            declarations: Declarations::new(options.reduce.clone()),
            manifest: ManifestWriter::default(),
            only_static_puts: true,
            last_step,
            closing: false,
            process: Process::current(),
            copy,
            told_of_copy: false,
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
        !self.process.is_current()
    }

    /// Whether any array that was lent is still in use.
    pub fn has_loans(&self) -> bool {
        self.share.has_loans()
    }

    fn check_own(&self) -> Result<()> {
        if self.is_inherited() {
            fail!(
                Invalid,
                "this writer belongs to the parent process; make a new one after a fork"
            );
        } else if self.closing {
            fail!(Invalid, "the writer is closed; make a new one for another launch");
        }
        Ok(())
    }

    fn with_copy(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match self.copy.as_deref_mut().map(work) {
            Some(Err(cause)) if cause.kind == fluxline_model::Kind::Interrupted => {
                return Err(cause);
            }
            Some(Err(cause)) if !std::mem::replace(&mut self.told_of_copy, true) => {
                notice(format_args!("the copy will not be whole: {cause}"));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn put(&mut self, name: &str, array: Array, description: Description) -> Result<()> {
        // SAFETY: nothing is borrowed.
        unsafe { self.add(name, array, description, false) }
    }

    /// As [`Self::put`], but a large array in C order is not copied, unless it is reduced or goes
    /// through an agent.
    ///
    /// # Safety
    /// The array must stay valid and unchanged until `flush` or `close` has succeeded, or the
    /// writer is dropped.
    pub unsafe fn lend(
        &mut self,
        name: &str,
        array: Array,
        description: Description,
    ) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.add(name, array, description, true) }
    }

    /// # Safety
    /// If `borrow`, as for [`Self::lend`].
    unsafe fn add(
        &mut self,
        name: &str,
        array: Array,
        description: Description,
        borrow: bool,
    ) -> Result<()> {
        self.check_own()?;
        let for_copy = self.copy.as_ref().map(|_| (array.clone(), description.clone()));
        let about = |cause: Error| cause.about(format_args!("cannot put {name:?}"));
        let serial = self.share.label.serial;
        let declared =
            self.declarations.declare(name, &array, description, serial).map_err(about)?;
        let Array { mut view, dtype, mut count, mut placement } = array;
        let (placed, is_static) = (discriminant(&placement), declared.variable.is_static);
        let reduction = declared.reduction.as_ref();
        if reduction.is_none_or(|reduction| reduction.keeps(serial, is_static)) {
            let sample = reduction.map(|reduction| reduction.sample(&count, &placement));
            if let Some(sample) = sample.transpose().map_err(about)?.flatten() {
                view = view.sample(&count, dtype.size as usize, &sample.axes);
                (count, placement) =
                    (sample.axes.iter().map(Axis::count).collect(), sample.placement);
            }
            let rounding = reduction.and_then(|reduction| reduction.rounding(dtype));
            let entry = declared.entry(count, placement)?;
            if !self.manifest.has_room(entry) {
                fail!(
                    Invalid,
                    "cannot put {name:?}: a step is limited to 64 MiB of names and attributes; end it"
                );
            }
            let offset = match rounding {
                // SAFETY: the caller keeps the array until the loans are back.
                None if borrow => unsafe { self.share.borrow(&view, dtype.word()) },
                None => self.share.append(&view, dtype.word(), None),
                Some(rounding) => {
                    self.share.append(&view, rounding.word(), Some(rounding)).map_err(about)
                }
            }?;
            self.only_static_puts &= is_static;
            self.manifest.add(entry, offset);
        }
        declared.last_put = Some((serial, placed));
        for_copy.map_or(Ok(()), |(array, how)| self.with_copy(|copy| copy.put(name, array, how)))
    }

    /// Returns the step's number.
    pub fn end_step(&mut self, time: Option<f64>, step: Option<u64>) -> Result<u64> {
        self.end_step_after(self.last_step, time, step)
    }

    /// In a shared launch, `previous` is the step before this one, whichever writer has it.
    pub fn end_step_after(
        &mut self,
        previous: Option<u64>,
        time: Option<f64>,
        step: Option<u64>,
    ) -> Result<u64> {
        self.check_own()?;
        if previous != self.last_step && !self.opening.launch.shared {
            fail!(Invalid, "only a shared launch's writer says which step is the previous one");
        }
        let next = previous.map_or(0, |last| last.saturating_add(1));
        let number = step.unwrap_or(next);
        if !(next..=MAX_STEP).contains(&number) {
            fail!(
                Invalid,
                "step numbers must increase, up to {MAX_STEP}: give {next} or more, not {number}"
            );
        }
        self.end(Stamp { number, time: time.unwrap_or(f64::NAN), previous, hidden: false })?;
        self.with_copy(|copy| {
            let previous = if copy.opening.launch.shared { previous } else { copy.last_step };
            copy.end_step_after(previous, time, Some(number)).map(drop)
        })?;
        Ok(number)
    }

    fn end(&mut self, stamp: Stamp) -> Result<()> {
        let (head, puts) = self.manifest.encode(stamp)?;
        // An interrupted step can still be ended.
        self.share.end(&head, puts)?;
        self.manifest.clear();
        (self.only_static_puts, self.last_step) = (true, Some(stamp.number));
        Ok(())
    }

    /// Returns once every ended step is on a disk, and every array that was lent is free.
    pub fn flush(&mut self) -> Result<()> {
        self.check_own()?;
        self.share.release_borrowed();
        self.backlog.flush()?;
        self.share.wait_for_loans()?;
        self.with_copy(Self::flush)
    }

    /// After an error the writer keeps its frames, and can be closed again. If `abandon`, a step
    /// that was begun is dropped as not whole; else it is ended. A shared launch stays open.
    pub fn close(
        &mut self,
        outcome: Outcome,
        abandon: bool,
        timeout: Option<Duration>,
    ) -> Result<()> {
        if self.is_inherited() {
            return Ok(());
        }
        let Launch { shared, ranks, .. } = self.opening.launch;
        if !self.closing {
            // The writer that resumes this work will put them again.
            let resumed_later = outcome == Outcome::Paused && self.opening.launch.resume.is_some();
            let ended = self.last_step;
            if !self.manifest.is_empty() && !abandon && !resumed_later && !shared {
                self.end_last_puts()?;
            }
            if let Some(name) =
                self.declarations.unused_reductions().next().filter(|_| ranks == 1 && !shared)
            {
                notice(format_args!("a reduction names {name:?}, which was never put"));
            }
            // Other ranks may have no such last puts, and then that step is not missing.
            let last_step = if ranks > 1 { ended } else { self.last_step };
            self.push_closing(outcome, last_step, shared)?;
        }
        let begun = std::time::Instant::now();
        self.delivery.iter().try_for_each(|delivery| delivery.finish(timeout))?;
        self.delivery = None;
        self.share.wait_for_loans()?;
        let left = timeout.map(|limit| limit.saturating_sub(begun.elapsed()));
        self.copy.iter_mut().try_for_each(|copy| copy.close(outcome, abandon, left))
    }

    /// Closes a shared launch for all its writers. `last_step` is the last that it should have.
    pub fn finish(
        &mut self,
        outcome: Outcome,
        last_step: Option<u64>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        if !self.opening.launch.shared {
            fail!(Invalid, "finish() is for a shared launch; call close()");
        } else if !self.closing && !self.is_inherited() {
            self.delivery.iter().for_each(Delivery::seal_orphans);
            self.push_closing(outcome, last_step, false)?;
            self.with_copy(|copy| copy.push_closing(outcome, last_step, false))?;
        }
        self.close(outcome, true, timeout)
    }

    fn push_closing(
        &mut self,
        outcome: Outcome,
        last_step: Option<u64>,
        leaves: bool,
    ) -> Result<()> {
        let closing = Closing { outcome, last_step, leaves, at: nanoseconds(SystemTime::now()) };
        self.share.close(Frame::close(&self.opening, self.share.label.serial, &closing)?)?;
        self.closing = true;
        Ok(())
    }

    fn end_last_puts(&mut self) -> Result<()> {
        let (hidden, alone) = (self.only_static_puts, self.opening.launch.ranks == 1);
        let number = self.last_step.map_or(0, |last| last + 1).min(MAX_STEP);
        let proviso = if alone { "" } else { ", and can be read only if every rank put some" };
        if !hidden {
            notice(format_args!(
                "variables were put after the last end_step(); they go in step {number}{proviso}"
            ));
        } else if !alone {
            notice(format_args!(
                "static variables were put after the last end_step(); they make no step{proviso}"
            ));
        }
        self.end(Stamp { number, time: f64::NAN, previous: self.last_step, hidden })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let delivery = self.delivery.take();
        if self.is_inherited() {
            // Its threads are not in this process, and may have held any of its locks.
            return std::mem::forget((delivery, self.share.disown()));
        }
        drop(delivery);
        if self.share.has_loans() {
            self.backlog.lock().queue = Default::default();
        }
        while self.share.wait_for_loans().is_err() {}
    }
}
