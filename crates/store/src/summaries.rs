//! A segment's table of summaries: a row of 64-bit words for each block that a rank put.

use std::ops::Range;

use fluxline_model::{
    record::checksum,
    summary::{BlockSummary, Extremes},
};
use serde::{Deserialize, Serialize};

/// Where one array's rows lie in the table. Each step's rows are followed by their checksum.
#[derive(Serialize, Deserialize)]
pub struct Rows {
    axes: usize,
    /// In bytes, from the table's start.
    first: u64,
    blocks: Blocks,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Blocks {
    /// So many in every step.
    Each(u64),
    /// For each step, how many it and those before it have.
    Until(Vec<u64>),
}

impl Rows {
    /// Makes room, at the `end` of the table, for steps that have these `counts` of blocks.
    pub fn reserve(counts: &[usize], axes: usize, end: &mut u64) -> Option<Self> {
        let each = *counts.first()?;
        let mut total = 0;
        let running = counts.iter().map(|&count| {
            total += count as u64;
            total
        });
        let blocks = match counts.iter().all(|&count| count == each) {
            true => Blocks::Each(each as u64),
            false => Blocks::Until(running.collect()),
        };
        let rows = Self { axes, first: *end, blocks };
        *end = rows.range(counts.len() - 1)?.end;
        Some(rows)
    }

    fn row_bytes(&self) -> usize {
        (4 + 2 * self.axes) * 8
    }

    /// Where a step's rows and checksum lie in the table.
    pub fn range(&self, slot: usize) -> Option<Range<u64>> {
        let start = |slot: usize| {
            let rows = match &self.blocks {
                Blocks::Each(count) => count.checked_mul(slot as u64)?,
                Blocks::Until(_) if slot == 0 => 0,
                Blocks::Until(totals) => *totals.get(slot - 1)?,
            };
            rows.checked_mul(self.row_bytes() as u64)?.checked_add(self.first + slot as u64 * 8)
        };
        Some(start(slot)?..start(slot + 1)?).filter(|range| !range.is_empty())
    }

    /// Writes the rows of all the array's steps.
    pub fn write(&self, summaries: &[BlockSummary], table: &mut [u8]) {
        let (mut summaries, mut slot) = (summaries.iter().peekable(), 0);
        while let Some(range) = self.range(slot).filter(|_| summaries.peek().is_some()) {
            let (rows, sum) = table[range.start as usize..range.end as usize]
                .split_at_mut((range.end - range.start) as usize - 8);
            for (row, summary) in rows.chunks_mut(self.row_bytes()).zip(&mut summaries) {
                let Extremes { min, max, nans } = summary.extremes;
                let head = [summary.rank.into(), min.to_bits(), max.to_bits(), nans];
                let words = head.iter().chain(&summary.start).chain(&summary.count);
                row.as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(words)
                    .for_each(|(to, w)| *to = w.to_le_bytes());
            }
            sum.copy_from_slice(&checksum(rows).to_le_bytes());
            slot += 1;
        }
    }

    /// From the bytes of [`Self::range`]. `None` if they fail their checksum.
    pub fn read(&self, bytes: &[u8]) -> Option<Vec<BlockSummary>> {
        let (rows, sum) = bytes.split_last_chunk()?;
        let summary = |row: &[u8]| {
            let words: Vec<_> = row.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            let (&[rank, min, max, nans], places) = words.split_first_chunk()?;
            let extremes = Extremes { min: f64::from_bits(min), max: f64::from_bits(max), nans };
            let (start, count) = places.split_at_checked(self.axes)?;
            Some(BlockSummary {
                rank: rank as u32,
                start: start.into(),
                count: count.into(),
                extremes,
            })
        };
        let sound = checksum(rows).to_le_bytes() == *sum;
        rows.chunks(self.row_bytes()).map(summary).collect::<Option<_>>().filter(|_| sound)
    }
}
