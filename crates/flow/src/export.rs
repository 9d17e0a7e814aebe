//! Writing a run as one file, laid out as a segment: its launches joined and its blocks whole.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use fluxline_model::{
    Field, Kind, Result, Stamp, fail,
    selection::{Slice, whole},
    summary::{BlockSummary, BlocksRequest},
    timeline::{Located, Timeline},
};
use fluxline_store::{
    block::Region,
    plan::{Array, Entry, Outline, Plan},
    write::{Contents, Sink, Supply, write_file},
};

use crate::reader::Reader;

/// Large enough to hide a long link's round trip.
const BYTES_AT_ONCE: u64 = 32 << 20;

/// The launch and step that a step of the file is read from, or those of each of its entries.
enum Origin {
    All(usize, u64),
    Each(Vec<(usize, u64)>),
}

impl Origin {
    fn of(&self, entry: usize) -> (usize, u64) {
        match self {
            Self::All(launch, step) => (*launch, *step),
            Self::Each(origins) => origins[entry],
        }
    }
}

/// Returns the number of steps. `progress` gets bytes done and in all.
pub fn export(
    reader: &Reader,
    path: &Path,
    progress: &mut dyn FnMut(u64, u64) -> Result<()>,
) -> Result<usize> {
    let timeline = &reader.timeline;
    let (mut steps, mut origins) = outline(timeline);
    let Some(newest) = timeline.newest().filter(|_| !steps.is_empty()) else {
        fail!(NotFound, "{} has no complete step yet", reader.source.target);
    };
    let mut write = |steps: &[Outline], origins: &[Origin]| {
        let total = steps.iter().flat_map(|step| &*step.entries).map(Entry::bytes).sum();
        let launch = &timeline.launches[newest].launch;
        let contents = Contents { launch, shares: Vec::new(), steps, ranks: &[], rate: None };
        let mut supply = Reading { reader, origins, done: 0, total, progress };
        write_file(path, contents, &mut Plan::default(), &mut supply)?.finish()
    };
    // Few runs have holes, and looking for them takes a pass of its own.
    match write(&steps, &origins) {
        Err(cause)
            if cause.kind == Kind::NotFound
                && split_at_holes(reader, &mut steps, &mut origins)? =>
        {
            write(&steps, &origins)
        }
        written => written,
    }?;
    Ok(timeline.steps().count())
}

struct Reading<'a> {
    reader: &'a Reader,
    origins: &'a [Origin],
    done: u64,
    total: u64,
    progress: &'a mut dyn FnMut(u64, u64) -> Result<()>,
}

impl Supply for Reading<'_> {
    fn pour(&mut self, array: &Array, sink: Sink) -> Result<Vec<BlockSummary>> {
        let Entry { field, part } = &array.entry;
        let origins: Vec<_> =
            array.sources.iter().map(|&(step, entry)| self.origins[step].of(entry)).collect();
        for of_launch in origins.chunk_by(|a, b| a.0 == b.0) {
            let slice = Slice {
                launch: self.reader.timeline.launches[of_launch[0].0].launch.name.clone(),
                variable: field.name().to_owned(),
                dtype: field.variable.dtype,
                shape: field.shape.clone(),
                steps: of_launch.iter().map(|origin| origin.1).collect(),
                axes: part.as_ref().map_or_else(|| whole(&field.shape), Region::axes),
                fill: None,
            };
            for part in slice.parts(BYTES_AT_ONCE) {
                let mut bytes = vec![0; part.bytes() as usize];
                self.reader.source.read(part, &mut bytes)?;
                self.done += bytes.len() as u64;
                sink(bytes.into())?;
                (self.progress)(self.done, self.total)?;
            }
        }
        Ok(Vec::new())
    }
}

