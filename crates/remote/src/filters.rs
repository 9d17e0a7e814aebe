//! Undoing the HDF5 filters whose chunks travel as they are stored.

use fluxline_model::{Result, error};

const DEFLATE: u32 = 1;
const SHUFFLE: u32 = 2;
const FLETCHER32: u32 = 3;
const LZ4: u32 = 32004;
const ZSTD: u32 = 32015;
/// A chunk may pass from one filter to the next with a checksum after its values.
const SLACK: usize = 16;

pub fn are_known(filters: &[u32]) -> bool {
    let compressors = filters.iter().filter(|id| [DEFLATE, LZ4, ZSTD].contains(id)).count();
    let others = filters.iter().filter(|id| [SHUFFLE, FLETCHER32].contains(id)).count();
    compressors <= 1 && compressors + others == filters.len()
}

/// Keeps its buffers from one chunk to the next.
#[derive(Default)]
pub struct Decoder {
    spare: Vec<u8>,
    inflater: libdeflater::Decompressor,
}

impl Decoder {
    /// Turns `chunk` into its `bytes` of values, of `size` each. Bit i of `mask` skips filter i.
    pub fn decode(
        &mut self,
        chunk: &mut Vec<u8>,
        (filters, mask): (&[u32], u32),
        size: usize,
        bytes: usize,
    ) -> Result<()> {
        let damaged = || error!(Damaged, "a chunk is damaged; restore the file from a copy");
        let applied = filters.iter().take(32).enumerate().filter(|(at, _)| mask >> at & 1 == 0);
        for (_, &filter) in applied.rev() {
            if filter == FLETCHER32 {
                let (values, sum) = chunk.split_last_chunk().ok_or_else(damaged)?;
                // Libraries before 1.6.3 swapped the bytes of each half.
                let [a, b, c, d] = fletcher32(values).to_le_bytes();
                if ![[a, b, c, d], [b, a, d, c]].contains(sum) {
                    return Err(damaged());
                }
                chunk.truncate(chunk.len() - 4);
                continue;
            }
            let out = &mut self.spare;
            out.resize(if filter == SHUFFLE { chunk.len() } else { bytes + SLACK }, 0);
            let length = match filter {
                DEFLATE => self.inflater.zlib_decompress(chunk, out).ok(),
                SHUFFLE => Some(unshuffle(chunk, out, size)),
                LZ4 => lz4(chunk, out),
                ZSTD => zstd::bulk::decompress_to_buffer(chunk, &mut out[..]).ok(),
                _ => None,
            };
            out.truncate(length.ok_or_else(damaged)?);
            std::mem::swap(chunk, out);
        }
        if chunk.len() == bytes { Ok(()) } else { Err(damaged()) }
    }
}

/// Plane k of `planes` holds byte k of every element. A ragged tail was left as it is.
fn unshuffle(planes: &[u8], out: &mut [u8], size: usize) -> usize {
    fn interleave<const SIZE: usize>(planes: &[u8], out: &mut [u8]) {
        let elements = out.as_chunks_mut::<SIZE>().0;
        let count = elements.len();
        let planes: [&[u8]; SIZE] = std::array::from_fn(|k| &planes[k * count..][..count]);
        for index in 0..count {
            elements[index] = std::array::from_fn(|k| planes[k][index]);
        }
    }
    let count = planes.len() / size;
    match size {
        2 => interleave::<2>(planes, out),
        4 => interleave::<4>(planes, out),
        8 => interleave::<8>(planes, out),
        _ => (0..count * size).for_each(|at| out[at] = planes[at % size * count + at / size]),
    }
    out[count * size..].copy_from_slice(&planes[count * size..]);
    planes.len()
}

/// The filter's framing is big-endian: the total, the size of a block, then blocks with lengths.
fn lz4(packed: &[u8], out: &mut [u8]) -> Option<usize> {
    let (total, rest) = packed.split_first_chunk()?;
    let (block, mut rest) = rest.split_first_chunk()?;
    let out = out.get_mut(..usize::try_from(u64::from_be_bytes(*total)).ok()?)?;
    for out in out.chunks_mut(u32::from_be_bytes(*block).max(1) as usize) {
        let (length, tail) = rest.split_first_chunk()?;
        let body;
        (body, rest) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if body.len() == out.len() {
            out.copy_from_slice(body);
        } else if lz4_flex::block::decompress_into(body, out).ok()? != out.len() {
            return None;
        }
    }
    Some(out.len())
}

/// HDF5's variant: big-endian words, and sums that are 65535, not 0, at multiples of 65535.
fn fletcher32(bytes: &[u8]) -> u32 {
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (words, odd) = bytes.as_chunks::<2>();
    let last = odd.first().map(|&byte| [byte, 0]);
    let (mut low, mut high) = (0, 0);
    for block in words.chunks(1 << 20).chain([last.as_slice()]) {
        for word in block {
            low += u64::from(u16::from_be_bytes(*word));
            high += low;
        }
        (low, high) = (fold(low), fold(high));
    }
    (high << 16 | low) as u32
}
