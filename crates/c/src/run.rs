//! A run, seen whole or at one step.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fluxline_flow::reader::{Follower, Reader, Source};
use fluxline_model::{
    Attrs, Result, Stamp, error, fail,
    summary::{BlockSummary, BlocksRequest},
    sync::Mutex,
    timeline::{Located, Span, Timeline},
};

use crate::{
    contents::{Contents, Stored},
    series::{Piece, Series},
};

pub enum Feed {
    Snapshot(Reader),
    Following(Follower),
}

pub struct Run {
    feed: Feed,
    /// `None` while the whole run is seen.
    selected: Option<Stamp>,
    attrs: Attrs,
    /// The selected step's variables or, in the whole run, the last put of each.
    variables: BTreeMap<String, Piece>,
    /// Putting one together walks through all steps.
    series: Mutex<HashMap<String, Arc<Series>>>,
}

impl Run {
    pub fn new(feed: Feed) -> Self {
        let (attrs, variables, series) = Default::default();
        let mut run = Self { feed, selected: None, attrs, variables, series };
        run.show_all();
        run
    }

    fn source(&self) -> &Arc<Source> {
        match &self.feed {
            Feed::Snapshot(Reader { source, .. }) | Feed::Following(Follower { source, .. }) => {
                source
            }
        }
    }

    pub fn timeline(&self) -> &Timeline {
        match &self.feed {
            Feed::Snapshot(Reader { timeline, .. })
            | Feed::Following(Follower { timeline, .. }) => timeline,
        }
    }

    fn launch_name(&self, launch: usize) -> Arc<str> {
        self.timeline().launches[launch].launch.name.as_str().into()
    }

    fn show(&mut self, launch: Option<usize>, selected: Option<Stamp>, fields: Vec<Located>) {
        let entry = |Located { launch, step, field }| {
            (field.name().to_owned(), Piece { launch: self.launch_name(launch), step, field })
        };
        self.variables = fields.into_iter().map(entry).collect();
        let attrs = launch.map(|launch| self.timeline().launches[launch].launch.attrs.clone());
        (self.attrs, self.selected) = (attrs.unwrap_or_default(), selected);
        self.series.get_mut().clear();
    }

    pub fn show_all(&mut self) {
        let timeline = self.timeline();
        let mut last_steps = BTreeMap::new();
        for (launch, stamp, layout) in timeline.steps() {
            last_steps.insert((launch, layout), stamp.number);
        }
        let mut fields = Vec::new();
        for ((launch, layout), step) in last_steps {
            let layout = timeline.launches[launch].layouts[layout as usize].iter().cloned();
            let stepped = layout.filter(|field| !field.variable.is_static);
            fields.extend(stepped.map(|field| Located { launch, step, field }));
        }
        fields.sort_by_key(|located| located.step);
        let fields = timeline.final_statics().into_values().chain(fields).collect();
        self.show(timeline.newest(), None, fields);
    }

    fn show_step(&mut self, launch: usize, stamp: Stamp) {
        self.show(Some(launch), Some(stamp), self.timeline().fields(launch, stamp.number));
    }

    /// Selects the last complete step among these numbers.
    pub fn select(&mut self, first: u64, last: u64) -> Option<Stamp> {
        let timeline = self.timeline();
        let in_span = |Span { launch, from, until }| {
            let (from, until) = (from.max(first), until.min(last.saturating_add(1)));
            let last = timeline.launches[launch].listed(from..until).next_back();
            last.map(|(stamp, _)| (launch, stamp))
        };
        let (launch, stamp) = timeline.spans().into_iter().rev().find_map(in_span)?;
        self.show_step(launch, stamp);
        Some(stamp)
    }

    pub fn selected(&self) -> Option<Stamp> {
        self.selected
    }

    pub fn target(&self) -> String {
        self.source().target.to_string()
    }

