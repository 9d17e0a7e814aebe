//! Streaming the values that a reader orders, a part at a time, so that memory does not grow.

use std::{
    iter::{Peekable, once},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use fluxline_link::protocol::{Body, Feeder, HEARTBEAT, Streamed, whole_body};
use fluxline_model::{
    OnPath, Result, error, fail,
    names::RunPath,
    selection::{Axis, elements, slabs},
};
use fluxline_remote::{
    filters::Decoder,
    grid::{Cut, Runs, Share, shifted},
    wire::{MAX_CHUNK_BYTES, Order, Piece, Tag, selected_bytes},
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{
    Place, Trees,
    files::Opened,
    layout::{Chunk, Layout},
    part::Part,
    scattered::gather,
};
use crate::runs::{PART_BYTES, READER_PATIENCE, blocking, trailers};

/// What a worker reads at once, from a file and from a mount.
const WORKER_BYTES: [u64; 2] = [4 << 20, 32 << 20];
/// What an element of any length is taken to weigh.
const GUESSED_SIZE: u32 = 512;
/// Chunks are kept for the next reader only if a piece needs no more than this of them.
const KEPT_BYTES: u64 = 16 << 20;

enum Step {
    Slab(Arc<Piece>, u64, Vec<Axis>),
    Chunk(Arc<Piece>, Arc<Layout>, Share),
    /// A worker reads these, and they go in a frame with this tag.
    Ask(Arc<Piece>, Vec<Axis>, Tag),
    End,
}

impl Step {
    /// How much of a part it fills, out of `PART_BYTES`.
    fn weight(&self, worker_bytes: u64) -> u64 {
        let size = |piece: &Piece| u64::from(piece.size.unwrap_or(GUESSED_SIZE));
        256 + match self {
            Self::Slab(piece, _, axes) => elements(axes) * size(piece),
            Self::Chunk(piece, ..) => chunk_bytes(piece),
            Self::Ask(piece, axes, _) => {
                (elements(axes) * size(piece)).max(chunk_bytes(piece) / 16)
                    / (worker_bytes / PART_BYTES)
            }
            Self::End => 0,
        }
    }
}

fn chunk_bytes(piece: &Piece) -> u64 {
    let size = u64::from(piece.size.unwrap_or(0));
    piece.chunks.as_ref().map_or(0, |c| c.0.iter().fold(size, |n, &side| n.saturating_mul(side)))
}

fn validate(piece: &Piece) -> Result<()> {
    let bytes = selected_bytes(&piece.path, &piece.shape, piece.size.unwrap_or(1), &piece.axes)?;
    let cut_well = |(chunk, range): &(Vec<u64>, std::ops::Range<u64>)| {
        chunk.len() == piece.axes.len()
            && (1..=MAX_CHUNK_BYTES).contains(&chunk_bytes(piece))
            && range.start <= range.end
            && range.end <= Cut::new(piece.axes.clone(), chunk.clone()).count()
    };
    if bytes == 0 || !piece.chunks.as_ref().is_none_or(cut_well) {
        fail!(Invalid, "the slice of {} is empty, or does not fit its chunks", piece.path);
    }
    Ok(())
}

fn steps(
    piece: Piece,
    layout: Option<Arc<Layout>>,
    worker_bytes: u64,
) -> Box<dyn Iterator<Item = Step> + Send> {
    let (layout, piece) = (layout.filter(|layout| layout.serves(&piece)), Arc::new(piece));
    let (axes, size) = (piece.axes.clone(), u64::from(piece.size.unwrap_or(GUESSED_SIZE)));
    let Some((chunk, range)) = piece.chunks.clone() else {
        return match layout.and_then(|layout| layout.offset) {
            Some(offset) => Box::new(
                slabs(axes, (PART_BYTES / size).max(1))
                    .map(move |axes| Step::Slab(piece.clone(), offset, axes)),
            ),
            None => Box::new(
                slabs(axes, (worker_bytes / size).max(1))
                    .map(move |axes| Step::Ask(piece.clone(), axes, Tag::Values)),
            ),
        };
    };
    let cut = Cut::new(axes, chunk);
    Box::new(range.map(move |ordinal| cut.share(ordinal)).map(move |share| match &layout {
        Some(layout) => Step::Chunk(piece.clone(), layout.clone(), share),
        None => {
            let axes = share.within.iter().zip(&share.origin);
            let axes = axes.filter_map(|(axis, &origin)| shifted(axis, origin as i64)).collect();
            Step::Ask(piece.clone(), axes, Tag::Picked)
        }
    }))
}

/// The steps of the next part.
fn next_part(all: &mut Peekable<impl Iterator<Item = Step>>, worker_bytes: u64) -> Vec<Step> {
    let (mut part, mut weight) = (Vec::new(), 0);
    while let Some(step) = all.next_if(|step| weight < PART_BYTES || matches!(step, Step::End)) {
        weight += step.weight(worker_bytes);
        part.push(step);
    }
    part
}

/// Holds a reply to one version: the one ordered, or else the first that is found.
fn agree(place: &Place, version: &mut Option<String>, found: Option<&String>) -> Result<()> {
    if version.is_some() && version.as_ref() != found {
        return Err(place.changed());
    }
    *version = found.cloned();
    Ok(())
}

/// Waits for `work`, showing the reader meanwhile that the hub is alive.
async fn beating<T>(stream: &mut Feeder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(done) = timeout(HEARTBEAT, &mut work).await {
            return done;
        }
        send(stream, Tag::Beat.header(0).to_vec()).await?;
    }
}

/// Returns when little is left to go, so that a slow reader makes the hub hold one large part only.
pub async fn send(stream: &mut Feeder, bytes: impl AsRef<[u8]> + Send + 'static) -> Result<()> {
    let mut bytes = Bytes::from_owner(bytes);
    while !bytes.is_empty() {
        let piece = bytes.split_to(bytes.len().min(2 * PART_BYTES as usize));
        if !matches!(timeout(READER_PATIENCE, stream.send_data(piece)).await, Ok(Ok(()))) {
            fail!(Unreachable, "the reader has left");
        }
    }
    Ok(())
}

impl Trees {
    pub async fn values(
        self: Arc<Self>,
        path: RunPath,
        prefix: RunPath,
        order: Order,
    ) -> Result<Body> {
        order.pieces.iter().try_for_each(validate)?;
        let trees = self.clone();
        let begin = move || {
            let place = trees.locate(&path, &prefix)?;
            Ok((trees.at_once(&place, &order), place, order))
        };
        let (ready, place, order) = blocking(begin).await?;
        if let Some(part) = ready {
            return Ok(whole_body(Bytes::from_owner(part)));
        } else if let Place::Folder { name, .. } = &place {
            fail!(NotFound, "{name} is a folder, not a file");
        }
        let (mut stream, body) = Streamed::new(1);
        tokio::spawn(async move {
            let place = Arc::new(place);
            if let Err(cause) = self.stream(&place, order, &mut stream).await {
                // What a file that is being rewritten holds is no fault of its own.
                let trailers = trailers(&self.root, place.check().err().unwrap_or(cause));
                let _ = timeout(READER_PATIENCE, stream.send_trailers(trailers)).await;
            }
        });
        Ok(Body::Right(body))
    }

    /// The whole reply, if it is one part and needs no worker. Waking other threads would cost
    /// such a reply more than reading it does. Errors are left to `stream`.
    fn at_once(&self, place: &Place, order: &Order) -> Option<Part> {
        let ([piece], file) = (&order.pieces[..], place.opened()?) else { return None };
        let layout = self.known_layout(file, &piece.path).filter(|layout| layout.serves(piece))?;
        let all = steps(piece.clone(), Some(layout), WORKER_BYTES[0]).chain(once(Step::End));
        let part = next_part(&mut all.peekable(), WORKER_BYTES[0]);
        let is_current = order.version.as_ref().is_none_or(|version| *version == file.version);
        let is_whole = matches!(part.last(), Some(Step::End));
        (is_current && is_whole).then(|| self.frames(place, part, Default::default()).ok())?
    }

    async fn stream(
        self: &Arc<Self>,
        place: &Arc<Place>,
        order: Order,
        stream: &mut Feeder,
    ) -> Result<()> {
        let Order { mut version, pieces } = order;
        if let Some(opened) = place.opened() {
            agree(place, &mut version, Some(&opened.version))?;
        }
        let layouts = beating(stream, self.layouts(place, &pieces)).await?;
        let worker_bytes = WORKER_BYTES[usize::from(place.opened().is_none())];
        let all: Box<dyn Iterator<Item = Step> + Send> =
            Box::new(pieces.into_iter().flat_map(move |piece| {
                let layout = layouts.get(&piece.path).cloned();
                steps(piece, layout, worker_bytes).chain(once(Step::End))
            }));
        let mut all = all.peekable();
        while all.peek().is_some() {
            let part = next_part(&mut all, worker_bytes);
            let asks = part.iter().filter_map(|step| match step {
                Step::Ask(piece, axes, _) => {
                    Some(json!([piece.path, piece.form, axes, piece.fields]))
                }
                _ => None,
            });
            let (asks, mut answers) = (asks.collect::<Vec<_>>(), Default::default());
            if !asks.is_empty() {
                let task = json!({ "read": { "slices": asks } });
                let reply = beating(stream, self.sources.ask(place, task)).await?;
                place.vouch_for(&reply)?;
                if place.opened().is_none() {
                    agree(place, &mut version, reply.version.as_ref())?;
                }
                answers = (Vec::deserialize(&reply.result).unwrap_or_default(), reply.payload);
            }
            let (trees, place) = (self.clone(), place.clone());
            let frames =
                beating(stream, blocking(move || trees.frames(&place, part, answers))).await?;
            send(stream, frames).await?;
        }
        Ok(())
    }

    /// `answers` are the lengths and bytes of what workers have read for these steps.
    fn frames(
        &self,
        place: &Place,
        steps: Vec<Step>,
        answers: (Vec<usize>, Vec<u8>),
    ) -> Result<Part> {
        let (mut lengths, mut payload) = (answers.0.into_iter(), &answers.1[..]);
        let (mut out, mut decoder) = (Part::new(&self.spares), None);
        let name = Path::new(place.name());
        for step in steps {
            match (step, place.opened()) {
                (Step::End, _) => _ = out.frame(Tag::End, 0),
                (Step::Slab(piece, offset, axes), Some(opened)) => {
                    let size = u64::from(piece.size.unwrap_or(1));
                    let body = out.frame(Tag::Values, (elements(&axes) * size) as usize);
                    let runs = Runs::gathering(&axes, &piece.shape, size);
                    gather(&opened.file, offset, &runs, body).on("read", name)?;
                }
                (Step::Chunk(piece, layout, share), Some(opened)) => {
                    let Some(chunk) = layout.chunk(&share.origin) else {
                        out.frame(Tag::Filled, layout.fill.len()).copy_from_slice(&layout.fill);
                        continue;
                    };
                    let stored =
                        Stored { name, opened, piece: &piece, filters: &layout.filters, chunk };
                    self.chunk_frame(&stored, &share.within, &mut decoder, &mut out)
                        .map_err(|cause| cause.about(&piece.path))?;
                }
                (Step::Ask(_, _, tag), _) => {
                    let values = lengths.next().and_then(|length| payload.split_off(..length));
                    let values =
                        values.ok_or_else(|| error!(Damaged, "a worker's reply is short"))?;
                    out.frame(tag, values.len()).copy_from_slice(values);
                }
                (_, None) => fail!(Invalid, "{} is not a file", place.name()),
            }
        }
        place.check().map(|()| out)
    }

    /// A chunk travels as it is stored, unless the values wanted are less than a quarter of that.
    fn chunk_frame(
        &self,
        stored: &Stored,
        within: &[Axis],
        decoder: &mut Option<Decoder>,
        out: &mut Part,
    ) -> Result<()> {
        let Stored { name, opened, piece, filters, chunk } = *stored;
        let (Some(size), Some((shape, range))) = (piece.size, &piece.chunks) else { return Ok(()) };
        let (wanted, whole) = (elements(within) * u64::from(size), chunk_bytes(piece));
        if chunk.bytes > 2 * whole + 4096 || chunk.offset.saturating_add(chunk.bytes) > opened.size
        {
            fail!(
                Damaged,
                "a chunk lies beyond the end of {}; restore it from a copy",
                name.display()
            );
        }
        let runs = Runs::gathering(within, shape, u64::from(size));
        if filters.is_empty() {
            let body = out.frame(Tag::Picked, wanted as usize);
            return gather(&opened.file, chunk.offset, &runs, body).on("read", name);
        } else if wanted * 4 >= chunk.bytes {
            let body = out.frame(Tag::Stored, chunk.bytes as usize + 4);
            let (bytes, mask) = body.split_at_mut(chunk.bytes as usize);
            mask.copy_from_slice(&chunk.mask.to_le_bytes());
            return opened.file.read_exact_at(bytes, chunk.offset).on("read", name);
        }
        let key = (opened.version.clone(), chunk.offset);
        let kept = self.chunks.lock().get(&key).cloned();
        let values = match kept.filter(|values| values.len() as u64 == whole) {
            Some(values) => values,
            None => {
                let mut bytes = vec![0; chunk.bytes as usize];
                opened.file.read_exact_at(&mut bytes, chunk.offset).on("read", name)?;
                let decoder = decoder.get_or_insert_default();
                decoder.decode(&mut bytes, (filters, chunk.mask), size as usize, whole as usize)?;
                let values = Arc::new(bytes);
                if (range.end - range.start).saturating_mul(whole) <= KEPT_BYTES {
                    self.chunks.lock().insert(key, values.clone(), whole);
                }
                values
            }
        };
        runs.copy(&values, out.frame(Tag::Picked, wanted as usize));
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Stored<'a> {
    name: &'a Path,
    opened: &'a Opened,
    piece: &'a Piece,
    filters: &'a [u32],
    chunk: Chunk,
}
