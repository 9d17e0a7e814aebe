//! The receiving end of a link: frames in, and replies that say which are on disk.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use fluxline_model::{
    Error, Kind, Result,
    buffer::Pool,
    error,
    frame::{Frame, HEADER_BYTES, Header, Role},
    sync::Mutex,
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{sync::Notify, time::timeout};

use crate::protocol::{Feeder, HEARTBEAT, HUB_PATIENCE, Reply, json_line};

/// What one connection has yet to tell its writer.
#[derive(Default)]
pub struct Replies {
    state: Mutex<Pending>,
    urgent: Notify,
}

#[derive(Default)]
struct Pending {
    reply: Reply,
    /// Frames that are on disk while an earlier one is not.
    early: BinaryHeap<Reverse<u64>>,
}

impl Replies {
    /// Ends the stream. The first cause that says more than "unreachable" is the one reported.
    pub fn fail(&self, cause: &Error) {
        let error = &mut self.state.lock().reply.error;
        if error.as_ref().is_none_or(|known| known.kind == Kind::Unreachable) {
            *error = Some(cause.clone());
        }
        self.urgent.notify_one();
    }

    /// Tells the writer's user something.
    pub fn notice(&self, text: String) {
        self.state.lock().reply.notices.push(text);
    }

    /// Sends replies until the writer is gone, or the stream fails with the error returned.
    /// `still_allowed` is asked about once a heartbeat, and `censor` rewrites errors.
    pub async fn pump(
        &self,
        mut stream: Feeder,
        still_allowed: impl Fn() -> Result<()>,
        censor: impl Fn(&str) -> String,
    ) -> Option<Error> {
        // The writer tunes its link by these, so they come often while bytes flow.
        const REPORT_EVERY: Duration = Duration::from_millis(50);
        let (mut sent_at, mut checked_at, mut reported) = (Instant::now(), Instant::now(), 0);
        loop {
            let urgent = timeout(REPORT_EVERY, self.urgent.notified()).await.is_ok();
            if checked_at.elapsed() >= HEARTBEAT {
                checked_at = Instant::now();
                still_allowed().unwrap_or_else(|cause| self.fail(&cause));
            }
            let (line, error) = {
                let reply = &mut self.state.lock().reply;
                if !urgent && reply.received == reported && sent_at.elapsed() < HEARTBEAT {
                    continue;
                }
                let error = reply.error.clone();
                reply.error.iter_mut().for_each(|error| error.message = censor(&error.message));
                let line = json_line(reply);
                reply.notices.clear();
                (sent_at, reported) = (Instant::now(), reply.received);
                (line, error)
            };
            let sent = timeout(HUB_PATIENCE, stream.send_data(line)).await;
            if error.is_some() || !matches!(sent, Ok(Ok(()))) {
                return error;
            }
        }
    }
}

/// Stands for one frame until it is on disk. Dropping it unconfirmed ends its connection, and the
/// writer sends the frame again.
pub struct Receipt {
    replies: Arc<Replies>,
    ordinal: Option<u64>,
}

impl Receipt {
    pub fn confirm(mut self) {
        let mut state = self.replies.state.lock();
        state.early.extend(self.ordinal.take().map(Reverse));
        while state.early.peek() == Some(&Reverse(state.reply.acknowledged)) {
            state.early.pop();
            state.reply.acknowledged += 1;
        }
        drop(state);
        self.replies.urgent.notify_one();
    }

    pub fn replies(&self) -> Arc<Replies> {
        self.replies.clone()
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.ordinal.is_some() {
            self.replies.fail(&error!(Unreachable, "it stopped before a frame was stored"));
        }
    }
}

pub struct FrameReader {
    body: Incoming,
    chunk: Bytes,
    frames: u64,
    pub replies: Arc<Replies>,
}

impl FrameReader {
    pub fn new(body: Incoming) -> Self {
        Self { body, chunk: Bytes::new(), frames: 0, replies: Arc::default() }
    }

    /// `counts` is false for what does not show progress, such as beats.
    async fn fill(&mut self, mut out: &mut [u8], counts: bool) -> Result<()> {
        while !out.is_empty() {
            if self.chunk.is_empty() {
                let gone = || error!(Unreachable, "the writer is gone");
                let part = timeout(HUB_PATIENCE, self.body.frame()).await.ok().flatten();
                self.chunk =
                    part.and_then(|p| p.ok()).ok_or_else(gone)?.into_data().unwrap_or_default();
            }
            let (now, later) = out.split_at_mut(out.len().min(self.chunk.len()));
            self.chunk.copy_to_slice(now);
            if counts {
                self.replies.state.lock().reply.received += now.len() as u64;
            }
            out = later;
        }
        Ok(())
    }

    pub async fn header(&mut self) -> Result<Header> {
        let mut bytes = [0; HEADER_BYTES];
        self.fill(&mut bytes, false).await?;
        Header::decode(&bytes)
    }

    /// Reads and checks the body that follows `header`.
    pub async fn frame(&mut self, header: &Header, pool: &Pool) -> Result<Frame> {
        let mut stored = pool.sized(header.stored as usize)?;
        self.fill(&mut stored, !matches!(header.label.role, Role::Open | Role::Beat)).await?;
        header.unpack(stored.freeze(), pool)
    }

    /// The receipt for the next frame after the opening, beats aside.
    pub fn receipt(&mut self) -> Receipt {
        self.frames += 1;
        Receipt { replies: self.replies.clone(), ordinal: Some(self.frames - 1) }
    }

    /// Reads on until the writer hangs up. Closing on unread bytes could lose it our last reply.
    pub async fn linger(mut self) {
        let to_end = async { while let Some(Ok(_)) = self.body.frame().await {} };
        let _ = timeout(HEARTBEAT * 2, to_end).await;
    }
}
