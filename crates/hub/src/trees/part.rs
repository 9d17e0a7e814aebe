//! One part of a reply, in a buffer that is used again: fresh pages cost as much as encryption.

use std::sync::Arc;

use fluxline_model::sync::Mutex;
use fluxline_remote::wire::{HEADER_BYTES, Tag};

use crate::runs::PART_BYTES;

const MOST_SPARES: usize = 16;

pub type Spares = Arc<Mutex<Vec<Vec<u8>>>>;

pub struct Part {
    /// Past `length` it holds what was sent before.
    bytes: Vec<u8>,
    length: usize,
    spares: Spares,
}

impl Part {
    pub fn new(spares: &Spares) -> Self {
        Self { bytes: spares.lock().pop().unwrap_or_default(), length: 0, spares: spares.clone() }
    }

    /// Appends a frame, and returns its body. The caller fills all of it, or drops the part.
    pub fn frame(&mut self, tag: Tag, length: usize) -> &mut [u8] {
        let start = self.length + HEADER_BYTES;
        self.length = start + length;
        self.bytes.resize(self.bytes.len().max(self.length), 0);
        self.bytes[start - HEADER_BYTES..start].copy_from_slice(&tag.header(length));
        &mut self.bytes[start..self.length]
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        let mut spares = self.spares.lock();
        if spares.len() < MOST_SPARES && self.bytes.len() as u64 <= 2 * PART_BYTES {
            spares.push(std::mem::take(&mut self.bytes));
        }
    }
}
