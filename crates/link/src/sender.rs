//! The sending end of a link: parallel connections that carry frames and bring back receipts.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use fluxline_model::{
    Error, Kind, Result,
    codec::Codec,
    frame::{Frame, Label, pack_all},
    host::notice,
    record,
    sync::Mutex,
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, MissedTickBehavior, sleep_until, timeout_at},
};

use crate::{
    Address, Invite,
    connection::{Connection, WRITE_BUFFER, broken, unreachable, within},
    protocol::{Body, Feeder, HEARTBEAT, Reply, Route, Stats, Streamed, WRITER_PATIENCE},
    tuner::{Reading, Trial, Tuner},
};

/// Frames that travel and are acknowledged together.
pub struct Parcel {
    pub id: u64,
    pub frames: Vec<Frame>,
}

pub enum Event {
    Up {
        connections: usize,
        codec: Codec,
    },
    Down(Error),
    /// More bytes have arrived at the other end.
    Progress,
}

/// Where a link gets its frames. Each parcel taken is either acknowledged or requeued.
pub trait Outbox: Send + Sync + 'static {
    fn take(&self) -> Option<Parcel>;
    fn has_queued(&self) -> bool;
    /// Notified once whenever `take` may have something.
    fn arrivals(&self) -> &Notify;
    fn acknowledge(&self, id: u64);
    fn requeue(&self, id: u64);
    fn report(&self, event: Event);
    fn stats(&self) -> Stats;
}

#[derive(Clone)]
pub struct Settings {
    pub address: Address,
    /// Empty to use the user's.
    pub invites: Vec<Invite>,
    pub most_connections: usize,
    pub may_compress: bool,
    /// Bytes a second on the wire.
    pub rate_limit: Option<u64>,
}

struct Link {
    settings: Settings,
    opening: Frame,
    outbox: Arc<dyn Outbox>,
    state: Mutex<State>,
}

struct State {
    tuner: Tuner,
    /// The numbers of the connections that the hub has accepted.
    established: BTreeSet<usize>,
    round_trip: Option<Duration>,
    received: u64,
    trials: Option<[Trial; 2]>,
    /// When the rate limit next lets bytes pass.
    next_turn: Instant,
}

/// Sends what the outbox holds until the future is dropped, reconnecting as often as it takes.
pub async fn send(settings: Settings, opening: Frame, outbox: Arc<dyn Outbox>) {
    const FIRST_RETRY: Duration = Duration::from_millis(50);
    let now = Instant::now();
    let state = Mutex::new(State {
        tuner: Tuner::new(now.into_std(), settings.most_connections, settings.may_compress),
        established: BTreeSet::new(),
        round_trip: None,
        received: 0,
        trials: None,
        next_turn: now,
    });
    let link = Arc::new(Link { settings, opening, outbox, state });
    let (mut tasks, mut running) = (JoinSet::new(), BTreeSet::new());
    let (mut retry_at, mut backoff) = (now, FIRST_RETRY);
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => link.tune(),
            Some(Ok((number, ended))) = tasks.join_next() => {
                running.remove(&number);
                let mut state = link.state.lock();
                state.established.remove(&number);
                if let Err::<(), Error>(cause) = ended {
                    if retry_at.elapsed() > WRITER_PATIENCE {
                        backoff = FIRST_RETRY;
                    }
                    if retry_at <= Instant::now() {
                        // A refusal may pass too, for example with a new invite, but rarely soon.
                        let refused = matches!(cause.kind, Kind::Denied | Kind::Conflict | Kind::Invalid);
                        retry_at = Instant::now() + if refused { WRITER_PATIENCE } else { backoff };
                        backoff = (backoff * 2).min(HEARTBEAT);
                    }
                    if state.established.is_empty() {
                        link.outbox.report(Event::Down(cause));
                    }
                }
            }
        }
        let state = link.state.lock();
        // While the hub is away, one connection is enough to notice its return.
        let wanted = if state.established.is_empty() { 1 } else { state.tuner.connections };
        for number in (0..wanted).filter(|_| retry_at <= Instant::now()) {
            if running.insert(number) {
                let link = link.clone();
                tasks.spawn(async move { (number, link.connection(number).await) });
            }
        }
    }
}

