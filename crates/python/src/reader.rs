//! Bindings of readers and followers.

use std::{path::PathBuf, sync::Arc};

use fluxline_flow::{Target, export::export, reader};
use fluxline_model::{
    Attrs,
    envelope::{Binning, EnvelopeRequest},
    error,
    listing::State,
    selection::{Axis, Slice},
    summary::{BlockSummary, BlocksRequest},
    timeline::{Located, Timeline},
};
use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::{prelude::*, types::PyBytes};
use serde::Serialize;

use crate::{
    calls::{Turns, duration, invites, json, raise, released, reporter},
    values::{RawAttrs, raw_attrs, type_code},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Field>()?;
    module.add_class::<Launch>()?;
    module.add_class::<Source>()?;
    module.add_class::<Reader>()?;
    module.add_class::<Follower>()
}

/// A variable as one step holds it.
#[pyclass(frozen, module = "fluxline._core")]
struct Field(fluxline_model::Field);

#[pymethods]
impl Field {
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn code(&self) -> PyResult<(String, bool)> {
        type_code(self.0.variable.dtype).map_err(raise)
    }

    #[getter]
    fn shape(&self) -> Vec<u64> {
        self.0.shape.clone()
    }

    #[getter]
    fn dims(&self) -> Vec<String> {
        self.0.dims().collect()
    }

    #[getter]
    fn units(&self) -> Option<&str> {
        self.0.variable.units.as_deref()
    }

    #[getter]
    fn coords(&self) -> Vec<String> {
        self.0.variable.coords.clone()
    }

    #[getter]
    fn is_static(&self) -> bool {
        self.0.variable.is_static
    }

    fn attrs<'py>(&self, py: Python<'py>) -> PyResult<RawAttrs<'py>> {
        raw_attrs(py, &self.0.variable.attrs)
    }
}

#[pyclass(frozen, module = "fluxline._core")]
struct Launch {
    #[pyo3(get)]
    name: String,
    facts: Facts,
    attrs: Attrs,
}

#[derive(Serialize)]
struct Facts {
    started: u64,
    ranks: u32,
    first_step: Option<u64>,
    last_step: Option<u64>,
    state: State,
    heard: u64,
}

#[pymethods]
impl Launch {
    /// As JSON.
    #[getter]
    fn facts(&self) -> String {
        json(&self.facts)
    }

    fn attrs<'py>(&self, py: Python<'py>) -> PyResult<RawAttrs<'py>> {
        raw_attrs(py, &self.attrs)
    }
}

fn launch(timeline: &Timeline, index: usize) -> Launch {
    let view = &timeline.launches[index];
    let listed = || view.listed(0..u64::MAX).map(|step| step.0.number);
    let facts = Facts {
        started: view.launch.started,
        ranks: view.launch.ranks,
        first_step: listed().next(),
        last_step: listed().next_back(),
        state: view.status.state,
        heard: view.status.heard,
    };
    Launch { name: view.launch.name.clone(), facts, attrs: view.launch.attrs.clone() }
}

/// A field, with the launch and step to read it from.
type Placed = (Field, String, u64);

/// A step's number, time, launch and fields.
type Followed = (u64, f64, Launch, Vec<Placed>);

fn placed(timeline: &Timeline, fields: impl IntoIterator<Item = Located>) -> Vec<Placed> {
    let place =
        |at: Located| (Field(at.field), timeline.launches[at.launch].launch.name.clone(), at.step);
    fields.into_iter().map(place).collect()
}

/// Step, rank, start, count, least and greatest value, and NaNs.
type Block = (u64, u32, Vec<u64>, Vec<u64>, f64, f64, u64);

#[derive(FromPyObject)]
pub enum Pick<'py> {
    Range(u64, u64, u64),
    List(PyReadonlyArray1<'py, u64>),
}

impl Pick<'_> {
    pub fn axis(&self) -> Axis {
        match *self {
            Self::Range(start, count, step) => Axis::Range { start, count, step },
            Self::List(ref indices) => Axis::List(indices.as_array().to_vec()),
        }
    }
}

