//! Reducing a slice to its envelope where it is stored.

use fluxline_model::{
    Result,
    envelope::{Envelope, EnvelopeRequest, to_floats},
    selection::{Axis, Slice, elements, slabs},
};
use fluxline_store::{block::Block, gather::gather};

use crate::catalog::{Catalog, check_form};

/// Elements that are read and binned together, within the cache.
const AT_ONCE: u64 = 1 << 16;

struct Bins<'a> {
    request: &'a EnvelopeRequest,
    /// The least and the greatest number so far.
    extremes: Vec<[f64; 2]>,
    bytes: Vec<u8>,
    numbers: Vec<f64>,
}

impl Catalog {
    /// Holes add nothing to their bins.
    pub fn envelope(&self, request: &EnvelopeRequest) -> Result<Envelope> {
        let extremes = vec![[f64::INFINITY, f64::NEG_INFINITY]; request.validate()?];
        let mut bins = Bins { request, extremes, bytes: Vec::new(), numbers: Vec::new() };
        let slice @ Slice { launch, variable, steps, .. } = &request.slice;
        self.with_blocks((launch, variable), steps, |position, blocks| {
            check_form(blocks, slice)?;
            let bin = request.axes[0].bin(request.first + position as u64);
            blocks.iter().try_for_each(|block| bins.add(block, bin))
        })?;
        let or_nan = |[low, high]: [f64; 2]| if low <= high { [low, high] } else { [f64::NAN; 2] };
        let bytes: Vec<_> =
            bins.extremes.into_iter().flat_map(or_nan).flat_map(f64::to_le_bytes).collect();
        Ok(Envelope(bytes.into()))
    }
}

impl Bins<'_> {
    fn add(&mut self, block: &Block, step_bin: usize) -> Result<()> {
        let (slice, region) = (&self.request.slice, &block.region);
        let within = |(at, axis): (usize, &Axis)| {
            axis.part(axis.positions(region.start[at]..region.start[at] + region.count[at]))
        };
        for slab in slabs(slice.axes.iter().enumerate().map(within).collect(), AT_ONCE) {
            self.bytes.resize(elements(&slab) as usize * slice.dtype.size as usize, 0);
            gather(std::slice::from_ref(block), &slab, &mut self.bytes)?;
            to_floats(slice.dtype, &self.bytes, &mut self.numbers)?;
            for &mark in &self.request.missing {
                self.numbers.iter_mut().for_each(|n| *n = if *n == mark { f64::NAN } else { *n });
            }
            // The bin of each row's start, and the runs of a row that share a bin.
            let (mut rows, mut runs) = (vec![step_bin], vec![(0, 1)]);
            for ((part, axis), binning) in slab.iter().zip(&slice.axes).zip(&self.request.axes[1..])
            {
                let each = |&row: &usize| {
                    runs.iter().flat_map(move |&(bin, length)| {
                        std::iter::repeat_n((row + bin) * binning.bins as usize, length)
                    })
                };
                rows = rows.iter().flat_map(each).collect();
                let first = axis.positions(part.index(0)..u64::MAX).start;
                runs = binning.runs(first..first + part.count()).collect();
            }
            let mut numbers = &self.numbers[..];
            for (row, &(bin, length)) in
                rows.iter().flat_map(|row| runs.iter().map(move |run| (row, run)))
            {
                widen(
                    &mut self.extremes[row + bin],
                    numbers.split_off(..length).unwrap_or_default(),
                );
            }
        }
        Ok(())
    }
}

/// NaN changes nothing.
fn widen([low, high]: &mut [f64; 2], numbers: &[f64]) {
    // In lanes, as one chain of comparisons would wait for each in turn.
    const LANES: usize = 8;
    let least = |a: f64, b: f64| if b < a { b } else { a };
    let greatest = |a: f64, b: f64| if b > a { b } else { a };
    let (groups, rest) = numbers.as_chunks::<LANES>();
    if !groups.is_empty() {
        let (mut lows, mut highs) = ([*low; LANES], [*high; LANES]);
        for group in groups {
            lows = std::array::from_fn(|lane| least(lows[lane], group[lane]));
            highs = std::array::from_fn(|lane| greatest(highs[lane], group[lane]));
        }
        (*low, *high) =
            (lows.into_iter().fold(*low, least), highs.into_iter().fold(*high, greatest));
    }
    *low = rest.iter().copied().fold(*low, least);
    *high = rest.iter().copied().fold(*high, greatest);
}
