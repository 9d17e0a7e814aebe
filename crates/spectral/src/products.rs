//! The sums over windows of `X_i conj(X_j)`, for one block of pairs, with frequencies in the lanes.
//!
//! Three real products make a complex one: `(a + ib)(c - id)` has the real part `ac + bd` and the
//! imaginary part `(a + b)(c - d) - ac + bd`.

use std::hint::black_box;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};

use crate::Plan;
use crate::blocks::{Block, TILE_COLUMNS, TILE_ROWS, Tile};
use crate::forward::{Batch, Couple};
use crate::simd::{Vector, prefetch};

/// The couples to sum at a time, so that a tile's operands stay in the first-level cache.
pub fn run_len(couples: usize) -> usize {
    couples.div_ceil(couples.div_ceil(24))
}

/// One of the three real sums, for each product of a tile.
type Term<S> = [[Vector<S>; TILE_COLUMNS]; TILE_ROWS];

const REAL: u8 = 0;
const IMAGINARY: u8 = 1;
const MIXED: u8 = 2;

/// Fills `spectra` with one complex spectrum for each pair of `block`. Only the `vectors` of
/// frequencies that are listed get their values, and Nyquist with vector 0.
pub fn multiply(plan: &Plan, batch: &Batch, block: &Block, vectors: &[usize], spectra: &mut [f32]) {
    plan.instructions.run(Multiply { plan, batch, block, vectors, spectra });
    for (pair, spectrum) in block.pairs.iter().zip(spectra.chunks_mut(plan.spectrum_len())) {
        unpack_nyquist(plan, spectrum);
        if pair.channels[0] == pair.channels[1] {
            // Only rounding is there.
            spectrum.chunks_mut(2 * plan.lanes).for_each(|parts| parts[plan.lanes..].fill(0.0));
        }
    }
}

/// Moves Nyquist from the imaginary part of bin 0 to a bin of its own.
fn unpack_nyquist(plan: &Plan, spectrum: &mut [f32]) {
    let lanes = plan.lanes;
    let nyquist = std::mem::take(&mut spectrum[lanes]);
    spectrum[plan.transform_len()..].fill(0.0);
    if let Some(bin) = plan.windows.nyquist() {
        let real = bin + bin / lanes * lanes;
        (spectrum[real], spectrum[real + lanes]) = (nyquist, 0.0);
    }
}

struct Multiply<'a> {
    plan: &'a Plan,
    batch: &'a Batch,
    block: &'a Block,
    vectors: &'a [usize],
    spectra: &'a mut [f32],
}

impl WithSimd for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { plan, batch, block, vectors, spectra } = self;
        let transforms: &[Couple<S>] = cast_slice(&batch.transforms);
        let spectra: &mut [[S::f32s; 2]] = cast_slice_mut(spectra);
        let spectrum_len = plan.bins / S::F32_LANES;
        let couples = batch.couples;
        let run = run_len(couples);
        let channels =
            Channels::<S> { transforms, stride: batch.stride, last: plan.channels.len() - 1 };

        let mut terms = [[[Vector::splat(simd, 0.0); TILE_COLUMNS]; TILE_ROWS]; 3];
        // Hidden from the optimiser, which would otherwise spill sums to keep finished terms close.
        let [ac, bd, mixed] = black_box(&mut terms);

        for &vector in vectors {
            for start in (0..couples).step_by(run) {
                let first = vector * couples + start;
                let part = first..first + run.min(couples - start);
                // Each sum fetches what one channel will need for the next part.
                let mut upcoming = block.channels.iter().map(|&c| c * batch.stride + part.end);
                let mut ahead = || transforms.as_ptr().wrapping_add(upcoming.next().unwrap_or(0));
                for tile in &block.tiles {
                    let rows = channels.side(tile.corner[0], &part);
                    let columns = channels.side(tile.corner[1], &part);
                    *ac = sum_products::<S, REAL>(simd, rows, columns, ahead());
                    *bd = sum_products::<S, IMAGINARY>(simd, rows, columns, ahead());
                    *mixed = sum_products::<S, MIXED>(simd, rows, columns, ahead());
                    let out = &mut spectra[vector..];
                    combine(tile, [ac, bd, mixed], vector == 0, start > 0, out, spectrum_len);
                }
            }
        }
    }
}

/// Makes a tile's three terms complex, and stores or adds them at every `stride`th place of `out`.
#[inline(always)]
fn combine<S: Simd>(
    tile: &Tile,
    [ac, bd, mixed]: [&Term<S>; 3],
    has_bin_0: bool,
    add: bool,
    out: &mut [[S::f32s; 2]],
    stride: usize,
) {
    for i in 0..TILE_ROWS {
        for j in 0..TILE_COLUMNS {
            let Some(pair) = tile.pairs[i][j] else { continue };
            let out = &mut out[usize::from(pair) * stride];
            let (ac, bd) = (ac[i][j], bd[i][j]);
            let (mut re, mut im) = (ac + bd, mixed[i][j] - (ac - bd));
            if has_bin_0 {
                // Its lane holds two real bins, not a complex one.
                (re, im) = (re.with_first_of(ac), im.with_first_of(bd));
            }
            if add {
                (re, im) = (re + Vector(re.0, out[0]), im + Vector(im.0, out[1]));
            }
            *out = [re.1, im.1];
        }
    }
}

struct Channels<'a, S: Simd> {
    transforms: &'a [Couple<S>],
    stride: usize,
    last: usize,
}

impl<'a, S: Simd> Channels<'a, S> {
    /// The same `part` of `N` channels. Beyond the last channel, it stands in for the missing ones.
    #[inline(always)]
    fn side<const N: usize>(&self, first: usize, part: &Range<usize>) -> [&'a [Couple<S>]; N] {
        let mut side = [&self.transforms[..0]; N];
        for (n, channel) in side.iter_mut().enumerate() {
            let start = (first + n).min(self.last) * self.stride + part.start;
            *channel = &self.transforms[start..][..part.end - part.start];
        }
        side
    }
}

#[inline(always)]
fn sum_products<S: Simd, const TERM: u8>(
    simd: S,
    rows: [&[Couple<S>]; TILE_ROWS],
    columns: [&[Couple<S>]; TILE_COLUMNS],
    ahead: *const Couple<S>,
) -> Term<S> {
    let zero = Vector::splat(simd, 0.0);
    let mut sums = [[zero; TILE_COLUMNS]; TILE_ROWS];
    for couple in 0..rows[0].len() {
        prefetch(ahead.wrapping_add(couple));
        for window in 0..2 {
            let mut left = [zero; TILE_ROWS];
            for i in 0..TILE_ROWS {
                left[i] = factor::<S, TERM, false>(simd, &rows[i][couple], window);
            }
            for j in 0..TILE_COLUMNS {
                let right = factor::<S, TERM, true>(simd, &columns[j][couple], window);
                for i in 0..TILE_ROWS {
                    sums[i][j] = sums[i][j].plus_product(left[i], right);
                }
            }
        }
    }
    sums
}

#[inline(always)]
fn factor<S: Simd, const TERM: u8, const CONJUGATED: bool>(
    simd: S,
    couple: &Couple<S>,
    window: usize,
) -> Vector<S> {
    let (re, im) = (Vector(simd, couple[window]), Vector(simd, couple[2 + window]));
    match TERM {
        REAL => re,
        IMAGINARY => im,
        _ if CONJUGATED => re - im,
        _ => re + im,
    }
}
