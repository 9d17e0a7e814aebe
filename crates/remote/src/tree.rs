//! A file or tree on a hub: its nodes, as far as they are known, and its version.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::AtomicBool, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use fluxline_link::{
    Address, Invite,
    client::{Client, Watch},
    protocol::Route,
};
use fluxline_model::sync::Mutex;
use fluxline_model::{Result, error, fail, selection::Axis};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Node, NodeKind, Read,
    ahead::{Ahead, cache_limit},
    lines::{CALLER, is_far},
    order::Order,
    transfer,
    wire::{Answer, PAGE_NODES, Question},
};

/// The longest that cached values are used without word from the hub that they still hold.
const LONGEST_LEASE: Duration = Duration::from_secs(1);
/// What comes unasked with a node that is looked up out of the blue.
const FEW_NODES: usize = 50;

/// Whether to try an address as a file or tree before trying it as a run.
pub fn looks_like_tree(address: &Address) -> bool {
    let path = address.path.as_str();
    let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending);
    path.starts_with("mds/")
        || (ending.starts_with(|c: char| c.is_ascii_alphabetic()) && !ending.contains('/'))
}

#[derive(Default)]
pub(crate) struct Known {
    version: Option<String>,
    literal: bool,
    /// By the path that was asked for.
    pub nodes: HashMap<String, Arc<Node>>,
    /// When the hub last showed `version` to hold.
    confirmed: Option<Instant>,
    last_missed: String,
    /// Of the groups that were walked through.
    pub orders: HashMap<String, Order>,
}

pub(crate) struct Remote {
    pub client: Client,
    pub known: Mutex<Known>,
    confirming: AtomicBool,
}

pub struct Tree {
    pub(crate) remote: Arc<Remote>,
    pub(crate) ahead: Ahead<Remote>,
    /// What the user asked ahead for, which may hold what is read.
    pub(crate) asked: Mutex<HashMap<String, Vec<Read>>>,
}

/// The indices of a dataset whose labels lie in a range.
#[derive(Debug, Deserialize)]
pub struct Span {
    pub axis: usize,
    /// The path of the labels.
    pub scale: String,
    pub start: u64,
    pub count: u64,
}

pub(crate) fn join(group: &str, name: &str) -> String {
    let parts = group.split('/').chain(name.split('/')).filter(|part| !["", "."].contains(part));
    format!("/{}", parts.collect::<Vec<_>>().join("/"))
}

pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').map_or(("/", path), |(group, name)| (group.max("/"), name))
}

fn parse<T: DeserializeOwned>(answer: &Answer) -> Result<T> {
    serde_json::from_str(&answer.lines()?)
        .map_err(|cause| error!(Damaged, "the hub's answer is malformed: {cause}"))
}

impl Remote {
    /// Forgets all nodes if the answer is of another version.
    fn ask(&self, question: &Question, watch: Watch) -> Result<Answer> {
        let answer: Answer = self.client.call_with(Route::Tree, question, watch)?;
        let mut known = self.known.lock();
        if known.version != answer.version {
            *known = Known { version: answer.version.clone(), ..Known::default() };
        }
        known.confirmed = Some(Instant::now());
        Ok(answer)
    }

    fn describe(
        &self,
        paths: Vec<String>,
        ahead: Vec<String>,
        most: usize,
        values: bool,
    ) -> Result<Vec<Arc<Node>>> {
        let answer = self.ask(&Question::Nodes { paths, ahead, most, values }, CALLER)?;
        let node = |line| Node::parse(line, answer.version.clone()).map(Arc::new);
        let nodes = answer.lines()?.lines().map(node).collect::<Result<Vec<_>>>()?;
        let mut known = self.known.lock();
        if known.version == answer.version {
            known.literal = answer.literal;
            for node in nodes.iter().filter(|node| node.values.is_none()) {
                let path = node.asked.as_ref().unwrap_or(&node.path);
                let has_more = |old: &Arc<Node>| node.brief && !old.brief && !old.volatile;
                if !known.nodes.get(path).is_some_and(has_more) {
                    known.nodes.insert(path.clone(), node.clone());
                }
            }
        }
        Ok(nodes)
    }

    /// Takes note that values of this version have just come whole.
    pub fn heard(&self, version: &Option<String>) {
        let mut known = self.known.lock();
        if known.version == *version {
            known.confirmed = Some(Instant::now());
        }
    }

    /// Whether the tree still has this version. A hub that is near is asked every time.
    pub fn still_has(self: &Arc<Self>, version: &Option<String>) -> Result<bool> {
        let lease = match is_far(&self.client) {
            true => LONGEST_LEASE.min(self.client.round_trip() * 4),
            false => Duration::ZERO,
        };
        let age = self.known.lock().confirmed.map_or(Duration::MAX, |when| when.elapsed());
        if age >= lease {
            self.ask(&Question::Version {}, CALLER)?;
        } else if age >= lease / 2 && !self.confirming.swap(true, Relaxed) {
            let remote = self.clone();
            // If this fails the lease runs out, and the reader asks for itself.
            let _ = fluxline_model::host::spawn("confirm", move || {
                let _ = remote.ask(&Question::Version {}, &|| Ok(()));
                remote.confirming.store(false, Relaxed);
            });
        }
        Ok(self.known.lock().version == *version)
    }
}

