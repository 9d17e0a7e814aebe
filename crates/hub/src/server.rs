//! Starting and stopping a hub or a relay, and accepting its connections.

use std::{
    convert::Infallible,
    fmt,
    fs::{File, TryLockError},
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fluxline_flow::Options;
use fluxline_link::{
    Address,
    connection::{READ_BUFFER, WRITE_BUFFER},
    protocol::{HUB_PATIENCE, Route, Stats},
    tokens::Grant,
};
use fluxline_model::{OnPath, Opening, Result, buffer::Pool, error, fail, names::RunPath};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::BufReader,
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Runtime,
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    access::{Gate, SiteCertificate},
    intake::Inbox,
    lander::Landers,
    log::Log,
    relay::Relay,
    root::{Root, state_folder},
    routes::{self, Visitor},
    runs::Runs,
    status::Status,
    trees::{Trees, WorkerSettings},
};

/// For frames that have arrived and are not yet on disk. Beyond it, connections wait.
pub const MEMORY_BYTES: usize = 320 << 20;
pub const MAX_CONNECTIONS: u64 = 4096;

pub struct Settings {
    pub root: PathBuf,
    pub listen: String,
    pub invite: Option<PathBuf>,
    pub certificate: Option<SiteCertificate>,
    /// Makes it a relay to these hubs, sending with these options.
    pub forward: Option<(Vec<Address>, Options)>,
    pub workers: WorkerSettings,
    pub log: bool,
}

pub enum Duty {
    Hub { root: Root, runs: Arc<Runs>, landers: Arc<Landers>, trees: Arc<Trees> },
    Relay(Arc<Relay>),
}

impl Duty {
    pub async fn admit(&self, caller: &Caller, opening: &Opening) -> Result<Arc<dyn Inbox>> {
        let Caller { prefix, run, .. } = caller;
        match self {
            Self::Hub { root, landers, .. } => {
                let launch = root.resolve(prefix, run, Some(&opening.launch.name))?;
                landers.admit(launch.folder, opening).await
            }
            Self::Relay(relay) => relay.admit(run, opening),
        }
    }

    pub fn forwarding(&self, below: &RunPath) -> Vec<(String, Stats)> {
        match self {
            Self::Hub { .. } => Vec::new(),
            Self::Relay(relay) => relay.stats(below),
        }
    }
}

pub struct Shared {
    pub root: Root,
    pub duty: Duty,
    pub status: Arc<Status>,
    pub memory: Arc<Semaphore>,
    pub pool: Pool,
    pub most_connections: u64,
    pub log: Log,
    gate: Gate,
}

/// Who asks for what.
pub struct Caller {
    pub peer: SocketAddr,
    pub token: String,
    /// The token's id and name.
    pub holder: String,
    /// What the token is limited to.
    pub prefix: RunPath,
    pub route: Route,
    pub run: RunPath,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.peer.ip(), self.holder, self.route.name(), self.run)
    }
}

impl Shared {
    pub fn authorize(&self, caller: &Caller) -> Result<Grant> {
        let grant = self.gate.tokens.authenticate(&caller.token)?;
        if caller.route != Route::OpenApi {
            grant.check(caller.route.needs(), &caller.run)?;
        }
        Ok(grant)
    }
}

/// Serves until it is dropped. That seals every complete step.
pub struct Server {
    pub address: SocketAddr,
    pub wrote_invite: bool,
    runtime: Option<Runtime>,
    shared: Arc<Shared>,
    _lock: File,
}

impl Server {
    pub fn start(settings: Settings) -> Result<Self> {
        let cannot_start = |cause| error!(Storage, "cannot start networking: {cause}");
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder
            .enable_all()
            .max_blocking_threads(32)
            .thread_name("fluxline-hub")
            .build()
            .map_err(cannot_start)?;
        let listener = runtime.block_on(listen(&settings.listen))?;
        let address = listener.local_addr().map_err(cannot_start)?;

        let (root, log) = (Root::create(&settings.root)?, Log { enabled: settings.log });
        let gate = Gate::new(&root.path);
        let _lock = lock(&root)?;
        let acceptor = TlsAcceptor::from(gate.identity(settings.certificate.as_ref())?.config);
        let wrote_invite =
            settings.invite.map(|path| gate.ensure_invite(&path)).transpose()?.unwrap_or(false);
        let duty = match settings.forward {
            Some((hubs, options)) => Duty::Relay(Relay::new(hubs, root.path.clone(), options, log)),
            None => {
                let runs = Runs::new(root.clone());
                let landers = Landers::new(runs.clone(), log);
                let (recovering, path) = (landers.clone(), root.path.clone());
                runtime.spawn_blocking(move || recovering.recover(&path));
                let trees = Trees::new(root.clone(), settings.workers);
                runtime.spawn(trees.clone().get_ready());
                Duty::Hub { root: root.clone(), runs, landers, trees }
            }
        };
        let (status, pool, memory) =
            (Arc::default(), Pool::default(), Arc::new(Semaphore::new(MEMORY_BYTES)));
        let shared = Arc::new(Shared {
            root,
            duty,
            status,
            memory,
            pool,
            most_connections: connection_limit(),
            log,
            gate,
        });
        runtime.spawn(accept(listener, acceptor, shared.clone()));
        runtime.spawn(tidy(shared.clone()));
        Ok(Self { address, wrote_invite, runtime: Some(runtime), shared, _lock })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime
            .take()
            .into_iter()
            .for_each(|runtime| runtime.shutdown_timeout(Duration::from_secs(1)));
        match &self.shared.duty {
            Duty::Hub { landers, .. } => landers.stop(),
            Duty::Relay(relay) => relay.stop(),
        }
        self.shared.log.say("stopped");
    }
}

