//! Reading a segment: its index, and its values straight from the file.

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::Arc};

use bytes::Bytes;
use fluxline_model::{
    Error, Field, Kind, OnPath, Result, error, fail, record, summary::BlockSummary,
};

use crate::{
    block::{Block, Payload, Region},
    disk::LazyFile,
    h5::Library,
    index::{Index, PAGE, StoredArray, TRAILER},
    naming::OWN_GROUP,
    plan::Entry,
    write::checksum_remainder,
};

/// An array that a step has.
#[derive(Clone, Copy)]
struct Member {
    /// `None` stands for every step.
    position: Option<u32>,
    array: u32,
    slot: u32,
}

pub struct Segment {
    pub file: LazyFile,
    pub index: Index,
    /// Sorted by position, then by variable name.
    members: Vec<Member>,
}

impl Segment {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).on("open", path)?;
        let index = read_index(&file, path).map_err(|cause| match cause.kind {
            Kind::Invalid => cause.about(path.display()),
            _ => error!(Damaged, "{} is damaged ({cause}); restore it from a copy", path.display()),
        })?;
        let mut members = Vec::new();
        for (array, stored) in (0..).zip(&index.arrays) {
            match &stored.positions {
                None => members.push(Member { position: None, array, slot: 0 }),
                Some(positions) => members.extend((0..).zip(positions).map(|(slot, &at)| Member {
                    position: Some(at),
                    array,
                    slot,
                })),
            }
        }
        members.sort_by_key(|m| (m.position, index.arrays[m.array as usize].entry.field.name()));
        Ok(Self { file: LazyFile::new(path.to_owned()), index, members })
    }

    fn field(&self, member: &Member) -> &Field {
        &self.index.arrays[member.array as usize].entry.field
    }

    /// The members of a step: those of every step, then its own.
    fn members(&self, position: u32) -> [&[Member]; 2] {
        [None, Some(position)].map(|position| {
            let from = self.members.partition_point(|member| member.position < position);
            &self.members[from..self.members.partition_point(|member| member.position <= position)]
        })
    }

    pub fn entries(&self, position: u32) -> impl Iterator<Item = &Entry> {
        let members = self.members(position).into_iter().flatten();
        members.map(|member| &self.index.arrays[member.array as usize].entry)
    }

    /// Whether a step has the same arrays as the one before it.
    pub fn repeats_previous(&self, position: u32) -> bool {
        let own = |position| self.members(position)[1].iter().map(|member| member.array);
        position > 0 && own(position).eq(own(position - 1))
    }

    /// If `held`, the blocks keep the file open, and so readable even if it is deleted.
    pub fn blocks(self: &Arc<Self>, position: u32, name: &str, held: bool) -> Result<Vec<Block>> {
        let named = self.members(position).into_iter().flat_map(|members| {
            let from = members.partition_point(|member| self.field(member).name() < name);
            members[from..].iter().take_while(|member| self.field(member).name() == name)
        });
        let block = |member: &Member| {
            let stored = &self.index.arrays[member.array as usize];
            let slot = if member.position.is_some() { member.slot } else { position };
            let pages = Pages {
                segment: self.clone(),
                held: held.then(|| self.file.open()).transpose()?,
                array: member.array as usize,
                slot: slot as usize,
                length: stored.entry.bytes(),
            };
            let field = stored.entry.field.clone();
            let region = stored.entry.part.clone().unwrap_or_else(|| Region::whole(&field.shape));
            Ok(Block { field, region, payload: Arc::new(pages), offset: 0 })
        };
        named.map(block).collect()
    }

    /// Checks the bytes that only stock readers depend on: HDF5's own, `step` and `time`.
    pub fn verify_structure(&self) -> Result<()> {
        let (file, mut stored) = (self.file.open()?, [0; 8]);
        let offset = self.index.checksums + self.index.pages * 8;
        file.read_exact_at(&mut stored, offset).on("read", &self.file.path)?;
        if checksum_remainder(&file, &self.index).on("read", &self.file.path)?.to_le_bytes()
            != stored
        {
            fail!(
                Damaged,
                "the HDF5 structure of {} has changed since it was written; restore it from a \
                 copy, or make a sound file with `fluxline export`",
                self.file.path.display()
            );
        }
        Ok(())
    }
}