impl Known {
    /// Whether a listed group shows that there is no such path.
    fn lacks(&self, mut path: &str) -> bool {
        while self.literal && path != "/" {
            let (group, name) = split(path);
            if let Some(node) = self.nodes.get(group) {
                return !node.volatile && !node.members.iter().any(|member| member == name);
            }
            path = group;
        }
        false
    }

    /// The first `most` unknown paths that a walk in depth would come to after `path`.
    fn following(&self, mut path: &str, most: usize) -> Vec<String> {
        let (mut found, mut seen, mut patience) = (Vec::new(), HashSet::new(), 20 * most);
        while path != "/" {
            let (group, name) = split(path);
            let members = self.nodes.get(group).map_or(&[][..], |node| &node.members);
            let at = members.iter().position(|member| member == name).unwrap_or(members.len());
            let mut levels = vec![(group.to_owned(), members.get(at + 1..).unwrap_or(&[]).iter())];
            while let Some((group, rest)) = levels.last_mut() {
                if found.len() >= most || patience == 0 {
                    return found;
                }
                patience -= 1;
                let Some(member) = rest.next().map(|name| join(group, name)) else {
                    levels.pop();
                    continue;
                };
                match self.nodes.get(&member) {
                    None => found.push(member),
                    Some(node) if node.link.is_some() => {}
                    Some(node)
                        if node.identity.is_some() && !seen.insert(node.identity.as_ref()) => {}
                    Some(node) => levels.push((member, node.members.iter())),
                }
            }
            path = group;
        }
        found
    }
}

impl Tree {
    /// Without `invites`, the user's are used. It is `NotFound` if the address is a run's.
    pub fn open(address: Address, invites: Vec<Invite>) -> Result<Self> {
        let client = Client::new(address, invites);
        let remote = Arc::new(Remote { client, known: Mutex::default(), confirming: false.into() });
        let ahead = Ahead::new(remote.clone(), cache_limit()?);
        let tree = Self { remote, ahead, asked: Mutex::default() };
        tree.refresh().map(|()| tree)
    }

    pub fn address(&self) -> &Address {
        &self.remote.client.address
    }

    /// `None` if the tree may not be cached.
    pub fn version(&self) -> Option<String> {
        self.remote.known.lock().version.clone()
    }

    /// Whether only the paths that groups list exist.
    pub fn is_literal(&self) -> bool {
        self.remote.known.lock().literal
    }

    /// Whether the descriptions so far may be out of date.
    pub fn has_changed(&self) -> Result<bool> {
        let version = self.version();
        Ok(version.is_none() || !self.remote.still_has(&version)?)
    }

    /// Forgets all descriptions and values.
    pub fn forget(&self) {
        *self.remote.known.lock() = Known::default();
        self.ahead.clear();
        self.asked.lock().clear();
    }

    pub fn refresh(&self) -> Result<()> {
        self.forget();
        self.sketch("/").and_then(|root| root.error.clone().map_or(Ok(()), Err))
    }

    /// A node's full description.
    pub fn node(&self, path: &str) -> Result<Arc<Node>> {
        let node = self.look_up(&join("/", path), true)?;
        node.error.clone().map_or(Ok(node), Err)
    }

    /// What is needed to list a node, which may be `Broken`.
    pub fn sketch(&self, path: &str) -> Result<Arc<Node>> {
        self.look_up(&join("/", path), false)
    }

    /// As [`Self::node`], but a node that cannot be read is returned as `Broken`.
    pub fn look_up(&self, path: &str, fully: bool) -> Result<Arc<Node>> {
        let mut known = self.remote.known.lock();
        let (version, held) = (known.version.clone(), known.nodes.get(path).cloned());
        let (ahead, most) = match held {
            Some(node) if !fully || !(node.brief || node.volatile) => return Ok(node),
            Some(_) => (Vec::new(), 0),
            None => {
                let before = std::mem::replace(&mut known.last_missed, path.to_owned());
                let was_next =
                    || known.following(&before, FEW_NODES).iter().any(|next| next == path);
                match !fully || was_next() {
                    true => (known.following(path, PAGE_NODES / 2), PAGE_NODES),
                    false => (Vec::new(), if path == "/" { PAGE_NODES } else { FEW_NODES }),
                }
            }
        };
        let lacks = known.lacks(path);
        drop(known);
        if lacks && self.remote.still_has(&version)? {
            fail!(NotFound, "{} has no {path}", self.address());
        }
        let nodes = match fully || path == "/" {
            true => self.remote.describe(vec![path.to_owned()], ahead, most, false),
            false => self.remote.describe(
                Vec::new(),
                [vec![path.to_owned()], ahead].concat(),
                most,
                false,
            ),
        };
        nodes?.into_iter().next().ok_or_else(|| error!(Damaged, "the hub left out {path}"))
    }

