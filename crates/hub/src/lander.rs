//! The threads that land launches on a hub: one for each launch that is being written.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use fluxline_flow::{
    frame_file::SPOOL_ENDING,
    landing::{Allowance, Landing},
    survey::find_launches,
};
use fluxline_link::receiver::Replies;
use fluxline_model::{
    Error, Kind, Opening, Result, error,
    frame::{Frame, Label},
    sync::Mutex,
};
use fluxline_store::naming::Part;
use tokio::sync::oneshot;

use crate::{
    intake::{Inbox, Ticket},
    log::Log,
    runs::Runs,
};

/// How many steps a rank may be ahead of the slowest before it is held back.
const MOST_AHEAD: usize = 10_000;
/// How long a launch without connections stays in memory.
const LINGER: Duration = Duration::from_secs(2);

enum Message {
    Admit(Opening, oneshot::Sender<Result<()>>),
    Frame(Frame, Ticket),
    Stop,
}

struct Lander {
    messages: mpsc::Sender<Message>,
    /// For each rank that is too far ahead, the last serial that was taken from it.
    held_back: Mutex<HashMap<u32, u64>>,
}

impl Inbox for Lander {
    fn deliver(&self, frame: Frame, ticket: Ticket) {
        // If the landing has failed, the dropped ticket makes the writer connect again.
        let _ = self.messages.send(Message::Frame(frame, ticket));
    }

    fn holds_back(&self, label: &Label) -> bool {
        // Frames that are sent again must pass: other ranks may be waiting for them.
        self.held_back.lock().get(&label.rank).is_some_and(|&last| label.serial > last)
    }
}

pub struct Landers {
    active: Mutex<HashMap<PathBuf, Arc<Lander>>>,
    runs: Arc<Runs>,
    log: Log,
}

impl Landers {
    pub fn new(runs: Arc<Runs>, log: Log) -> Arc<Self> {
        Arc::new(Self { active: Mutex::default(), runs, log })
    }

    pub async fn admit(
        self: &Arc<Self>,
        folder: PathBuf,
        opening: &Opening,
    ) -> Result<Arc<dyn Inbox>> {
        let lander = self.lander(folder, Some(opening.clone()))?;
        let (answer, answered) = oneshot::channel();
        let _ = lander.messages.send(Message::Admit(opening.clone(), answer));
        answered
            .await
            .unwrap_or(Err(error!(Unreachable, "the hub is not ready for this launch yet")))?;
        Ok(lander)
    }

    fn lander(self: &Arc<Self>, folder: PathBuf, opening: Option<Opening>) -> Result<Arc<Lander>> {
        let mut active = self.active.lock();
        if let Some(lander) = active.get(&folder) {
            return Ok(lander.clone());
        }
        let (messages, inbox) = mpsc::channel();
        let lander = Arc::new(Lander { messages, held_back: Mutex::default() });
        let (landers, own, path) = (self.clone(), lander.clone(), folder.clone());
        let started = thread::Builder::new().name("fluxline-land".into());
        (started.spawn(move || landers.run(&path, &own, &inbox, opening)))
            .map_err(|cause| error!(Unreachable, "the hub cannot start a thread: {cause}"))?;
        active.insert(folder, lander.clone());
        Ok(lander)
    }

    /// Seals what a hub that was killed left in its launches' spools.
    pub fn recover(self: &Arc<Self>, root: &Path) {
        let own = format!("{}.", Part::Whole);
        find_launches(root, Some(root), &mut |folder, names| {
            if names.iter().any(|name| name.starts_with(&own) && name.ends_with(SPOOL_ENDING)) {
                let _ = self.lander(folder.to_owned(), None);
            }
        });
    }

