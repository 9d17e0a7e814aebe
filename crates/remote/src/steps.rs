//! Reading a run's values from a hub: ahead of a walk, and in parallel when they are large.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{Hash, Hasher},
    sync::Arc,
};

use fluxline_link::{
    client::{Client, Watch},
    protocol::Route,
};
use fluxline_model::sync::Mutex;
use fluxline_model::{
    Dtype, Result,
    listing::{Layout, Update},
    selection::{Axis, Slice},
};

use crate::{
    ahead::{Ahead, Origin, cache_limit, hash_axes},
    lines::{CALLER, is_far, lines_for, together},
    walk::{adjoin, moved_on},
};

/// From a hub that is near, a larger slice gains less from coming early than its copy costs.
const NEAR_BYTES: u64 = 128 << 10;
/// How many steps without a variable a walk passes over.
const MOST_SKIPPED: usize = 1000;

/// A slice that is not empty. Steps never change, so it is never stale.
#[derive(Clone, PartialEq)]
struct Want(Slice);

impl Eq for Want {}

impl Hash for Want {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.0.variable, &self.0.steps).hash(state);
        hash_axes(&self.0.axes, state);
    }
}

/// As much of a launch's listing as tells which steps have a variable.
#[derive(Default)]
struct Listed {
    variables: Vec<(String, Dtype)>,
    layouts: Vec<Layout>,
    steps: BTreeMap<u64, u32>,
}

impl Listed {
    /// Those of `steps` at which the slice's index selects something, with the shape at each.
    fn having<'a>(
        &'a self,
        steps: impl Iterator<Item = (&'a u64, &'a u32)>,
        slice: &'a Slice,
    ) -> impl Iterator<Item = (u64, &'a [u64])> {
        let is_ours = move |index: u32| {
            let variable = self.variables.get(index as usize);
            variable.is_some_and(|v| v.0 == slice.variable && v.1 == slice.dtype)
        };
        let fits = |(pick, &length): (Option<&Axis>, &u64)| {
            pick.map_or(0, |axis| axis.index(axis.count() - 1)) < length
        };
        steps.take(MOST_SKIPPED).filter_map(move |(&step, &layout)| {
            let (_, shape) = self.layouts.get(layout as usize)?.iter().find(|v| is_ours(v.0))?;
            let has_room = shape.len() == slice.shape.len() && picks(slice).zip(shape).all(fits);
            has_room.then_some((step, &shape[..]))
        })
    }
}

/// What a slice takes of each axis, or `None` for all of it.
fn picks(slice: &Slice) -> impl Iterator<Item = Option<&Axis>> {
    let axes = slice.axes.iter().zip(&slice.shape);
    axes.map(|(axis, &length)| (*axis != Axis::all(length)).then_some(axis))
}

/// The same index at another step. A whole axis stays whole, as the number of particles changes.
fn carried(slice: &Slice, (step, shape): (u64, &[u64])) -> Slice {
    let axes = picks(slice).zip(shape).map(|(pick, &n)| pick.cloned().unwrap_or(Axis::all(n)));
    Slice { steps: vec![step], shape: shape.to_vec(), axes: axes.collect(), ..slice.clone() }
}

struct Run {
    client: Arc<Client>,
    /// With the listing's epoch.
    launches: Mutex<(u64, HashMap<String, Listed>)>,
}

fn differ_only_in_steps(a: &Slice, b: &Slice) -> bool {
    (&a.variable, &a.launch, &a.axes, &a.shape, a.dtype, &a.fill)
        == (&b.variable, &b.launch, &b.axes, &b.shape, b.dtype, &b.fill)
}

impl Run {
    /// How many of the variable's steps on from `before` is `last`, and the slice as far on again.
    fn stride(&self, before: &Slice, last: &Slice) -> Option<(usize, Option<Slice>)> {
        let (&[from], &[to]) = (&before.steps[..], &last.steps[..]) else { return None };
        let is_alike = carried(before, (to, &last.shape)) == *last;
        let launches = self.launches.lock();
        let listed = launches.1.get(&last.launch).filter(|_| is_alike)?;
        let steps = &listed.steps;
        let stride = listed.having(steps.range(from.min(to)..from.max(to)), last).count();
        let next = match from < to {
            true => listed.having(steps.range(to..), last).nth(stride),
            false => listed.having(steps.range(..=to).rev(), last).nth(stride),
        };
        (stride > 0).then(|| (stride, next.map(|next| carried(last, next))))
    }
}

impl Origin for Run {
    type Want = Want;

