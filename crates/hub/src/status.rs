//! What a hub or relay says of itself: its writers, and counters in Prometheus's text format.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fluxline_link::protocol::Stats;
use fluxline_model::sync::Mutex;
use fluxline_model::{
    Closing, Opening,
    frame::{Frame, Role},
    names::RunPath,
};
use serde::Serialize;

use crate::{log::Log, server::Caller};

#[derive(Clone, Serialize)]
pub struct WriterStatus {
    #[serde(skip)]
    path: RunPath,
    run: String,
    launch: String,
    rank: u32,
    peer: String,
    /// As the writer last reported them.
    stats: Stats,
    #[serde(skip)]
    connections: usize,
}

#[derive(Default)]
pub struct Status {
    writers: Mutex<HashMap<u64, WriterStatus>>,
    /// The titles of shared launches that the log has named. Their writers come and go by the hundred.
    announced: Mutex<HashSet<String>>,
    pub connections: AtomicU64,
    pub requests: AtomicU64,
    pub refusals: AtomicU64,
    pub failures: AtomicU64,
    bytes: AtomicU64,
    steps: AtomicU64,
}

/// Keeps a writer listed while one of its connections lives.
pub struct Presence {
    status: Arc<Status>,
    writer: u64,
    /// Who and what, for the log.
    title: String,
    is_shared: bool,
    log: Log,
}

impl Status {
    pub fn arrive(self: &Arc<Self>, caller: &Caller, opening: &Opening, log: Log) -> Presence {
        let title = format!("{caller} launch {} rank {}", opening.launch.name, opening.rank);
        let (is_shared, mut writers) = (opening.launch.shared, self.writers.lock());
        let writer = writers.entry(opening.writer).or_insert_with(|| {
            if !is_shared || self.announce(&title) {
                log.say(format_args!("{title}: connected"));
            }
            WriterStatus {
                path: caller.run.clone(),
                run: caller.run.as_str().to_owned(),
                launch: opening.launch.name.clone(),
                rank: opening.rank,
                peer: caller.peer.ip().to_string(),
                stats: Stats::default(),
                connections: 0,
            }
        });
        writer.connections += 1;
        Presence { status: self.clone(), writer: opening.writer, title, is_shared, log }
    }

    /// Whether the title is new.
    fn announce(&self, title: &str) -> bool {
        const MOST: usize = 10_000;
        let mut announced = self.announced.lock();
        if announced.len() >= MOST {
            announced.clear();
        }
        announced.insert(title.to_owned())
    }

    pub fn count(&self, frame: &Frame) {
        self.bytes.fetch_add(frame.body.len() as u64, Relaxed);
        self.steps.fetch_add(u64::from(frame.label.role == Role::End), Relaxed);
    }

    pub fn writers(&self, below: &RunPath) -> Vec<WriterStatus> {
        let mut writers: Vec<_> =
            self.writers.lock().values().filter(|w| w.path.is_within(below)).cloned().collect();
        writers.sort_by(|a, b| (&a.run, &a.launch, a.rank).cmp(&(&b.run, &b.launch, b.rank)));
        writers
    }

    /// `held` is the bytes of frames in memory, `free` those of the disk, and `forwarding` a
    /// relay's backlogs.
    pub fn metrics(&self, held: u64, free: u64, forwarding: &[(String, Stats)]) -> String {
        let writers = self.writers(&RunPath::default());
        let stats = || writers.iter().map(|writer| &writer.stats);
        let read = |counter: &AtomicU64| counter.load(Relaxed) as f64;
        let metrics = [
            ("received_bytes_total", "Bytes of frames received, decompressed.", read(&self.bytes)),
            ("received_steps_total", "Steps received, counting each rank's.", read(&self.steps)),
            ("requests_total", "Requests received.", read(&self.requests)),
            ("refusals_total", "Requests and connections refused.", read(&self.refusals)),
            ("stream_failures_total", "Streams of frames ended by an error.", read(&self.failures)),
            ("connections", "Open connections.", read(&self.connections)),
            ("writers", "Connected writers.", writers.len() as f64),
            ("held_bytes", "Bytes of frames that are not yet on disk.", held as f64),
            ("disk_free_bytes", "Bytes free on the disk of the root.", free as f64),
            (
                "writer_lag_seconds",
                "The largest lag that a writer reports.",
                stats().map(|s| s.lag).fold(0.0, f64::max),
            ),
            (
                "writer_spool_bytes",
                "Bytes in connected writers' spools.",
                stats().fold(0.0, |sum, s| sum + s.spool as f64),
            ),
            (
                "relay_spool_bytes",
                "Bytes that wait to be forwarded.",
                forwarding.iter().fold(0.0, |sum, f| sum + f.1.spool as f64),
            ),
        ];
        metrics.into_iter().fold(String::new(), |mut text, (name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let name = format!("fluxline_{name}");
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}");
            text
        })
    }
}

impl Presence {
    pub fn report(&self, stats: Stats) {
        self.status.writers.lock().entry(self.writer).and_modify(|writer| writer.stats = stats);
    }

    pub fn close(&self, &Closing { outcome, leaves, .. }: &Closing) {
        if leaves {
            return;
        }
        self.log.say(format_args!(
            "{}: closes, {}",
            self.title,
            format!("{outcome:?}").to_lowercase()
        ));
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let mut writers = self.status.writers.lock();
        if writers.get_mut(&self.writer).is_some_and(|writer| {
            writer.connections -= 1;
            writer.connections == 0
        }) {
            writers.remove(&self.writer);
            if !self.is_shared {
                self.log.say(format_args!("{}: disconnected", self.title));
            }
        }
    }
}