    /// The full descriptions of many nodes, in one request at most.
    /// With `values`, those that must be fetched bring the values of small datasets along.
    pub fn nodes(&self, paths: &[String], values: bool) -> Result<Vec<Arc<Node>>> {
        let known = self.remote.known.lock();
        let held = |path| known.nodes.get(path).filter(|node| !node.brief && !node.volatile);
        let held: Vec<_> = paths.iter().map(|path| held(path).cloned()).collect();
        drop(known);
        let missing: Vec<_> =
            paths.iter().zip(&held).filter(|p| p.1.is_none()).map(|p| p.0.clone()).collect();
        let mut fetched = Vec::new();
        for paths in missing.chunks(PAGE_NODES).map(<[_]>::to_vec) {
            fetched.extend(self.remote.describe(paths, Vec::new(), 0, values)?);
        }
        let mut fetched = fetched.into_iter();
        let nodes = held.into_iter().map(|node| node.or_else(|| fetched.next()));
        let nodes: Option<Vec<_>> = nodes.collect();
        let nodes = nodes.ok_or_else(|| error!(Damaged, "the hub left out a node"))?;
        if values && nodes.windows(2).any(|pair| pair[0].version != pair[1].version) {
            fail!(Conflict, "{} has changed; read it again", self.address());
        }
        Ok(nodes)
    }

    /// The paths of all datasets, depth first, without following links.
    pub fn datasets(&self) -> Result<Vec<String>> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let mut waiting = vec!["/".to_owned()];
        while let Some(path) = waiting.pop() {
            let node = self.sketch(&path)?;
            if node.link.is_none() && node.identity.clone().is_none_or(|id| seen.insert(id)) {
                waiting.extend(node.members.iter().rev().map(|name| join(&path, name)));
                found.extend((node.kind == NodeKind::Dataset).then_some(path));
            }
        }
        Ok(found)
    }

    /// The paths below `path` whose names and attributes match these patterns.
    pub fn search(
        &self,
        path: String,
        name: Option<String>,
        attrs: Vec<(String, Option<String>)>,
    ) -> Result<Vec<String>> {
        parse(&self.remote.ask(&Question::Search { path, name, attrs }, CALLER)?)
    }

    /// In base64: the least number in each bin of a slice, then the greatest, as doubles.
    pub fn envelope(&self, read: Read, bins: Vec<u64>) -> Result<String> {
        let (path, form) = (read.node.path.clone(), read.node.form.clone());
        let question = Question::Envelope { path, form, axes: read.axes, bins };
        self.noticing(|| self.remote.ask(&question, CALLER)?.lines())
    }

    /// The hub finds where the labels of `dim` lie from `low` to `high`, both included.
    pub fn span(&self, path: &str, dim: &str, low: f64, high: f64) -> Result<Span> {
        if low.is_nan() || high.is_nan() {
            fail!(Invalid, "a range of {dim} is two numbers, not {low} and {high}");
        }
        let bound =
            |value: f64, open: f64| (value != open).then(|| value.clamp(f64::MIN, f64::MAX));
        let (low, high) = (bound(low, f64::NEG_INFINITY), bound(high, f64::INFINITY));
        let question = Question::Span { path: join("/", path), dim: dim.to_owned(), low, high };
        parse(&self.remote.ask(&question, CALLER)?)
    }
}

/// The bytes of a file on a hub, as it was when it was opened.
pub struct RawFile {
    client: Client,
    node: Arc<Node>,
    pub size: u64,
    pub version: String,
}

impl RawFile {
    pub fn open(address: Address, invites: Vec<Invite>) -> Result<Self> {
        let client = Client::new(address, invites);
        let answer: Answer = client.call(Route::Tree, &Question::Version {})?;
        let (Some(size), Some(version)) = (parse(&answer)?, answer.version.clone()) else {
            fail!(NotFound, "{} is not a file", client.address);
        };
        let node = Node {
            shape: Some(vec![size]),
            size: Some(1),
            version: answer.version,
            ..Node::default()
        };
        Ok(Self { client, node: Arc::new(node), size, version })
    }

    /// It is a `Conflict` if the file has changed.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let axes = vec![Axis::Range { start: offset, count: out.len() as u64, step: 1 }];
        let read = Read::new(self.node.clone(), axes);
        match read.bytes()? {
            Some(0) => Ok(()),
            _ => transfer::fill(&self.client, vec![(&read, out)], CALLER),
        }
    }
}
