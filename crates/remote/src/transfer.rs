//! Ordering pieces of datasets, and putting the frames of the reply in their places.

use std::marker::PhantomData;

use fluxline_link::{
    client::{Client, Watch},
    protocol::Route,
};
use fluxline_model::{
    Error, Result, error, fail,
    selection::{Axis, elements, slabs, whole},
};

use crate::{
    Node, Read,
    filters::Decoder,
    grid::{Cut, Runs, counts, strides},
    lines::{lines_for, together},
    wire::{HEADER_BYTES, MAX_CHUNK_BYTES, Order, Piece, Tag},
};

/// Keeps a request well within the hub's limit.
const MOST_PIECES: usize = 10_000;
const MOST_LISTED: u64 = 1 << 20;

/// A read's result, which several connections fill in places that do not overlap.
#[derive(Clone, Copy)]
struct Canvas<'a>(*mut u8, usize, PhantomData<&'a mut [u8]>);

// SAFETY: it stands for a mutable slice, and `place` has its callers keep apart.
unsafe impl Send for Canvas<'_> {}

impl<'a> Canvas<'a> {
    fn new(out: &'a mut [u8]) -> Self {
        Self(out.as_mut_ptr(), out.len(), PhantomData)
    }

    /// # Safety
    /// No other reference to these bytes may live as long as the result.
    #[inline]
    unsafe fn place(self, offset: usize, length: usize) -> &'a mut [u8] {
        assert!(offset + length <= self.1);
        // SAFETY: within the slice, and the caller's alone.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(offset), length) }
    }
}

enum Out<'a> {
    /// What is yet to be filled, in order.
    Rest(&'a mut [u8]),
    /// The whole result, of which only the piece's chunks are this job's.
    Shared(Canvas<'a>),
    /// Made when the values come.
    Own(Vec<u8>),
}

struct Job<'a> {
    node: &'a Node,
    piece: Piece,
    out: Out<'a>,
}

fn malformed() -> Error {
    error!(Damaged, "the hub's reply does not fit the request; upgrade both ends")
}

/// The chunks' shape, if the read is answered chunk by chunk.
fn chunk_of(read: &Read) -> Option<&Vec<u64>> {
    let (node, size) = (&read.node, u64::from(read.node.size?));
    let usable = |chunk: &&Vec<u64>| {
        let bytes = chunk.iter().try_fold(size, |bytes, &side| bytes.checked_mul(side));
        chunk.len() == read.axes.len() && bytes.is_some_and(|b| (1..=MAX_CHUNK_BYTES).contains(&b))
    };
    node.chunks.as_ref().filter(usable).filter(|_| read.fields.is_empty())
}

fn piece(read: &Read, axes: Vec<Axis>) -> Piece {
    let node = &read.node;
    let chunks = chunk_of(read)
        .map(|chunk| (chunk.clone(), 0..Cut::new(axes.clone(), chunk.clone()).count()));
    Piece {
        path: node.path.clone(),
        form: node.form.clone(),
        shape: node.shape.clone().unwrap_or_default(),
        size: node.size,
        axes,
        fields: read.fields.clone(),
        chunks,
    }
}

/// As how many plain bytes a read counts, for the work of finding and decompressing its values.
fn work(read: &Read, bytes: u64) -> u64 {
    let (node, size) = (&read.node, u64::from(read.node.size.unwrap_or(1)));
    match (chunk_of(read), &node.shape) {
        (Some(chunk), _) if !node.filters.is_empty() => {
            let touched = Cut::new(read.axes.clone(), chunk.clone()).count();
            touched.saturating_mul(chunk.iter().product::<u64>() * size * 8)
        }
        (_, Some(shape)) => {
            bytes + bytes / Runs::gathering(&read.axes, shape, size).length as u64 * 256
        }
        _ => bytes,
    }
}