    /// Seals every complete step. Call it once no connection is left.
    pub fn stop(&self) {
        while !self.active.lock().is_empty() {
            self.active
                .lock()
                .values()
                .for_each(|lander| drop(lander.messages.send(Message::Stop)));
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn run(
        &self,
        folder: &Path,
        lander: &Arc<Lander>,
        inbox: &mpsc::Receiver<Message>,
        opening: Option<Opening>,
    ) {
        let opened = Landing::open(folder, Part::Whole, opening.as_slice());
        let landed = opened.and_then(|mut landing| {
            let landed = self.land(folder, lander, inbox, &mut landing);
            if let Err(cause) = &landed {
                landing.receipts().for_each(|ticket| ticket.receipt.replies().fail(cause));
            }
            landed
        });
        self.active.lock().retain(|_, other| !Arc::ptr_eq(other, lander));
        lander.held_back.lock().clear();
        self.runs.changed(folder);
        if let Err(cause) = landed {
            if cause.kind != Kind::Conflict {
                self.log.say(format_args!("cannot land {}: {cause}", folder.display()));
            }
            inbox.try_iter().for_each(|message| message.refuse(&cause));
        }
    }

    fn pass_on_notices(&self, folder: &Path, landing: &mut Landing<Ticket>, replies: &Replies) {
        for text in landing.notices.drain(..) {
            self.log.say(format_args!("{}: {text}", folder.display()));
            replies
                .notice(text.replace(&*folder.parent().unwrap_or(folder).to_string_lossy(), "."));
        }
    }

    fn land(
        &self,
        folder: &Path,
        lander: &Arc<Lander>,
        inbox: &mpsc::Receiver<Message>,
        landing: &mut Landing<Ticket>,
    ) -> Result<()> {
        /// Keeps a flood of small frames from delaying the first one's acknowledgement.
        const AT_ONCE: usize = 4096;
        /// Leaves the rest of the hub's memory to fill while these are written.
        const BYTES_AT_ONCE: usize = 64 << 20;
        let (mut due, mut last_used) = (Some(Instant::now()), Instant::now());
        let mut last_serials: HashMap<u32, u64> = HashMap::new();
        loop {
            let wait = due
                .map_or(LINGER, |due| due.saturating_duration_since(Instant::now()))
                .min(LINGER / 2);
            let first = inbox.recv_timeout(wait).ok();
            let (now, mut changed) = (Instant::now(), false);
            let mut bytes = 0;
            for message in first.into_iter().chain(inbox.try_iter()).take(AT_ONCE) {
                match message {
                    Message::Admit(opening, answer) => {
                        let admitted = landing.admit(&opening);
                        let _ = answer.send(admitted.clone());
                        admitted.or_else(|cause| {
                            if cause.kind == Kind::Conflict { Ok(()) } else { Err(cause) }
                        })?;
                        changed = true;
                    }
                    Message::Frame(frame, ticket) => {
                        bytes += frame.body.len();
                        let last = last_serials.entry(frame.label.rank).or_default();
                        *last = frame.label.serial.max(*last);
                        let replies = ticket.receipt.replies();
                        let refuse = |cause: &Error| replies.fail(cause);
                        match landing.accept(frame, ticket, now).inspect_err(refuse) {
                            // One writer's bad frame does not stop the other ranks.
                            Err(cause) if cause.kind == Kind::Invalid => {}
                            accepted => accepted?,
                        }
                        self.pass_on_notices(folder, landing, &replies);
                    }
                    Message::Stop => return landing.seal_everything(),
                }
                if bytes >= BYTES_AT_ONCE {
                    break;
                }
            }
            let allowance = Allowance::shared_by(self.active.lock().len());
            due = landing.commit(now, allowance)?;
            if changed || !landing.stored.is_empty() {
                self.runs.changed(folder);
            }
            if let Some(replies) = landing.stored.first().map(|ticket| ticket.receipt.replies()) {
                self.pass_on_notices(folder, landing, &replies);
            }
            landing.stored.drain(..).for_each(|ticket| ticket.receipt.confirm());

            let ahead: HashSet<_> = landing
                .ahead()
                .iter()
                .filter(|rank| *rank.1 >= MOST_AHEAD)
                .map(|rank| *rank.0)
                .collect();
            let last = |rank: u32| (rank, last_serials.get(&rank).copied().unwrap_or(0));
            *lander.held_back.lock() = ahead.into_iter().map(last).collect();

            // The map and this thread hold one reference each; connections hold the rest.
            if Arc::strong_count(lander) > 2 {
                last_used = now;
            } else if now - last_used > LINGER {
                landing.seal_everything()?;
                landing.retain();
                if Arc::strong_count(lander) == 2 {
                    return Ok(());
                }
            }
        }
    }
}

impl Message {
    fn refuse(self, cause: &Error) {
        match self {
            Self::Admit(_, answer) => drop(answer.send(Err(cause.clone()))),
            Self::Frame(_, ticket) => ticket.receipt.replies().fail(cause),
            Self::Stop => {}
        }
    }
}
