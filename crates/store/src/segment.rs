//! Reading a segment: its index through HDF5, and its values straight from the file.

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::Arc};

use bytes::Bytes;
use fluxline_model::{Field, Kind, OnPath, Result, error, fail, record};

use crate::{
    block::{Block, Payload, Region},
    disk::LazyFile,
    h5::Library,
    index::{Index, PAGE},
    naming::OWN_GROUP,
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

    pub fn fields(&self, position: u32) -> impl Iterator<Item = &Field> {
        self.members(position).into_iter().flatten().map(|member| self.field(member))
    }

    /// Whether a step has the same arrays as the one before it.
    pub fn repeats_previous(&self, position: u32) -> bool {
        let own = |position| self.members(position)[1].iter().map(|member| member.array);
        position > 0 && own(position).eq(own(position - 1))
    }

    pub fn blocks(self: &Arc<Self>, position: u32, name: &str) -> Result<Vec<Block>> {
        let named = self.members(position).into_iter().flat_map(|members| {
            let from = members.partition_point(|member| self.field(member).name() < name);
            members[from..].iter().take_while(|member| self.field(member).name() == name)
        });
        let block = |member: &Member| {
            let stored = &self.index.arrays[member.array as usize];
            let slot = if member.position.is_some() { member.slot } else { position };
            let first_page = stored.first_page + u64::from(slot) * stored.pages_per_step();
            let pages = Pages {
                segment: self.clone(),
                file: self.file.open()?,
                offset: stored.offset(slot as usize),
                length: stored.entry.bytes(),
                checksums: self.index.checksums + first_page * 8,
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
    let (offset, length) = Library::lock()?.open(path)?.extent_of(&format!("{OWN_GROUP}/index"))?;
    let mut bytes = vec![0; length.min(file.metadata().on("read", path)?.len()) as usize];
    file.read_exact_at(&mut bytes, offset).on("read", path)?;
    Index::decode(&bytes)
}

/// One step of one array.
struct Pages {
    segment: Arc<Segment>,
    file: Arc<File>,
    offset: u64,
    length: u64,
    /// The file offset of its first page's checksum.
    checksums: u64,
}

impl Pages {
    /// `start` is a page's start, and `out` ends with a page.
    fn read_pages(&self, start: u64, out: &mut [u8]) -> Result<()> {
        let path = &self.segment.file.path;
        let mut checksums = [0; 8 * Self::AT_ONCE];
        let checksums = &mut checksums[..out.len().div_ceil(PAGE as usize) * 8];
        self.file.read_exact_at(checksums, self.checksums + start / PAGE * 8).on("read", path)?;
        self.file.read_exact_at(out, self.offset + start).on("read", path)?;
        let found = out.chunks(PAGE as usize).map(|page| record::checksum(page).to_le_bytes());
        if !found.eq(checksums.as_chunks::<8>().0.iter().copied()) {
            fail!(
                Damaged,
                "it fails its checksum in {}; restore that file from a copy",
                path.display()
            );
        }
        Ok(())
    }

    /// Few enough to be checked while they are still in the processor's cache.
    const AT_ONCE: usize = 16;
}

impl Payload for Pages {
    fn piece(&self, offset: u64) -> Result<(u64, Bytes)> {
        let start = offset / PAGE * PAGE;
        let mut page = vec![0; PAGE.min(self.length - start) as usize];
        self.read_pages(start, &mut page)?;
        Ok((start, page.into()))
    }

    fn read_direct(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let wanted = (out.len() as u64).min(PAGE * Self::AT_ONCE as u64);
        let length = if offset + wanted == self.length { wanted } else { wanted / PAGE * PAGE };
        if length == 0 || !offset.is_multiple_of(PAGE) {
            return Ok(0);
        }
        self.read_pages(offset, &mut out[..length as usize])?;
        Ok(length as usize)
    }
}
