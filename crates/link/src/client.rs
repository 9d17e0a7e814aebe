//! Blocking requests to a hub, over connections that are kept for the next one.

use std::time::{Duration, Instant};

use bytes::Bytes;
use fluxline_model::sync::Mutex;
use fluxline_model::{
    Error, Kind, Result, error, fail,
    host::{INTERRUPT_PERIOD, check_interrupt},
    record,
};
use http_body_util::BodyExt;
use serde::{Serialize, de::DeserializeOwned};
use tokio::runtime::Runtime;

use crate::{
    Address, Invite,
    connection::{Connection, broken, within},
    protocol::{ERROR_TRAILER, LONGEST_POLL, Route, WRITER_PATIENCE, trailer_error, whole_body},
};

/// A runtime for one thread. Dropping it does not wait for a name lookup that hangs.
pub struct Reactor(Option<Runtime>);

impl Reactor {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map(|runtime| Self(Some(runtime))).map_err(|cause| {
            error!(Storage, "cannot start networking ({cause}); raise the limit on open files")
        })
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        match &self.0 {
            Some(runtime) => runtime.block_on(work),
            None => unreachable!("the runtime is taken only on drop"),
        }
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

struct Line {
    connection: Option<Connection>,
    reactor: Reactor,
    /// A forked child must leave its parent's connections alone.
    process: u32,
}

/// Called now and then during a wait, which its error ends.
pub type Watch<'a> = &'a (dyn Fn() -> Result<()> + Sync);

pub struct Client {
    pub address: Address,
    invites: Vec<Invite>,
    idle: Mutex<Vec<Line>>,
    quickest: Mutex<Option<Duration>>,
}

impl Client {
    /// Without `invites`, the user's are used.
    pub fn new(address: Address, invites: Vec<Invite>) -> Self {
        Self { address, invites, idle: Mutex::default(), quickest: Mutex::default() }
    }

    /// The shortest wait for the hub so far.
    pub fn round_trip(&self) -> Duration {
        self.quickest.lock().unwrap_or_default()
    }

    fn waited(&self, time: Duration) {
        let mut quickest = self.quickest.lock();
        *quickest = Some(quickest.map_or(time, |before| before.min(time)));
    }

    pub fn fetch(&self, route: Route, request: &impl Serialize) -> Result<Vec<u8>> {
        self.collect(route, request, &check_interrupt)
    }

    fn collect(&self, route: Route, request: &impl Serialize, watch: Watch) -> Result<Vec<u8>> {
        let mut reply = Vec::new();
        self.stream(route, request, watch, |bytes| {
            reply.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(reply)
    }

    pub fn call<T: DeserializeOwned>(&self, route: Route, request: &impl Serialize) -> Result<T> {
        self.call_with(route, request, &check_interrupt)
    }

    pub fn call_with<T: DeserializeOwned>(
        &self,
        route: Route,
        request: &impl Serialize,
        watch: Watch,
    ) -> Result<T> {
        let reply = self.collect(route, request, watch)?;
        // The hub sends blank lines while it works on a long answer.
        let blank = reply.iter().take_while(|&&byte| byte == b'\n').count();
        record::decode(&reply[blank..], "reply from the hub")
    }

    pub fn call_into(
        &self,
        route: Route,
        request: &impl Serialize,
        out: &mut [u8],
        watch: Watch,
    ) -> Result<()> {
        let mut left = out;
        self.stream(route, request, watch, |bytes| {
            let part = left.split_off_mut(..bytes.len());
            part.ok_or_else(|| error!(Damaged, "the hub sent too much"))?.copy_from_slice(bytes);
            Ok(())
        })?;
        if !left.is_empty() {
            fail!(Damaged, "the hub's reply ended {} bytes early", left.len());
        }
        Ok(())
    }

    pub fn stream(
        &self,
        route: Route,
        request: &impl Serialize,
        watch: Watch,
        sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let request = Bytes::from(record::encode(request)?);
        let process = std::process::id();
        let kept = self.idle.lock().pop();
        let mut line = match kept {
            Some(line) if line.process == process => line,
            inherited => {
                std::mem::forget(inherited);
                Line { connection: None, reactor: Reactor::new()?, process }
            }
        };
        line.reactor.run(async {
            tokio::select! {
                done = self.exchange(&mut line.connection, route, request, sink) => done,
                interrupted = interruption(watch) => interrupted,
            }
        })?;
        self.idle.lock().push(line);
        Ok(())
    }

    async fn exchange(
        &self,
        kept: &mut Option<Connection>,
        route: Route,
        request: Bytes,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let address = &self.address;
        // Values may have to come from a cold disk.
        let patience = match route {
            Route::Slice | Route::Slices | Route::Values => Duration::from_secs(30),
            _ => WRITER_PATIENCE + LONGEST_POLL,
        };
        let mut body = loop {
            let fresh = kept.is_none();
            let connection = match kept {
                Some(connection) => connection,
                None => kept
                    .insert(Connection::open(address, &self.invites).await.map_err(with_remedy)?),
            };
            self.waited(connection.round_trip);
            let begun = Instant::now();
            let asked = connection.request(route, whole_body(request.clone()));
            match within(address, patience, asked).await {
                // The hub closes connections that idle.
                Err(cause) if cause.kind == Kind::Unreachable && !fresh => *kept = None,
                reply => break reply.inspect(|_| self.waited(begun.elapsed()))?,
            }
        };
        loop {
            let next = async { body.frame().await.transpose().map_err(|c| broken(address, &c)) };
            let Some(part) = within(address, patience, next).await? else { return Ok(()) };
            if let Some(bytes) = part.data_ref() {
                sink(bytes)?;
            } else if let Some(trailer) = part.trailers_ref().and_then(|t| t.get(ERROR_TRAILER)) {
                return Err(trailer_error(trailer).unwrap_or(error!(Damaged, "the hub failed")));
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let inherited = |line: &mut Line| line.process != std::process::id();
        self.idle.get_mut().extract_if(.., inherited).for_each(std::mem::forget);
    }
}

/// A writer goes on trying, but a reader's user must act.
fn with_remedy(mut cause: Error) -> Error {
    if cause.kind == Kind::Unreachable {
        cause.message += "; check the address, and that `fluxline serve` runs there with --listen";
    }
    cause
}

async fn interruption(watch: Watch<'_>) -> Result<()> {
    loop {
        tokio::time::sleep(INTERRUPT_PERIOD).await;
        watch()?;
    }
}
