"""Copies a shot into an HDF5 file.

The file is laid out whole first, with room for every array of numbers. Filling that in changes
none of HDF5's structure, so an interruption does no harm and the next try goes on.
"""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s
from numpy.typing import NDArray

from fluxline.errors import DamagedError, FluxlineError
from fluxline.mds.forms import Array, decode_type
from fluxline.mds.from_hdf5 import NOTE, RESERVED, Converted
from fluxline.mds.inventory import h5_name
from fluxline.mds.opening import open_shot
from fluxline.mds.outputs import Output, holds, own_array, plan
from fluxline.partial import partial_file, refuse_existing
from fluxline.pieces import PIECE_BYTES, Box, pieces, shape_of
from fluxline.reporting import Advance, Say, silent
from fluxline.sources.names import indented
from fluxline.trees.queries import as_text
from fluxline.trees.source import Node, Slice, Source

_BATCH_PIECES = 500
_NOT_COPIED = (NOTE, "mds_digest", "mds_parts")
_LINKS = ("hard", "soft", "external")

Job = tuple[Output, Box]


def tree_to_hdf5(
    url: str, path: Path, *, overwrite: bool = False, say: Say = silent, advance: Advance = silent
) -> Converted:
    refuse_existing(path, overwrite)
    source, url = open_shot(url)
    with closing(source):
        outputs = plan(source)
        arrays = [(each, each.array) for each in outputs if each.array]
        jobs = [
            (output, box)
            for output, array in arrays
            if array.form == "numbers"
            for box in pieces(array.shape or (), array.item_bytes)
        ]
        ends = [0, *itertools.accumulate(map(_job_bytes, jobs))]
        identity = f"{url} {source.version()} {ends}"
        with partial_file(path, identity, overwrite, say) as partial:
            done = partial.lay_out(lambda part: _lay_out(source, outputs, part))
            with h5py.File(partial.path, "r+", locking=False) as file:
                for batch in _batches(jobs[done:]):
                    for (output, box), values in zip(batch, _read(source, batch), strict=True):
                        assert output.array is not None
                        output.array.write(file[h5_name(output.path)].id, box, values)
                    file.flush()
                    partial.reached(done := done + len(batch))
                    advance(ends[done], ends[-1])
    if problems := [problem for each in outputs if (problem := _problem(each.node))]:
        say(f"Written without what MDSplus cannot give:\n{indented(problems)}")
    return Converted(sum("@" not in each.node.path for each in outputs) - 1, ends[-1])


def _problem(node: Node) -> str | None:
    """An empty node is none: most trees have many."""
    if node.error is not None and "holds no data" not in str(node.error):
        return str(node.error)
    return f"{node.path}: {node.attrs['mds_error']}" if "mds_error" in node.attrs else None


def _job_bytes(job: Job) -> int:
    return int(np.prod(shape_of(job[1]))) * np.dtype(job[0].node.dtype).itemsize


def _batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    batch: list[Job] = []
    size = 0
    for job in jobs:
        if batch and (size + _job_bytes(job) > PIECE_BYTES or len(batch) == _BATCH_PIECES):
            yield batch
            batch, size = [], 0
        batch.append(job)
        size += _job_bytes(job)
    if batch:
        yield batch


def _read(source: Source, jobs: Sequence[Job]) -> list[NDArray[Any]]:
    return source.read_many(
        [Slice(output.node, [range(cut.start, cut.stop) for cut in box]) for output, box in jobs]
    )


def _lay_out(source: Source, outputs: list[Output], path: Path) -> None:
    texts = [
        (each, each.array.whole) for each in outputs if each.array and each.array.form == "text"
    ]
    read = (values for batch in _batches(texts) for values in _read(source, batch))
    # Nothing is made after a link, so nothing is ever written through one.
    plain = [each for each in outputs if each.kind not in _LINKS]
    with h5py.File(path, "w", track_order=True, locking=False) as file:
        output = outputs[0]
        try:
            for output in plain:
                _create(file, source, output, read)
            for output in plain:
                _attach_scales(file, output)
            links = [(each, _parent(file, each.path)) for each in outputs if each.kind in _LINKS]
            for output, parent in sorted(links, key=lambda link: link[0].kind != "hard"):
                _link(file, parent, output)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            if isinstance(error, FluxlineError):
                raise
            raise DamagedError(
                f"{output.node.path} cannot become {output.path} ({error}); if the tree was "
                f"edited, clear that node's attribute {NOTE}"
            ) from None


def _parent(file: h5py.File, path: str) -> h5py.Group:
    name = h5_name(path.rpartition("/")[0] or "/")
    return file[name] if name in file else file.create_group(name, track_order=True)