/// The parcels that one connection has sent, each with the count of frames up to its end. They
/// go back to the outbox if the connection ends first.
struct InFlight<'a> {
    outbox: &'a dyn Outbox,
    parcels: Mutex<VecDeque<(u64, u64)>>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.parcels.get_mut().drain(..).for_each(|(id, _)| self.outbox.requeue(id));
    }
}

impl Link {
    fn tune(&self) {
        let (now, mut state) = (std::time::Instant::now(), self.state.lock());
        let Some(round_trip) = state.round_trip else { return };
        if state.established.is_empty() {
            return state.tuner.interrupt(now, round_trip);
        }
        let (received, trials, waiting) = (state.received, state.trials, self.outbox.has_queued());
        state.tuner.observe(&Reading { now, round_trip, received, waiting, trials });
        let (connections, codec) = (state.established.len(), state.tuner.codec);
        self.outbox.report(Event::Up { connections, codec });
    }

    /// Ends well only when the tuner no longer wants this connection.
    async fn connection(&self, number: usize) -> Result<()> {
        let Settings { address, invites, .. } = &self.settings;
        let mut connection = Connection::open(address, invites).await?;
        let (mut stream, body) = Streamed::new(1);
        let _ = stream.send_data(pack_all([&self.opening], Codec::None).concat().into()).await;
        let asked = Instant::now();
        let accepted = connection.request(Route::Frames, Body::Right(body));
        let replies = within(address, WRITER_PATIENCE, accepted).await?;
        {
            let mut state = self.state.lock();
            // Each of these is a round trip plus some work, so the least is the best guess.
            let measured = [connection.round_trip, asked.elapsed()];
            state.round_trip = measured.into_iter().chain(state.round_trip).min();
            state.established.insert(number);
            let (connections, codec) = (state.established.len(), state.tuner.codec);
            self.outbox.report(Event::Up { connections, codec });
        }
        let in_flight = InFlight { outbox: &*self.outbox, parcels: Mutex::default() };
        tokio::select! {
            biased;
            ended = self.read_replies(replies, &in_flight) => ended,
            ended = self.write_frames(number, stream, &in_flight) => ended,
        }
    }

    async fn write_frames(
        &self,
        number: usize,
        mut stream: Feeder,
        in_flight: &InFlight<'_>,
    ) -> Result<()> {
        let (mut frames_sent, mut next_beat) = (0, Instant::now());
        loop {
            let parcel = if number < self.state.lock().tuner.connections {
                timeout_at(next_beat, self.next_parcel()).await.ok()
            } else if in_flight.parcels.lock().is_empty() {
                return Ok(());
            } else {
                tokio::time::sleep(HEARTBEAT / 10).await;
                None
            };
            let mut pieces = Vec::new();
            if let Some(Parcel { id, frames }) = parcel {
                frames_sent += frames.len() as u64;
                in_flight.parcels.lock().push_back((id, frames_sent));
                pieces = self.pack(frames).await?;
            }
            if next_beat <= Instant::now() {
                next_beat = Instant::now() + HEARTBEAT;
                let stats = record::encode(&self.outbox.stats())?;
                pieces.extend(pack_all([&Frame::new(Label::default(), stats.into())], Codec::None));
            }
            for piece in pieces {
                self.write(&mut stream, piece).await;
            }
        }
    }

    async fn next_parcel(&self) -> Parcel {
        loop {
            match self.outbox.take() {
                Some(parcel) => return parcel,
                None => self.outbox.arrivals().notified().await,
            }
        }
    }

