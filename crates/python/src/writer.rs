//! Bindings of the writer and the agent.

use std::{path::PathBuf, sync::Arc};

use fluxline_flow::{
    Options, Target, agent,
    backlog::Backlog,
    orphans::Orphan,
    writer::{self, Array, Description, Identity},
};
use fluxline_link::sender::Outbox;
use fluxline_model::{
    Class, Dtype, Outcome, Placement, Result,
    host::{Process, check_interrupt},
    strided::View,
    sync::Mutex,
};
use numpy::PyUntypedArray;
use pyo3::{
    prelude::*,
    types::{PyFloat, PyString},
};

use crate::{
    calls::{Turns, duration, invites, json, raise, released},
    values::{self, Storable},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Writer>()?;
    module.add_class::<Agent>()?;
    module.add_function(wrap_pyfunction!(seal_orphans, module)?)?;
    module.add_function(wrap_pyfunction!(new_launch_name, module)?)
}

#[pyfunction]
fn new_launch_name() -> String {
    writer::new_launch_name()
}

/// Returns how many parts of the run were sealed, and how many have a writer still.
#[pyfunction]
fn seal_orphans(py: Python<'_>, run: PathBuf) -> PyResult<(usize, usize)> {
    released(py, || {
        let (orphans, mut sealed) = (Orphan::find(&run), 0);
        for orphan in &orphans {
            check_interrupt()?;
            sealed += usize::from(orphan.seal()?);
        }
        Ok((sealed, orphans.len() - sealed))
    })
}

type Within = (Vec<u64>, Vec<u64>);
type GivenAttrs<'py> = Vec<(String, Storable<'py>)>;
/// Dims, units, coords, static and attrs.
type Described<'py> = (
    Option<Vec<String>>,
    Option<String>,
    Option<Vec<String>>,
    Option<bool>,
    Option<GivenAttrs<'py>>,
);

/// The writer is dropped first, which waits until it has no more use for the arrays.
struct Lending {
    writer: writer::Writer,
    lent: Vec<Py<PyUntypedArray>>,
}

#[pyclass(frozen, module = "fluxline._core")]
struct Writer {
    state: Turns<Lending>,
    backlog: Arc<Backlog>,
    process: Process,
    #[pyo3(get)]
    launch: String,
}

fn outcome(name: &str) -> Outcome {
    match name {
        "finished" => Outcome::Finished,
        "paused" => Outcome::Paused,
        _ => Outcome::Failed,
    }
}

impl Writer {
    /// Whether a call that copies so many bytes will return too soon to give up the GIL for.
    fn is_brief(&self, bytes: usize) -> bool {
        bytes < 1 << 18 && (self.is_inherited() || !self.backlog.is_full())
    }

    /// For calls that may return lent arrays.
    fn settling<T: Send>(
        &self,
        py: Python<'_>,
        brief: bool,
        work: impl FnOnce(&mut writer::Writer) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (done, _free) = self.state.with(py, brief, |Lending { writer, lent }| {
            let done = work(writer)?;
            Ok((done, (!writer.has_loans()).then(|| std::mem::take(lent))))
        })?;
        Ok(done)
    }
}

#[pymethods]
impl Writer {
    /// `identity` is rank, ranks, launch, resume and shared.
    #[new]
    fn new(
        py: Python<'_>,
        target: &str,
        identity: (u32, u32, Option<String>, Option<String>, bool),
        attrs: GivenAttrs<'_>,
        options: Vec<(String, String)>,
        invite: Option<PathBuf>,
    ) -> PyResult<Self> {
        let (rank, ranks, launch, resume, shared) = identity;
        let identity =
            Identity { rank, ranks, launch, resume, attrs: values::attrs(&attrs).map_err(raise)? };
        let writer = released(py, || {
            let target = Target::parse(target)?;
            let options = Options::resolve_for(Some(&target), &options)?;
            let open = if shared { writer::Writer::open_shared } else { writer::Writer::open };
            open(target, identity, &Options { invites: invites(invite)?, ..options })
        })?;
        Ok(Self {
            launch: writer.launch().to_owned(),
            backlog: writer.backlog.clone(),
            process: Process::current(),
            state: Turns::new(Lending { writer, lent: Vec::new() }),
        })
    }

