//! The routes for curl and other plain HTTP clients: JSON, `.npy`, and a file's own bytes.

use std::{ops::Range, os::unix::fs::FileExt, path::Path, sync::Arc};

use fluxline_link::protocol::{Body, Route, Streamed, whole_body};
use fluxline_model::{OnPath, Result};
use hyper::{
    HeaderMap, Response, StatusCode,
    header::{self, HeaderName, HeaderValue},
};
use serde_json::json;

use super::{Place, Trees, values::send};
use crate::{
    routes::reply,
    runs::{PART_BYTES, blocking},
};

pub const OPENAPI: &str = include_str!("openapi.json");
const BINARY: &str = "application/octet-stream";

fn set(reply: &mut Response<Body>, name: HeaderName, value: impl ToString) {
    reply.headers_mut().extend(HeaderValue::try_from(value.to_string()).ok().map(|v| (name, v)));
}

/// A reply that fails midway is left shorter than its stated length, which every client notices.
pub async fn answer(
    trees: Arc<Trees>,
    place: Place,
    route: Route,
    query: &str,
) -> Result<Response<Body>> {
    let query = query.to_owned();
    // Later parts state the first one's version, as a run may have grown since.
    let task = move |part: u64, since: Option<&String>| json!({ "plain": { "route": route.name(), "query": query, "part": part, "since": since } });
    let first = trees.sources.ask(&place, task(0, None)).await?;
    place.vouch_for(&first)?;
    let (Some(length), Some(parts)) =
        (first.result["length"].as_u64(), first.result["parts"].as_u64())
    else {
        return Ok(reply(whole_body(first.payload), "application/json"));
    };
    let (mut stream, body) = Streamed::new(1);
    tokio::spawn(async move {
        send(&mut stream, first.payload).await?;
        for part in 1..parts {
            let next = trees.sources.ask(&place, task(part, first.version.as_ref())).await?;
            place.vouch_for(&next)?;
            if (&next.version, &next.result) != (&first.version, &first.result) {
                return Err(place.changed());
            }
            send(&mut stream, next.payload).await?;
        }
        Ok(())
    });
    let mut reply = reply(Body::Right(body), BINARY);
    set(&mut reply, header::CONTENT_LENGTH, length);
    Ok(reply)
}

/// One range of bytes, cut to the file. Any other form is ignored, as HTTP allows.
fn parse_range(text: &str, size: u64) -> Option<Range<u64>> {
    let (first, last) = text.trim().strip_prefix("bytes=")?.split_once('-')?;
    match (first.parse::<u64>().ok(), last.parse::<u64>().ok()) {
        (Some(first), Some(last)) if first <= last => Some(first..size.min(last.saturating_add(1))),
        (Some(first), None) if last.is_empty() => Some(first..size),
        (None, Some(tail)) if first.is_empty() => Some(size.saturating_sub(tail)..size),
        _ => None,
    }
}

pub fn bytes(place: Place, headers: &HeaderMap) -> Result<Response<Body>> {
    let (size, tag) = place.hdf5().map(|file| (file.size, format!("\"{}\"", file.version)))?;
    let given = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let range = given(header::RANGE)
        .filter(|_| given(header::IF_RANGE).is_none_or(|known| known == tag))
        .and_then(|text| parse_range(text, size));
    let matches = |tags: &str| tags.split(',').any(|known| ["*", &tag].contains(&known.trim()));
    // Only this one compares weak tags too.
    let is_known =
        given(header::IF_NONE_MATCH).is_some_and(|tags| matches(&tags.replace("W/", "")));
    let (status, sent) = match range {
        _ if !given(header::IF_MATCH).is_none_or(matches) => {
            (StatusCode::PRECONDITION_FAILED, 0..0)
        }
        _ if is_known => (StatusCode::NOT_MODIFIED, 0..0),
        Some(range) if range.is_empty() => (StatusCode::RANGE_NOT_SATISFIABLE, 0..0),
        Some(range) => (StatusCode::PARTIAL_CONTENT, range),
        None => (StatusCode::OK, 0..size),
    };
    let (mut stream, body) = Streamed::new(1);
    let mut reply = reply(Body::Right(body), BINARY);
    *reply.status_mut() = status;
    set(&mut reply, header::ETAG, tag);
    set(&mut reply, header::ACCEPT_RANGES, "bytes");
    if status != StatusCode::NOT_MODIFIED {
        set(&mut reply, header::CONTENT_LENGTH, sent.end - sent.start);
    }
    if status == StatusCode::PARTIAL_CONTENT {
        set(
            &mut reply,
            header::CONTENT_RANGE,
            format!("bytes {}-{}/{size}", sent.start, sent.end - 1),
        );
    } else if status == StatusCode::RANGE_NOT_SATISFIABLE {
        set(&mut reply, header::CONTENT_RANGE, format!("bytes */{size}"));
    }
    let place = Arc::new(place);
    tokio::spawn(async move {
        for offset in sent.clone().step_by(PART_BYTES as usize) {
            let place = place.clone();
            let read = blocking(move || {
                let mut bytes = vec![0; PART_BYTES.min(sent.end - offset) as usize];
                let read = place.opened().map(|it| it.file.read_exact_at(&mut bytes, offset));
                read.transpose().on("read", Path::new(place.name()))?;
                place.check().map(|()| bytes)
            });
            send(&mut stream, read.await?).await?;
        }
        Result::Ok(())
    });
    Ok(reply)
}
