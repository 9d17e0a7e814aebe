//! Receiving one connection's frames, for a hub or a relay.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use fluxline_link::{
    protocol::{Body, Streamed},
    receiver::{FrameReader, Receipt},
};
use fluxline_model::{
    Opening, Result,
    buffer::footprint,
    error, fail,
    frame::{Frame, Label, Role},
    record,
};
use hyper::body::Incoming;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    server::{Caller, Shared},
    status::Presence,
};

/// A frame's receipt, with its part of the hub's memory.
pub struct Ticket {
    pub receipt: Receipt,
    _memory: OwnedSemaphorePermit,
}

/// Where one writer's frames go.
pub trait Inbox: Send + Sync {
    fn deliver(&self, frame: Frame, ticket: Ticket);

    /// Whether the frame must wait, as its rank is far ahead of the others.
    fn holds_back(&self, _label: &Label) -> bool {
        false
    }
}

/// Admits a writer, and returns the body that its acknowledgements will flow in.
pub async fn receive(shared: Arc<Shared>, caller: Caller, body: Incoming) -> Result<Body> {
    let mut reader = FrameReader::new(body);
    let header = reader.header().await?;
    let opening = reader.frame(&header, &shared.pool).await?.opening()?;
    if caller.run.as_str().is_empty() {
        fail!(Invalid, "a run needs a name; add a path to the hub's address");
    }
    let inbox = shared.duty.admit(&caller, &opening).await?;
    let presence = shared.status.arrive(&caller, &opening, shared.log);
    let (stream, replies_body) = Streamed::new(1);
    tokio::spawn(async move {
        let replies = reader.replies.clone();
        let reading = async {
            let Err(cause) = read_frames(&shared, &mut reader, &opening, &*inbox, &presence).await;
            replies.fail(&cause);
            std::future::pending().await
        };
        let pump = replies.pump(
            stream,
            || shared.authorize(&caller).map(drop),
            |text| shared.root.hide(text),
        );
        let ended = tokio::select! {
            ended = pump => ended,
            never = reading => never,
        };
        if let Some(cause) = ended.filter(|cause| cause.kind != fluxline_model::Kind::Unreachable) {
            shared.status.failures.fetch_add(1, Ordering::Relaxed);
            shared.log.say(format_args!("{caller} failed: {cause}"));
        }
        drop((inbox, presence));
        reader.linger().await;
    });
    Ok(Body::Right(replies_body))
}

async fn read_frames(
    shared: &Shared,
    reader: &mut FrameReader,
    opening: &Opening,
    inbox: &dyn Inbox,
    presence: &Presence,
) -> Result<std::convert::Infallible> {
    loop {
        let header = reader.header().await?;
        let label = header.label;
        if label.role == Role::Beat {
            presence
                .report(record::decode(&reader.frame(&header, &shared.pool).await?.body, "beat")?);
            continue;
        }
        if label.role == Role::Open || (label.writer, label.rank) != (opening.writer, opening.rank)
        {
            fail!(Invalid, "a connection carries the frames of one writer");
        }
        while inbox.holds_back(&label) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        // A small frame brings more bookkeeping than its own size.
        let cost = footprint(header.length as usize).max(4096) as u32;
        let memory = shared.memory.clone().acquire_many_owned(cost).await;
        let _memory = memory.map_err(|_| error!(Unreachable, "it is stopping"))?;
        let frame = reader.frame(&header, &shared.pool).await?;
        shared.status.count(&frame);
        if label.role == Role::Close {
            presence.close(&frame.closing()?);
        }
        inbox.deliver(frame, Ticket { receipt: reader.receipt(), _memory });
    }
}
