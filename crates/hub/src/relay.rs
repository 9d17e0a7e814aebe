//! The relay: it spools each writer's frames, acknowledges them, and forwards a copy to each hub.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use fluxline_flow::{Options, Target, courier::Courier, reader::Source, spool::Leftover};
use fluxline_link::{Address, protocol::Stats, sender::Outbox};
use fluxline_model::{Kind, Opening, Result, frame::Frame, listing::Resumption, names::RunPath};
use parking_lot::Mutex;

use crate::{
    intake::{Inbox, Ticket},
    log::Log,
};

/// One writer's copies, one for each hub.
struct Copies(Vec<Arc<Courier>>);

impl Inbox for Copies {
    fn deliver(&self, frame: Frame, ticket: Ticket) {
        let shared = Arc::new(Mutex::new((self.0.len(), Some(ticket))));
        for courier in &self.0 {
            let shared = shared.clone();
            let on_disk = move || {
                let (left, ticket) = &mut *shared.lock();
                *left -= 1;
                ticket
                    .take_if(|_| *left == 0)
                    .into_iter()
                    .for_each(|ticket| ticket.receipt.confirm());
            };
            courier.backlog.push(frame.clone(), Some(Box::new(on_disk)));
        }
    }
}

pub struct Relay {
    hubs: Vec<Address>,
    spool: PathBuf,
    options: Options,
    /// By target and writer.
    couriers: Mutex<HashMap<(String, u64), Arc<Courier>>>,
    log: Log,
}

impl Relay {
    /// Goes on with whatever an earlier relay left in `spool`.
    pub fn new(
        hubs: Vec<Address>,
        spool: PathBuf,
        options: Options,
        log: Log,
    ) -> Result<Arc<Self>> {
        let mut couriers = HashMap::new();
        for leftover in Self::folders(&spool).iter().flat_map(|folder| Leftover::find(folder)) {
            let resumed = leftover.adopt(options.spool_limit, &mut || Ok(())).and_then(|adopted| {
                let Some(adopted) = adopted else { return Ok(None) };
                let key = (leftover.target.clone(), adopted.opening.writer);
                let courier = Courier::resume(
                    Target::parse(&leftover.target)?,
                    adopted,
                    &options,
                    Duration::ZERO,
                )?;
                Ok(Some((key, Arc::new(courier))))
            });
            match resumed {
                Ok(courier) => couriers.extend(courier),
                Err(cause) => log.say(format_args!("{} stays: {cause}", leftover.folder.display())),
            }
        }
        Ok(Arc::new(Self { hubs, spool, options, couriers: Mutex::new(couriers), log }))
    }

    fn folders(spool: &std::path::Path) -> Vec<PathBuf> {
        let mut folders: Vec<_> = std::fs::read_dir(spool)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        folders.retain(|folder| {
            folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"to-"))
        });
        folders
    }

    fn targets(&self, run: &RunPath) -> Result<Vec<Address>> {
        let below = |hub: &Address| {
            Ok(Address { path: RunPath::parse(&format!("{}{run}", hub.path))?, ..hub.clone() })
        };
        self.hubs.iter().map(below).collect()
    }

    pub fn admit(&self, run: &RunPath, opening: &Opening) -> Result<Arc<dyn Inbox>> {
        let mut couriers = self.couriers.lock();
        let mut copies = Vec::new();
        for address in self.targets(run)? {
            let key = (address.to_string(), opening.writer);
            if !couriers.contains_key(&key) {
                // A drain to one hub must not meet the same writer's folder for another.
                let hash = fluxline_model::record::checksum(key.0.as_bytes());
                let options = Options {
                    spool: Some(self.spool.join(format!("to-{hash:016x}"))),
                    ..self.options.clone()
                };
                let courier = Courier::start(
                    Target::Hub(address),
                    opening.clone(),
                    &options,
                    Duration::ZERO,
                )?;
                couriers.insert(key.clone(), Arc::new(courier));
            }
            copies.push(couriers[&key].clone());
        }
        Ok(Arc::new(Copies(copies)))
    }

    /// The point from which every hub can go on. If one cannot be asked, the work starts anew.
    pub fn resumption(&self, run: &RunPath, work: &str) -> Result<Option<Resumption>> {
        let mut answers = Vec::new();
        for address in self.targets(run)? {
            match Source::new(Target::Hub(address), self.options.invites.clone()).resumption(work) {
                Ok(Some(answer)) => answers.push(answer),
                Err(cause) if cause.kind != Kind::Unreachable => return Err(cause),
                _ => return Ok(None),
            }
        }
        let agreed = answers.windows(2).all(|pair| pair[0].launch == pair[1].launch);
        Ok(answers.into_iter().min_by_key(|answer| answer.last_step).filter(|_| agreed))
    }

    /// Ends the couriers that have delivered everything and have no writer.
    pub fn tidy(&self) {
        let idle = |_: &(String, u64), courier: &mut Arc<Courier>| {
            Arc::strong_count(courier) == 1 && courier.backlog.lock().queue.is_empty()
        };
        let ended: Vec<_> = self.couriers.lock().extract_if(idle).collect();
        for ((target, _), courier) in ended {
            self.log
                .say(format_args!("forwarded {} steps to {target}", courier.backlog.stats().steps));
            let root =
                courier.spool_folder.as_ref().and_then(|folder| folder.parent()).map(PathBuf::from);
            drop(courier);
            let _ = root.map(std::fs::remove_dir);
        }
    }

    pub fn stats(&self) -> Vec<(String, Stats)> {
        self.couriers
            .lock()
            .iter()
            .map(|(key, courier)| (key.0.clone(), courier.backlog.stats()))
            .collect()
    }

    pub fn stop(&self) {
        self.tidy();
        self.couriers.lock().clear();
    }
}
