//! A run's variable as one array: of one step, stacked by step, or joined along its time axis.

use std::{ops::Range, sync::Arc};

use fluxline_flow::{Target, reader::Source};
use fluxline_model::{
    Class, Dtype, Field, Result, fail,
    selection::{Axis, Slice, elements},
};

use crate::contents::{About, Stored, TimeBase, read_reals};

/// The most of a signal's chunks that is held while they are joined.
const BATCH_BYTES: usize = 32 << 20;
const FLOAT32: Dtype = Dtype { class: Class::Float, size: 4 };

/// A variable as one step holds it.
#[derive(Clone)]
pub struct Piece {
    pub launch: Arc<str>,
    pub step: u64,
    pub field: Field,
}

impl Piece {
    /// Whether one request can read both.
    fn goes_with(&self, other: &Self) -> bool {
        self.launch == other.launch && self.field.shape == other.field.shape
    }

    fn time_axis(&self) -> Option<usize> {
        self.field.variable.dims.iter().position(|dim| dim == "time")
    }
}

enum Form {
    One(Piece),
    /// Every step's time, and its piece if it has one.
    Stacked(Vec<(f64, Option<Piece>)>),
    /// The axis that they are joined along, and pieces that are not empty.
    Joined(usize, Vec<Piece>),
}

pub struct Series {
    source: Arc<Source>,
    about: About,
    form: Form,
    time_base: Option<TimeBase>,
    /// Where each stretch of the time axis begins, and then the axis's length.
    edges: Vec<u64>,
    /// The vector of times, unless they are the steps' own.
    clock: Option<Box<Series>>,
}

impl Series {
    fn new(source: &Arc<Source>, model: &Piece, form: Form) -> Self {
        let variable = &model.field.variable;
        let about = About {
            dtype: variable.dtype,
            shape: model.field.shape.clone(),
            dims: model.field.dims().collect(),
            units: variable.units.clone(),
            coords: variable.coords.clone(),
            is_static: variable.is_static,
        };
        Self {
            source: source.clone(),
            about,
            form,
            time_base: None,
            edges: Vec::new(),
            clock: None,
        }
    }

    /// `clock` is the variable called "time", if there is one.
    pub fn of_one(source: &Arc<Source>, piece: &Piece, clock: Option<&Piece>) -> Self {
        let mut series = Self::new(source, piece, Form::One(piece.clone()));
        if let (Some(axis), Some(clock)) = (piece.time_axis(), clock) {
            series.edges = vec![0, piece.field.shape[axis]];
            series.set_clock(axis, Self::of_one(source, clock, None));
        }
        series
    }

    /// `steps` has a piece in at least one. A signal in chunks is joined if `clock` is their times.
    pub fn of_steps(
        source: &Arc<Source>,
        steps: Vec<(f64, Option<Piece>)>,
        clock: Option<Vec<Piece>>,
    ) -> Result<Self> {
        let pieces = || steps.iter().filter_map(|step| step.1.as_ref());
        let Some(model) = pieces().next_back().cloned() else { fail!(NotFound, "no step has it") };
        if let Some((axis, clock)) = model.time_axis().zip(clock) {
            let mut series = Self::joined(source, &model, axis, pieces().cloned().collect())?;
            if let Some(model) = clock.last().filter(|last| last.field.shape.len() == 1).cloned() {
                series.set_clock(axis, Self::joined(source, &model, 0, clock)?);
            }
            return Ok(series);
        }
        pieces().try_for_each(|piece| check_alike(piece, &model, None))?;
        let length = steps.len() as u64;
        let mut series = Self::new(source, &model, Form::Stacked(steps));
        let about = &mut series.about;
        about.dims.insert(0, "step".to_owned());
        about.shape.insert(0, length);
        series.time_base = Some(TimeBase { axis: 0, units: None });
        series.edges = vec![0, length];
        Ok(series)
    }

