//! Handing a landing's complete steps to the store, and letting go of their frames.

use std::{fs, sync::Arc, time::Instant};

use fluxline_model::{OnPath, Result, buffer::footprint, error};
use fluxline_store::{
    index::{PAGE, Serials},
    seal::{Blocks, Destination, WholeStep, seal},
};

use super::{Fate, Held, Landing, SEGMENT_BYTES};
use crate::{
    assembly::{Share, key_of},
    pending::Step,
    pieces::Access,
};

/// The most that one seal takes, unless a single step is larger, and the most that it reads back
/// into memory.
const SEAL_BYTES: u64 = SEGMENT_BYTES * 3;

/// Steps that are in a segment which is not yet synced.
pub(super) struct Unsynced {
    shares: Vec<Serials>,
    /// The last that readers list.
    newest: Option<u64>,
}

impl<R> Landing<R> {
    /// Seals every complete step, also those that follow a gap.
    pub fn seal_everything(&mut self) -> Result<()> {
        self.seal_ready()?;
        while self.pending.promote_stranded() {
            self.seal_ready()?;
        }
        self.finish_sealing()
    }

    pub(super) fn finish_sealing(&mut self) -> Result<()> {
        self.finisher.wait()?;
        self.unsynced.take().map_or(Ok(()), |synced| self.release(synced))
    }

    /// Confirms the frames of steps that are on disk, and removes the spools that held only such.
    fn release(&mut self, Unsynced { shares, newest }: Unsynced) -> Result<()> {
        shares.into_iter().for_each(|serials| self.assembly.settle(serials));
        if let Some(newest) = newest.filter(|_| self.retention.is_some()) {
            self.unretained = Some((newest, Instant::now()));
        }
        let sealed = |held: &mut Held<R>| self.assembly.get(key_of(&held.frame.label)).is_none();
        self.stored.extend(self.held.extract_if(.., sealed).map(|held| held.receipt));
        self.remove_unused_spools()
    }

    fn remove_unused_spools(&mut self) -> Result<()> {
        let mut unused = self.spools.extract_if(.., |spool| Arc::strong_count(spool) == 1);
        unused.try_for_each(|spool| fs::remove_file(&spool.path).on("remove", &spool.path))
    }

    pub(super) fn seal_ready(&mut self) -> Result<()> {
        let mut ready = std::mem::take(&mut self.pending.ready);
        self.finisher.overlaps = std::mem::take(&mut self.tally).bytes >= SEGMENT_BYTES / 2;
        ready.sort_by_key(|step| step.stamp.number);
        for mut consecutive in ready.chunk_by(|a, b| b.stamp.previous == Some(a.stamp.number)) {
            while !consecutive.is_empty() {
                let steps = self.whole_steps(consecutive)?;
                consecutive = &consecutive[steps.len()..];
                self.seal_steps(steps)?;
            }
        }
        for held in self.held.iter_mut().filter(|held| held.fate == Fate::Ready) {
            held.fate = Fate::Sealing;
        }
        self.spool = None;
        self.remove_unused_spools()
    }

    /// As many of the first of these steps as one seal takes.
    fn whole_steps(&self, ready: &[Step]) -> Result<Vec<WholeStep>> {
        let (mut steps, mut before) = (Vec::new(), Vec::<&Share>::new());
        let (mut bytes, mut loaded) = (0, 0);
        for step in ready {
            let shares = step.shares.values().map(|&key| self.assembly.get(key));
            let shares: Vec<_> = shares.collect::<Option<_>>().ok_or_else(|| {
                error!(Invalid, "step {} came after its writer's closing", step.stamp.number)
            })?;
            bytes += shares.iter().map(|share| share.bytes).sum::<u64>();
            if bytes > SEAL_BYTES && !steps.is_empty() {
                break;
            }
            let mut payloads = Vec::with_capacity(shares.len());
            for (&rank, share) in step.shares.keys().zip(&shares) {
                // Each small put would cost a read of its own.
                let load = share.bytes < share.puts.len() as u64 * PAGE / 2 && loaded < SEAL_BYTES;
                loaded += u64::from(load) * share.bytes.max(footprint(share.bytes as usize) as u64);
                payloads
                    .push((rank, share.payload(if load { Access::Load } else { Access::Hold })?));
            }
            let same = |(a, b): (&&Share, &&Share)| Arc::ptr_eq(&a.puts, &b.puts);
            let blocks = if before.len() == shares.len() && before.iter().zip(&shares).all(same) {
                Blocks::Repeated(payloads)
            } else {
                let each = shares.iter().zip(payloads);
                Blocks::New(each.flat_map(|(share, own)| share.blocks(None, own.1)).collect())
            };
            before = shares;
            let shares = step.shares.values().copied().collect();
            steps.push(WholeStep { stamp: step.stamp, blocks, shares });
        }
        Ok(steps)
    }

    fn seal_steps(&mut self, steps: Vec<WholeStep>) -> Result<()> {
        let (Some(first), Some(last), Some(launch)) =
            (steps.first(), steps.last(), &self.roster.launch)
        else {
            return Ok(());
        };
        let (first, last) = (first.stamp.number, last.stamp.number);
        let newest = steps.iter().rfind(|step| !step.stamp.hidden).map(|step| step.stamp.number);
        let (folder, part, rate) = (&self.folder, self.part, self.pace.rate);
        let to = Destination { folder, launch, part, ranks: &self.crew, rate, remnant: false };
        let sealed = seal(&to, &mut self.plan, steps, &mut self.finisher)?;
        self.pending.note_sealed(first, last);
        // The finisher has waited for those before.
        if let Some(synced) = self.unsynced.replace(Unsynced { shares: sealed.shares, newest }) {
            self.release(synced)?;
        }
        for (name, cause) in sealed.conflicts {
            self.warn_once(name.clone(), format!("{name:?} is stored but cannot be read: {cause}"));
        }
        Ok(())
    }
}
