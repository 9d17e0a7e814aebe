//! The memory that a rank shares with its agent: a ring of frames, then slots for large bodies.
//!
//! A frame is the agent's as soon as it is in the ring, with no call to the system and no thread
//! between. That is why a rank's crash takes no ended step.

use std::{
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use fluxline_model::{
    Result,
    buffer::LARGE,
    codec::Codec,
    fail,
    frame::{Frame, HEADER_BYTES, Header, Label, MAX_BODY},
    host::check_interrupt,
};
use memmap2::MmapRaw;

/// The ring takes the place of the first slots.
const RING_SLOTS: u32 = 2;
const COUNTER_BYTES: usize = 4096;
const CAPACITY: usize = RING_SLOTS as usize * MAX_BODY - COUNTER_BYTES;

/// Each has a cache line to itself.
#[derive(Clone, Copy)]
enum Counter {
    /// Bytes that the rank has published, and that the agent has taken.
    Published,
    Taken,
    /// 1 while the agent waits for a byte on the socket.
    Asleep,
}

/// The slots for a backlog of so many bytes, which the frames being filled and pushed may exceed.
pub fn slots(buffer: u64) -> Range<u32> {
    RING_SLOTS..RING_SLOTS + (buffer / MAX_BODY as u64).min(1 << 20) as u32 + 4
}

/// It has no name, so nothing is left of it when both processes are gone.
pub fn create_memory(buffer: u64) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let file = File::from(rustix::fs::memfd_create("fluxline", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let file = tempfile::tempfile()?;
    file.set_len(u64::from(slots(buffer).end) * MAX_BODY as u64)?;
    Ok(file)
}

pub struct Ring(MmapRaw);

/// Where a frame's body is.
pub enum Body {
    Copied(Vec<u8>),
    /// A range of the memory, which the rank leaves alone until the frame is acknowledged.
    Shared(Range<usize>),
}

impl Ring {
    pub fn map(memory: &File) -> io::Result<Self> {
        let map = MmapRaw::map_raw(memory)?;
        (map.len() > COUNTER_BYTES + CAPACITY)
            .then_some(Self(map))
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    fn counter(&self, which: Counter) -> &AtomicU64 {
        // SAFETY: the place is aligned, lies in the map, and is only ever used atomically.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(which as usize * 128).cast()) }
    }

    /// The one or two stretches that so many bytes at this position take.
    fn stretches(&self, position: u64, length: usize) -> [(*mut u8, Range<usize>); 2] {
        assert!(length <= CAPACITY);
        let (start, ring) = (
            (position % CAPACITY as u64) as usize,
            self.0.as_mut_ptr().wrapping_add(COUNTER_BYTES),
        );
        let first = length.min(CAPACITY - start);
        [(ring.wrapping_add(start), 0..first), (ring, first..length)]
    }

    fn write(&self, position: u64, bytes: &[u8]) {
        for (to, part) in self.stretches(position, bytes.len()) {
            // SAFETY: the stretch lies in the ring, and the agent has taken what was there.
            unsafe { to.copy_from_nonoverlapping(bytes[part.clone()].as_ptr(), part.len()) };
        }
    }

    fn read(&self, position: u64, out: &mut [u8]) {
        for (from, part) in self.stretches(position, out.len()) {
            // SAFETY: the stretch lies in the ring, and the rank leaves it until it is taken.
            unsafe { from.copy_to_nonoverlapping(out[part.clone()].as_mut_ptr(), part.len()) };
        }
    }

    fn used(&self) -> u64 {
        self.counter(Counter::Published)
            .load(SeqCst)
            .wrapping_sub(self.counter(Counter::Taken).load(SeqCst))
    }

    /// The agent's next frame.
    pub fn take(&self) -> Result<Option<(Label, Body)>> {
        if self.used() == 0 {
            return Ok(None);
        }
        let (mut position, mut header) =
            (self.counter(Counter::Taken).load(SeqCst), [0; HEADER_BYTES]);
        self.read(position, &mut header);
        position += HEADER_BYTES as u64;
        let Header { label, length, checksum: slot, .. } = Header::decode(&header)?;
        let body = match (slot as usize, length as usize) {
            (0, length @ ..LARGE) => {
                let mut body = vec![0; length];
                self.read(position, &mut body);
                position += length as u64;
                Body::Copied(body)
            }
            (slot, length) if (RING_SLOTS as usize..self.0.len() / MAX_BODY).contains(&slot) => {
                Body::Shared(slot * MAX_BODY..slot * MAX_BODY + length)
            }
            _ => fail!(Damaged, "the rank has overwritten its shared memory"),
        };
        self.counter(Counter::Taken).store(position, SeqCst);
        Ok(Some((label, body)))
    }

    /// For a range that [`Self::take`] gave.
    pub fn shared(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.0.len());
        // SAFETY: it lies in the map, and the rank writes there again only once it is released.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(range.start), range.len()) }
    }

    /// Asks the rank to ring with its next frame. False if one has come meanwhile.
    pub fn fall_asleep(&self) -> bool {
        self.counter(Counter::Asleep).store(1, SeqCst);
        self.used() == 0
    }
}

/// The rank's end of the ring.
pub struct Publisher {
    ring: Ring,
    bell: UnixStream,
    /// Cleared once the rank delivers by itself.
    live: Arc<AtomicBool>,
}

impl Publisher {
    pub fn new(ring: Ring, bell: UnixStream, live: Arc<AtomicBool>) -> Self {
        Self { ring, bell, live }
    }

    pub fn is_live(&self) -> bool {
        self.live.load(SeqCst)
    }

    /// For a frame whose body takes so many bytes in the ring.
    pub fn wait_for_room(&self, body: usize) -> Result<()> {
        while self.ring.used() as usize + HEADER_BYTES + body > CAPACITY && self.is_live() {
            check_interrupt()?;
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    /// Its body lies in `slot`, or else goes into the ring.
    pub fn publish(&mut self, frame: &Frame, slot: Option<u32>) {
        if !self.is_live() {
            return;
        }
        // Memory needs no checksum, so that field names the slot.
        let (length, checksum) = (frame.body.len() as u32, slot.unwrap_or(0).into());
        let header =
            Header { label: frame.label, codec: Codec::None, length, stored: length, checksum };
        let mut position = self.ring.counter(Counter::Published).load(SeqCst);
        for bytes in [&header.encode()[..], if slot.is_none() { &frame.body } else { &[] }] {
            self.ring.write(position, bytes);
            position += bytes.len() as u64;
        }
        self.ring.counter(Counter::Published).store(position, SeqCst);
        if self.ring.counter(Counter::Asleep).swap(0, SeqCst) == 1 {
            let _ = self.bell.write_all(&[0]);
        }
    }
}