    fn joined(
        source: &Arc<Source>,
        model: &Piece,
        axis: usize,
        mut pieces: Vec<Piece>,
    ) -> Result<Self> {
        pieces.iter().try_for_each(|piece| check_alike(piece, model, Some(axis)))?;
        pieces.retain(|piece| piece.field.shape[axis] > 0);
        let (mut edges, mut length) = (vec![0], 0);
        for piece in &pieces {
            length += piece.field.shape[axis];
            edges.push(length);
        }
        let mut series = Self::new(source, model, Form::Joined(axis, pieces));
        (series.about.shape[axis], series.edges) = (length, edges);
        Ok(series)
    }

    fn set_clock(&mut self, axis: usize, clock: Self) {
        let same_stretches = clock.edges.is_empty() || clock.edges == self.edges;
        if same_stretches && clock.about.shape == [self.about.shape[axis]] {
            self.time_base = Some(TimeBase { axis, units: clock.about.units.clone() });
            self.clock = Some(Box::new(clock));
        }
    }

    /// Reads the same slice of pieces that go with one another.
    fn request(
        &self,
        pieces: &[&Piece],
        axes: &[Axis],
        fill: Option<&[u8]>,
        out: &mut [u8],
    ) -> Result<()> {
        let Piece { launch, field, .. } = pieces[0];
        let slice = Slice {
            launch: launch.to_string(),
            variable: field.name().to_owned(),
            dtype: self.about.dtype,
            shape: field.shape.clone(),
            steps: pieces.iter().map(|piece| piece.step).collect(),
            axes: axes.to_vec(),
            fill: fill.map(|fill| fill.to_vec().into()),
        };
        self.source.read(slice, out)
    }

    fn read_stacked(
        &self,
        steps: &[(f64, Option<Piece>)],
        axes: &[Axis],
        fill: Option<&[u8]>,
        mut out: &mut [u8],
    ) -> Result<()> {
        let (places, each) = (&axes[0], out.len() / axes[0].count() as usize);
        let wanted: Vec<_> =
            (0..places.count()).map(|at| steps[places.index(at) as usize].1.as_ref()).collect();
        for group in wanted.chunk_by(|a, b| a.zip(*b).is_some_and(|(a, b)| a.goes_with(b))) {
            let out = out.split_off_mut(..group.len() * each).unwrap_or_default();
            match (group.iter().copied().collect::<Option<Vec<_>>>(), fill) {
                (Some(pieces), _) => self.request(&pieces, &axes[1..], fill, out)?,
                (None, Some(fill)) => {
                    out.chunks_exact_mut(fill.len()).for_each(|hole| hole.copy_from_slice(fill));
                }
                (None, None) => {
                    fail!(NotFound, "some of these steps lack it; give a fill, or select a step")
                }
            }
        }
        Ok(())
    }

    fn read_joined(
        &self,
        (along, pieces): (usize, &[Piece]),
        mut axes: Vec<Axis>,
        fill: Option<&[u8]>,
        out: &mut [u8],
    ) -> Result<()> {
        let places = axes[along].clone();
        let wanted: Vec<_> = (pieces.iter().zip(self.edges.windows(2)))
            .filter_map(|(piece, ends)| Some((piece, within(&places, ends[0]..ends[1])?)))
            .collect();
        // Each piece gives a stretch of each of these rows.
        let row = out.len() / elements(&axes[..along]) as usize;
        let (mut filled, mut batch) = (0, Vec::new());
        for group in wanted.chunk_by(|a, b| a.0.goes_with(b.0) && a.1 == b.1) {
            axes[along] = group[0].1.clone();
            let stretch = elements(&axes[along..]) as usize * self.about.dtype.size as usize;
            let each = stretch * (out.len() / row);
            for group in group.chunks((BATCH_BYTES / each).max(1)) {
                batch.resize(group.len() * each, 0);
                let pieces: Vec<_> = group.iter().map(|wanted| wanted.0).collect();
                self.request(&pieces, &axes, fill, &mut batch)?;
                for piece in batch.chunks_exact(each) {
                    for (from, to) in piece.chunks_exact(stretch).zip(out.chunks_exact_mut(row)) {
                        to[filled..][..stretch].copy_from_slice(from);
                    }
                    filled += stretch;
                }
            }
        }
        Ok(())
    }

