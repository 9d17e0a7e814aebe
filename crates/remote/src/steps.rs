//! Reading a run's values from a hub: ahead of a walk, and in parallel when they are large.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use fluxline_link::{
    client::{Client, Watch},
    protocol::Route,
};
use fluxline_model::sync::Mutex;
use fluxline_model::{Result, listing::Update, selection::Slice};

use crate::{
    ahead::{Ahead, Origin, cache_limit, hash_axes},
    lines::{CALLER, is_far, lines_for, together},
    listed::Listed,
    walk::{adjoin, moved_on},
};

/// From a hub that is near, a larger slice gains less from coming early than its copy costs.
const NEAR_BYTES: u64 = 128 << 10;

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

struct Run {
    client: Arc<Client>,
    /// With the listing's epoch.
    launches: Mutex<(u64, HashMap<String, Listed>)>,
    /// For each variable that was read, whether that was more than once.
    is_reread: Mutex<HashMap<String, bool>>,
}

fn differ_only_in_steps(a: &Slice, b: &Slice) -> bool {
    (&a.variable, &a.launch, &a.axes, &a.shape, a.dtype, &a.fill)
        == (&b.variable, &b.launch, &b.axes, &b.shape, b.dtype, &b.fill)
}

impl Run {
    fn stride(&self, before: &Slice, last: &Slice) -> Option<(usize, Option<Slice>)> {
        self.launches.lock().1.get(&last.launch)?.stride(before, last)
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
        if before.launch != last.launch {
            return None;
        } else if before.variable != last.variable {
            // A loop over steps that reads a few variables must not get the others at every step.
            if self.is_reread.lock().get(&last.variable) == Some(&true) {
                return None;
            }
            let mut launches = self.launches.lock();
            return launches.1.get_mut(&last.launch)?.next_variable(before, last).map(Want);
        }
        let axes = moved_on(&before.axes, &last.axes, &last.shape)?;
        Some(Want(Slice { axes, ..last.clone() }))
    }

    fn are_neighbours(&self, Want(before): &Want, Want(last): &Want) -> bool {
        self.stride(before, last).is_some_and(|stride| stride.0 == 1)
            || ((&before.variable, &before.steps) == (&last.variable, &last.steps)
                && adjoin(&before.axes, &last.axes))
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
        let run = Arc::new(Run { client, launches: Mutex::default(), is_reread: Mutex::default() });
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
            let listed = launches.1.entry(news.name.clone()).or_default();
            if news.launch.is_some() {
                *listed = Listed::default();
            }
            listed.extend(&news.contents);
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
                let mut is_reread = self.run.is_reread.lock();
                is_reread.entry(slice.variable.clone()).and_modify(|it| *it = true).or_default();
                drop(is_reread);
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
