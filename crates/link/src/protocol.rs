//! The routes and replies of the protocol, as both ends see them. `docs/protocol.md` describes it.

use std::time::Duration;

use bytes::Bytes;
use fluxline_model::{Error, Kind, Result, error, listing::Cursor, names::RunPath};
use hyper::{StatusCode, header::HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};

pub use crate::stream::{Feeder, Streamed};
use crate::{address::decode_path, tokens::Access};

/// Each end says something at least this often, so that the other can tell it from a frozen one.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a writer, and a hub, bear silence before they drop a connection.
pub const WRITER_PATIENCE: Duration = Duration::from_secs(5);
pub const HUB_PATIENCE: Duration = Duration::from_secs(10);
/// The longest that a hub holds a request for a listing before it answers that nothing is new.
pub const LONGEST_POLL: Duration = Duration::from_secs(2);
pub const MAX_REQUEST_BYTES: usize = 32 << 20;
/// Carries an error that is met after the reply has begun.
pub const ERROR_TRAILER: &str = "fluxline-error";

pub type Body = http_body_util::Either<http_body_util::Full<Bytes>, Streamed>;

pub fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Body::Left(http_body_util::Full::new(bytes.into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Frames,
    Resumption,
    Listing,
    Slice,
    Runs,
    Verify,
    Status,
    Blocks,
    Envelope,
    Slices,
    Space,
    Files,
    Tree,
    Values,
    Info,
    Data,
    Search,
    Bytes,
    OpenApi,
}

impl Route {
    const NAMED: [(Self, &str); 19] = [
        (Self::Frames, "frames"),
        (Self::Resumption, "resumption"),
        (Self::Listing, "listing"),
        (Self::Slice, "slice"),
        (Self::Runs, "runs"),
        (Self::Verify, "verify"),
        (Self::Status, "status"),
        (Self::Blocks, "blocks"),
        (Self::Envelope, "envelope"),
        (Self::Slices, "slices"),
        (Self::Space, "space"),
        (Self::Files, "files"),
        (Self::Tree, "tree"),
        (Self::Values, "values"),
        (Self::Info, "info"),
        (Self::Data, "data"),
        (Self::Search, "search"),
        (Self::Bytes, "bytes"),
        (Self::OpenApi, "openapi.json"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }

    pub fn needs(self) -> Access {
        if matches!(self, Self::Frames | Self::Resumption | Self::Space) {
            Access::Write
        } else {
            Access::Read
        }
    }

    pub fn uri(self, run: &RunPath) -> String {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_');
        format!("/v1/{}/{}", self.name(), percent_encode(run.as_str().as_bytes(), ESCAPED))
    }

    pub fn parse(uri: &str) -> Result<(Self, RunPath)> {
        let rest = uri.strip_prefix("/v1/").unwrap_or_default();
        let (name, run) = rest.split_once('/').unwrap_or((rest, ""));
        let (route, _) = (Self::NAMED.into_iter().find(|named| named.1 == name))
            .ok_or_else(|| error!(NotFound, "this hub has no such route; upgrade both ends"))?;
        Ok((route, decode_path(run)?))
    }
}

/// Asks what is new in a run, waiting up to `wait_ms` for something to be.
#[derive(Serialize, Deserialize)]
pub struct ListingRequest {
    pub cursor: Cursor,
    pub wait_ms: u64,
}

/// One line of the reply to a stream of frames.
#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    /// This many of the connection's frames, beats and the opening aside, are on disk.
    pub acknowledged: u64,
    /// Bytes of the connection's frames that have arrived.
    pub received: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// Ends the stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// How a writer is doing. Its beats carry this to the hub.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    /// Steps ended, and those of them that the target has not acknowledged.
    pub steps: u64,
    pub steps_waiting: u64,
    /// Bytes that the target has acknowledged, and how many a second of late.
    pub delivered: u64,
    pub rate: f64,
    /// Bytes waiting in memory, and in the spool.
    pub backlog: u64,
    pub spool: u64,
    /// Seconds that the oldest unacknowledged frame has waited.
    pub lag: f64,
    /// Seconds that the source has waited for room, in all.
    pub stalled: f64,
    pub connections: usize,
    pub compression: String,
    /// Why nothing is being delivered.
    pub problem: Option<String>,
}

pub fn status_of(error: &Error) -> StatusCode {
    match error.kind {
        Kind::Invalid => StatusCode::BAD_REQUEST,
        Kind::NotFound => StatusCode::NOT_FOUND,
        Kind::Denied => StatusCode::FORBIDDEN,
        Kind::Conflict => StatusCode::CONFLICT,
        Kind::Unreachable => StatusCode::SERVICE_UNAVAILABLE,
        Kind::Storage => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub fn json_line(value: &impl Serialize) -> Bytes {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line.into()
}

pub fn error_trailer(error: &Error) -> HeaderValue {
    let text = percent_encode(&json_line(error), NON_ALPHANUMERIC).to_string();
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static(""))
}

pub fn trailer_error(trailer: &HeaderValue) -> Option<Error> {
    serde_json::from_slice(&percent_decode(trailer.as_bytes()).collect::<Vec<_>>()).ok()
}
