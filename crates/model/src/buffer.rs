//! Reused, page-aligned memory for large frames.
//!
//! Writing into fresh pages costs several times a copy, and direct disk writes need alignment.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::{Result, error, frame::MAX_BODY};

/// Smaller bodies get an allocation of their own size instead of a whole buffer.
pub const LARGE: usize = 256 << 10;
/// Large blocks start at multiples of this, in shares and in segments.
pub const ALIGNMENT: usize = 4096;

/// The memory that a frame with a body of this length occupies.
pub fn footprint(length: usize) -> usize {
    // A small frame's bookkeeping is counted too, or a million of them would go unnoticed.
    if length >= LARGE { MAX_BODY } else { length + 256 }
}

#[derive(Clone, Default)]
pub struct Pool {
    idle: Arc<Mutex<Vec<MmapMut>>>,
}

impl Pool {
    /// The process's pool for reading frames back. One for each reader would add up.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Pool> = LazyLock::new(Pool::default);
        &SHARED
    }

    /// [`MAX_BODY`] bytes, holding whatever the last user left.
    pub fn take(&self) -> Result<Buffer> {
        let reused = self.idle.lock().pop();
        let memory = match reused {
            Some(memory) => memory,
            None => {
                let memory = MmapMut::map_anon(MAX_BODY)
                    .map_err(|cause| error!(Storage, "out of memory ({cause}); lower `buffer`"))?;
                #[cfg(target_os = "linux")]
                let _ = memory.advise(memmap2::Advice::HugePage);
                memory
            }
        };
        Ok(Buffer { memory: Memory::Pooled(Some(memory), self.clone()), length: MAX_BODY })
    }

    /// Exactly `length` bytes. A frame's body occupies its [`footprint`].
    pub fn sized(&self, length: usize) -> Result<Buffer> {
        if !(LARGE..=MAX_BODY).contains(&length) {
            return Ok(Buffer { memory: Memory::Own(vec![0; length]), length });
        }
        let mut buffer = self.take()?;
        buffer.length = length;
        Ok(buffer)
    }

    /// Returns idle memory beyond `bytes` to the system.
    pub fn trim(&self, bytes: usize) {
        self.idle.lock().truncate(bytes / MAX_BODY);
    }
}

enum Memory {
    /// `None` only while it is dropped.
    Pooled(Option<MmapMut>, Pool),
    Own(Vec<u8>),
}

pub struct Buffer {
    memory: Memory,
    length: usize,
}

impl Buffer {
    /// Shares the bytes. The memory goes back to its pool with the last clone.
    pub fn freeze(mut self) -> Bytes {
        match &mut self.memory {
            Memory::Own(bytes) => std::mem::take(bytes).into(),
            Memory::Pooled(..) => Bytes::from_owner(self),
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Pooled(memory, _) => &memory.as_deref().unwrap_or_default()[..self.length],
            Memory::Own(bytes) => bytes,
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Pooled(memory, _) => {
                &mut memory.as_deref_mut().unwrap_or_default()[..self.length]
            }
            Memory::Own(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Memory::Pooled(memory, pool) = &mut self.memory {
            pool.idle.lock().extend(memory.take());
        }
    }
}