fn lock(root: &Root) -> Result<File> {
    use std::os::unix::fs::DirBuilderExt;
    let state = state_folder(&root.path);
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&state)
        .on("create the folder", &state)?;
    let file = File::create(state.join("lock")).on("write in", &state)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        fail!(
            Conflict,
            "another hub or relay is using {}; stop it, or give this one its own folder",
            root.path.display()
        );
    }
    Ok(file)
}

/// Raises the limit on open files, and returns the connections that it has room for.
fn connection_limit() -> u64 {
    /// macOS may state no maximum, and yet refuse more than this.
    const OPEN_MAX: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    let raise = |wanted: u64| {
        let wanted = wanted.min(limit.maximum.unwrap_or(u64::MAX));
        let current = limit.current.map(|current| current.max(wanted));
        setrlimit(Resource::Nofile, Rlimit { current, ..limit })
    };
    let _ = raise(MAX_CONNECTIONS * 8).or_else(|_| raise(OPEN_MAX));
    // A writer's connection comes with a roster, a spool and a segment.
    getrlimit(Resource::Nofile)
        .current
        .map_or(MAX_CONNECTIONS, |files| (files / 5).min(MAX_CONNECTIONS))
}

async fn listen(text: &str) -> Result<TcpListener> {
    let unusable =
        || error!(Invalid, "cannot listen on {text:?}; give HOST:PORT, as in 0.0.0.0:7433");
    let found = text.to_socket_addrs().map_err(|_| unusable())?;
    let address = found.min_by_key(SocketAddr::is_ipv6).ok_or_else(unusable)?;
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // A job's ranks all connect at once.
        socket.listen(MAX_CONNECTIONS as u32)
    };
    bind().map_err(|cause| {
        error!(Invalid, "cannot listen on {address}: {cause}; choose another with --listen")
    })
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, shared: Arc<Shared>) {
    /// Beyond the limit, this many more are told why before they are closed.
    const TOLD: u64 = 64;
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let open = shared.status.connections.load(Relaxed);
        if open >= shared.most_connections + TOLD {
            shared.status.refusals.fetch_add(1, Relaxed);
            continue;
        }
        shared.status.connections.fetch_add(1, Relaxed);
        let visitor = Visitor {
            peer,
            turned_away: open >= shared.most_connections,
            logged: Default::default(),
        };
        let (acceptor, shared) = (acceptor.clone(), shared.clone());
        tokio::spawn(async move {
            serve(socket, &acceptor, &shared, &visitor).await;
            shared.status.connections.fetch_sub(1, Relaxed);
        });
    }
}

async fn serve(socket: TcpStream, acceptor: &TlsAcceptor, shared: &Arc<Shared>, visitor: &Visitor) {
    let _ = socket.set_nodelay(true);
    let socket = BufReader::with_capacity(READ_BUFFER, socket);
    let Ok(Ok(mut secured)) = timeout(HUB_PATIENCE, acceptor.accept(socket)).await else { return };
    secured.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER));
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(routes::answer(shared.clone(), visitor, request).await)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(Duration::from_secs(60))
        .max_buf_size(READ_BUFFER);
    let _ = builder.serve_connection(TokioIo::new(secured), service).await;
}

/// Gives back what is no longer in use.
async fn tidy(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        if shared.status.connections.load(Relaxed) == 0 {
            shared.pool.trim(MEMORY_BYTES / 2);
        }
        match &shared.duty {
            Duty::Hub { trees, .. } => trees.sources.tidy(),
            Duty::Relay(relay) => {
                let relay = relay.clone();
                let _ = tokio::task::spawn_blocking(move || relay.tidy()).await;
            }
        }
    }
}
