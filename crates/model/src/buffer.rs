//! Reused, page-aligned memory for large frames.
//!
//! Writing into fresh pages costs several times a copy, and direct disk writes need alignment.

use std::{
    fs::File,
    io,
    ops::{Deref, DerefMut, Range},
    sync::{
        Arc,
        atomic::{AtomicPtr, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use memmap2::{MmapMut, MmapOptions};

use crate::{Result, error, frame::MAX_BODY, host::Process, sync::Mutex};

/// Smaller bodies get an allocation of their own size instead of a whole buffer.
pub const LARGE: usize = 256 << 10;
/// Large blocks start at multiples of this, in shares and in segments.
pub const ALIGNMENT: usize = 4096;

/// The memory that a frame with a body of this length occupies.
pub fn footprint(length: usize) -> usize {
    // A small frame's bookkeeping is counted too, or a million of them would go unnoticed.
    if length >= LARGE { MAX_BODY } else { length + 256 }
}

struct Page {
    memory: MmapMut,
    /// Its number in the arena, if it lies there.
    slot: Option<u32>,
}

/// Memory that another process reads: slots of [`MAX_BODY`] bytes, which fill a file.
struct Arena {
    file: File,
    unused: Range<u32>,
}

#[derive(Default)]
struct Stock {
    idle: Vec<Page>,
    arena: Option<Arena>,
}

impl Stock {
    fn new_page(&mut self) -> io::Result<Page> {
        let Some(arena) = &mut self.arena else {
            let memory = MmapMut::map_anon(MAX_BODY)?;
            #[cfg(target_os = "linux")]
            let _ = memory.advise(memmap2::Advice::HugePage);
            return Ok(Page { memory, slot: None });
        };
        let slot = arena.unused.next().ok_or(io::ErrorKind::OutOfMemory)?;
        let mut options = MmapOptions::new();
        options.offset(u64::from(slot) * MAX_BODY as u64).len(MAX_BODY).populate();
        // SAFETY: only this pool hands out the slot, and the other process only reads it.
        Ok(Page { memory: unsafe { options.map_mut(&arena.file) }?, slot: Some(slot) })
    }
}

#[derive(Clone, Default)]
pub struct Pool {
    stock: Arc<Mutex<Stock>>,
}

impl Pool {
    /// The process's pool for reading frames back. One for each reader would add up.
    pub fn shared() -> &'static Self {
        static SHARED: AtomicPtr<(Process, Pool)> = AtomicPtr::new(std::ptr::null_mut());
        // SAFETY: it is null, or was leaked below and is never changed.
        let known = unsafe { SHARED.load(SeqCst).as_ref() };
        // A forked child may find its parent's locked.
        let (_, pool) = known.filter(|known| known.0.is_current()).unwrap_or_else(|| {
            let made: &'static _ = Box::leak(Box::new((Process::current(), Pool::default())));
            SHARED.store(std::ptr::from_ref(made).cast_mut(), SeqCst);
            made
        });
        pool
    }

    /// [`MAX_BODY`] bytes, holding whatever the last user left.
    pub fn take(&self) -> Result<Buffer> {
        let mut stock = self.stock.lock();
        let page = stock.idle.pop().map_or_else(|| stock.new_page(), Ok);
        let page =
            page.map_err(|cause| error!(Storage, "out of memory ({cause}); lower `buffer`"))?;
        Ok(Buffer { memory: Memory::Pooled(Some(page), self.clone()), length: MAX_BODY })
    }

    /// From now on buffers are these slots of a file, which another process maps too.
    pub fn enter_arena(&self, file: File, slots: Range<u32>) {
        *self.stock.lock() = Stock { idle: Vec::new(), arena: Some(Arena { file, unused: slots }) };
    }

    /// No slot is written again once its buffer is dropped: the other process may still read it.
    pub fn leave_arena(&self) {
        *self.stock.lock() = Stock::default();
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
        let mut stock = self.stock.lock();
        if stock.arena.is_none() {
            stock.idle.truncate(bytes / MAX_BODY);
        }
    }
}

enum Memory {
    /// `None` only while it is dropped.
    Pooled(Option<Page>, Pool),
    Own(Vec<u8>),
}

pub struct Buffer {
    memory: Memory,
    length: usize,
}

impl Buffer {
    /// Where it lies in its pool's arena.
    pub fn slot(&self) -> Option<u32> {
        match &self.memory {
            Memory::Pooled(page, _) => page.as_ref()?.slot,
            Memory::Own(_) => None,
        }
    }

    /// Shares the bytes. The memory goes back to its pool with the last clone.
    pub fn freeze(mut self) -> Bytes {
        match &mut self.memory {
            Memory::Own(bytes) => std::mem::take(bytes).into(),
            Memory::Pooled(..) => Bytes::from_owner(self),
        }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self { memory: Memory::Own(Vec::new()), length: 0 }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Pooled(page, _) => {
                page.as_ref().map_or(&[], |page| &page.memory[..self.length])
            }
            Memory::Own(bytes) => bytes,
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Pooled(page, _) => {
                page.as_mut().map_or(&mut [], |page| &mut page.memory[..self.length])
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
        if let Memory::Pooled(page, pool) = &mut self.memory {
            let mut stock = pool.stock.lock();
            let in_arena = stock.arena.is_some();
            stock.idle.extend(page.take_if(|page| page.slot.is_some() == in_arena));
        }
    }
}
