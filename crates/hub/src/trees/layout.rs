//! Where a dataset's bytes lie in its file, as a worker has found.

use std::{collections::HashMap, sync::Arc};

use fluxline_model::{Result, error};
use fluxline_remote::{filters, wire::Piece};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Place, Trees, files::Opened};

#[derive(Clone, Copy)]
pub struct Chunk {
    /// Its place among all of the dataset's, in C order.
    number: u64,
    pub offset: u64,
    pub bytes: u64,
    /// The filters that were skipped.
    pub mask: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Layout {
    form: String,
    shape: Vec<u64>,
    size: Option<u32>,
    volatile: bool,
    /// Of a contiguous dataset.
    pub offset: Option<u64>,
    /// Of a chunked one: the chunks' shape, and how many of them are stored.
    chunks: Option<(Vec<u64>, usize)>,
    pub filters: Vec<u32>,
    pub fill: Vec<u8>,
    #[serde(skip)]
    index: Vec<Chunk>,
}

impl Layout {
    /// Whether the hub can send this piece without a worker.
    pub fn serves(&self, piece: &Piece) -> bool {
        let stored_so = match (&self.chunks, &piece.chunks) {
            (Some(ours), Some(theirs)) => ours.0 == theirs.0 && filters::are_known(&self.filters),
            (_, theirs) => self.offset.is_some() && theirs.is_none(),
        };
        stored_so
            && piece.fields.is_empty()
            && (&self.form, &self.shape, self.size) == (&piece.form, &piece.shape, piece.size)
    }

    /// `None` if the chunk that begins at `origin` was never written.
    pub fn chunk(&self, origin: &[u64]) -> Option<Chunk> {
        let along = origin.iter().zip(&self.shape).zip(&self.chunks.as_ref()?.0);
        let number =
            along.fold(0, |n, ((at, length), side)| n * length.div_ceil(*side) + at / side);
        self.index.binary_search_by_key(&number, |chunk| chunk.number).ok().map(|at| self.index[at])
    }
}

impl Trees {
    pub(super) fn known_layout(&self, file: &Opened, path: &str) -> Option<Arc<Layout>> {
        self.layouts.lock().get(&(file.version.clone(), path.to_owned())).cloned()
    }

    /// Takes those that came with a description, by path.
    pub(super) fn keep_layouts(&self, file: &Opened, found: &Json) {
        let mut kept = self.layouts.lock();
        for (path, layout) in HashMap::<String, Layout>::deserialize(found).unwrap_or_default() {
            let bytes = 2 * path.len() as u64;
            kept.insert((file.version.clone(), path), Arc::new(layout), bytes);
        }
    }

    /// The layouts that these pieces need, by path. Only files have any.
    pub(super) async fn layouts(
        &self,
        place: &Place,
        pieces: &[Piece],
    ) -> Result<HashMap<String, Arc<Layout>>> {
        let (mut found, mut missing) = (HashMap::new(), Vec::new());
        let Some(opened) = place.opened() else { return Ok(found) };
        for Piece { path, .. } in pieces.iter().filter(|piece| piece.size.is_some()) {
            if path.is_empty() {
                let shape = vec![place.hdf5()?.size];
                let file = Layout { shape, size: Some(1), offset: Some(0), ..Layout::default() };
                found.insert(String::new(), Arc::new(file));
            } else if let Some(layout) = self.known_layout(opened, path) {
                found.insert(path.clone(), layout);
            } else {
                missing.push(path);
            }
        }
        missing.sort();
        missing.dedup();
        let mut missing = &missing[..];
        while !missing.is_empty() {
            // A worker answers for fewer if their indexes are large.
            let reply = self.sources.ask(place, json!({ "layouts": { "paths": missing } })).await?;
            place.vouch_for(&reply)?;
            let layouts = Vec::<Layout>::deserialize(&reply.result).ok().filter(|l| !l.is_empty());
            let layouts =
                layouts.ok_or_else(|| error!(Damaged, "a worker's layout is malformed"))?;
            let mut rows = reply.payload.as_chunks::<8>().0.as_chunks::<4>().0.iter();
            let answered =
                missing.split_off(..layouts.len().min(missing.len())).unwrap_or_default();
            for (mut layout, &path) in layouts.into_iter().zip(answered) {
                let own = rows.by_ref().take(layout.chunks.as_ref().map_or(0, |chunks| chunks.1));
                layout.index = own
                    .map(|row| row.map(u64::from_le_bytes))
                    .map(|[number, offset, bytes, mask]| Chunk {
                        number,
                        offset,
                        bytes,
                        mask: mask as u32,
                    })
                    .collect();
                let (bytes, layout) = (size_of_val(&layout.index[..]) as u64, Arc::new(layout));
                if !layout.volatile {
                    let key = (opened.version.clone(), path.clone());
                    self.layouts.lock().insert(key, layout.clone(), bytes);
                }
                found.insert(path.clone(), layout);
            }
        }
        Ok(found)
    }
}