fn read_index(file: &File, path: &Path) -> Result<Index> {
    let size = file.metadata().on("read", path)?.len();
    let read = |(offset, length): (u64, u64)| {
        let mut bytes = vec![0; length.min(size) as usize];
        file.read_exact_at(&mut bytes, offset).on("read", path).map(|()| bytes)
    };
    let by_trailer = match read((size.saturating_sub(24), 24))?.as_chunks().0 {
        &[offset, length, TRAILER] => {
            Some((u64::from_le_bytes(offset), u64::from_le_bytes(length)))
        }
        _ => None,
    };
    // Format 1 has no trailer, and a file that HDF5 has changed has lost it.
    by_trailer.and_then(|extent| Index::decode(&read(extent).ok()?).ok()).map(Ok).unwrap_or_else(
        || {
            let name = format!("{OWN_GROUP}/index");
            let extent = Library::lock()?.open(path, false)?.open_dataset(&name)?.extent();
            Index::decode(&read(extent)?)
        },
    )
}

/// One step of one array.
struct Pages {
    segment: Arc<Segment>,
    held: Option<Arc<File>>,
    array: usize,
    slot: usize,
    length: u64,
}

impl Pages {
    fn stored(&self) -> &StoredArray {
        &self.segment.index.arrays[self.array]
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        // On AMD's processors the kernel copies four times slower to just past the file's place in
        // a page, which is where malloc puts large arrays. So read further on, and move it back.
        const SHIFT: usize = 64;
        let past = (out.as_ptr() as u64).wrapping_sub(offset) % 4096;
        if (1..32).contains(&past) && out.len() > 4096 {
            let most = out.len() - SHIFT;
            self.read_at(offset, &mut out[SHIFT..])?;
            out.copy_within(SHIFT.., 0);
            return self.read_at(offset + most as u64, &mut out[most..]);
        }
        let name = &self.segment.file;
        match &self.held {
            Some(file) => file.read_exact_at(out, offset),
            None => name.open()?.read_exact_at(out, offset),
        }
        .on("read", &name.path)
    }

    fn damaged(&self) -> Error {
        let path = self.segment.file.path.display();
        error!(Damaged, "it fails its checksum in {path}; restore that file from a copy")
    }

    /// `start` is a page's start, and `out` ends with a page.
    fn read_pages(&self, start: u64, out: &mut [u8]) -> Result<()> {
        let stored = self.stored();
        let page = stored.first_page + self.slot as u64 * stored.pages_per_step() + start / PAGE;
        let mut checksums = [0; 8 * Self::AT_ONCE];
        let checksums = &mut checksums[..out.len().div_ceil(PAGE as usize) * 8];
        self.read_at(self.segment.index.checksums + page * 8, checksums)?;
        self.read_at(stored.offset(self.slot) + start, out)?;
        let found = out.chunks(PAGE as usize).map(|page| record::checksum(page).to_le_bytes());
        let sound = found.eq(checksums.as_chunks::<8>().0.iter().copied());
        if sound { Ok(()) } else { Err(self.damaged()) }
    }

    /// Few enough to be checked while they are still in the processor's cache.
    const AT_ONCE: usize = 16;
}

impl Payload for Pages {
    fn piece(&self, offset: u64) -> Result<(u64, Bytes)> {
        if let Some(chunks) = &self.stored().chunks {
            // A chunk may hold several steps.
            let base = self.slot as u64 * self.length;
            let read = chunks.read(base + offset, |at, out| self.read_at(at, out))?;
            let (start, chunk) = read.ok_or_else(|| self.damaged())?;
            let (from, until) =
                (start.max(base), (start + chunk.len() as u64).min(base + self.length));
            return Ok((
                from - base,
                chunk.slice((from - start) as usize..(until - start) as usize),
            ));
        }
        let start = offset / PAGE * PAGE;
        let mut page = vec![0; PAGE.min(self.length - start) as usize];
        self.read_pages(start, &mut page)?;
        Ok((start, page.into()))
    }

    fn read_direct(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let wanted = (out.len() as u64).min(PAGE * Self::AT_ONCE as u64);
        let length = if offset + wanted == self.length { wanted } else { wanted / PAGE * PAGE };
        if length == 0 || !offset.is_multiple_of(PAGE) || self.stored().chunks.is_some() {
            return Ok(0);
        }
        self.read_pages(offset, &mut out[..length as usize])?;
        Ok(length as usize)
    }

    fn summaries(&self) -> Result<Option<Vec<BlockSummary>>> {
        let Some(rows) = &self.stored().rows else { return Ok(None) };
        let (table, length) = self.segment.index.summaries;
        let range = rows.range(self.slot).filter(|range| range.end <= length);
        let range = range.ok_or_else(|| self.damaged())?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_at(table + range.start, &mut bytes)?;
        rows.read(&bytes).map(Some).ok_or_else(|| self.damaged())
    }
}
