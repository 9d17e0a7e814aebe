//! The agent's side of one rank: taking its frames, and telling it which are on a disk.

use std::{
    io::Read,
    ops::Range,
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use fluxline_model::{
    Error, Result,
    frame::{Frame, Role},
    sync::{Condvar, Mutex},
};
use rangemap::RangeSet;

use super::{
    messages::{self, HEARTBEAT, Report},
    ring::{Body, Ring},
};

#[derive(Default)]
struct News {
    report: Report,
    /// The ordinals of the frames that are on a disk and no longer read.
    released: RangeSet<u64>,
    urgent: bool,
    given_up: bool,
    ended: bool,
    /// How many frames are still on their way.
    claims: u64,
}

/// What the rank has yet to be told.
#[derive(Default)]
pub struct Reports {
    news: Mutex<News>,
    changed: Condvar,
}

impl Reports {
    fn change(&self, change: impl FnOnce(&mut News)) {
        let mut news = self.news.lock();
        change(&mut news);
        news.urgent = true;
        self.changed.notify();
    }

    pub fn notice(&self, text: String) {
        self.change(|news| news.report.notices.push(text));
    }

    /// Makes the rank carry on by itself.
    pub fn give_up(&self, cause: Error) {
        self.change(|news| {
            news.report.farewell.get_or_insert(cause);
            news.given_up = true;
        });
    }

    pub fn end(&self) {
        self.change(|news| news.ended = true);
    }

    /// Waits a moment for the first so many frames to be released, and says whether they are.
    pub fn has_released(&self, frames: u64) -> bool {
        let done = |news: &News| news.report.acknowledged >= frames;
        self.changed.wait_until(&mut self.news.lock(), HEARTBEAT / 5, done)
    }

    /// Waits until every frame is stored or dropped.
    pub fn wait_for_claims(&self) {
        self.changed.wait_until(&mut self.news.lock(), Duration::MAX, |news| news.claims == 0);
    }

    /// Reports until [`Self::end`], or until the rank is gone.
    pub fn send(&self, socket: &UnixStream, moving: impl Fn() -> bool) {
        loop {
            let mut news = self.news.lock();
            self.changed.wait_until(&mut news, HEARTBEAT, |news| news.urgent);
            let (acknowledged, ended) = (news.report.acknowledged, news.ended);
            let mut report =
                std::mem::replace(&mut news.report, Report { acknowledged, ..Report::default() });
            news.urgent = false;
            drop(news);
            report.moving = moving();
            if messages::send(socket, &report).is_err() || ended {
                return;
            }
            // Frames are released in bursts, and each report wakes a thread on the rank's core.
            std::thread::sleep(Duration::from_micros(300));
        }
    }
}

/// Stands for one frame. It is acknowledged once it is stored and nothing reads its body any more.
pub struct Claim {
    pub reports: Arc<Reports>,
    ordinal: u64,
    stored: AtomicBool,
}

impl Claim {
    pub fn confirm(&self) {
        self.stored.store(true, SeqCst);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.reports.change(|news| {
            news.claims -= 1;
            if self.stored.load(SeqCst) {
                news.released.insert(self.ordinal..self.ordinal + 1);
                news.report.acknowledged = news.released.get(&0).map_or(0, |first| first.end);
            }
        });
    }
}

struct SharedBody {
    ring: Arc<Ring>,
    range: Range<usize>,
    _claim: Arc<Claim>,
}

impl AsRef<[u8]> for SharedBody {
    fn as_ref(&self) -> &[u8] {
        self.ring.shared(self.range.clone())
    }
}

/// Passes on the rank's frames until it closes or is gone, or the agent is `stopping`. Returns its
/// closing, once all other frames are stored: readers trust that order.
pub fn take_frames(
    mut socket: &UnixStream,
    ring: Ring,
    reports: &Arc<Reports>,
    stopping: &AtomicBool,
    mut deliver: impl FnMut(Frame, Arc<Claim>),
) -> Result<Option<(Frame, Arc<Claim>)>> {
    let (ring, mut ordinal, mut last_look) = (Arc::new(ring), 0, false);
    loop {
        while let Some((label, body)) = ring.take()? {
            reports.news.lock().claims += 1;
            let claim = Arc::new(Claim { reports: reports.clone(), ordinal, stored: false.into() });
            let body = match body {
                Body::Copied(bytes) => bytes.into(),
                Body::Shared(range) => Bytes::from_owner(SharedBody {
                    ring: ring.clone(),
                    range,
                    _claim: claim.clone(),
                }),
            };
            if label.role == Role::Close {
                while !reports.has_released(ordinal) {
                    if stopping.load(SeqCst) || reports.news.lock().given_up {
                        return Ok(None);
                    }
                }
                return Ok(Some((Frame::new(label, body), claim)));
            }
            deliver(Frame::new(label, body), claim);
            ordinal += 1;
        }
        if last_look {
            return Ok(None);
        }
        // While frames keep coming, the rank is spared the call that wakes this thread.
        std::thread::sleep(Duration::from_micros(500));
        let rung = ring.fall_asleep().then(|| socket.read(&mut [0; 64]));
        let quiet = |cause: &std::io::Error| {
            matches!(cause.kind(), std::io::ErrorKind::WouldBlock | std::io::ErrorKind::Interrupted)
        };
        let gone =
            rung.is_some_and(|rung| rung.map_or_else(|cause| !quiet(&cause), |bytes| bytes == 0));
        last_look = gone || stopping.load(SeqCst);
    }
}
