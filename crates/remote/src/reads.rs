//! Reading a tree's datasets, from the cache where the hub vouches for it.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use fluxline_link::client::Watch;
use fluxline_model::{
    Kind, Result, error, fail,
    selection::{Axis, elements, whole},
};

use crate::{
    Element, Node, Tree,
    ahead::{Origin, hash_axes},
    grid::{Runs, counts, inside},
    lines::{CALLER, is_far},
    order::Order,
    transfer,
    tree::{Known, Remote, join},
    walk::{adjoin, moved_on},
    wire::selected_bytes,
};

/// How many of the slices that were asked ahead for, of one dataset, are searched for a part.
const MOST_ASKED: usize = 64;

/// A slice of a dataset.
#[derive(Clone)]
pub struct Read {
    pub node: Arc<Node>,
    pub axes: Vec<Axis>,
    /// Of a compound type; none for all.
    pub fields: Vec<String>,
}

impl Read {
    pub fn new(node: Arc<Node>, axes: Vec<Axis>) -> Self {
        Self { node, axes, fields: Vec::new() }
    }

    /// Checks the slice, and returns its size if the description tells it.
    pub fn bytes(&self) -> Result<Option<u64>> {
        let Node { path, shape, size, .. } = &*self.node;
        let shape = shape.as_ref().ok_or_else(|| error!(Invalid, "{path} has no values"))?;
        let bytes = selected_bytes(path, shape, size.unwrap_or(1), &self.axes)?;
        Ok((bytes == 0 || (size.is_some() && self.fields.is_empty())).then_some(bytes))
    }

    fn is_cacheable(&self) -> bool {
        !self.node.volatile && self.bytes().is_ok_and(|bytes| bytes > Some(0))
    }

    fn shape(&self) -> &[u64] {
        self.node.shape.as_deref().unwrap_or_default()
    }
}

impl PartialEq for Read {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.node, &other.node);
        (&a.path, &self.axes, &a.version) == (&b.path, &other.axes, &b.version)
    }
}

impl Eq for Read {}

impl Hash for Read {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.node.path.hash(state);
        hash_axes(&self.axes, state);
    }
}

impl Known {
    /// If two paths differ in one name: how many members apart those are, and the next path.
    fn stride(&mut self, before: &str, last: &str) -> Option<(usize, Option<String>)> {
        let (from, mut to): (Vec<_>, Vec<_>) =
            (before.split('/').collect(), last.split('/').collect());
        let mut differing = (0..to.len()).filter(|&at| from.get(at) != to.get(at));
        let at =
            differing.next().filter(|_| from.len() == to.len() && differing.next().is_none())?;
        let group = join("/", &to[..at].join("/"));
        let members = &self.nodes.get(&group)?.members;
        let order = self.orders.entry(group).or_insert_with(|| Order::new(members.clone()));
        let (apart, next) = order.stride(from[at], to[at])?;
        let path = next.map(|name| {
            to[at] = name;
            to.join("/")
        });
        Some((apart, path))
    }
}

impl Origin for Remote {
    type Want = Read;

    fn bytes(&self, read: &Read) -> u64 {
        elements(&read.axes) * u64::from(read.node.size.unwrap_or(0))
    }

    fn name<'a>(&self, read: &'a Read) -> &'a str {
        &read.node.path
    }

    fn after(&self, before: &Read, last: &Read) -> Option<Read> {
        if before.node.path == last.node.path {
            let axes = moved_on(&before.axes, &last.axes, last.shape())?;
            return Some(Read::new(last.node.clone(), axes));
        }
        let mut known = self.known.lock();
        let path = known.stride(&before.node.path, &last.node.path)?.1?;
        let node = known.nodes.get(&path).filter(|node| node.version == last.node.version)?;
        let axes = match [before, last].iter().all(|read| read.axes == whole(read.shape())) {
            true => whole(node.shape.as_ref()?),
            false => (before.axes == last.axes).then(|| last.axes.clone())?,
        };
        Some(Read::new(node.clone(), axes)).filter(|next| !node.brief && next.is_cacheable())
    }

    fn are_neighbours(&self, before: &Read, last: &Read) -> bool {
        let (from, to) = (&before.node.path, &last.node.path);
        match from == to {
            true => adjoin(&before.axes, &last.axes),
            false => self.known.lock().stride(from, to).is_some_and(|stride| stride.0 == 1),
        }
    }

    fn fetch(
        &self,
        reads: &[Read],
        watch: Watch,
        deliver: &mut dyn FnMut(usize, Vec<u8>),
    ) -> Result<()> {
        let version = &reads[0].node.version;
        let mut deliver = |index, values| {
            self.heard(version);
            deliver(index, values);
        };
        if let [read] = reads {
            let mut values = vec![0; self.bytes(read) as usize];
            transfer::fill(&self.client, vec![(read, &mut values)], watch)?;
            deliver(0, values);
            return Ok(());
        }
        let same = reads.iter().take_while(|read| read.node.version == *version).count();
        transfer::collect(&self.client, &reads[..same], watch, &mut deliver)
    }
}

