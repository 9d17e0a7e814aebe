//! Datasets that are compressed on disk, with the two filters that every HDF5 reader has.

use std::{cell::RefCell, path::Path};

use bytes::Bytes;
use fluxline_model::{Result, Variable, codec::transpose, error, record::checksum};
use libdeflater::{CompressionLvl, Compressor, Decompressor};
use serde::{Deserialize, Serialize};

use crate::{
    h5::{Library, Storage},
    plan::Array,
};

/// A slice costs at least the inflating of one chunk.
const CHUNK_BYTES: u64 = 512 << 10;
/// A smaller dataset would lose more to its chunks' index than it gains.
const WORTHWHILE_BYTES: u64 = 4 << 10;
/// How much is compressed between two turns with HDF5.
const BATCH_BYTES: usize = 32 << 20;

/// A chunk's file offset, length and checksum, as stored.
pub type Place = (u64, u64, u64);

/// How a dataset is cut. Each chunk is a stretch of its values in C order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Chunks {
    /// The axis that is cut. Chunks have length 1 along those before it, and span those after.
    axis: usize,
    /// Bytes in a chunk, and in one pass along that axis. A pass's last chunk is padded.
    bytes: u64,
    pass: u64,
    /// Bytes per element if they are shuffled, else 0.
    shuffle: u8,
    pub stored: Vec<Place>,
}

impl Chunks {
    /// `None` if the dataset is not to be compressed.
    pub fn plan(shape: &[u64], variable: &Variable) -> Option<Self> {
        let size = u64::from(variable.dtype.size);
        let span = |from: usize| shape[from..].iter().product::<u64>() * size;
        if variable.deflate == 0 || span(0) < WORTHWHILE_BYTES {
            return None;
        }
        let axis = (0..shape.len()).find(|axis| span(axis + 1) <= CHUNK_BYTES)?;
        let row = span(axis + 1);
        let rows = shape[axis].div_ceil(shape[axis].div_ceil(CHUNK_BYTES / row));
        let shuffle = if [2, 4, 8].contains(&size) { size as u8 } else { 0 };
        Some(Self { axis, bytes: rows * row, pass: span(axis), shuffle, stored: Vec::new() })
    }

    pub fn is_sound(&self) -> bool {
        let small = |place: &Place| place.1 <= CHUNK_BYTES * 2;
        (1..=CHUNK_BYTES.min(self.pass)).contains(&self.bytes) && self.stored.iter().all(small)
    }

    pub fn storage(&self, shape: &[u64], variable: &Variable) -> Storage {
        let mut chunk = shape.to_vec();
        chunk[..self.axis].fill(1);
        chunk[self.axis] = self.bytes / (self.pass / shape[self.axis]);
        Storage::Deflated { chunk, shuffle: self.shuffle > 0, level: variable.deflate }
    }

    /// The chunk that holds this byte of the dataset: its number, first byte and unpadded length.
    fn locate(&self, offset: u64) -> (usize, u64, usize) {
        let (pass, within) = (offset / self.pass, offset % self.pass / self.bytes);
        let number = pass * self.pass.div_ceil(self.bytes) + within;
        let length = self.bytes.min(self.pass - within * self.bytes);
        (number as usize, pass * self.pass + within * self.bytes, length as usize)
    }

    /// The values around this byte of the dataset, and where they begin. `None` if they are damaged.
    pub fn read(
        &self,
        offset: u64,
        read_at: impl FnOnce(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Option<(u64, Bytes)>> {
        // Small steps share a chunk, and are mostly read one after another.
        thread_local!(static LAST: RefCell<((Place, u8), Bytes)> = RefCell::default());
        let (number, start, length) = self.locate(offset);
        let Some(&place) = self.stored.get(number) else { return Ok(None) };
        let (known, mut values) = LAST.with_borrow(Clone::clone);
        if known != (place, self.shuffle) {
            let mut packed = vec![0; place.1 as usize];
            read_at(place.0, &mut packed)?;
            let (mut planes, mut plain) =
                (vec![0; self.bytes as usize], vec![0; self.bytes as usize]);
            if checksum(&packed) != place.2
                || Decompressor::new().zlib_decompress(&packed, &mut planes) != Ok(plain.len())
            {
                return Ok(None);
            }
            transpose::<false>(&planes, &mut plain, self.shuffle);
            values = plain.into();
            LAST.set(((place, self.shuffle), values.clone()));
        }
        Ok((length <= values.len()).then(|| (start, values.slice(..length))))
    }
}

/// One dataset's compressed chunks.
struct Packed {
    array: usize,
    path: String,
    /// Those that are not yet in the file, each with its first element.
    waiting: Vec<(Vec<u64>, Vec<u8>)>,
    /// Of all of them. Their offsets are looked up at the end.
    places: Vec<Place>,
}

/// Adds chunks to a file in batches, and holds HDF5's lock only for that.
pub struct ChunkStore<'a> {
    file: &'a Path,
    datasets: Vec<Packed>,
    /// How many are waiting.
    bytes: usize,
}

impl<'a> ChunkStore<'a> {
    pub fn new(file: &'a Path) -> Self {
        Self { file, datasets: Vec::new(), bytes: 0 }
    }

