//! Answering one request: who asks, whether they may, and which part does the work.

use std::{
    collections::HashSet,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use fluxline_flow::{catalog::Catalog, survey::survey, verify::verify_run};
use fluxline_link::protocol::{
    Body, ERROR_TRAILER, HEARTBEAT, HUB_PATIENCE, MAX_REQUEST_BYTES, Route, json_line, status_of,
    whole_body,
};
use fluxline_model::sync::Mutex;
use fluxline_model::{Error, Kind, Result, error, fail, names::RunPath, record};
use fluxline_store::disk::disk_space;
use http_body_util::{BodyExt, Limited};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{self, HeaderValue},
    http::request::Parts,
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{
    intake,
    root::{Fenced, free_space},
    runs::{blocking, patiently, patiently_encoded},
    server::{Caller, Duty, MEMORY_BYTES, Shared},
    trees::{find_files, plain},
};

/// One connection's client.
pub struct Visitor {
    pub peer: SocketAddr,
    /// Whether the hub has too many connections to serve this one.
    pub turned_away: bool,
    /// What has been logged, so that a loop of reads takes one line.
    pub logged: Mutex<HashSet<String>>,
}

pub async fn answer(
    shared: Arc<Shared>,
    visitor: &Visitor,
    request: Request<Incoming>,
) -> Response<Body> {
    shared.status.requests.fetch_add(1, Relaxed);
    let (head, body) = request.into_parts();
    let mut body = Some(body);
    let (path, metrics) = (head.uri.path(), head.uri.path() == "/metrics");
    let token = (head.headers.get(header::AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let known_method = matches!(head.method, Method::GET | Method::HEAD | Method::POST);
    let done = async {
        if !known_method {
            fail!(Invalid, "a hub takes no {} requests; use GET or POST", head.method);
        } else if path == "/health" {
            return Ok(reply(whole_body("ok\n"), "text/plain"));
        } else if visitor.turned_away {
            fail!(
                Unreachable,
                "the hub has its limit of {} connections; try later",
                shared.most_connections
            );
        }
        let (route, run) =
            if metrics { (Route::Status, RunPath::default()) } else { Route::parse(path)? };
        let Some(token) = token.map(str::to_owned) else {
            fail!(Denied, "the request has no token; send `Authorization: Bearer TOKEN`");
        };
        let (peer, holder, prefix) = (visitor.peer, String::new(), RunPath::default());
        let mut caller = Caller { peer, token, holder, prefix, route, run };
        let grant = shared.authorize(&caller)?;
        caller.holder = format!("token {} ({})", grant.id, grant.name);
        if route != Route::Frames && visitor.logged.lock().insert(caller.to_string()) {
            shared.log.say(&caller);
        }
        caller.prefix = RunPath::parse(&grant.prefix)?;
        if matches!(route, Route::Info | Route::Data | Route::Search | Route::Bytes) {
            return for_any_client(&shared, caller, &head).await;
        }
        let Some(body) = body.take().filter(|_| !metrics) else {
            let held = (MEMORY_BYTES - shared.memory.available_permits()) as u64;
            let text = shared.status.metrics(
                held,
                disk_space(&shared.root.path)?.0,
                &shared.duty.forwarding(&caller.run),
            );
            return Ok(reply(whole_body(text), "text/plain; version=0.0.4"));
        };
        let kind = if matches!(route, Route::Frames | Route::Status | Route::Files | Route::OpenApi)
        {
            "application/json"
        } else {
            "application/octet-stream"
        };
        Ok(reply(dispatch(shared.clone(), caller, body).await?, kind))
    };
    match done.await {
        Ok(reply) => reply,
        Err(cause) => {
            // Clients try a run's address as a file's too, which is no fault of theirs.
            let is_probe = cause.kind == Kind::NotFound && path.starts_with("/v1/tree/");
            if !is_probe {
                shared.status.refusals.fetch_add(1, Relaxed);
                let path: String = path.chars().take(300).collect();
                shared.log.say(format_args!("{} refused {path}: {cause}", visitor.peer.ip()));
            }
            // Closing on unread bytes could lose the client this answer.
            if let Some(mut body) = body {
                let _ = timeout(HEARTBEAT, body.frame()).await;
            }
            let line = json_line(&Error { message: shared.root.hide(&cause.message), ..cause });
            let mut refusal = reply(whole_body(line), "application/json");
            let (status, hint) = match cause.kind {
                _ if !known_method => {
                    (StatusCode::METHOD_NOT_ALLOWED, Some((header::ALLOW, "GET, HEAD, POST")))
                }
                Kind::Denied if token.is_none() => {
                    (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Bearer")))
                }
                _ => (status_of(&cause), None),
            };
            *refusal.status_mut() = status;
            for (name, text) in hint.into_iter().chain([(header::CONNECTION, "close")]) {
                refusal.headers_mut().insert(name, HeaderValue::from_static(text));
            }
            refusal
        }
    }
}

pub fn reply(body: Body, kind: &'static str) -> Response<Body> {
    let mut reply = Response::new(body);
    let headers = [(header::CONTENT_TYPE, kind), (header::TRAILER, ERROR_TRAILER)];
    reply.headers_mut().extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    reply
}

fn no_data() -> Error {
    error!(Invalid, "this is a relay, which keeps no runs; read from the hub behind it")
}

async fn for_any_client(shared: &Shared, caller: Caller, head: &Parts) -> Result<Response<Body>> {
    let Duty::Hub { trees, .. } = &shared.duty else { return Err(no_data()) };
    let place = trees.find(caller.run, caller.prefix).await?;
    match caller.route {
        Route::Bytes => plain::bytes(place, &head.headers),
        route => plain::answer(trees.clone(), place, route, head.uri.query().unwrap_or("")).await,
    }
}

async fn read_request<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    let whole = timeout(HUB_PATIENCE * 3, Limited::new(body, MAX_REQUEST_BYTES).collect()).await;
    let whole = whole.ok().and_then(|read| read.ok());
    let too_much = || {
        error!(
            Invalid,
            "a request is limited to {MAX_REQUEST_BYTES} bytes and 30 s; ask for less at once"
        )
    };
    record::decode(&whole.ok_or_else(too_much)?.to_bytes(), "request")
}

async fn dispatch(shared: Arc<Shared>, caller: Caller, body: Incoming) -> Result<Body> {
    let (root, run, prefix) = (shared.root.clone(), caller.run.clone(), caller.prefix.clone());
    let runs = match (caller.route, &shared.duty) {
        (Route::Frames, _) => return intake::receive(shared, caller, body).await,
        (Route::Status, duty) => {
            let (writers, mut forwarding) = (shared.status.writers(&run), duty.forwarding(&run));
            let problems = forwarding.iter_mut().flat_map(|(_, stats)| &mut stats.problem);
            problems.for_each(|text| *text = root.hide(text));
            return Ok(whole_body(json_line(
                &serde_json::json!({ "writers": writers, "forwarding": forwarding }),
            )));
        }
        (Route::Resumption, Duty::Relay(relay)) => {
            let (relay, work): (_, String) = (relay.clone(), read_request(body).await?);
            return patiently(&root, blocking(move || relay.resumption(&run, &work))).await;
        }
        (Route::Space, duty) => {
            read_request::<()>(body).await?;
            let is_hub = matches!(duty, Duty::Hub { .. });
            let run = is_hub.then(|| root.resolve(&prefix, &run, None)).transpose()?;
            let measure = move || run.map(|run| free_space(&run.folder)).transpose();
            return patiently(&root, blocking(measure)).await;
        }
        (Route::OpenApi, _) => return Ok(whole_body(plain::OPENAPI)),
        (_, Duty::Relay(_)) => return Err(no_data()),
        (Route::Tree, Duty::Hub { trees, .. }) => {
            let (trees, question) = (trees.clone(), read_request(body).await?);
            let answer =
                async move { trees.answer(&trees.find(run, prefix).await?, question).await };
            return patiently(&root, answer).await;
        }
        (Route::Values, Duty::Hub { trees, .. }) => {
            return trees.clone().values(run, prefix, read_request(body).await?).await;
        }
        (_, Duty::Hub { runs, .. }) => runs.clone(),
    };
    let folder = root.resolve(&prefix, &run, None)?;
    match caller.route {
        Route::Slice => runs.slices(folder, vec![read_request(body).await?]).await,
        Route::Slices => runs.slices(folder, read_request(body).await?).await,
        Route::Files => {
            let _ = timeout(HUB_PATIENCE, Limited::new(body, 16).collect()).await;
            let list = blocking(move || {
                let (bounds, folder) = (root.bounds(&prefix), folder.folder);
                bounds.check(&folder, &run)?;
                Ok(json_line(&find_files(&folder, &|path| bounds.allow(path), usize::MAX)))
            });
            patiently_encoded(&shared.root, list).await
        }
        Route::Blocks => {
            let request = read_request(body).await?;
            patiently(&root, blocking(move || runs.get(folder).catalog.summaries(&request))).await
        }
        Route::Envelope => {
            let request = read_request(body).await?;
            patiently(&root, blocking(move || runs.get(folder).catalog.envelope(&request))).await
        }
        Route::Listing => {
            let request = read_request(body).await?;
            patiently(&root, async move { runs.listing(folder, request).await }).await
        }
        Route::Resumption => {
            let work: String = read_request(body).await?;
            patiently(
                &root,
                blocking(move || Ok(runs.get(folder).catalog.timeline()?.resumption(&work))),
            )
            .await
        }
        Route::Runs => {
            read_request::<()>(body).await?;
            let list = move || {
                let mut runs = survey(&folder.folder, Some(&folder.boundary))?;
                runs.iter_mut()
                    .flat_map(|run| &mut run.problem)
                    .for_each(|text| *text = root.hide(text));
                Ok(runs)
            };
            patiently(&shared.root, blocking(list)).await
        }
        _ => {
            read_request::<()>(body).await?;
            let check = move || {
                // A cached catalogue would vouch for files as they once were.
                let Fenced { folder, boundary } = folder;
                let catalog = Catalog::new(folder, Some(&boundary));
                let mut report = verify_run(&catalog, &mut |_, _| Ok(()))?;
                report.problems.iter_mut().for_each(|text| *text = root.hide(text));
                Ok(report)
            };
            patiently(&shared.root, blocking(check)).await
        }
    }
}
