//! The processes that read trees for the hub, so that a crash or a hang costs one request.

use std::{
    ffi::OsString,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    pin::Pin,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use fluxline_model::sync::Mutex;
use fluxline_model::{Error, Result, error, record::checksum};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{Place, Reply, Sources};

const MAX_REPLY_BYTES: u64 = 2 << 30;
const LONGEST_IDLE: Duration = Duration::from_secs(120);

pub struct WorkerSettings {
    /// Starts a worker, which talks on a socket that is its standard input.
    pub command: Vec<OsString>,
    pub environment: Vec<(String, String)>,
    /// The names at the top of the root that workers answer for.
    pub mounts: Vec<String>,
    /// The most for files, and as many again for mounts.
    pub count: usize,
    /// For one task.
    pub timeout: Duration,
}

struct Worker {
    child: Option<Child>,
    socket: UnixStream,
    used: Instant,
}

impl Worker {
    fn start(settings: &WorkerSettings) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (program, arguments) = settings.command.split_first().ok_or(io::ErrorKind::NotFound)?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let child = Command::new(program)
            .args(arguments)
            .envs(settings.environment.iter().cloned())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            // Ctrl-C is for the hub, which then ends its workers.
            .process_group(0)
            .spawn()?;
        Ok(Self { child: Some(child), socket, used: Instant::now() })
    }

    fn is_alive(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    /// A task is JSON; a reply is JSON and a payload. Each has its length before it.
    async fn exchange(&mut self, task: &[u8]) -> io::Result<(Vec<u8>, Vec<u8>)> {
        self.socket.write_all(&[&(task.len() as u64).to_le_bytes(), task].concat()).await?;
        Ok((self.receive().await?, self.receive().await?))
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        let length = self.socket.read_u64_le().await?;
        if length > MAX_REPLY_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length as usize];
        self.socket.read_exact(&mut bytes).await.map(|_| bytes)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            // One that waits for a disk may be long in dying.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

struct Pool {
    settings: Arc<WorkerSettings>,
    /// The last one is the warmest.
    idle: Mutex<Vec<Worker>>,
    size: usize,
    turns: Semaphore,
}

impl Pool {
    fn new(settings: &Arc<WorkerSettings>, size: usize) -> Arc<Self> {
        let (settings, turns) = (settings.clone(), Semaphore::new(size));
        Arc::new(Self { settings, idle: Mutex::default(), size, turns })
    }

    async fn take(&self) -> Result<Worker> {
        // Most tasks end sooner than a new worker could start.
        let give_up = Instant::now() + Duration::from_millis(200);
        loop {
            let (idle, alone) =
                (self.idle.lock().pop(), self.turns.available_permits() + 1 == self.size);
            if let Some(mut worker) = idle {
                if worker.is_alive() {
                    return Ok(worker);
                }
            } else if alone || Instant::now() > give_up {
                return Worker::start(&self.settings).map_err(|cause| {
                    error!(Unreachable, "the hub cannot start a worker: {cause}")
                });
            } else {
                sleep(Duration::from_millis(1)).await;
            }
        }
    }

    async fn run(self: Arc<Self>, name: String, task: String) -> Result<Reply> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Outcome {
            Done(Reply),
            Error(Error),
        }
        let (_turn, patience) = (self.turns.acquire().await, self.settings.timeout);
        let mut worker = self.take().await?;
        let (header, payload) = timeout(patience, worker.exchange(task.as_bytes()))
            .await
            .map_err(|_| {
                error!(
                    Unreachable,
                    "reading {name} took over {patience:.0?}; it may be damaged, or the hub's \
                     operator may raise the timeout"
                )
            })?
            .map_err(|_| error!(Damaged, "reading {name} crashed its reader; it may be damaged"))?;
        worker.used = Instant::now();
        self.idle.lock().push(worker);
        match serde_json::from_slice(&header) {
            Ok(Outcome::Done(reply)) => Ok(Reply { payload, ..reply }),
            Ok(Outcome::Error(cause)) => Err(cause),
            Err(cause) => Err(error!(Damaged, "the reader of {name} made no sense: {cause}")),
        }
    }
}

pub struct Workers {
    files: Arc<Pool>,
    /// A mounted tree always has the same one, which remembers what it has fetched.
    mounts: Vec<Arc<Pool>>,
}

impl Workers {
    pub fn new(settings: WorkerSettings) -> Self {
        let (count, settings) = (settings.count.max(1), Arc::new(settings));
        let mounts = (0..count).map(|_| Pool::new(&settings, 1)).collect();
        Self { files: Pool::new(&settings, count), mounts }
    }
}

impl Sources for Workers {
    fn ask(
        &self,
        place: &Place,
        task: Json,
    ) -> Pin<Box<dyn Future<Output = Result<Reply>> + Send>> {
        let pool = match place {
            Place::Mount { name } => {
                &self.mounts[checksum(name.as_bytes()) as usize % self.mounts.len()]
            }
            _ => &self.files,
        };
        let name = place.name().to_owned();
        let Ok(place) = serde_json::to_value(place) else {
            return Box::pin(
                async move { Err(error!(Invalid, "the path of {name} is not UTF-8")) },
            );
        };
        // On a task of its own, so that a client that leaves does not cost a worker.
        let running = tokio::spawn(pool.clone().run(name, json!([place, task]).to_string()));
        Box::pin(async { running.await.map_err(|_| error!(Unreachable, "the hub is stopping"))? })
    }

    fn wake(&self) {
        self.files.idle.lock().extend(Worker::start(&self.files.settings));
    }

    fn tidy(&self) {
        for (index, pool) in [&self.files].into_iter().chain(&self.mounts).enumerate() {
            let mut idle = pool.idle.lock();
            if idle.len() > usize::from(index == 0) && idle[0].used.elapsed() > LONGEST_IDLE {
                idle.remove(0);
            }
        }
    }
}