/// A launch, a field, and the element that fills its holes.
type What<'py> = (String, Bound<'py, Field>, Option<Vec<u8>>);

fn slice(what: What<'_>, steps: &PyReadonlyArray1<'_, u64>, picks: &[Pick<'_>]) -> Slice {
    let field = &what.1.get().0;
    Slice {
        launch: what.0,
        variable: field.name().to_owned(),
        dtype: field.variable.dtype,
        shape: field.shape.clone(),
        steps: steps.as_array().to_vec(),
        axes: picks.iter().map(Pick::axis).collect(),
        fill: what.2.map(Into::into),
    }
}

#[pyclass(frozen, module = "fluxline._core")]
struct Source(Arc<reader::Source>);

#[pymethods]
impl Source {
    #[new]
    fn new(target: &str, invite: Option<PathBuf>) -> PyResult<Self> {
        Ok(Self(reader::Source::new(
            Target::parse(target).map_err(raise)?,
            invites(invite).map_err(raise)?,
        )))
    }

    /// A source whose reads wait up to `timeout` for a hub that is away.
    #[staticmethod]
    fn patient(target: &str, invite: Option<PathBuf>, timeout: Option<f64>) -> PyResult<Self> {
        let make = || {
            Ok(reader::Source::with_patience(
                Target::parse(target)?,
                invites(invite)?,
                duration(timeout)?,
            ))
        };
        make().map(Self).map_err(raise)
    }

    #[getter]
    fn target(&self) -> String {
        self.0.target.to_string()
    }

    fn read(
        &self,
        py: Python<'_>,
        what: What<'_>,
        steps: PyReadonlyArray1<'_, u64>,
        picks: Vec<Pick<'_>>,
        mut out: PyReadwriteArray1<'_, u8>,
    ) -> PyResult<()> {
        let (slice, out) = (slice(what, &steps, &picks), out.as_slice_mut()?);
        released(py, || self.0.read(slice, out))
    }

    /// `binning` has each axis's elements and bins, the first step's place on its own, and the
    /// numbers that stand for no value.
    fn envelope<'py>(
        &self,
        py: Python<'py>,
        what: What<'_>,
        steps: PyReadonlyArray1<'_, u64>,
        picks: Vec<Pick<'_>>,
        binning: (Vec<(u64, u64)>, u64, Vec<f64>),
    ) -> PyResult<Bound<'py, PyBytes>> {
        let (axes, first, missing) = binning;
        let axes = axes.into_iter().map(|(elements, bins)| Binning { elements, bins }).collect();
        let request = EnvelopeRequest { slice: slice(what, &steps, &picks), axes, first, missing };
        Ok(PyBytes::new(py, &released(py, || self.0.envelope(&request))?.0))
    }

    /// Every block of a variable at these steps.
    fn blocks(
        &self,
        py: Python<'_>,
        launch: String,
        variable: String,
        steps: Vec<u64>,
    ) -> PyResult<Vec<Block>> {
        let request = BlocksRequest { launch, variable, steps };
        let found = released(py, || self.0.summaries(&request))?;
        let of_step = |(&step, blocks): (&u64, Vec<BlockSummary>)| {
            blocks.into_iter().map(move |BlockSummary { rank, start, count, extremes }| {
                (step, rank, start, count, extremes.min, extremes.max, extremes.nans)
            })
        };
        Ok(request.steps.iter().zip(found).flat_map(of_step).collect())
    }

    fn runs(&self, py: Python<'_>) -> PyResult<String> {
        released(py, || Ok(json(&self.0.runs()?)))
    }

    fn verify(&self, py: Python<'_>, progress: Py<PyAny>) -> PyResult<String> {
        released(py, || Ok(json(&self.0.verify(&mut reporter(&progress))?)))
    }
}

#[pyclass(frozen, module = "fluxline._core")]
struct Reader(Turns<reader::Reader>);