    fn rising_times(&self, places: Axis) -> Result<Vec<f64>> {
        let times = self.times(places)?;
        if !times.is_sorted() || times.iter().any(|time| time.is_nan()) {
            fail!(Invalid, "its times are missing or do not rise; read it by position");
        }
        Ok(times)
    }
}

impl Stored for Series {
    fn about(&self) -> &About {
        &self.about
    }

    fn is_local(&self) -> bool {
        matches!(self.source.target, Target::Folder(_))
    }

    fn read(&self, axes: Vec<Axis>, fill: Option<&[u8]>, out: &mut [u8]) -> Result<()> {
        match &self.form {
            _ if out.is_empty() => Ok(()),
            Form::One(piece) => self.request(&[piece], &axes, fill, out),
            Form::Stacked(steps) => self.read_stacked(steps, &axes, fill, out),
            Form::Joined(along, pieces) => self.read_joined((*along, pieces), axes, fill, out),
        }
    }

    fn time_base(&self) -> Result<Option<TimeBase>> {
        Ok(self.time_base.clone())
    }

    fn times(&self, places: Axis) -> Result<Vec<f64>> {
        match (&self.clock, &self.form) {
            (Some(clock), _) => read_reals(clock.as_ref(), places),
            (None, Form::Stacked(steps)) => {
                Ok((0..places.count()).map(|at| steps[places.index(at) as usize].0).collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Reads the first time of each stretch, and then only the two stretches at the ends.
    fn find_times(&self, from: f64, to: f64) -> Result<Range<u64>> {
        // So that 0.1 finds a float32 0.1.
        let single = self.clock.as_ref().is_some_and(|clock| clock.about.dtype == FLOAT32);
        let [from, to] = [from, to].map(|time| if single { (time as f32).into() } else { time });
        let starts = self.edges.windows(2).filter(|ends| ends[0] < ends[1]).map(|ends| ends[0]);
        let firsts = self.rising_times(Axis::List(starts.collect()))?;
        let count_while = |is_early: &dyn Fn(&f64) -> bool| -> Result<u64> {
            let Some(stretch) = firsts.partition_point(is_early).checked_sub(1) else {
                return Ok(0);
            };
            let (start, end) = (self.edges[stretch], self.edges[stretch + 1]);
            let times = self.rising_times(Axis::Range { start, count: end - start, step: 1 })?;
            Ok(start + times.partition_point(is_early) as u64)
        };
        Ok(count_while(&|&time| time < from)?..count_while(&|&time| time <= to)?)
    }
}

/// The places that lie in a stretch, counted from its start, if there are any.
fn within(places: &Axis, stretch: Range<u64>) -> Option<Axis> {
    let positions = places.positions(stretch.clone());
    let index = |position| places.index(position) - stretch.start;
    (!positions.is_empty()).then(|| match *places {
        Axis::Range { step, .. } => {
            let count = positions.end - positions.start;
            Axis::Range { start: index(positions.start), count, step }
        }
        Axis::List(_) => Axis::List(positions.map(index).collect()),
    })
}

fn check_alike(piece: &Piece, model: &Piece, free_axis: Option<usize>) -> Result<()> {
    let (one, other) = (&piece.field, &model.field);
    let same = |axis: usize| Some(axis) == free_axis || one.shape[axis] == other.shape[axis];
    let ndim = one.shape.len();
    if one.variable.dtype != other.variable.dtype
        || ndim != other.shape.len()
        || !(0..ndim).all(same)
    {
        fail!(
            Invalid,
            "it is {} {:?} at step {} but {} {:?} at step {}; select a step first",
            one.variable.dtype,
            one.shape,
            piece.step,
            other.variable.dtype,
            other.shape,
            model.step
        );
    }
    Ok(())
}