    /// The quickest way for a whole array of numbers, or a float. False for anything else.
    fn put_plain(
        &self,
        py: Python<'_>,
        name: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        let Some(name) = name.cast_exact::<PyString>().ok().and_then(|name| name.to_str().ok())
        else {
            return Ok(false);
        };
        let (storable, number);
        let (view, dtype, count) = if let Ok(array) = value.cast_exact::<PyUntypedArray>() {
            storable = (array.clone(), false);
            match values::view(&storable) {
                Ok(found) if found.1.class != Class::Bytes => found,
                _ => return Ok(false),
            }
        } else if let Ok(float) = value.cast::<PyFloat>() {
            number = float.value().to_le_bytes();
            (View::of_bytes(&number), Dtype::FLOAT64, Vec::new())
        } else {
            return Ok(false);
        };
        let array = Array { view, dtype, count, placement: Placement::Whole };
        self.state.with(py, self.is_brief(array.view.bytes()), |state| {
            state.writer.put(name, array, Description::default()).map(|()| true)
        })
    }

    /// `how` is the global shape with the block's start; whether to append; and whether to borrow.
    fn put(
        &self,
        py: Python<'_>,
        name: &str,
        value: Storable<'_>,
        described: Option<Described<'_>>,
        how: (Option<Within>, bool, bool),
    ) -> PyResult<()> {
        let about =
            |cause: fluxline_model::Error| raise(cause.about(format_args!("cannot put {name:?}")));
        let (view, dtype, count) = values::view(&value).map_err(about)?;
        let (dims, units, coords, is_static, attrs) = described.unwrap_or_default();
        let attrs = attrs.as_deref().map(values::attrs).transpose().map_err(about)?;
        let placement = match how.0 {
            Some((shape, start)) => Placement::Within { shape, start },
            None if how.1 => Placement::Append,
            None => Placement::Whole,
        };
        let (array, lent) =
            (Array { view, dtype, count, placement }, how.2.then(|| value.0.clone().unbind()));
        self.state.with(py, self.is_brief(array.view.bytes()), |state| {
            let description = Description { dims, units, coords, is_static, attrs };
            let Some(lent) = lent else { return state.writer.put(name, array, description) };
            state.lent.push(lent);
            // SAFETY: the array is kept alive until the writer has no loans.
            unsafe { state.writer.lend(name, array, description) }
        })
    }

    fn end_step(&self, py: Python<'_>, time: Option<f64>, step: Option<u64>) -> PyResult<u64> {
        self.settling(py, self.is_brief(0), |writer| writer.end_step(time, step))
    }

    fn end_step_after(
        &self,
        py: Python<'_>,
        previous: Option<u64>,
        time: Option<f64>,
        step: Option<u64>,
    ) -> PyResult<u64> {
        self.settling(py, self.is_brief(0), |writer| writer.end_step_after(previous, time, step))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.settling(py, false, |writer| writer.flush())
    }

    fn close(
        &self,
        py: Python<'_>,
        how: &str,
        abandon: bool,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.settling(py, false, |writer| writer.close(outcome(how), abandon, duration(timeout)?))
    }

    fn finish(
        &self,
        py: Python<'_>,
        how: &str,
        last_step: Option<u64>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.settling(py, false, |writer| {
            writer.finish(outcome(how), last_step, duration(timeout)?)
        })
    }

    #[getter]
    fn last_step(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        self.state.with(py, true, |state| Ok(state.writer.last_step))
    }

    #[getter]
    fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    fn stats(&self) -> String {
        json(&self.backlog.stats())
    }
}

#[pyclass(frozen, module = "fluxline._core")]
struct Agent(Mutex<Option<agent::Agent>>);

#[pymethods]
impl Agent {
    #[new]
    fn new(py: Python<'_>, socket: PathBuf) -> PyResult<Self> {
        released(py, || agent::Agent::start(&socket)).map(|agent| Self(Mutex::new(Some(agent))))
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().take()));
    }
}
