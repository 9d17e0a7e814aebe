//! A rank's side of its dealings with an agent.

use std::{
    fs::File,
    io,
    net::Shutdown,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use fluxline_link::{
    Invite,
    protocol::WRITER_PATIENCE,
    sender::{Event, Outbox},
};
use fluxline_model::{
    Error, Opening, Result,
    codec::Codec,
    error,
    frame::Role,
    host::{check_interrupt, notice},
};

use super::{
    messages::{self, Hello, Report, VERSION},
    ring::{self, Publisher, Ring},
};
use crate::{Options, Target, backlog::Backlog, delivery::FIRST_ANSWER, queue::Place};

pub struct Session {
    path: PathBuf,
    rank: u32,
    socket: UnixStream,
    memory: File,
    live: Arc<AtomicBool>,
}

fn trouble(path: &Path, cause: io::Error) -> Error {
    use io::ErrorKind::*;
    let what = match cause.kind() {
        NotFound | ConnectionRefused => "is not running; start it with `fluxline agent`".into(),
        UnexpectedEof | ConnectionReset | BrokenPipe => "is gone".into(),
        WouldBlock | TimedOut => "does not answer".into(),
        _ => format!("cannot be used: {cause}"),
    };
    error!(Unreachable, "the agent at {} {what}", path.display())
}

/// Asks the agent at `path` to deliver for this writer.
pub fn join(path: &Path, target: &Target, opening: &Opening, options: &Options) -> Result<Session> {
    let begun = Instant::now();
    // A job's script starts the agent only just before the ranks.
    let socket = loop {
        match UnixStream::connect(path) {
            Err(_) if begun.elapsed() < FIRST_ANSWER => check_interrupt()?,
            connected => break connected.map_err(|cause| trouble(path, cause))?,
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    let mut options = options.clone();
    if matches!(target, Target::Hub(_)) && options.invites.is_empty() {
        options.invites = Invite::available()?;
    }
    let hello =
        Hello { version: VERSION, target: target.to_string(), opening: opening.clone(), options };
    let greet = || {
        messages::check_same_user(&socket)?;
        socket.set_read_timeout(Some(FIRST_ANSWER + WRITER_PATIENCE))?;
        socket.set_write_timeout(Some(WRITER_PATIENCE))?;
        messages::send(&socket, &hello)?;
        match messages::receive::<Result<()>>(&socket)? {
            Ok(()) => messages::receive_file(&socket).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    };
    let memory = greet().map_err(|cause| trouble(path, cause))??;
    let (path, live) = (path.to_owned(), Arc::new(AtomicBool::new(true)));
    Ok(Session { path, rank: opening.rank, socket, memory, live })
}

impl Session {
    pub fn publisher(&self) -> Result<Publisher> {
        let make = || {
            Ok(Publisher::new(
                Ring::map(&self.memory)?,
                self.socket.try_clone()?,
                self.live.clone(),
            ))
        };
        make().map_err(|cause| trouble(&self.path, cause))
    }

    /// From here on the backlog's frames lie in the shared memory, and are not spooled.
    pub fn take_over(&self, backlog: &Backlog) -> Result<()> {
        let memory = self.memory.try_clone().map_err(|cause| trouble(&self.path, cause))?;
        backlog.pool.enter_arena(memory, ring::slots(backlog.limit));
        backlog.lock().with_agent = true;
        backlog.report(Event::Up { connections: 1, codec: Codec::None });
        Ok(())
    }

    /// Passes on the agent's acknowledgements. Returns false if the backlog must do without it.
    pub fn run(self, backlog: &Backlog) -> bool {
        // The first parcel that is not wholly acknowledged, and the frames up to its end.
        let mut front = None;
        let done = self.listen(backlog, &mut front).unwrap_or_else(|cause| {
            notice(format_args!(
                "{cause}; rank {} carries on by itself, and loses nothing",
                self.rank
            ));
            false
        });
        self.live.store(false, SeqCst);
        backlog.pool.leave_arena();
        let _ = self.socket.shutdown(Shutdown::Both);
        front.into_iter().for_each(|(id, _)| backlog.requeue(id));
        backlog.change(|state| state.with_agent = false);
        done
    }

    fn listen(&self, backlog: &Backlog, front: &mut Option<(u64, u64)>) -> Result<bool> {
        let (mut taken, mut closed) = (0, false);
        let trouble = |cause| trouble(&self.path, cause);
        self.socket.set_read_timeout(Some(WRITER_PATIENCE)).map_err(trouble)?;
        loop {
            let report: Report = messages::receive(&self.socket).map_err(trouble)?;
            report.notices.iter().for_each(notice);
            if report.moving {
                backlog.report(Event::Progress);
            }
            // Parcels hold the frames in the order in which they were published.
            while front.map_or(taken < report.acknowledged, |(_, end)| end <= report.acknowledged) {
                if let Some((id, _)) = front.take() {
                    backlog.acknowledge(id);
                    continue;
                }
                let Some((id, Place::Memory(frames))) = backlog.lock().queue.take() else { break };
                taken += frames.len() as u64;
                closed = frames.iter().any(|frame| frame.label.role == Role::Close);
                *front = Some((id, taken));
            }
            let state = backlog.lock();
            if closed || state.stopped || state.last_chance {
                return Ok(closed || state.stopped);
            } else if let Some(cause) = report.farewell {
                return Err(
                    cause.about(format_args!("the agent at {} gives up", self.path.display()))
                );
            }
        }
    }
}
