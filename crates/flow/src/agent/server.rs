//! The agent's process: its socket, and a pair of threads for each rank.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use fluxline_link::protocol::WRITER_PATIENCE;
use fluxline_model::{
    OnPath, Result, error, fail,
    frame::Frame,
    host::{notice, spawn},
    sync::Mutex,
};

use super::{
    crew::{Crews, Message},
    messages::{self, HEARTBEAT, Hello, VERSION},
    ring::{self, Ring},
    ward::{Claim, Reports, take_frames},
};
use crate::{Target, courier::Role, delivery::Delivery};

/// How long an agent that is told to stop goes on sending, before it spools the rest.
const LAST_SEND: Duration = Duration::from_secs(2);

/// Dropping it stores what the ranks have published, and leaves them to carry on by themselves.
pub struct Agent {
    path: PathBuf,
    shared: Arc<Shared>,
    listener: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    stopping: AtomicBool,
    crews: Arc<Crews>,
    sending: Mutex<Vec<Weak<Sending>>>,
}

/// Lives as long as one rank's delivery to a hub.
struct Sending {
    target: String,
    launch: String,
    /// Whether a later launch wants to send what is left of this one.
    succeeded: AtomicBool,
}

impl Agent {
    pub fn start(path: &Path) -> Result<Self> {
        if UnixStream::connect(path).is_ok() {
            fail!(
                Conflict,
                "an agent is running at {} already; use that, or give another socket",
                path.display()
            );
        }
        // What an agent that was killed left behind.
        if path.symlink_metadata().is_ok_and(|about| about.file_type().is_socket()) {
            fs::remove_file(path).on("remove", path)?;
        }
        let listener = UnixListener::bind(path).map_err(|cause| {
            let path = path.display();
            error!(Invalid, "cannot listen at {path}: {cause}; give a new name of under 100 bytes, in a folder on this node")
        })?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).on("protect", path)?;
        let shared = Arc::new(Shared::default());
        let for_listener = shared.clone();
        let listener = spawn("agent", move || for_listener.accept(&listener))?;
        Ok(Self { path: path.to_owned(), shared, listener: Some(listener) })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        let _ = self.listener.take().map(JoinHandle::join);
        self.shared.crews.wait();
        let _ = fs::remove_file(&self.path);
    }
}

/// Where one rank's frames go.
enum Way {
    Folder(mpsc::Sender<Message>),
    Hub(Box<Delivery>, Arc<Sending>),
}

impl Way {
    fn deliver(&self, frame: Frame, claim: Arc<Claim>) {
        match self {
            Self::Folder(crew) => drop(crew.send(Message::Frame(frame, claim))),
            Self::Hub(delivery, _) => {
                delivery.backlog().push(frame, Some(Box::new(move || claim.confirm())))
            }
        }
    }
}

