//! Reading many small stretches of a file that someone else may cut short at any moment.

use std::{
    fs::File,
    io::{self, IoSlice},
    os::unix::fs::FileExt,
};

use fluxline_remote::grid::Runs;
use memmap2::MmapOptions;

/// The most of a file that is mapped at once, and so counted as the hub's memory.
const WINDOW_BYTES: u64 = 8 << 20;
/// Across a wider gap, mapping costs more than a call for each run.
const WIDEST_GAP: u64 = 16 << 10;
/// Up to this far apart, runs are cheapest to pick from a copy.
const DENSE_BYTES: u64 = 128;
const COPY_BYTES: u64 = 256 << 10;
const RUNS_A_CALL: usize = 256;

/// The kernel would wait for each run's memory in turn.
fn prefetch(_bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_bytes.as_ptr().cast());
    }
}

/// A file in memory, for the kernel to gather into.
#[cfg(target_os = "linux")]
fn scratch_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("gather", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn scratch_file() -> io::Result<File> {
    tempfile::tempfile()
}

/// Fills `out` with the runs, whose offsets count from `base`.
pub fn gather(file: &File, base: u64, runs: &Runs, mut out: &mut [u8]) -> io::Result<()> {
    let mut offsets = Vec::with_capacity(out.len() / runs.length);
    runs.each(|offset, _| offsets.push(base + offset));
    let (mut rest, length) = (&offsets[..], runs.length);
    let (mut copy, mut scratch) = (Vec::new(), None);
    while let [first, ..] = *rest {
        let dense = rest.get(15).is_some_and(|later| later - first <= 15 * DENSE_BYTES);
        let reach = if dense { COPY_BYTES } else { WINDOW_BYTES };
        let near = |pair: &&[u64]| pair[1] - pair[0] <= WIDEST_GAP && pair[1] - first < reach;
        let group;
        (group, rest) = rest.split_at(1 + rest.windows(2).take_while(near).count());
        let out = out.split_off_mut(..group.len() * length).unwrap_or_default();
        let span = (group[group.len() - 1] - first) as usize + length;
        let within = group.iter().map(|offset| (offset - first) as usize);
        if group.len() < 16 || length >= 4096 {
            let mut each = group.iter().zip(out.chunks_mut(length));
            each.try_for_each(|(&offset, out)| file.read_exact_at(out, offset))?;
        } else if dense {
            copy.resize(span, 0);
            file.read_exact_at(&mut copy, first)?;
            let each = within.zip(out.chunks_mut(length));
            each.for_each(|(at, out)| out.copy_from_slice(&copy[at..][..length]));
        } else {
            let scratch = match &mut scratch {
                Some(scratch) => scratch,
                None => scratch.insert(scratch_file()?),
            };
            if first + span as u64 > file.metadata()?.len() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            // SAFETY: only the kernel reads the mapping. If the file is cut short, that is an
            // error from the call, where a read of our own would be a fatal SIGBUS.
            let window =
                unsafe { MmapOptions::new().offset(first).len(span).populate().map(file)? };
            let mut all: Vec<_> = within.map(|at| IoSlice::new(&window[at..][..length])).collect();
            let mut written = 0;
            for mut slices in all.chunks_mut(RUNS_A_CALL) {
                slices.iter().for_each(|slice| prefetch(slice));
                while !slices.is_empty() {
                    let step = rustix::io::pwritev(&*scratch, slices, written)?;
                    IoSlice::advance_slices(&mut slices, step);
                    written += step as u64;
                }
            }
            scratch.read_exact_at(out, 0)?;
        }
    }
    Ok(())
}
