//! Noticing that reads follow a pattern, and deciding how far to fetch ahead of them.

use std::collections::VecDeque;

use fluxline_model::selection::Axis;

use crate::{ahead::Origin, grid::shifted};

/// A guess about reads this small costs so little that two of them make a pattern.
const SMALL_BYTES: u64 = 32 << 10;
const FIRST_BYTES: u64 = 512 << 10;
const MOST_READS: usize = 4096;

pub struct Walk<W> {
    last: Option<W>,
    /// The read that would show the last two to be a pattern.
    guess: Option<W>,
    /// Fetched ahead and not yet read, in order, with their bytes.
    coming: VecDeque<(W, u64)>,
    coming_bytes: u64,
    /// The last two reads of the pattern so far, until it ends.
    frontier: Option<(W, W)>,
    /// How many bytes and reads to keep ahead. It grows while the pattern holds.
    window: (u64, usize),
}

impl<W> Default for Walk<W> {
    fn default() -> Self {
        let coming = VecDeque::new();
        Self { last: None, guess: None, coming, coming_bytes: 0, frontier: None, window: (0, 0) }
    }
}

impl<W: Clone + PartialEq> Walk<W> {
    /// Takes note of a read, and returns those to fetch now: `reach` bytes ahead at most.
    pub fn note(&mut self, origin: &impl Origin<Want = W>, want: &W, reach: u64) -> Vec<W> {
        if self.last.as_ref() == Some(want) {
            return Vec::new();
        }
        let before = self.last.replace(want.clone());
        // A loop may skip a few.
        if let Some(at) = self.coming.iter().take(8).position(|coming| coming.0 == *want) {
            self.coming_bytes -= self.coming.drain(..=at).map(|done| done.1).sum::<u64>();
        } else {
            let bytes = origin.bytes(want);
            let guess = before.as_ref().and_then(|before| origin.after(before, want));
            let foreseen = self.guess.take().is_some_and(|guess| guess == *want);
            let neighbours = || before.as_ref().is_some_and(|b| origin.are_neighbours(b, want));
            let begins = foreseen || (bytes <= SMALL_BYTES && neighbours());
            *self = Self {
                last: self.last.take(),
                guess,
                frontier: before.filter(|_| begins).map(|before| (before, want.clone())),
                window: (FIRST_BYTES.max(bytes * 8).min(reach), 128),
                ..Self::default()
            };
        }
        let (bytes, reads) = self.window;
        let mut wanted = Vec::new();
        if self.coming_bytes > bytes / 4 * 3 || self.coming.len() > reads / 4 * 3 {
            return wanted;
        }
        while self.coming.len() < reads
            && let Some((before, last)) = &self.frontier
        {
            let Some(next) = origin.after(before, last) else { break };
            let size = origin.bytes(&next);
            if self.coming_bytes + size > bytes {
                break;
            }
            self.coming_bytes += size;
            self.coming.push_back((next.clone(), size));
            self.frontier = Some((last.clone(), next.clone()));
            wanted.push(next);
        }
        if !wanted.is_empty() {
            self.window = ((bytes * 2).min(reach), (reads * 2).min(MOST_READS));
        }
        wanted
    }
}

/// The one axis along which `last` is `before` moved, and by how much.
pub fn movement(before: &[Axis], last: &[Axis]) -> Option<(usize, i64)> {
    let mut moved = before.iter().zip(last).enumerate().filter(|(_, (a, b))| a != b);
    let (axis, (from, to)) = moved.next()?;
    let by = to.index(0) as i64 - from.index(0) as i64;
    (moved.next().is_none() && shifted(from, by).as_ref() == Some(to)).then_some((axis, by))
}

/// `last` moved on as it has moved from `before`, and cut at the array's end as a slice is.
pub fn moved_on(before: &[Axis], last: &[Axis], shape: &[u64]) -> Option<Vec<Axis>> {
    let (axis, by) = movement(before, last)?;
    let mut next = shifted(&last[axis], by)?;
    let fitting = next.positions(0..shape[axis]).end;
    if let Axis::Range { count, .. } = &mut next {
        *count = fitting;
    }
    (fitting > 0 && fitting == next.count())
        .then(|| [&last[..axis], &[next], &last[axis + 1..]].concat())
}

/// Whether one selection begins where the other ends.
pub fn adjoin(before: &[Axis], last: &[Axis]) -> bool {
    movement(before, last).is_some_and(|(axis, by)| by.unsigned_abs() == last[axis].count())
}
