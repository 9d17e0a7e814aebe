//! The bounded cache of slices, and the threads that fill it ahead of the reader.

use std::{
    collections::{HashSet, VecDeque},
    hash::Hash,
    sync::{Arc, atomic::AtomicBool, atomic::Ordering::Relaxed},
};

use fluxline_link::client::Watch;
use fluxline_model::sync::{Condvar, Mutex, MutexGuard};
use fluxline_model::{
    Result, error,
    host::{INTERRUPT_PERIOD, check_interrupt},
};

use crate::{
    lines::{MOST_LINES, unless},
    lru::Lru,
    walk::Walk,
};

const DEFAULT_CACHE_BYTES: u64 = 256 << 20;
/// What one request fetches ahead, unless one slice is larger.
const BATCH_BYTES: u64 = 3 << 20;
const REACH_BYTES: u64 = 64 << 20;

/// Where slices come from, and in what order they are likely to be wanted.
pub trait Origin: Send + Sync + 'static {
    type Want: Clone + Eq + Hash + Send + Sync;

    fn bytes(&self, want: &Self::Want) -> u64;
    /// The name of what it is a slice of. A loop may walk through several things by turns.
    fn name<'a>(&self, want: &'a Self::Want) -> &'a str;
    /// What would come next if these two are the start of a pattern.
    fn after(&self, before: &Self::Want, last: &Self::Want) -> Option<Self::Want>;
    fn are_neighbours(&self, before: &Self::Want, last: &Self::Want) -> bool;
    fn fetch(
        &self,
        wants: &[Self::Want],
        watch: Watch,
        deliver: &mut dyn FnMut(usize, Vec<u8>),
    ) -> Result<()>;
}

pub type Values = Arc<Vec<u8>>;

struct State<W> {
    /// `None` while a slice is on its way.
    cache: Lru<W, Option<Values>>,
    /// A walk for each name, and one across names.
    walks: Lru<String, Walk<W>>,
    across: Walk<W>,
    batches: VecDeque<Vec<W>>,
    threads: u64,
}

struct Shared<O: Origin> {
    origin: Arc<O>,
    state: Mutex<State<O::Want>>,
    arrived: Condvar,
    dropped: AtomicBool,
}

pub struct Ahead<O: Origin> {
    shared: Arc<Shared<O>>,
    pub limit: u64,
    /// A forked child has the cache's promises, but not the threads that keep them.
    process: u32,
}

/// `FLUXLINE_CACHE`: the most that each open file, tree or run keeps. 0 turns fetching ahead off.
pub fn cache_limit() -> Result<u64> {
    let text = fluxline_link::typed::as_seen(&std::env::var("FLUXLINE_CACHE").unwrap_or_default());
    match text.trim() {
        "" => Ok(DEFAULT_CACHE_BYTES),
        text => text.parse().map(|size: bytesize::ByteSize| size.as_u64()).map_err(|_| {
            error!(Invalid, "FLUXLINE_CACHE is {text:?}; give a size such as 500MB, or 0")
        }),
    }
}

impl<O: Origin> Ahead<O> {
    pub fn new(origin: Arc<O>, limit: u64) -> Self {
        let state = Mutex::new(State {
            cache: Lru::new(limit),
            walks: Lru::new(128 << 10),
            across: Walk::default(),
            batches: VecDeque::new(),
            threads: 0,
        });
        let shared = Shared { origin, state, arrived: Condvar::new(), dropped: false.into() };
        Self { shared: Arc::new(shared), limit, process: std::process::id() }
    }

