//! Landing the ranks of one node together, so that they make one file and not one each.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use fluxline_model::{
    Opening, Result,
    frame::Frame,
    host::{notice, spawn},
    sync::Mutex,
};
use fluxline_store::{disk::create_folder, naming::Part};

use super::ward::{Claim, Reports};
use crate::{
    Options,
    landing::{Allowance, Landing, Pace},
};

/// A crew is complete when no other rank has joined for this long. Later ones make another.
const MUSTER: Duration = Duration::from_millis(500);

pub enum Message {
    Join(Opening, Arc<Reports>),
    Frame(Frame, Arc<Claim>),
}

#[derive(Default)]
pub struct Crews {
    /// Those that ranks can still join, by launch.
    mustering: Mutex<HashMap<PathBuf, mpsc::Sender<Message>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Crews {
    /// Returns where the rank's frames go. The crew ends when all its ranks have dropped theirs.
    pub fn join(
        self: &Arc<Self>,
        run: &Path,
        opening: Opening,
        options: &Options,
        reports: Arc<Reports>,
    ) -> Result<mpsc::Sender<Message>> {
        let folder = run.join(&opening.launch.name);
        create_folder(&folder)?;
        let mut mustering = self.mustering.lock();
        let crew = match mustering.get(&folder) {
            Some(crew) => crew.clone(),
            None => {
                let (crew, inbox) = mpsc::channel();
                let (crews, path, options) = (self.clone(), folder.clone(), options.clone());
                let mut threads = self.threads.lock();
                threads.retain(|thread| !thread.is_finished());
                threads.push(spawn("land", move || crews.run(&path, &inbox, &options))?);
                mustering.entry(folder).or_insert(crew).clone()
            }
        };
        let _ = crew.send(Message::Join(opening, reports));
        Ok(crew)
    }

    /// Waits for every crew to have sealed what it has.
    pub fn wait(&self) {
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    fn run(&self, folder: &Path, inbox: &mpsc::Receiver<Message>, options: &Options) {
        let (mut members, mut frames) = (Vec::<(Opening, Arc<Reports>)>::new(), Vec::new());
        let (mut until, mut complete) = (Instant::now() + MUSTER, false);
        loop {
            let all_here =
                members.first().is_some_and(|m| members.len() >= m.0.launch.ranks as usize);
            if !complete && (all_here || Instant::now() >= until) {
                // Joins are sent under this lock, so no more can come after those in the inbox.
                complete = self.mustering.lock().remove(folder).is_some();
            }
            let wait = if complete {
                Duration::ZERO
            } else {
                until.saturating_duration_since(Instant::now())
            };
            match inbox.recv_timeout(wait) {
                Ok(Message::Join(opening, reports)) => {
                    members.push((opening, reports));
                    until = Instant::now() + MUSTER;
                }
                Ok(frame) => frames.push(frame),
                Err(_) if complete => break,
                Err(_) => {}
            }
        }
        members.sort_by_key(|member| member.0.rank);
        let (openings, reports): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        // Each rank has a spool and tries again, which is all that the agent could do.
        if let Err(cause) = land(folder, &openings, &reports, options, frames, inbox) {
            notice(format_args!("cannot land {}: {cause}", folder.display()));
            reports.iter().for_each(|reports| reports.give_up(cause.clone()));
        }
    }
}

fn land(
    folder: &Path,
    openings: &[Opening],
    reports: &[Arc<Reports>],
    options: &Options,
    mut arrived: Vec<Message>,
    inbox: &mpsc::Receiver<Message>,
) -> Result<()> {
    /// Keeps a flood of small frames from delaying the first one's acknowledgement.
    const AT_ONCE: usize = 4096;
    let Some(first) = openings.first() else { return Ok(()) };
    let whole = openings.len() == first.launch.ranks as usize;
    let mut landing =
        Landing::open(folder, if whole { Part::Whole } else { Part::Node(first.rank) }, openings)?;
    openings.iter().try_for_each(|opening| landing.admit(opening))?;
    landing.pace = Pace::of(first, options);
    let mut allowance = Allowance { bytes: u64::MAX, ..Allowance::shared_by(1) };
    loop {
        let now = Instant::now();
        for message in arrived.drain(..) {
            if let Message::Frame(frame, claim) = message {
                landing.accept(frame, claim, now)?;
            }
        }
        let due = landing.commit(now, allowance)?;
        landing.notices.drain(..).for_each(|text| reports[0].notice(text));
        landing.stored.drain(..).for_each(|claim| claim.confirm());
        if allowance.bytes == 0 {
            return landing.seal_everything().map(|()| landing.retain());
        }
        let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        match inbox.recv_timeout(wait) {
            Ok(first) => arrived.extend([first].into_iter().chain(inbox.try_iter()).take(AT_ONCE)),
            Err(RecvTimeoutError::Timeout) => {}
            // Nothing may stay in memory now.
            Err(RecvTimeoutError::Disconnected) => {
                (allowance.bytes, landing.pace.delay) = (0, Duration::ZERO)
            }
        }
    }
}