    pub fn refresh(&mut self) -> Result<()> {
        let Feed::Snapshot(reader) = &mut self.feed else {
            fail!(Invalid, "a follower is renewed by fluxline_next_step");
        };
        let refreshed = reader.refresh();
        self.show_all();
        refreshed
    }

    /// Selects the next step. `false` at the end of a closed run.
    pub fn advance(&mut self) -> Result<bool> {
        let Feed::Following(follower) = &mut self.feed else {
            fail!(Invalid, "this reader does not follow; open it with fluxline_follow");
        };
        let next = follower.next_step();
        match next {
            Ok(Some((launch, stamp))) => self.show_step(launch, stamp),
            _ if self.selected.is_none() => self.show_all(),
            _ => {}
        }
        Ok(next?.is_some())
    }

    pub fn blocks(&self, name: &str) -> Result<Vec<BlockSummary>> {
        let Piece { launch, step, field } = self.variable(name)?;
        if self.selected.is_none() && !field.variable.is_static {
            fail!(Invalid, "blocks belong to a step; select one first");
        }
        let (launch, variable) = (launch.to_string(), name.to_owned());
        let request = BlocksRequest { launch, variable, steps: vec![*step] };
        Ok(self.source().summaries(&request)?.pop().unwrap_or_default())
    }

    fn variable(&self, name: &str) -> Result<&Piece> {
        self.variables.get(name).ok_or_else(|| {
            let step = self.selected.map_or(String::new(), |at| format!("step {} of ", at.number));
            let some: Vec<_> = self.variables.keys().take(12).collect();
            let more = if some.len() < self.variables.len() { " and more" } else { "" };
            error!(NotFound, "{step}{} has no such variable; it has {some:?}{more}", self.target())
        })
    }

    /// Each step's time, and its piece of a variable that is not static.
    fn by_step(&self, name: &str) -> Vec<(f64, Option<Piece>)> {
        let (timeline, mut found) = (self.timeline(), HashMap::new());
        let piece = |(launch, stamp, layout): (usize, Stamp, u32)| {
            let found = found.entry((launch, layout)).or_insert_with(|| {
                let mut fields = timeline.launches[launch].layouts[layout as usize].iter();
                let field = fields.find(|field| field.name() == name && !field.variable.is_static);
                field.map(|field| (self.launch_name(launch), field))
            });
            let step = stamp.number;
            let piece = |(launch, field)| Piece { launch, step, field: Clone::clone(field) };
            (stamp.time, found.clone().map(piece))
        };
        timeline.steps().map(piece).collect()
    }

    fn assemble(&self, name: &str) -> Result<Series> {
        let (piece, clock) = (self.variable(name)?, self.variables.get("time"));
        let is_fixed = |piece: &Piece| self.selected.is_some() || piece.field.variable.is_static;
        if is_fixed(piece) {
            return Ok(Series::of_one(self.source(), piece, clock.filter(|clock| is_fixed(clock))));
        }
        let clock = clock.filter(|clock| !is_fixed(clock) && clock.field.shape.len() == 1);
        let clock = clock.map(|_| self.by_step("time").into_iter().flat_map(|at| at.1).collect());
        Series::of_steps(self.source(), self.by_step(name), clock)
    }
}

impl Contents for Run {
    fn names(&self) -> Result<Vec<String>> {
        Ok(self.variables.keys().cloned().collect())
    }

    fn with_array(&self, name: &str, work: &dyn Fn(&dyn Stored) -> Result<()>) -> Result<()> {
        let known = self.series.lock().get(name).cloned();
        let series = known.map_or_else(|| self.assemble(name).map(Arc::new), Ok)?;
        self.series.lock().insert(name.to_owned(), series.clone());
        work(series.as_ref())
    }

    fn attrs(&self, name: Option<&str>) -> Result<Attrs> {
        let Some(name) = name else { return Ok(self.attrs.clone()) };
        Ok(self.variable(name)?.field.variable.attrs.clone())
    }
}