impl Shared {
    fn accept(&self, listener: &UnixListener) {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let patience = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        thread::scope(|ranks| {
            while !self.stopping.load(SeqCst) {
                if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&patience)) != Ok(1) {
                    continue;
                }
                let started = listener.accept().and_then(|(socket, _)| {
                    // A rank that finds its socket closed says so, and carries on.
                    let serve = move || drop(self.serve(&socket));
                    thread::Builder::new().name("fluxline-rank".into()).spawn_scoped(ranks, serve)
                });
                if let Err(cause) = started {
                    notice(format_args!("cannot take another rank: {cause}"));
                    thread::sleep(HEARTBEAT);
                }
            }
        });
    }

    fn open(&self, hello: &Hello, reports: &Arc<Reports>) -> Result<Way> {
        let Hello { version: VERSION, target, opening, options } = hello else {
            fail!(Invalid, "the agent is of another version of Fluxline; use one for both");
        };
        opening.validate()?;
        match Target::parse(target)? {
            Target::Folder(run) => {
                self.crews.join(&run, opening.clone(), options, reports.clone()).map(Way::Folder)
            }
            hub => {
                let sending = self.succeed(target, &opening.launch.name);
                Ok(Way::Hub(
                    Delivery::start(hub, opening, options, Role::OnBehalf)?.into(),
                    sending,
                ))
            }
        }
    }

    /// Has a run's earlier launches leave their spools, so that this one sends them first.
    fn succeed(&self, target: &str, launch: &str) -> Arc<Sending> {
        let (target, launch, begun) = (target.to_owned(), launch.to_owned(), Instant::now());
        let own = Arc::new(Sending { target, launch, succeeded: false.into() });
        loop {
            let mut sending = self.sending.lock();
            sending.retain(|other| other.strong_count() > 0);
            let others = sending.iter().filter_map(Weak::upgrade);
            let earlier =
                others.filter(|other| other.target == own.target && other.launch != own.launch);
            let waiting = earlier.inspect(|other| other.succeeded.store(true, SeqCst)).count();
            if waiting == 0 || begun.elapsed() > LAST_SEND * 2 {
                sending.push(Arc::downgrade(&own));
                return own;
            }
            drop(sending);
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn serve(&self, socket: &UnixStream) -> io::Result<()> {
        messages::check_same_user(socket)?;
        socket.set_read_timeout(Some(WRITER_PATIENCE))?;
        socket.set_write_timeout(Some(WRITER_PATIENCE * 12))?;
        let (hello, reports): (Hello, Arc<Reports>) = (messages::receive(socket)?, Arc::default());
        let memory = ring::create_memory(hello.options.buffer)?;
        let (ring, way) = (Ring::map(&memory)?, self.open(&hello, &reports));
        messages::send(socket, &way.as_ref().map(drop))?;
        let way = way.map_err(io::Error::other)?;
        messages::send_file(socket, &memory)?;
        socket.set_read_timeout(Some(HEARTBEAT / 2))?;
        let backlog =
            if let Way::Hub(delivery, _) = &way { Some(delivery.backlog().clone()) } else { None };
        let moving = || {
            backlog
                .as_ref()
                .is_some_and(|b| b.lock().health.last_progress.elapsed() < HEARTBEAT * 2)
        };
        thread::scope(|reporter| {
            thread::Builder::new().spawn_scoped(reporter, || reports.send(socket, moving))?;
            if let Err(cause) = self.carry(socket, ring, way, &reports) {
                notice(format_args!("rank {} of {}: {cause}", hello.opening.rank, hello.target));
                reports.give_up(cause);
            }
            reports.give_up(error!(Unreachable, "it is stopping"));
            reports.end();
            Ok(())
        })
    }

    /// Returns when the agent has nothing more to do for the rank.
    fn carry(
        &self,
        socket: &UnixStream,
        ring: Ring,
        way: Way,
        reports: &Arc<Reports>,
    ) -> Result<()> {
        let stopping = || self.stopping.load(SeqCst);
        let closing = take_frames(socket, ring, reports, &self.stopping, |frame, claim| {
            way.deliver(frame, claim)
        })?;
        let Way::Hub(delivery, sending) = &way else {
            closing.into_iter().for_each(|(frame, claim)| way.deliver(frame, claim));
            drop(way);
            reports.wait_for_claims();
            return Ok(());
        };
        let wait = |given_up: &dyn Fn() -> bool| {
            while !delivery.backlog().lock().queue.is_empty() && !stopping() && !given_up() {
                thread::sleep(Duration::from_millis(5));
            }
        };
        if let Some((frame, claim)) = closing {
            // A job ends with its ranks, and takes the agent along. So they wait as if alone.
            let begun = Instant::now();
            delivery.backlog().push(frame, None);
            wait(&|| delivery.obstacle(begun).is_some());
            delivery.settle(Some(LAST_SEND))?.into_iter().for_each(|advice| reports.notice(advice));
            claim.confirm();
        }
        let succeeded = || sending.succeeded.load(SeqCst);
        wait(&|| succeeded() || delivery.backlog().lock().health.refusal().is_some());
        match succeeded() {
            true => delivery.settle(Some(Duration::ZERO)).map(drop),
            false => delivery.finish(Some(LAST_SEND)),
        }
    }
}