/// Fills each read's buffer. The reads are of one version, have fixed sizes and are not empty.
pub fn fill(client: &Client, reads: Vec<(&Read, &mut [u8])>, watch: Watch) -> Result<()> {
    let works: Vec<_> = reads.iter().map(|(read, out)| work(read, out.len() as u64)).collect();
    let total = works.iter().fold(0, |sum: u64, &work| sum.saturating_add(work));
    let bytes = reads.iter().map(|(_, out)| out.len() as u64).sum();
    // Parts that are read apart could be of different states of a volatile dataset.
    let volatile = reads.iter().any(|(read, _)| read.node.volatile);
    let count = if volatile { 1 } else { lines_for(client, bytes, total) };
    let mut lines: Vec<(u64, Vec<Job>)> = (0..count).map(|_| Default::default()).collect();
    let mut assign = |job, work: u64| {
        if let Some(idlest) = lines.iter_mut().min_by_key(|line| line.0) {
            idlest.0 = idlest.0.saturating_add(work);
            idlest.1.push(job);
        }
    };
    for ((read, mut out), work) in reads.into_iter().zip(works) {
        let (node, parts) = (&*read.node, work.div_ceil(total.div_ceil(count)));
        let all = piece(read, read.axes.clone());
        if let Some((chunk, touched)) = &all.chunks {
            let (canvas, each) = (Canvas::new(out), touched.end.div_ceil(parts));
            for first in touched.clone().step_by(each as usize) {
                let chunks = Some((chunk.clone(), first..touched.end.min(first + each)));
                let piece = Piece { chunks, ..all.clone() };
                assign(Job { node, piece, out: Out::Shared(canvas) }, work / parts);
            }
            continue;
        }
        let (total, size) = (elements(&read.axes), out.len() as u64 / elements(&read.axes));
        // Whole rows of the first axis, where it has enough of them.
        let row = total / read.axes.iter().map(Axis::count).find(|&n| n > 1).unwrap_or(1);
        let each = total.div_ceil(parts);
        for axes in
            slabs(read.axes.clone(), if each > row { each.next_multiple_of(row) } else { each })
        {
            let share = elements(&axes);
            let part = out.split_off_mut(..(share * size) as usize).unwrap_or_default();
            assign(
                Job { node, piece: piece(read, axes), out: Out::Rest(part) },
                work / total * share,
            );
        }
    }
    lines.retain(|line| !line.1.is_empty());
    together(lines, watch, |(_, jobs), watch| order(client, jobs, watch, &mut |_, _| {}))
}

/// Gives each read's values as they arrive on one connection. The reads are of one version.
pub fn collect(
    client: &Client,
    reads: &[Read],
    watch: Watch,
    deliver: &mut dyn FnMut(usize, Vec<u8>),
) -> Result<()> {
    let jobs = reads.iter().map(|read| Job {
        node: &read.node,
        piece: piece(read, read.axes.clone()),
        out: Out::Own(Vec::new()),
    });
    order(client, jobs.collect(), watch, deliver)
}

fn order(
    client: &Client,
    mut jobs: Vec<Job>,
    watch: Watch,
    deliver: &mut dyn FnMut(usize, Vec<u8>),
) -> Result<()> {
    let mut receiver = Receiver::default();
    while receiver.done < jobs.len() {
        let (waiting, mut listed) = (&jobs[receiver.done..], 0);
        let pieces = waiting.iter().take(MOST_PIECES).take_while(|job| {
            let lists = job.piece.axes.iter().filter(|axis| matches!(axis, Axis::List(_)));
            let sum = listed + lists.map(Axis::count).sum::<u64>();
            std::mem::replace(&mut listed, sum) < MOST_LISTED
        });
        let pieces: Vec<_> = pieces.map(|job| job.piece.clone()).collect();
        let end = receiver.done + pieces.len();
        if end < jobs.len() && waiting[0].node.any_version {
            fail!(Conflict, "{} keeps changing; read fewer slices at once", client.address);
        }
        let order = Order { version: waiting[0].node.version.clone(), pieces };
        client.stream(Route::Values, &order, watch, |bytes| {
            receiver.take(bytes, &mut jobs[..end], deliver)
        })?;
        if receiver.done < end {
            return Err(malformed());
        }
    }
    Ok(())
}