    fn bytes(&self, want: &Want) -> u64 {
        want.0.bytes()
    }

    fn name<'a>(&self, want: &'a Want) -> &'a str {
        &want.0.variable
    }

    fn after(&self, Want(before): &Want, Want(last): &Want) -> Option<Want> {
        if before.steps != last.steps {
            return self.stride(before, last)?.1.map(Want);
        }
        let same = (&before.variable, &before.launch) == (&last.variable, &last.launch);
        let axes = moved_on(&before.axes, &last.axes, &last.shape).filter(|_| same)?;
        Some(Want(Slice { axes, ..last.clone() }))
    }

    fn are_neighbours(&self, Want(before): &Want, Want(last): &Want) -> bool {
        self.stride(before, last).is_some_and(|stride| stride.0 == 1)
            || (before.steps == last.steps && adjoin(&before.axes, &last.axes))
    }

    fn fetch(
        &self,
        wants: &[Want],
        watch: Watch,
        deliver: &mut dyn FnMut(usize, Vec<u8>),
    ) -> Result<()> {
        // Whatever the walk, one request holds it: a slice's steps may come in any order.
        let slices: Vec<_> = wants
            .chunk_by(|a, b| differ_only_in_steps(&a.0, &b.0) && a.0.steps < b.0.steps)
            .map(|same| {
                let steps = same.iter().flat_map(|want| want.0.steps.clone()).collect();
                Slice { steps, ..same[0].0.clone() }
            })
            .collect();
        let (mut index, mut values) = (0, Vec::new());
        self.client.stream(Route::Slices, &slices, watch, |mut bytes| {
            while let Some(want) = wants.get(index).filter(|_| !bytes.is_empty()) {
                let missing = want.0.bytes() as usize - values.len();
                values.reserve_exact(missing);
                values.extend(bytes.split_off(..missing.min(bytes.len())).unwrap_or_default());
                if values.len() as u64 == want.0.bytes() {
                    deliver(index, std::mem::take(&mut values));
                    index += 1;
                }
            }
            Ok(())
        })
    }
}

pub struct Steps {
    run: Arc<Run>,
    ahead: Result<Ahead<Run>>,
}

impl Steps {
    pub fn new(client: Arc<Client>) -> Self {
        let run = Arc::new(Run { client, launches: Mutex::default() });
        Self { ahead: cache_limit().map(|limit| Ahead::new(run.clone(), limit)), run }
    }

    /// Learns which steps there are, from each listing in turn.
    pub fn note(&self, update: &Update) {
        let mut launches = self.run.launches.lock();
        let afresh = std::mem::replace(&mut launches.0, update.epoch) != update.epoch;
        if afresh {
            launches.1.clear();
        }
        for news in &update.launches {
            let (listed, contents) =
                (launches.1.entry(news.name.clone()).or_default(), &news.contents);
            if news.launch.is_some() {
                *listed = Listed::default();
            }
            listed.variables.extend(contents.variables.iter().map(|v| (v.name.clone(), v.dtype)));
            listed.layouts.extend_from_slice(&contents.layouts);
            listed.steps.extend(contents.steps.iter().map(|(stamp, at)| (stamp.number, *at)));
        }
        drop(launches);
        self.ahead.iter().filter(|_| afresh).for_each(Ahead::clear);
    }

    /// `slice` is valid, and `out` has its size.
    pub fn read(&self, slice: &Slice, mut out: &mut [u8]) -> Result<()> {
        let (client, bytes) = (&self.run.client, out.len() as u64);
        let ahead = self.ahead.as_ref().map_err(Clone::clone)?;
        if bytes > 0 {
            let want = Want(slice.clone());
            if bytes <= NEAR_BYTES || is_far(client) {
                ahead.note(&want);
            }
            if let Some(values) = ahead.get(&want)? {
                ahead.forget(&want);
                out.copy_from_slice(&values);
                return Ok(());
            }
        }
        let lines = lines_for(client, bytes, bytes / 8);
        let mut tasks: Vec<_> = (0..lines).map(|_| Vec::new()).collect();
        let mut before = 0;
        for part in slice.clone().parts(bytes.div_ceil(lines).max(1)) {
            let (line, length) = (before * lines / bytes, part.bytes());
            let out = out.split_off_mut(..length as usize).unwrap_or_default();
            tasks[line as usize].push((part, out));
            before += length;
        }
        together(tasks, CALLER, |parts, watch| {
            parts
                .into_iter()
                .try_for_each(|(part, out)| client.call_into(Route::Slice, &part, out, watch))
        })
    }
}
