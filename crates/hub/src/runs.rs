//! Serving runs to readers: their listings, and slices of their values.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use fluxline_flow::catalog::Catalog;
use fluxline_link::protocol::{
    Body, ERROR_TRAILER, HEARTBEAT, LONGEST_POLL, ListingRequest, Streamed, error_trailer,
    whole_body,
};
use fluxline_model::sync::Mutex;
use fluxline_model::{Error, Result, error, listing::Update, record, selection::Slice};
use hyper::HeaderMap;
use serde::Serialize;
use tokio::{
    sync::watch,
    time::{timeout, timeout_at},
};

use crate::root::{Fenced, Root};

/// Runs whose catalogues stay in memory while nobody reads them.
const IDLE_RUNS: usize = 64;
/// What one reader, however slow, makes the hub hold is a few times this.
pub const PART_BYTES: u64 = 512 << 10;
/// A reader that takes nothing for this long is dropped.
pub const READER_PATIENCE: Duration = Duration::from_secs(600);

pub struct Run {
    pub catalog: Catalog,
    changes: watch::Sender<()>,
}

pub struct Runs {
    root: Root,
    /// With the time each was last asked for.
    open: Mutex<BTreeMap<Fenced, (Arc<Run>, Instant)>>,
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| error!(Unreachable, "the hub gave up on the request"))?
}

impl Runs {
    pub fn new(root: Root) -> Arc<Self> {
        Arc::new(Self { root, open: Mutex::default() })
    }

    pub fn get(&self, folder: Fenced) -> Arc<Run> {
        let mut open = self.open.lock();
        let new = |run: &Fenced| {
            let catalog = Catalog::new(run.folder.clone(), Some(&run.boundary));
            (Arc::new(Run { catalog, changes: watch::Sender::new(()) }), Instant::now())
        };
        let known = open.len();
        let entry = open.entry(folder).or_insert_with_key(new);
        entry.1 = Instant::now();
        let run = entry.0.clone();
        if open.len() > known.max(IDLE_RUNS) {
            open.retain(|_, (run, used)| {
                Arc::strong_count(run) > 1 || used.elapsed() < LONGEST_POLL * 5
            });
        }
        run
    }

    /// Wakes the followers of the run that this launch belongs to.
    pub fn changed(&self, launch: &Path) {
        let Some(folder) = launch.parent() else { return };
        let first = Fenced { folder: folder.to_owned(), boundary: PathBuf::new() };
        let open = self.open.lock();
        for (_, (run, _)) in open.range(first..).take_while(|(run, _)| run.folder == folder) {
            run.changes.send_replace(());
        }
    }

    pub async fn listing(&self, folder: Fenced, request: ListingRequest) -> Result<Update> {
        /// Other programs may write into the root, and they wake nobody.
        const LOOK_EVERY: Duration = Duration::from_millis(250);
        let (run, cursor) = (self.get(folder), Arc::new(request.cursor));
        let deadline =
            tokio::time::Instant::now() + Duration::from_millis(request.wait_ms).min(LONGEST_POLL);
        let mut changes = run.changes.subscribe();
        loop {
            let (run, cursor, last) =
                (run.clone(), cursor.clone(), deadline <= tokio::time::Instant::now());
            let look = move || {
                // A follower that is behind needs no new look.
                if request.wait_ms == 0 || cursor.epoch == 0 || !run.catalog.has_news(&cursor) {
                    run.catalog.refresh(request.wait_ms == 0 || cursor.epoch == 0)?;
                }
                Ok((last || run.catalog.has_news(&cursor)).then(|| run.catalog.update(&cursor)))
            };
            if let Some(mut update) = blocking(look).await? {
                let damage =
                    update.launches.iter_mut().flat_map(|launch| &mut launch.status.damage);
                damage.for_each(|message| *message = self.root.hide(message));
                return Ok(update);
            }
            let _ = timeout_at(deadline, timeout(LOOK_EVERY, changes.changed())).await;
        }
    }

    /// Streams slices a part at a time, so that memory does not grow with them.
    pub async fn slices(&self, folder: Fenced, slices: Vec<Slice>) -> Result<Body> {
        slices.iter().try_for_each(|slice| slice.validate().map(drop))?;
        let (run, root) = (self.get(folder), self.root.clone());
        let read = move |parts: Vec<Slice>| {
            let run = run.clone();
            blocking(move || {
                let mut bytes = vec![0; parts.iter().map(Slice::bytes).sum::<u64>() as usize];
                let mut rest = &mut bytes[..];
                for part in parts {
                    let out = rest.split_off_mut(..part.bytes() as usize).unwrap_or_default();
                    run.catalog.read(&part, out)?;
                }
                Ok(bytes)
            })
        };
        // A small reply goes in one write, with its head. An error is left to the stream.
        if let [slice] = &slices[..]
            && (1..=PART_BYTES).contains(&slice.bytes())
            && slice.steps.len() == 1
            && let Ok(bytes) = read(slices.clone()).await
        {
            return Ok(whole_body(bytes));
        }
        let (mut stream, body) = Streamed::new(1);
        tokio::spawn(async move {
            let mut parts = slices.into_iter().flat_map(|slice| slice.parts(PART_BYTES)).peekable();
            while let Some(first) = parts.next() {
                // Waking a thread would cost a small part more than reading it does.
                let weight = |part: &Slice| part.bytes().max(8 * part.steps.len() as u64);
                let (mut total, mut together) = (weight(&first), vec![first]);
                while let Some(part) = parts.next_if(|part| total + weight(part) <= PART_BYTES) {
                    total += weight(&part);
                    together.push(part);
                }
                let sent = match read(together).await {
                    Ok(bytes) => timeout(READER_PATIENCE, stream.send_data(bytes.into())).await,
                    Err(cause) => return drop(stream.send_trailers(trailers(&root, cause)).await),
                };
                if !matches!(sent, Ok(Ok(()))) {
                    return;
                }
            }
        });
        Ok(Body::Right(body))
    }
}

pub fn trailers(root: &Root, cause: Error) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert(
        ERROR_TRAILER,
        error_trailer(&Error { message: root.hide(&cause.message), ..cause }),
    );
    trailers
}

/// Answers with the result of work that may be long. Blank lines meanwhile show that the hub is alive.
pub async fn patiently<T: Serialize + Send>(
    root: &Root,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<Body> {
    patiently_encoded(root, async { record::encode(&work.await?).map(Bytes::from) }).await
}

pub async fn patiently_encoded(
    root: &Root,
    work: impl Future<Output = Result<Bytes>> + Send + 'static,
) -> Result<Body> {
    let mut work = Box::pin(work);
    if let Ok(done) = timeout(LONGEST_POLL + HEARTBEAT, &mut work).await {
        return done.map(whole_body);
    }
    let ((mut stream, body), root) = (Streamed::new(1), root.clone());
    tokio::spawn(async move {
        loop {
            match timeout(HEARTBEAT, &mut work).await {
                Ok(Ok(bytes)) => return drop(stream.send_data(bytes).await),
                Ok(Err(cause)) => return drop(stream.send_trailers(trailers(&root, cause)).await),
                Err(_) if stream.send_data(Bytes::from_static(b"\n")).await.is_err() => return,
                Err(_) => {}
            }
        }
    });
    Ok(Body::Right(body))
}