#[derive(Default)]
struct Receiver {
    /// Jobs that are whole.
    done: usize,
    header: Vec<u8>,
    /// The frame in hand, and how much of it is to come.
    frame: Option<(Tag, usize)>,
    body: Vec<u8>,
    cut: Option<Cut>,
    decoder: Decoder,
}

impl Receiver {
    fn take(
        &mut self,
        mut bytes: &[u8],
        jobs: &mut [Job],
        deliver: &mut dyn FnMut(usize, Vec<u8>),
    ) -> Result<()> {
        loop {
            let mut up_to = |most: usize| bytes.split_off(..most.min(bytes.len())).unwrap_or(&[]);
            let Some((tag, left)) = &mut self.frame else {
                self.header.extend(up_to(HEADER_BYTES - self.header.len()));
                let Ok(header) = self.header[..].try_into() else { return Ok(()) };
                self.frame = Some(Tag::parse(header).ok_or_else(malformed)?);
                self.header.clear();
                self.body.clear();
                continue;
            };
            let (tag, part) = (*tag, up_to(*left));
            *left -= part.len();
            let job = jobs.get_mut(self.done).ok_or_else(malformed)?;
            match (tag, &mut job.out) {
                (Tag::Values, Out::Own(values)) => values.extend_from_slice(part),
                (Tag::Values, Out::Rest(rest)) => {
                    rest.split_off_mut(..part.len()).ok_or_else(malformed)?.copy_from_slice(part);
                }
                (Tag::Values, _) => return Err(malformed()),
                _ => self.body.extend_from_slice(part),
            }
            if *left > 0 {
                return Ok(());
            }
            self.frame = None;
            match tag {
                Tag::Beat | Tag::Values => {}
                Tag::End => {
                    let chunks_left = job.piece.chunks.as_ref().is_some_and(|c| !c.1.is_empty());
                    match &mut job.out {
                        _ if chunks_left => return Err(malformed()),
                        Out::Rest([_, ..]) => return Err(malformed()),
                        Out::Own(values) => deliver(self.done, std::mem::take(values)),
                        _ => {}
                    }
                    (self.done, self.cut) = (self.done + 1, None);
                }
                _ => self.place_chunk(tag, job).map_err(|cause| cause.about(&job.node.path))?,
            }
        }
    }

    fn place_chunk(&mut self, tag: Tag, job: &mut Job) -> Result<()> {
        let Piece { axes, size: Some(size), chunks: Some((chunk, left)), .. } = &mut job.piece
        else {
            return Err(malformed());
        };
        let cut = self.cut.get_or_insert_with(|| Cut::new(axes.clone(), chunk.clone()));
        let (share, size) = (cut.share(left.next().ok_or_else(malformed)?), u64::from(*size));
        let canvas = match &mut job.out {
            Out::Shared(canvas) => *canvas,
            Out::Own(values) => {
                values.resize((elements(axes) * size) as usize, 0);
                Canvas::new(values)
            }
            Out::Rest(_) => return Err(malformed()),
        };
        let (body, picked) = (&mut self.body, counts(&share.within));
        let (shape, within) = match tag {
            Tag::Stored => {
                let mask = u32::from_le_bytes(*body.last_chunk().ok_or_else(malformed)?);
                body.truncate(body.len() - 4);
                let bytes = (chunk.iter().product::<u64>() * size) as usize;
                self.decoder.decode(body, (&job.node.filters, mask), size as usize, bytes)?;
                (&*chunk, share.within)
            }
            _ => {
                if tag == Tag::Filled && body.len() as u64 == size {
                    *body = body.repeat(elements(&share.within) as usize);
                }
                if body.len() as u64 != elements(&share.within) * size {
                    return Err(malformed());
                }
                (&picked, whole(&picked))
            }
        };
        let to = strides(&counts(axes), size);
        let corner: u64 = share.position.iter().zip(&to).map(|(at, stride)| at * stride).sum();
        let runs = Runs::new(&within, &strides(shape, size), &to, size);
        runs.each(|source, target| {
            // SAFETY: chunks do not overlap, and each is in one job only.
            let out = unsafe { canvas.place(corner as usize + target, runs.length) };
            out.copy_from_slice(&body[source as usize..][..runs.length]);
        });
        Ok(())
    }
}