type Column<'py, T> = Bound<'py, PyArray1<T>>;
/// For each step: its number, time, launch, and index among all launches' layouts.
type StepColumns<'py> = (Column<'py, i64>, Column<'py, f64>, Column<'py, i64>, Column<'py, i64>);

#[pymethods]
impl Reader {
    #[new]
    fn new(
        py: Python<'_>,
        source: &Source,
        launch: Option<String>,
        salvage: bool,
    ) -> PyResult<Self> {
        released(py, || reader::Reader::open(source.0.clone(), launch, salvage))
            .map(Turns::new)
            .map(Self)
    }

    fn refresh(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, false, |reader| reader.refresh())
    }

    fn steps<'py>(&self, py: Python<'py>) -> PyResult<StepColumns<'py>> {
        let (numbers, times, launches, layouts) =
            self.0.with(py, false, |reader| {
                let mut firsts = vec![0];
                reader.timeline.launches.iter().for_each(|view| {
                    firsts.push(firsts[firsts.len() - 1] + view.layouts.len() as i64)
                });
                let steps = reader.timeline.steps();
                Ok(steps
                    .map(|(at, stamp, layout)| {
                        (stamp.number as i64, stamp.time, at as i64, firsts[at] + i64::from(layout))
                    })
                    .collect())
            })?;
        let integers = |column| PyArray1::from_vec(py, column);
        Ok((
            integers(numbers),
            PyArray1::from_vec(py, times),
            integers(launches),
            integers(layouts),
        ))
    }

    fn layouts(&self, py: Python<'_>) -> PyResult<Vec<Vec<Field>>> {
        self.0.with(py, true, |reader| {
            let layouts = reader.timeline.launches.iter().flat_map(|view| &view.layouts);
            Ok(layouts.map(|fields| fields.iter().cloned().map(Field).collect()).collect())
        })
    }

    /// All launches, which of them speaks for the run, and the run's state.
    fn launches(&self, py: Python<'_>) -> PyResult<(Vec<Launch>, usize, String)> {
        self.0.with(py, true, |reader| {
            let timeline = &reader.timeline;
            let all = (0..timeline.launches.len()).map(|index| launch(timeline, index)).collect();
            Ok((
                all,
                timeline.newest().unwrap_or(0),
                format!("{:?}", timeline.state()).to_lowercase(),
            ))
        })
    }

    fn statics(&self, py: Python<'_>) -> PyResult<Vec<Placed>> {
        self.0.with(py, true, |reader| {
            Ok(placed(&reader.timeline, reader.timeline.final_statics().into_values()))
        })
    }

    fn fields(&self, py: Python<'_>, launch: &str, step: u64) -> PyResult<Vec<Placed>> {
        self.0.with(py, true, |reader| {
            let index = reader.timeline.launches.iter().position(|view| view.launch.name == launch);
            let index = index
                .ok_or_else(|| error!(NotFound, "launch {launch} is gone; open the run again"))?;
            Ok(placed(&reader.timeline, reader.timeline.fields(index, step)))
        })
    }

    fn export(&self, py: Python<'_>, path: PathBuf, progress: Py<PyAny>) -> PyResult<usize> {
        self.0.with(py, false, |reader| export(reader, &path, &mut reporter(&progress)))
    }
}

#[pyclass(frozen, module = "fluxline._core")]
struct Follower(Turns<reader::Follower>);

#[pymethods]
impl Follower {
    #[new]
    fn new(
        source: &Source,
        launch: Option<String>,
        start: u64,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let timeout = duration(timeout).map_err(raise)?;
        Ok(Self(Turns::new(reader::Follower::new(source.0.clone(), launch, start, timeout))))
    }

    /// `None` at the end.
    fn next_step(&self, py: Python<'_>) -> PyResult<Option<Followed>> {
        self.0.with(py, false, |follower| {
            let (next, timeline) = (follower.next_step()?, &follower.timeline);
            Ok(next.map(|(index, stamp)| {
                (
                    stamp.number,
                    stamp.time,
                    launch(timeline, index),
                    placed(timeline, timeline.fields(index, stamp.number)),
                )
            }))
        })
    }
}