    fn state(&self) -> Option<MutexGuard<'_, State<O::Want>>> {
        (self.limit > 0 && self.process == std::process::id()).then(|| self.shared.state.lock())
    }

    /// Takes note of a read. If it is part of a walk, fetches it and what follows.
    pub fn note(&self, want: &O::Want) {
        let (origin, reach) = (&*self.shared.origin, REACH_BYTES.min(self.limit / 4));
        let Some(mut state) = self.state().filter(|_| origin.bytes(want) <= reach / 2) else {
            return;
        };
        let name = origin.name(want).to_owned();
        if state.walks.get(&name).is_none() {
            state.walks.insert(name.clone(), Walk::default(), 0);
        }
        let own = state.walks.get(&name).map(|walk| walk.note(origin, want, reach));
        let wanted = [own.unwrap_or_default(), state.across.note(origin, want, reach)].concat();
        if !wanted.is_empty() {
            self.start(&mut state, [want.clone()].into_iter().chain(wanted));
        }
    }

    /// Starts to fetch as many of these as the cache holds.
    pub fn ask(&self, wants: impl IntoIterator<Item = O::Want>) {
        if let Some(mut state) = self.state() {
            self.start(&mut state, wants);
        }
    }

    fn start(&self, state: &mut State<O::Want>, wants: impl IntoIterator<Item = O::Want>) {
        let (mut batches, mut total, mut filled) = (Vec::<Vec<_>>::new(), 0, BATCH_BYTES);
        for want in wants {
            let bytes = self.shared.origin.bytes(&want);
            if total + bytes > self.limit
                || state.cache.get(&want).is_some()
                || !state.cache.insert(want.clone(), None, bytes)
            {
                continue;
            }
            (total, filled) = (total + bytes, filled + bytes);
            match batches.last_mut().filter(|_| filled <= BATCH_BYTES) {
                Some(batch) => batch.push(want),
                None => {
                    batches.push(vec![want]);
                    filled = bytes;
                }
            }
        }
        for batch in batches {
            let shared = self.shared.clone();
            if state.threads < MOST_LINES
                && fluxline_model::host::spawn("ahead", move || shared.work()).is_ok()
            {
                state.threads += 1;
            }
            match state.threads {
                0 => batch.iter().for_each(|want| state.cache.remove(want)),
                _ => state.batches.push_back(batch),
            }
        }
    }

    /// The slice's values if they are here or on their way.
    pub fn get(&self, want: &O::Want) -> Result<Option<Values>> {
        while let Some(mut state) = self.state() {
            match state.cache.get(want) {
                Some(None) => {}
                held => return Ok(held.and_then(|values| values.clone())),
            }
            self.shared.arrived.wait_for(&mut state, INTERRUPT_PERIOD);
            drop(state);
            check_interrupt()?;
        }
        Ok(None)
    }

    pub fn keep(&self, want: &O::Want, values: &[u8]) {
        let bytes = values.len() as u64;
        if let Some(mut state) = self.state().filter(|_| bytes <= self.limit / 8) {
            state.cache.insert(want.clone(), Some(Arc::new(values.to_vec())), bytes);
        }
    }

    pub fn forget(&self, want: &O::Want) {
        self.state().into_iter().for_each(|mut state| state.cache.remove(want));
    }

    pub fn clear(&self) {
        if let Some(mut state) = self.state() {
            state.cache.clear();
            state.walks.clear();
            state.batches.clear();
            state.across = Walk::default();
        }
    }
}

impl<O: Origin> Drop for Ahead<O> {
    fn drop(&mut self) {
        self.shared.dropped.store(true, Relaxed);
    }
}

impl<O: Origin> Shared<O> {
    fn work(&self) {
        let mut state = self.state.lock();
        while let Some(batch) = state.batches.pop_front().filter(|_| unless(&self.dropped).is_ok())
        {
            drop(state);
            let mut missing: HashSet<_> = (0..batch.len()).collect();
            // The reader meets any error itself, if it does come to that slice.
            let _ = self.origin.fetch(&batch, &|| unless(&self.dropped), &mut |index, values| {
                if values.len() as u64 == self.origin.bytes(&batch[index]) {
                    missing.remove(&index);
                    if let Some(place) = self.state.lock().cache.get(&batch[index]) {
                        *place = Some(Arc::new(values));
                    }
                    self.arrived.notify();
                }
            });
            state = self.state.lock();
            missing.into_iter().for_each(|index| state.cache.remove(&batch[index]));
            self.arrived.notify();
        }
        state.threads -= 1;
    }
}

/// Hashes what tells most selections of one dataset apart.
pub fn hash_axes(axes: &[fluxline_model::selection::Axis], state: &mut impl std::hash::Hasher) {
    axes.iter().for_each(|axis| (axis.index(0), axis.count()).hash(state));
}
