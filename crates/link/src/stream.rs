//! An HTTP body that a task feeds.
//!
//! `http_body_util`'s own can lose the last piece when its sender is dropped on another thread.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::{HeaderMap, body::Frame};
use tokio::sync::mpsc::{self, error::SendError};

pub struct Streamed(mpsc::Receiver<Frame<Bytes>>);

/// Dropping it ends the body, after all that was sent.
pub struct Feeder(mpsc::Sender<Frame<Bytes>>);

type Sent = Result<(), SendError<Frame<Bytes>>>;

impl Streamed {
    pub fn new(capacity: usize) -> (Feeder, Self) {
        let (sender, receiver) = mpsc::channel(capacity);
        (Feeder(sender), Self(receiver))
    }
}

impl Feeder {
    pub async fn send_data(&mut self, bytes: Bytes) -> Sent {
        self.0.send(Frame::data(bytes)).await
    }

    pub async fn send_trailers(&mut self, trailers: HeaderMap) -> Sent {
        self.0.send(Frame::trailers(trailers)).await
    }
}

impl hyper::body::Body for Streamed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|frame| frame.map(Ok))
    }
}