/// Replaces each variable that has holes by its blocks. Returns whether there was any.
fn split_at_holes(reader: &Reader, steps: &mut [Outline], origins: &mut [Origin]) -> Result<bool> {
    let mut wanted: HashMap<(usize, &str), Vec<u64>> = HashMap::new();
    for (step, origin) in steps.iter().zip(&*origins) {
        for (index, entry) in step.entries.iter().enumerate() {
            let (launch, number) = origin.of(index);
            wanted.entry((launch, entry.field.name())).or_default().push(number);
        }
    }
    let mut blocks = HashMap::new();
    for ((index, name), steps) in wanted {
        let launch = reader.timeline.launches[index].launch.name.clone();
        let request = BlocksRequest { launch, variable: name.to_owned(), steps };
        let found = request.steps.iter().zip(reader.source.summaries(&request)?);
        blocks.extend(found.map(|(&step, found)| (((index, step), name.to_owned()), found)));
    }
    let mut any = false;
    for (step, origin) in steps.iter_mut().zip(origins) {
        let split = |(entry, origin): (Entry, (usize, u64))| {
            let found = blocks.remove(&(origin, entry.field.name().to_owned())).unwrap_or_default();
            let region = |BlockSummary { rank, start, count, .. }| Region {
                rank,
                start,
                count,
                appended: false,
            };
            let regions: Vec<_> = found.into_iter().map(region).collect();
            if regions.iter().map(Region::elements).sum::<u64>()
                == entry.field.shape.iter().product::<u64>()
            {
                return vec![(entry, origin)];
            }
            any = true;
            regions
                .into_iter()
                .map(|part| (Entry { part: Some(part), ..entry.clone() }, origin))
                .collect()
        };
        let entries = step.entries.iter().cloned().zip((0..).map(|index| origin.of(index)));
        let (entries, each): (Vec<_>, _) = entries.flat_map(split).unzip();
        (step.entries, *origin) = (entries.into(), Origin::Each(each));
    }
    Ok(any)
}

fn outline(timeline: &Timeline) -> (Vec<Outline>, Vec<Origin>) {
    let mut written = HashSet::new();
    let mut describe = |mut fields: Vec<Located>| {
        fields.retain(|at| {
            !at.field.variable.is_static
                || written.insert((at.launch, at.step, at.field.name().to_owned()))
        });
        let origin = Origin::Each(fields.iter().map(|at| (at.launch, at.step)).collect());
        let entries = fields.into_iter().map(|at| Entry { field: at.field, part: None });
        (entries.collect::<Arc<[_]>>(), origin)
    };
    let (mut steps, mut origins) = (Vec::new(), Vec::new());
    let (mut previous, mut previous_launch) = (None, None);
    // The entries of the launch's layouts that have no static variable.
    let mut known: HashMap<_, Arc<[Entry]>> = HashMap::new();
    for (launch, stamp, layout) in timeline.steps() {
        let (entries, origin) = if previous_launch.replace(launch) != Some(launch) {
            // A launch's first step brings in the static variables that earlier launches put.
            describe(timeline.fields(launch, stamp.number))
        } else if let Some(entries) = known.get(&(launch, layout)) {
            (entries.clone(), Origin::All(launch, stamp.number))
        } else {
            let own = &timeline.launches[launch].layouts[layout as usize];
            let here = |field: &Field| Located { launch, step: stamp.number, field: field.clone() };
            let described = describe(own.iter().map(here).collect());
            if !own.iter().any(|field| field.variable.is_static) {
                known.insert((launch, layout), described.0.clone());
            }
            described
        };
        let stamp = Stamp { previous: previous.replace(stamp.number), ..stamp };
        steps.push(Outline { stamp, entries });
        origins.push(origin);
    }
    let (entries, origin) = describe(timeline.final_statics().into_values().collect());
    if !entries.is_empty() {
        let number = previous.map_or(0, |last| last + 1);
        steps.push(Outline {
            stamp: Stamp { number, time: f64::NAN, previous, hidden: true },
            entries,
        });
        origins.push(origin);
    }
    (steps, origins)
}
