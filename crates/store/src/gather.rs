//! Copying a selection of a global array out of the blocks that make it up.

use std::ops::Range;

use bytes::Bytes;
use fluxline_model::{Result, selection::Axis};

use crate::block::{Block, Payload};

/// Fills `out` in C order, and returns whether the blocks cover all of it. They must agree with
/// one another, and `axes` with their shape.
pub fn gather(blocks: &[Block], axes: &[Axis], out: &mut [u8]) -> Result<bool> {
    let mut filled = 0;
    for block in blocks {
        let mut walk = Vec::new();
        let size = u64::from(block.field.variable.dtype.size);
        let (mut source_stride, mut out_stride, mut bytes) = (size, size, size);
        // Trailing axes that are adjacent in both block and output are copied as one run.
        let (mut run, mut source, mut target) = (size, block.offset, 0);
        for (index, axis) in axes.iter().enumerate().rev() {
            let (first, length) = (block.region.start[index], block.region.count[index]);
            let positions = axis.positions(first..first + length);
            let count = positions.end - positions.start;
            bytes *= count;
            if count == 0 {
                break;
            }
            let (low, high) = (axis.index(positions.start), axis.index(positions.end - 1));
            let adjacent = high - low + 1 == count && run == source_stride && run == out_stride;
            if count == 1 || (adjacent && walk.is_empty()) {
                run *= count;
                source += (low - first) * source_stride;
                target += positions.start * out_stride;
            } else {
                walk.push(Walk { axis, positions, first, source_stride, out_stride });
            }
            source_stride *= length;
            out_stride *= axis.count();
        }
        if bytes > 0 {
            let mut reader = Reader { payload: &*block.payload, start: 0, piece: Bytes::new() };
            reader.walk(&walk, run as usize, source, &mut out[target as usize..])?;
            filled += bytes;
        }
    }
    Ok(filled == out.len() as u64)
}

/// One axis of the selection, as it falls within a block.
struct Walk<'a> {
    axis: &'a Axis,
    positions: Range<u64>,
    first: u64,
    source_stride: u64,
    out_stride: u64,
}

/// Keeps the last piece, as neighbouring elements mostly share one.
struct Reader<'a> {
    payload: &'a dyn Payload,
    start: u64,
    piece: Bytes,
}

impl Reader<'_> {
    /// `walk` lists the innermost axis first.
    fn walk(&mut self, walk: &[Walk], run: usize, source: u64, out: &mut [u8]) -> Result<()> {
        let Some((outer, inner)) = walk.split_last() else {
            return self.copy(source, &mut out[..run]);
        };
        for position in outer.positions.clone() {
            let source = source + (outer.axis.index(position) - outer.first) * outer.source_stride;
            let out = &mut out[(position * outer.out_stride) as usize..];
            // Constant lengths let the compiler turn single elements into plain moves.
            match (inner, run) {
                ([], 2) => self.copy(source, &mut out[..2])?,
                ([], 4) => self.copy(source, &mut out[..4])?,
                ([], 8) => self.copy(source, &mut out[..8])?,
                _ => self.walk(inner, run, source, out)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn held(&self, offset: u64) -> &[u8] {
        self.piece.get(offset.wrapping_sub(self.start) as usize..).unwrap_or_default()
    }

    #[inline(always)]
    fn copy(&mut self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self.held(offset).get(..out.len()) {
            Some(held) => out.copy_from_slice(held),
            None => self.fetch(offset, out)?,
        }
        Ok(())
    }

    fn fetch(&mut self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let mut length = self.held(offset).len().min(out.len());
            out[..length].copy_from_slice(&self.held(offset)[..length]);
            if length == 0 {
                length = self.payload.read_direct(offset, out)?;
            }
            if length == 0 {
                (self.start, self.piece) = self.payload.piece(offset, out.len() as u64)?;
            }
            offset += length as u64;
            out = &mut out[length..];
        }
        Ok(())
    }
}
