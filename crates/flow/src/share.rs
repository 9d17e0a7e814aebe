//! Cutting one writer's steps into frames, with at most one copy of each value.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use fluxline_model::{
    Result,
    buffer::{ALIGNMENT, Buffer, LARGE},
    frame::{Frame, Label, MAX_BODY, Role},
    host::check_interrupt,
    reduction::Rounding,
    strided::View,
};

use crate::{agent::Publisher, backlog::Backlog};

/// A share that is larger than this would not be in the cache by the time that it is sent.
const CACHED_BYTES: u64 = 4 << 20;

/// The caller's memory, which it leaves unchanged while any loan is out.
struct Loan {
    bytes: &'static [u8],
    _counted: Arc<()>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

pub struct ShareWriter {
    backlog: Arc<Backlog>,
    agent: Option<Publisher>,
    /// The next frame's label.
    pub label: Label,
    buffer: Buffer,
    filled: usize,
    /// The most bytes that one array has added to the next frame. Its word is the frame's.
    largest: usize,
    /// They wait for their step's end, so that it lands in one piece.
    borrowed: Vec<Frame>,
    loans: Arc<()>,
}

impl ShareWriter {
    pub fn new(
        backlog: Arc<Backlog>,
        agent: Option<Publisher>,
        rank: u32,
        writer: u64,
    ) -> Result<Self> {
        let label = Label { role: Role::Data, rank, writer, ..Label::default() };
        let (buffer, (borrowed, loans)) = (backlog.pool.take()?, Default::default());
        Ok(Self { buffer, backlog, agent, label, filled: 0, largest: 0, borrowed, loans })
    }

    /// No number is split between frames, and large arrays can go to disk as they lie.
    fn align(&mut self, bytes: usize, word: usize) -> u64 {
        // Both are powers of two.
        let padding =
            self.filled.wrapping_neg() & (if bytes >= LARGE { ALIGNMENT } else { word } - 1);
        if padding > 0 {
            self.buffer[self.filled..][..padding].fill(0);
            self.filled += padding;
        }
        self.label.offset + self.filled as u64
    }

    /// Appends an array of `word`-byte numbers and returns its offset in the share. If this
    /// fails, what it has added is only padding.
    pub fn append(&mut self, array: &View, word: usize, rounding: Option<Rounding>) -> Result<u64> {
        let offset =
            self.align(rounding.map_or(array.bytes(), |rounding| rounding.bytes(array)), word);
        self.copy(array, word, rounding).map(|()| offset)
    }

    fn copy(&mut self, array: &View, word: usize, rounding: Option<Rounding>) -> Result<()> {
        let (bytes, mut copied) =
            (rounding.map_or(array.bytes(), |rounding| rounding.bytes(array)), 0);
        let uncached =
            bytes >= 16 << 10 && self.label.offset + (self.filled + bytes) as u64 > CACHED_BYTES;
        while copied < bytes {
            if self.filled == MAX_BODY {
                self.emit(Role::Data, 0)?;
            }
            let length = (bytes - copied).min(MAX_BODY - self.filled);
            let out = &mut self.buffer[self.filled..][..length];
            match rounding {
                Some(rounding) => rounding.copy(array, copied, out)?,
                None if uncached => array.stream_to(copied, out),
                None => array.copy_to(copied, out),
            }
            if length > self.largest {
                (self.largest, self.label.word) = (length, word as u8);
            }
            self.filled += length;
            copied += length;
        }
        Ok(())
    }

    /// As [`Self::append`], without a copy if the array is large and lies in C order.
    ///
    /// # Safety
    /// The array must stay as it is until [`Self::has_loans`] is false.
    pub unsafe fn borrow(&mut self, array: &View, word: usize) -> Result<u64> {
        let shared = self.agent.as_ref().is_some_and(Publisher::is_live);
        let Some(bytes) = array.as_bytes().filter(|bytes| bytes.len() >= LARGE && !shared) else {
            return self.append(array, word, None);
        };
        if self.filled > 0 {
            self.emit(Role::Data, 0)?;
        }
        // SAFETY: the caller keeps the memory while the loan is counted.
        let bytes = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
        let mut left = Bytes::from_owner(Loan { bytes, _counted: self.loans.clone() });
        let offset = self.label.offset;
        while !left.is_empty() {
            let (label, body) = (self.label, left.split_to(left.len().min(MAX_BODY)));
            self.label.offset += body.len() as u64;
            self.borrowed.push(Frame::borrowed(Label { word: word as u8, ..label }, body));
        }
        Ok(offset)
    }

    /// Passes the borrowed arrays on, without waiting for their step to end.
    pub fn release_borrowed(&mut self) {
        self.borrowed.drain(..).for_each(|frame| self.backlog.push(frame, None));
    }

    pub fn has_loans(&self) -> bool {
        Arc::strong_count(&self.loans) > 1
    }

    /// A frame that is on a disk may be in a connection's hands for a moment longer.
    pub fn wait_for_loans(&mut self) -> Result<()> {
        self.borrowed.clear();
        while self.has_loans() {
            check_interrupt()?;
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    /// Gives up the one thing whose dropping takes a lock.
    pub fn disown(&mut self) -> (Buffer, Arc<Backlog>) {
        (std::mem::take(&mut self.buffer), self.backlog.clone())
    }

    /// The manifest comes in two pieces.
    pub fn end(&mut self, head: &[u8], rest: &[u8]) -> Result<()> {
        self.release_borrowed();
        for piece in [head, rest] {
            self.copy(&View::of_bytes(piece), 1, None)?;
        }
        self.emit(Role::End, (head.len() + rest.len()) as u32)?;
        (self.label.serial, self.label.offset) = (self.label.serial + 1, 0);
        Ok(())
    }

    fn emit(&mut self, role: Role, manifest: u32) -> Result<()> {
        self.backlog.wait_for_room()?;
        let inline = if self.filled < LARGE { self.filled } else { 0 };
        self.agent.iter().try_for_each(|agent| agent.wait_for_room(inline))?;
        let (slot, body) = if self.filled < LARGE {
            (None, Bytes::copy_from_slice(&self.buffer[..self.filled]))
        } else {
            let full = std::mem::replace(&mut self.buffer, self.backlog.pool.take()?);
            (full.slot(), full.freeze().slice(..self.filled))
        };
        self.push(Frame::new(Label { role, manifest, ..self.label }, body), slot);
        self.label.offset += self.filled as u64;
        (self.filled, self.largest) = (0, 0);
        Ok(())
    }

    pub fn close(&mut self, closing: Frame) -> Result<()> {
        self.borrowed.clear();
        self.agent.iter().try_for_each(|agent| agent.wait_for_room(closing.body.len()))?;
        self.push(closing, None);
        Ok(())
    }

    /// The backlog keeps what an agent has been given, in case that dies.
    fn push(&mut self, frame: Frame, slot: Option<u32>) {
        let published = self.agent.as_mut().map(|agent| (agent, frame.clone()));
        self.backlog.push(frame, None);
        if let Some((agent, frame)) = published {
            agent.publish(&frame, slot);
        }
    }
}
