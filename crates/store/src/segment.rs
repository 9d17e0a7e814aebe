//! Opening a segment: its index, and which of its arrays each step has.

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::Arc};

use fluxline_model::{Field, Kind, OnPath, Result, error, fail};

use crate::{
    block::{Block, Region},
    disk::LazyFile,
    h5::Library,
    index::{Index, TRAILER},
    naming::OWN_GROUP,
    pages::Pages,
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

    fn named<'a>(&'a self, position: u32, name: &'a str) -> impl Iterator<Item = &'a Member> {
        self.members(position).into_iter().flat_map(move |members| {
            let from = members.partition_point(|member| self.field(member).name() < name);
            members[from..].iter().take_while(move |member| self.field(member).name() == name)
        })
    }

    /// The last step, from this position up to step `limit`, until which a variable lies in the
    /// same arrays or in none.
    pub fn unchanged_until(&self, position: u32, name: &str, limit: u64) -> u64 {
        let later = &self.index.steps[position as usize + 1..];
        let mut count = later.partition_point(|stamp| stamp.number <= limit);
        let arrays = |position| self.named(position, name).map(|member| member.array);
        if self.members.last().is_some_and(|member| member.position.is_some()) {
            let same = |&at: &u32| arrays(at).next().is_none() || arrays(at).eq(arrays(position));
            count = (position + 1..).take(count).take_while(same).count();
        }
        self.index.steps[position as usize + count].number
    }

    /// If `held`, the blocks keep the file open, and so readable even if it is deleted.
    pub fn blocks(self: &Arc<Self>, position: u32, name: &str, held: bool) -> Result<Vec<Block>> {
        let block = |member: &Member| {
            let entry = &self.index.arrays[member.array as usize].entry;
            let slot = if member.position.is_some() { member.slot } else { position };
            let file = held.then(|| self.file.open()).transpose()?;
            Ok(Block {
                field: entry.field.clone(),
                region: entry.part.clone().unwrap_or_else(|| Region::whole(&entry.field.shape)),
                payload: Arc::new(Pages::new(self.clone(), member.array as usize, file)),
                offset: u64::from(slot) * entry.bytes().max(1),
            })
        };
        self.named(position, name).map(block).collect()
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