def _leaf(output: Output) -> bytes:
    return h5_name(output.path.rpartition("/")[2])


def _create(file: h5py.File, source: Source, output: Output, texts: Iterator[NDArray[Any]]) -> None:
    parent = _parent(file, output.path)
    if output.array:
        values = next(texts) if output.array.form == "text" else None
        made = h5py.Dataset(_create_dataset(parent, source, output, output.array, values))
    elif output.kind == "type":
        decode_type(output.note["type"]).copy().commit(parent.id, _leaf(output))
        made = parent[_leaf(output)]
    else:
        made = parent.create_group(_leaf(output), track_order=True) if _leaf(output) else parent
    _write_attributes(made, output)
    if output.scale_name:
        made.make_scale(output.scale_name)


def _space(array: Array, most: Sequence[int | None] | None = None) -> h5s.SpaceID:
    if array.shape is None:
        return h5s.create(h5s.NULL)
    limits = most and tuple(h5s.UNLIMITED if length is None else length for length in most)
    return h5s.create_simple(array.shape, limits)


def _create_dataset(
    parent: h5py.Group, source: Source, output: Output, array: Array, texts: NDArray[Any] | None
) -> h5d.DatasetID:
    if texts is not None and not array.can_take(texts.ravel().tolist()):
        array = own_array(output.node)
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED)
    if chunks := output.note.get("chunks"):
        creation.set_chunk(tuple(chunks))
    if array.form == "numbers":
        creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        # A chunk's unused end shows when the dataset is made longer.
        creation.set_fill_time(h5d.FILL_TIME_ALLOC if chunks else h5d.FILL_TIME_NEVER)
    space = _space(array, output.note.get("maxshape"))
    dataset = h5d.create(parent.id, _leaf(output), array.type, space, creation)
    if texts is not None:
        array.write(dataset, array.whole, array.from_texts(texts.ravel().tolist()))
    elif array.form in ("flat", "bytes"):
        stream = io.BufferedReader(_Stream(source, output))
        for box in pieces(array.shape or (), array.item_bytes):
            array.write(dataset, box, array.restored(stream, box))
    return dataset


class _Stream(io.RawIOBase):
    """The bytes of a node that holds a vector."""

    def __init__(self, source: Source, output: Output) -> None:
        boxes = pieces(output.node.shape or (), np.dtype(output.node.dtype).itemsize)
        self._pieces = (_read(source, [(output, box)])[0].view(np.uint8) for box in boxes)
        self._rest = np.empty(0, np.uint8)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not len(self._rest):
            self._rest = next(self._pieces, self._rest)
        taken, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(taken)] = taken.data
        return len(taken)


def _write_attributes(made: Any, output: Output) -> None:
    attrs = {name: value for name, value in output.node.attrs.items() if name not in _NOT_COPIED}
    if output.node.error is not None:
        attrs["mds_error"] = str(output.node.error)
    if output.note:
        attrs = {name: value for name, value in attrs.items() if not RESERVED.fullmatch(name)}
    for note in output.note.get("attrs", ()):
        array, values = Array.from_note(note), None
        if array.form == "bytes":
            values = array.restored(io.BytesIO(base64.b64decode(note["bytes"])), array.whole)
        elif array.form != "none" and (values := _as_noted(array, attrs.get(note["name"]))) is None:
            continue
        attrs.pop(note["name"], None)
        attribute = h5a.create(made.id, h5_name(note["name"]), array.type, _space(array))
        if values is not None:
            array.write(attribute, array.whole, values)
    made.attrs.update(attrs)


def _as_noted(array: Array, value: Any) -> NDArray[Any] | None:
    """None if the extended attribute no longer is what the note says."""
    values = np.asarray(value)
    if value is None or not holds(array, values.dtype, values.shape):
        return None
    if array.form != "text":
        return values
    texts = [as_text(text).encode() for text in values.flat]
    return array.from_texts(texts) if array.can_take(texts) else None


def _attach_scales(file: h5py.File, output: Output) -> None:
    for axis, paths in enumerate(output.scales):
        # A scale may have been left out of a partial conversion.
        for path in filter(file.__contains__, map(h5_name, paths)):
            dimension = file[h5_name(output.path)].dims[axis]
            dimension.attach_scale(file[path])
            if not output.note:
                dimension.label = output.node.dims[axis]


def _link(file: h5py.File, parent: h5py.Group, output: Output) -> None:
    target, links = map(h5_name, output.note["link"]), parent.id.links
    if output.kind == "hard":
        links.create_hard(_leaf(output), file.id, *target)
    else:
        create = links.create_soft if output.kind == "soft" else links.create_external
        create(_leaf(output), *target)
