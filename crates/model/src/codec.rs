//! Lossless compression of frame bodies: a byte shuffle, then LZ4 or zstd.

use crate::{Result, fail};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Lz4 = 1,
    Zstd = 2,
}

impl Codec {
    /// From the cheapest to the strongest.
    pub const ALL: [Self; 3] = [Self::None, Self::Lz4, Self::Zstd];

    pub fn name(self) -> &'static str {
        ["none", "lz4", "zstd"][self as usize]
    }

    /// `None` where compressing would not make `raw`, of `word`-byte numbers, smaller.
    pub fn compress(self, raw: &[u8], word: u8) -> Option<Vec<u8>> {
        if self == Self::None {
            return None;
        }
        let mut shuffled = vec![0; raw.len()];
        transpose::<true>(raw, &mut shuffled, word);
        let packed = match self {
            Self::Lz4 => lz4_flex::block::compress(&shuffled),
            _ => zstd::bulk::compress(&shuffled, 1).ok()?,
        };
        (packed.len() < raw.len()).then_some(packed)
    }

    /// Fills all of `raw` from what [`Self::compress`] made.
    pub fn decompress(self, packed: &[u8], word: u8, raw: &mut [u8]) -> Result<()> {
        let mut shuffled = vec![0; raw.len()];
        let length = match self {
            Self::None => None,
            Self::Lz4 => lz4_flex::block::decompress_into(packed, &mut shuffled).ok(),
            Self::Zstd => zstd::bulk::decompress_to_buffer(packed, &mut shuffled[..]).ok(),
        };
        if length != Some(raw.len()) {
            fail!(Damaged, "a compressed frame is damaged");
        }
        transpose::<false>(&shuffled, raw, word);
        Ok(())
    }
}

/// Gathers byte k of every word into plane k, or undoes that. A ragged tail stays as it is.
pub fn transpose<const TO_PLANES: bool>(from: &[u8], to: &mut [u8], word: u8) {
    fn words<const TO_PLANES: bool, const WORD: usize>(from: &[u8], to: &mut [u8]) -> usize {
        let count = from.len() / WORD;
        for byte in 0..WORD {
            let plane = byte * count..(byte + 1) * count;
            if TO_PLANES {
                let words = from.as_chunks::<WORD>().0;
                to[plane].iter_mut().zip(words).for_each(|(to, word)| *to = word[byte]);
            } else {
                let words = to.as_chunks_mut::<WORD>().0;
                words.iter_mut().zip(&from[plane]).for_each(|(word, from)| word[byte] = *from);
            }
        }
        count * WORD
    }
    let done = match word {
        2 => words::<TO_PLANES, 2>(from, to),
        4 => words::<TO_PLANES, 4>(from, to),
        8 => words::<TO_PLANES, 8>(from, to),
        _ => 0,
    };
    to[done..].copy_from_slice(&from[done..]);
}