    async fn pack(&self, frames: Vec<Frame>) -> Result<Vec<Bytes>> {
        let (codec, sample) = {
            let tuner = &mut self.state.lock().tuner;
            (tuner.codec, std::mem::take(&mut tuner.wants_trials))
        };
        if codec == Codec::None && !sample {
            return Ok(pack_all(&frames, codec));
        }
        let work = move || (sample.then(|| try_codecs(&frames)), pack_all(&frames, codec));
        let packed = tokio::task::spawn_blocking(work).await;
        let (trials, pieces) = packed.map_err(|cause| broken(&self.settings.address, &cause))?;
        let mut state = self.state.lock();
        state.trials = trials.or(state.trials);
        Ok(pieces)
    }

    /// Writes in small parts, so that a slow connection holds little that others could carry.
    async fn write(&self, stream: &mut Feeder, mut bytes: Bytes) {
        let limit = self.settings.rate_limit;
        let most = limit.map_or(WRITE_BUFFER, |rate| (rate as usize / 50).clamp(1, WRITE_BUFFER));
        while !bytes.is_empty() {
            let part = bytes.split_to(most.min(bytes.len()));
            if let Some(rate) = limit {
                let turn = {
                    let mut state = self.state.lock();
                    // A little credit makes up for the coarseness of timers.
                    let turn = state.next_turn.max(Instant::now() - Duration::from_millis(20));
                    state.next_turn =
                        turn + Duration::from_secs_f64(part.len() as f64 / rate as f64);
                    turn
                };
                sleep_until(turn).await;
            }
            if stream.send_data(part).await.is_err() {
                // The replies will say why.
                std::future::pending::<()>().await;
            }
        }
    }

    async fn read_replies(&self, mut replies: Incoming, in_flight: &InFlight<'_>) -> Result<()> {
        let address = &self.settings.address;
        let (mut text, mut received) = (Vec::new(), 0);
        loop {
            let next = async {
                let closed = || unreachable(address, "it closed the connection");
                replies.frame().await.ok_or_else(closed)?.map_err(|cause| broken(address, &cause))
            };
            let part = within(address, WRITER_PATIENCE, next).await?;
            text.extend_from_slice(part.data_ref().map_or(&[], |bytes| bytes));
            while let Some(end) = text.iter().position(|&byte| byte == b'\n') {
                let reply: Reply = serde_json::from_slice(&text[..end]).map_err(|cause| {
                    unreachable(address, format_args!("a garbled reply: {cause}"))
                })?;
                text.drain(..=end);
                reply.notices.iter().for_each(notice);
                if reply.received > received {
                    self.state.lock().received += reply.received - received;
                    received = reply.received;
                    self.outbox.report(Event::Progress);
                }
                let mut parcels = in_flight.parcels.lock();
                let landed = parcels.iter().take_while(|sent| sent.1 <= reply.acknowledged).count();
                parcels.drain(..landed).for_each(|(id, _)| self.outbox.acknowledge(id));
                if let Some(cause) = reply.error {
                    return Err(cause.about(format_args!("the hub at {}", address.authority())));
                }
            }
        }
    }
}

/// Times each codec on the start of a parcel.
fn try_codecs(frames: &[Frame]) -> [Trial; 2] {
    const SAMPLE: usize = 512 << 10;
    [Codec::Lz4, Codec::Zstd].map(|codec| {
        let (begun, mut raw, mut packed) = (std::time::Instant::now(), 1, 1);
        for frame in frames {
            let body = &frame.body[..frame.body.len().min(SAMPLE)];
            raw += body.len();
            packed +=
                codec.compress(body, frame.label.word).map_or(body.len(), |bytes| bytes.len());
            if raw > SAMPLE {
                break;
            }
        }
        Trial {
            ratio: raw as f64 / packed as f64,
            speed: raw as f64 / begun.elapsed().as_secs_f64(),
        }
    })
}