impl Tree {
    /// Fills each buffer with its slice as it is stored, in one request unless they are large.
    ///
    /// If the tree has changed, that is a `Conflict`, and nodes are described anew from then on.
    pub fn read(&self, reads: Vec<(&Read, &mut [u8])>) -> Result<()> {
        self.noticing(|| {
            let (far, alone) = (is_far(&self.remote.client), reads.len() == 1);
            let Some(version) = version_of(reads.iter().map(|read| read.0))? else { return Ok(()) };
            let mut missing = Vec::new();
            for (read, out) in reads {
                if read.bytes()? != Some(out.len() as u64) {
                    fail!(
                        Invalid,
                        "the slice of {} does not have {} bytes",
                        read.node.path,
                        out.len()
                    );
                }
                if read.is_cacheable() && far && alone {
                    self.ahead.note(read);
                }
                if !(out.is_empty() || read.is_cacheable() && self.recall(read, out)?) {
                    missing.push((read, out));
                }
            }
            if !missing.is_empty() {
                let lent = missing.iter_mut().map(|(read, out)| (*read, &mut **out)).collect();
                transfer::fill(&self.remote.client, lent, CALLER)?;
                self.remote.heard(version);
            } else if version.is_some() && !self.remote.still_has(version)? {
                fail!(Conflict, "{} has changed; read it again", self.address());
            }
            let worth_keeping = missing.iter().filter(|(read, _)| far && read.is_cacheable());
            worth_keeping.for_each(|(read, out)| self.ahead.keep(read, out));
            Ok(())
        })
    }

    /// Reads slices whose size is not known: fields, and elements of any length.
    pub fn read_packed(&self, reads: &[Read]) -> Result<Vec<Vec<u8>>> {
        self.noticing(|| {
            version_of(reads.iter())?;
            let (mut results, mut places) = (vec![Vec::new(); reads.len()], Vec::new());
            for (place, read) in reads.iter().enumerate() {
                places.extend((read.bytes()? != Some(0)).then_some(place));
            }
            let wanted: Vec<_> = places.iter().map(|&place| reads[place].clone()).collect();
            let mut deliver = |index: usize, values| results[places[index]] = values;
            transfer::collect(&self.remote.client, &wanted, CALLER, &mut deliver).map(|()| results)
        })
    }

    /// Little-endian, in C order.
    pub fn read_numbers(&self, node: &Arc<Node>, axes: &[Axis], out: &mut [u8]) -> Result<()> {
        if node.element()? == Element::Text {
            fail!(Invalid, "{} holds text; read it as that", node.path);
        }
        self.read(vec![(&Read::new(node.clone(), axes.to_vec()), out)])?;
        node.to_little_endian(out);
        Ok(())
    }

    pub fn read_text(&self, node: &Arc<Node>, axes: &[Axis]) -> Result<Vec<String>> {
        if node.element()? != Element::Text {
            fail!(Invalid, "{} holds numbers; read it as those", node.path);
        }
        node.texts(&self.read_packed(&[Read::new(node.clone(), axes.to_vec())])?.concat())
    }

    /// Starts to fetch these, as far as the cache holds them. Later reads may take parts of them.
    pub fn prefetch(&self, slices: &[(Arc<Node>, Vec<Axis>)]) {
        let reads = slices.iter().map(|(node, axes)| Read::new(node.clone(), axes.clone()));
        let reads: Vec<_> = reads.filter(Read::is_cacheable).collect();
        let mut asked = self.asked.lock();
        for read in &reads {
            let own = asked.entry(read.node.path.clone()).or_default();
            own.insert(0, read.clone());
            own.truncate(MOST_ASKED);
        }
        drop(asked);
        self.ahead.ask(reads);
    }

    fn recall(&self, read: &Read, out: &mut [u8]) -> Result<bool> {
        if let Some(values) = self.ahead.get(read)? {
            out.copy_from_slice(&values);
            return Ok(true);
        }
        let asked = self.asked.lock().get(&read.node.path).cloned().unwrap_or_default();
        for outer in asked.iter().filter(|outer| outer.node.version == read.node.version) {
            if let Some(within) = inside(&read.axes, &outer.axes)
                && let Some(values) = self.ahead.get(outer)?
            {
                let size = u64::from(read.node.size.unwrap_or(0));
                Runs::gathering(&within, &counts(&outer.axes), size).copy(&values, out);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn noticing<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().inspect_err(|cause| {
            if cause.kind == Kind::Conflict {
                self.forget();
            }
        })
    }
}

/// The one version that all these were described at, unless there are none.
fn version_of<'a>(mut reads: impl Iterator<Item = &'a Read>) -> Result<Option<&'a Option<String>>> {
    let version = reads.next().map(|read| &read.node.version);
    if reads.any(|read| Some(&read.node.version) != version) {
        fail!(Conflict, "the file has changed; read it again");
    }
    Ok(version)
}