    /// For the dataset at `path`, which is this `number` among the file's arrays.
    pub fn packer<'b>(
        &'b mut self,
        number: usize,
        path: &str,
        array: &Array,
        chunks: &'b Chunks,
    ) -> Packer<'a, 'b> {
        let (waiting, places) = Default::default();
        self.datasets.push(Packed { array: number, path: path.to_owned(), waiting, places });
        let level = CompressionLvl::new(array.entry.field.variable.deflate.into());
        let (compressor, shape) = (Compressor::new(level.unwrap_or_default()), array.shape());
        Packer { store: self, chunks, compressor, shape, start: 0, values: Vec::new() }
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        let library = Library::lock()?;
        let file = library.open(self.file, true)?;
        for packed in self.datasets.iter_mut().filter(|packed| last || !packed.waiting.is_empty()) {
            let dataset = file.open_dataset(&packed.path)?;
            for (corner, bytes) in packed.waiting.drain(..) {
                dataset.store_chunk(&corner, &bytes)?;
            }
            if last {
                let offsets = dataset.chunk_offsets()?;
                packed.places.iter_mut().zip(offsets).for_each(|(place, at)| place.0 = at);
            }
        }
        self.bytes = 0;
        file.close()
    }

    /// Each array's number, and the places of its chunks.
    pub fn finish(mut self) -> Result<impl Iterator<Item = (usize, Vec<Place>)>> {
        self.flush(true)?;
        Ok(self.datasets.into_iter().map(|packed| (packed.array, packed.places)))
    }
}

/// Cuts one dataset's values into chunks, and compresses them.
pub struct Packer<'a, 'b> {
    store: &'b mut ChunkStore<'a>,
    chunks: &'b Chunks,
    compressor: Compressor,
    shape: Vec<u64>,
    /// The next chunk's first byte in the dataset, and those of its bytes that have come.
    start: u64,
    values: Vec<u8>,
}

impl Packer<'_, '_> {
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (_, _, length) = self.chunks.locate(self.start);
            let (now, later) = bytes.split_at(bytes.len().min(length - self.values.len()));
            self.values.extend_from_slice(now);
            bytes = later;
            if self.values.len() == length {
                self.pack()?;
                self.start += length as u64;
            }
        }
        Ok(())
    }

    fn pack(&mut self) -> Result<()> {
        let Chunks { axis, bytes, pass, shuffle, .. } = *self.chunks;
        self.values.resize(bytes as usize, 0);
        let mut planes = vec![0; self.values.len()];
        transpose::<true>(&self.values, &mut planes, shuffle);
        self.values.clear();
        let mut packed = vec![0; self.compressor.zlib_compress_bound(planes.len())];
        let length = self.compressor.zlib_compress(&planes, &mut packed);
        packed.truncate(length.map_err(|cause| error!(Storage, "cannot deflate: {cause}"))?);
        packed.shrink_to_fit();

        let (mut corner, mut rows) =
            (self.shape[..=axis].to_vec(), self.start / (pass / self.shape[axis]));
        for index in corner.iter_mut().rev() {
            (*index, rows) = (rows % *index, rows / *index);
        }
        self.store.bytes += packed.len();
        if let Some(dataset) = self.store.datasets.last_mut() {
            dataset.places.push((0, packed.len() as u64, checksum(&packed)));
            dataset.waiting.push((corner, packed));
        }
        if self.store.bytes >= BATCH_BYTES { self.store.flush(false) } else { Ok(()) }
    }
}
