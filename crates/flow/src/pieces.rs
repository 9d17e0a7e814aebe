//! A share's bytes, wherever its frames are kept: in memory or in spools.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use fluxline_model::{
    OnPath, Result,
    buffer::Pool,
    fail,
    frame::{Frame, HEADER_BYTES},
    record::checksum,
};
use fluxline_store::{block::Payload, disk::LazyFile, index::PAGE};

/// Where a frame's body is kept.
#[derive(Clone)]
pub enum Kept {
    Memory(Bytes),
    Filed {
        file: Arc<LazyFile>,
        position: u64,
        /// Of each page, so that a small block is checked without the rest of its frame.
        checksums: Arc<[u64]>,
    },
}

impl Kept {
    /// For a frame whose header lies at `position`.
    pub fn filed(frame: &Frame, file: &Arc<LazyFile>, position: u64) -> Self {
        let checksums = frame.body.chunks(PAGE as usize).map(checksum).collect();
        Self::Filed { file: file.clone(), position: position + HEADER_BYTES as u64, checksums }
    }
}

#[derive(Clone)]
pub struct Piece {
    pub offset: u64,
    pub length: u64,
    pub kept: Kept,
}

impl Piece {
    /// At least `wanted` bytes from `within` on, if it has so many, and where they begin in it.
    fn read(&self, within: u64, wanted: u64) -> Result<(u64, Bytes)> {
        let (file, position, checksums) = match &self.kept {
            Kept::Memory(body) => return Ok((0, body.clone())),
            Kept::Filed { file, position, checksums } => (file, position, checksums),
        };
        let start = within / PAGE * PAGE;
        let end = (within + wanted.max(1)).next_multiple_of(PAGE).min(self.length);
        let mut pages = Pool::shared().sized((end - start) as usize)?;
        file.open()?.read_exact_at(&mut pages, position + start).on("read", &file.path)?;
        let expected = &checksums[(start / PAGE) as usize..];
        if !pages.chunks(PAGE as usize).zip(expected).all(|(page, &sum)| checksum(page) == sum) {
            fail!(Damaged, "{}: a frame fails its checksum", file.path.display());
        }
        Ok((start, pages.freeze()))
    }
}

/// How a payload gets at the pieces that lie in spools.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It opens their files for each read.
    Reopen,
    /// It keeps their files open, and so readable even if they are deleted.
    Hold,
    /// It reads them into memory at once.
    Load,
}

pub struct Pieces {
    pieces: Vec<Piece>,
    _held: Vec<Arc<File>>,
}

impl Pieces {
    /// `pieces` follow one another from offset 0.
    pub fn new(pieces: &[Piece], access: Access) -> Result<Self> {
        let (mut pieces, mut _held) = (pieces.to_vec(), Vec::new());
        for piece in pieces.iter_mut().filter(|_| access != Access::Reopen) {
            if let Kept::Filed { file, .. } = &piece.kept {
                _held.push(file.open()?);
                if access == Access::Load {
                    piece.kept = Kept::Memory(piece.read(0, piece.length)?.1);
                }
            }
        }
        Ok(Self { pieces, _held })
    }
}

impl Payload for Pieces {
    fn piece(&self, offset: u64, wanted: u64) -> Result<(u64, Bytes)> {
        let piece = &self.pieces[self.pieces.partition_point(|piece| piece.offset <= offset) - 1];
        let (start, bytes) = piece.read(offset - piece.offset, wanted)?;
        Ok((piece.offset + start, bytes))
    }
}
