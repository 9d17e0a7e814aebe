//! How a signal is cut into overlapping windows.

use std::ops::Range;

use crate::{Error, Result};

/// At least one whole window. Samples after the last one are never read.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    nfft: usize,
    hop: usize,
    count: usize,
}

impl Windows {
    pub fn new(samples: usize, nfft: usize, overlap: usize) -> Result<Self> {
        if nfft == 0 {
            return Err(Error::EmptyWindow);
        }
        if nfft > samples {
            return Err(Error::TooFewSamples { nfft, samples });
        }
        if overlap >= nfft {
            return Err(Error::Overlap { overlap, nfft });
        }
        let hop = nfft - overlap;
        Ok(Self { nfft, hop, count: (samples - nfft) / hop + 1 })
    }

    pub fn nfft(self) -> usize {
        self.nfft
    }

    pub fn count(self) -> usize {
        self.count
    }

    pub fn frequencies(self) -> usize {
        self.nfft / 2 + 1
    }

    pub(crate) fn hop(self) -> usize {
        self.hop
    }

    /// The samples that a non-empty range of windows covers.
    pub(crate) fn samples(self, windows: &Range<usize>) -> Range<usize> {
        windows.start * self.hop..(windows.end - 1) * self.hop + self.nfft
    }

    /// How many of the frequencies, positive and negative, a bin of a one-sided spectrum holds.
    pub(crate) fn sides(self, bin: usize) -> f64 {
        if bin == 0 || 2 * bin == self.nfft { 1.0 } else { 2.0 }
    }

    /// The bin at half the sampling rate, if there is one.
    pub(crate) fn nyquist(self) -> Option<usize> {
        self.nfft.is_multiple_of(2).then_some(self.nfft / 2)
    }
}
