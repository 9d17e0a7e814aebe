//! Bindings of the writer.

use std::{path::PathBuf, sync::Arc};

use fluxline_flow::{
    Options, Target,
    backlog::Backlog,
    writer::{self, Array, Description, Identity},
};
use fluxline_link::sender::Outbox;
use fluxline_model::{Outcome, Placement};
use pyo3::prelude::*;

use crate::{
    calls::{Turns, duration, invites, json, raise, released},
    values::{self, Storable},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Writer>()?;
    module.add_function(wrap_pyfunction!(new_launch_name, module)?)
}

#[pyfunction]
fn new_launch_name() -> String {
    writer::new_launch_name()
}

type GivenAttrs<'py> = Vec<(String, Storable<'py>)>;
/// Dims, units, coords, static and attrs.
type Described<'py> = (
    Option<Vec<String>>,
    Option<String>,
    Option<Vec<String>>,
    Option<bool>,
    Option<GivenAttrs<'py>>,
);

#[pyclass(frozen, module = "fluxline._core")]
struct Writer {
    writer: Turns<writer::Writer>,
    backlog: Arc<Backlog>,
    #[pyo3(get)]
    launch: String,
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        py: Python<'_>,
        target: &str,
        identity: (u32, u32, Option<String>, Option<String>),
        attrs: GivenAttrs<'_>,
        options: Vec<(String, String)>,
        invite: Option<PathBuf>,
    ) -> PyResult<Self> {
        let (rank, ranks, launch, resume) = identity;
        let identity =
            Identity { rank, ranks, launch, resume, attrs: values::attrs(&attrs).map_err(raise)? };
        let writer = released(py, || {
            let options = Options { invites: invites(invite)?, ..Options::resolve(&options)? };
            writer::Writer::open(Target::parse(target)?, identity, &options)
        })?;
        Ok(Self {
            launch: writer.launch().to_owned(),
            backlog: writer.backlog.clone(),
            writer: Turns::new(writer),
        })
    }

    /// `within` is the global shape and the block's start.
    fn put(
        &self,
        py: Python<'_>,
        name: &str,
        value: Storable<'_>,
        described: Option<Described<'_>>,
        within: Option<(Vec<u64>, Vec<u64>)>,
    ) -> PyResult<()> {
        let about =
            |cause: fluxline_model::Error| raise(cause.about(format_args!("cannot put {name:?}")));
        let (view, dtype, count) = values::view(&value).map_err(about)?;
        let (dims, units, coords, is_static, attrs) = described.unwrap_or_default();
        let attrs = attrs.as_deref().map(values::attrs).transpose().map_err(about)?;
        let placement =
            within.map_or(Placement::Whole, |(shape, start)| Placement::Within { shape, start });
        let brief = view.bytes() < 1 << 18 && !self.backlog.is_full();
        let array = Array { view, dtype, count, placement };
        self.writer.with(py, brief, |writer| {
            writer.put(name, array, Description { dims, units, coords, is_static, attrs })
        })
    }

    fn end_step(&self, py: Python<'_>, time: Option<f64>, step: Option<u64>) -> PyResult<u64> {
        self.writer.with(py, !self.backlog.is_full(), |writer| writer.end_step(time, step))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.writer.with(py, false, |writer| writer.flush())
    }

    fn close(
        &self,
        py: Python<'_>,
        outcome: &str,
        abandon: bool,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let outcome = match outcome {
            "finished" => Outcome::Finished,
            "paused" => Outcome::Paused,
            _ => Outcome::Failed,
        };
        self.writer.with(py, false, |writer| writer.close(outcome, abandon, duration(timeout)?))
    }

    #[getter]
    fn last_step(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        self.writer.with(py, true, |writer| Ok(writer.last_step))
    }

    fn stats(&self) -> String {
        json(&self.backlog.stats())
    }
}
