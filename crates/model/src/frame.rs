//! Frames: the one encoding of the wire and the spool. `docs/format.md` gives the layout.

use bytes::{Buf, BufMut, Bytes};

use crate::{
    Closing, Opening, Result,
    buffer::{Pool, footprint},
    codec::Codec,
    fail,
    record::{self, checksum},
};

pub const MAGIC: [u8; 4] = *b"FLXF";
pub const VERSION: u8 = 1;
pub const HEADER_BYTES: usize = 64;
pub const MAX_BODY: usize = 2 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Shows that a writer is alive, and says how it is doing.
    #[default]
    Beat = 0,
    Open = 1,
    /// A piece of a share.
    Data = 2,
    /// The last piece of a share.
    End = 3,
    Close = 4,
}

/// What a frame is, and where it belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub role: Role,
    /// Bytes per number in the body, as a hint for shuffling.
    pub word: u8,
    pub rank: u32,
    pub writer: u64,
    /// Counts the writer's steps from 0: a step's own number is not known until it ends.
    pub serial: u64,
    /// Where the body begins in its share.
    pub offset: u64,
    /// In an `End` frame, how many of the share's last bytes are its manifest.
    pub manifest: u32,
}

/// A frame's first [`HEADER_BYTES`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub label: Label,
    pub codec: Codec,
    /// The body's length once decompressed, and as it follows the header.
    pub length: u32,
    pub stored: u32,
    /// Of the decompressed body, so that it holds across relays that compress differently.
    pub checksum: u64,
}

impl Header {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let Label { role, word, rank, writer, serial, offset, manifest } = self.label;
        let mut bytes = [0; HEADER_BYTES];
        let (covered, sum) = bytes.split_at_mut(HEADER_BYTES - 8);
        let mut out = &mut *covered;
        out.put_slice(&MAGIC);
        out.put_slice(&[VERSION, role as u8, self.codec as u8, word]);
        [writer, serial, offset].into_iter().for_each(|field| out.put_u64_le(field));
        [self.length, self.stored, manifest, rank].into_iter().for_each(|f| out.put_u32_le(f));
        out.put_u64_le(self.checksum);
        sum.copy_from_slice(&checksum(covered).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Result<Self> {
        let (covered, sum) = bytes.split_at(HEADER_BYTES - 8);
        if covered[..4] != MAGIC || sum != checksum(covered).to_le_bytes() {
            fail!(Damaged, "a frame's header fails its checksum");
        }
        let mut rest = &covered[4..];
        let [version, role, codec, word] = [(); 4].map(|()| rest.get_u8());
        let roles = [Role::Beat, Role::Open, Role::Data, Role::End, Role::Close];
        let (VERSION, Some(&role), Some(&codec)) =
            (version, roles.get(role as usize), Codec::ALL.get(codec as usize))
        else {
            fail!(Invalid, "a frame is from a newer Fluxline (format {version}); upgrade this one");
        };
        let [writer, serial, offset] = [(); 3].map(|()| rest.get_u64_le());
        let [length, stored, manifest, rank] = [(); 4].map(|()| rest.get_u32_le());
        let consistent = if codec == Codec::None { stored == length } else { stored < length };
        if length as usize > MAX_BODY || !consistent || offset.max(serial) >= 1 << 62 {
            fail!(
                Invalid,
                "a frame of {length} bytes is malformed or past the limit of {MAX_BODY}"
            );
        }
        let label = Label { role, word, rank, writer, serial, offset, manifest };
        Ok(Self { label, codec, length, stored, checksum: rest.get_u64_le() })
    }

    /// Decompresses and checks the body that followed this header.
    pub fn unpack(&self, stored: Bytes, pool: &Pool) -> Result<Frame> {
        let body = if self.codec == Codec::None {
            stored
        } else {
            let mut body = pool.sized(self.length as usize)?;
            self.codec.decompress(&stored, self.label.word, &mut body)?;
            body.freeze()
        };
        if checksum(&body) != self.checksum {
            fail!(Damaged, "a frame fails its checksum");
        }
        Ok(Frame { label: self.label, body, checksum: Some(self.checksum), borrowed: false })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub label: Label,
    pub body: Bytes,
    /// Computed when the frame first leaves memory, off the simulation's thread.
    checksum: Option<u64>,
    /// Whether the body is the caller's own memory.
    borrowed: bool,
}

impl Frame {
    pub fn new(label: Label, body: Bytes) -> Self {
        Self { label, body, checksum: None, borrowed: false }
    }

    pub fn borrowed(label: Label, body: Bytes) -> Self {
        Self { borrowed: true, ..Self::new(label, body) }
    }

    /// The memory that it occupies.
    pub fn footprint(&self) -> u64 {
        footprint(if self.borrowed { 0 } else { self.body.len() }) as u64
    }

    pub fn open(opening: &Opening) -> Result<Self> {
        let (rank, writer) = (opening.rank, opening.writer);
        let label = Label { role: Role::Open, rank, writer, ..Label::default() };
        Ok(Self::new(label, record::encode(opening)?.into()))
    }

    /// `serial` is the number of steps that the writer ended.
    pub fn close(opening: &Opening, serial: u64, closing: &Closing) -> Result<Self> {
        let (rank, writer) = (opening.rank, opening.writer);
        let label = Label { role: Role::Close, rank, writer, serial, ..Label::default() };
        Ok(Self::new(label, record::encode(closing)?.into()))
    }

    pub fn opening(&self) -> Result<Opening> {
        if self.label.role != Role::Open {
            fail!(Invalid, "a stream of frames must begin with its writer's opening");
        }
        let opening: Opening = record::decode(&self.body, "opening")?;
        opening.validate()?;
        Ok(opening)
    }

    pub fn closing(&self) -> Result<Closing> {
        record::decode(&self.body, "closing")
    }

    /// The header and the body as they are sent or spooled.
    pub fn pack(&self, codec: Codec) -> ([u8; HEADER_BYTES], Bytes) {
        let (codec, stored) = match codec.compress(&self.body, self.label.word) {
            Some(packed) => (codec, Bytes::from(packed)),
            None => (Codec::None, self.body.clone()),
        };
        let header = Header {
            label: self.label,
            codec,
            length: self.body.len() as u32,
            stored: stored.len() as u32,
            checksum: self.checksum.unwrap_or_else(|| checksum(&self.body)),
        };
        (header.encode(), stored)
    }
}

/// Packs frames into few pieces: small frames share one, and large bodies are not copied.
pub fn pack_all<'a>(frames: impl IntoIterator<Item = &'a Frame>, codec: Codec) -> Vec<Bytes> {
    const COPY_BELOW: usize = 64 << 10;
    let mut pieces = Vec::new();
    let mut joined = Vec::new();
    for frame in frames {
        let (header, body) = frame.pack(codec);
        joined.extend_from_slice(&header);
        if body.len() < COPY_BELOW {
            joined.extend_from_slice(&body);
        } else {
            pieces.extend([Bytes::from(std::mem::take(&mut joined)), body]);
        }
    }
    pieces.extend((!joined.is_empty()).then(|| joined.into()));
    pieces
}
