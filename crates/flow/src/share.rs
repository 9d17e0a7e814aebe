//! Cutting one writer's steps into frames, with one copy of each value.

use std::sync::Arc;

use bytes::Bytes;
use fluxline_model::{
    Result,
    buffer::{ALIGNMENT, Buffer, LARGE},
    frame::{Frame, Label, MAX_BODY, Role},
    strided::View,
};

use crate::backlog::Backlog;

pub struct ShareWriter {
    backlog: Arc<Backlog>,
    /// The next frame's label.
    pub label: Label,
    buffer: Buffer,
    filled: usize,
    /// The most bytes that one array has added to the next frame. Its word is the frame's.
    largest: usize,
}

impl ShareWriter {
    pub fn new(backlog: Arc<Backlog>, rank: u32, writer: u64) -> Result<Self> {
        let label = Label { role: Role::Data, rank, writer, ..Label::default() };
        Ok(Self { buffer: backlog.pool.take()?, backlog, label, filled: 0, largest: 0 })
    }

    /// Appends an array of `word`-byte numbers and returns its offset in the share. If this
    /// fails, what it has added is only padding.
    pub fn append(&mut self, array: &View, word: usize) -> Result<u64> {
        let bytes = array.bytes();
        // No number is split between frames, and large arrays can go to disk as they lie.
        let start = self.filled.next_multiple_of(if bytes >= LARGE { ALIGNMENT } else { word });
        self.buffer[self.filled..start].fill(0);
        self.filled = start;
        let (offset, mut copied) = (self.label.offset + start as u64, 0);
        while copied < bytes {
            if self.filled == MAX_BODY {
                self.emit(Role::Data, 0)?;
            }
            let length = (bytes - copied).min(MAX_BODY - self.filled);
            array.copy_to(copied, &mut self.buffer[self.filled..][..length]);
            if length > self.largest {
                (self.largest, self.label.word) = (length, word as u8);
            }
            self.filled += length;
            copied += length;
        }
        Ok(offset)
    }

    pub fn end(&mut self, manifest: &[u8]) -> Result<()> {
        self.append(&View::of_bytes(manifest), 1)?;
        self.emit(Role::End, manifest.len() as u32)?;
        (self.label.serial, self.label.offset) = (self.label.serial + 1, 0);
        Ok(())
    }

    fn emit(&mut self, role: Role, manifest: u32) -> Result<()> {
        self.backlog.wait_for_room()?;
        let body = if self.filled < LARGE {
            Bytes::copy_from_slice(&self.buffer[..self.filled])
        } else {
            std::mem::replace(&mut self.buffer, self.backlog.pool.take()?)
                .freeze()
                .slice(..self.filled)
        };
        self.backlog.push(Frame::new(Label { role, manifest, ..self.label }, body), None);
        self.label.offset += self.filled as u64;
        (self.filled, self.largest) = (0, 0);
        Ok(())
    }
}
