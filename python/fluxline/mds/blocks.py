"""Reads slices of a record's arrays, in few and bounded messages.

The server evaluates all of an array to answer for any of it, unless it is segmented. So an array
is fetched in blocks of whole rows, and the latest are kept. A segment is a block.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import ConflictError, InvalidError
from fluxline.indexing import Pick, as_index
from fluxline.mds import tdi
from fluxline.mds.records import Part
from fluxline.mds.server import Argument, Call, Server

BLOCK_BYTES = 32 << 20
KEPT_BYTES = 128 << 20
_NO_SEGMENT = -1
_OVERHEAD = 512
"""What it costs to keep a block, however small."""


class Blocks:
    """The blocks that were used last, of all the trees that a process has open."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Part, int], NDArray[Any]] = OrderedDict()
        self._bytes = 0

    def get(self, part: Part, number: int) -> NDArray[Any] | None:
        if (block := self._kept.get((part, number))) is not None:
            self._kept.move_to_end((part, number))
        return block

    def keep(self, part: Part, number: int, block: NDArray[Any]) -> None:
        if (part, number) not in self._kept:
            block.flags.writeable = False
            self._kept[part, number] = block
            self._bytes += block.size * part.item_bytes + _OVERHEAD
        while self._bytes > KEPT_BYTES:
            (owner, _), oldest = self._kept.popitem(last=False)
            self._bytes -= oldest.size * owner.item_bytes + _OVERHEAD


kept = Blocks()


def read(server: Server, part: Part, picks: Sequence[Pick]) -> NDArray[Any]:
    """Every combination of the picks, which must be in bounds: the server clips without a word."""
    part.reads += 1
    if not part.shape:
        return next(_blocks(server, part, [0]))[1].copy()
    edges = _edges(part)
    cuts = _positions(picks[0], edges)
    touched = np.flatnonzero(np.diff(cuts)).tolist()
    absent = [number for number in touched if kept.get(part, number) is None]
    needed = int(np.diff(edges)[absent].sum()) * _row_bytes(part)
    wanted = math.prod(map(len, picks)) * part.item_bytes
    # A second read of an array suggests more, which the blocks would then answer.
    is_worth_keeping = needed <= KEPT_BYTES * 3 // 4 and (part.reads > 1 or needed <= 2 * wanted)
    if part.segment_rows is None and not is_worth_keeping:
        return _cut_on_server(server, part, picks)

    values = np.empty([len(pick) for pick in picks], part.dtype)
    for number, block in _blocks(server, part, touched):
        rows = _shifted(picks[0][cuts[number] : cuts[number + 1]], int(edges[number]))
        for axis, pick in enumerate([rows, *picks[1:]]):
            block = block[(slice(None),) * axis + (as_index(pick),)]
        values[cuts[number] : cuts[number + 1]] = block
    return values


def fetch_small(server: Server, parts: Iterable[Part]) -> None:
    """Keeps as many small parts as there is room for, which it fetches together."""
    blocks, room = [], KEPT_BYTES // 2
    for part in dict.fromkeys(parts):
        if 0 < part.nbytes <= min(room, BLOCK_BYTES // 8):
            room -= part.nbytes
            numbers = np.flatnonzero(np.diff(_edges(part))).tolist()
            blocks += [(part, number) for number in numbers if kept.get(part, number) is None]
    # Whatever goes wrong here does so again when that part is read, and is named then.
    with suppress(InvalidError, ConflictError):
        replies = server.ask([_block_call(part, number) for part, number in blocks])
        for (part, number), reply in zip(blocks, replies, strict=True):
            kept.keep(part, number, _checked(part, reply, _block_shape(part, _edges(part), number)))


def _row_bytes(part: Part) -> int:
    return max(1, math.prod(part.shape[1:]) * part.item_bytes)


def _edges(part: Part) -> NDArray[np.int64]:
    """The first row of each block, and the end of the last."""
    if part.segment_rows is not None:
        return np.concatenate([[0], np.cumsum(part.segment_rows)])
    rows = part.shape[0] if part.shape else 1
    return np.append(np.arange(0, rows, max(1, BLOCK_BYTES // _row_bytes(part))), rows)


def _positions(pick: Pick, edges: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many of the picked rows come before each edge."""
    if isinstance(pick, range):
        return np.clip(-((pick.start - edges) // pick.step), 0, len(pick))
    return np.searchsorted(pick, edges)


def _shifted(pick: Pick, origin: int) -> Pick:
    if isinstance(pick, range):
        return range(pick.start - origin, pick.stop - origin, pick.step)
    return pick - origin


def _block_shape(part: Part, edges: NDArray[np.int64], number: int) -> tuple[int, ...]:
    return (int(edges[number + 1] - edges[number]), *part.shape[1:]) if part.shape else ()


def _blocks(server: Server, part: Part, numbers: list[int]) -> Iterator[tuple[int, NDArray[Any]]]:
    """In any order."""
    edges = _edges(part)
    batches: list[list[int]] = []
    room = 0
    for number in numbers:
        if (block := kept.get(part, number)) is not None:
            yield number, block
            continue
        size = math.prod(_block_shape(part, edges, number)) * part.item_bytes
        if size > room or not batches:
            batches.append([])
            room = BLOCK_BYTES
        batches[-1].append(number)
        room -= size
    for batch in batches:
        replies = server.ask([_block_call(part, number) for number in batch])
        for number, reply in zip(batch, replies, strict=True):
            block = _checked(part, reply, _block_shape(part, edges, number))
            kept.keep(part, number, block)
            yield number, block


def _block_call(part: Part, number: int) -> Call:
    if part.segment_rows is not None:
        return Call(tdi.in_tree(tdi.READ), [part.source, number, part.index])
    picks = [range(length) for length in part.shape]
    if picks:
        picks[0] = range(*_edges(part)[number : number + 2].tolist())
    return _box_call(part, picks)


def _box_call(part: Part, picks: Sequence[Pick]) -> Call:
    arguments: list[Argument] = [part.source, _NO_SEGMENT, part.index]
    if tuple(map(len, picks)) == part.shape:
        return Call(tdi.in_tree(tdi.READ), arguments)
    subscripts = []
    for pick in reversed(picks):
        if isinstance(pick, range):
            subscripts.append(tdi.RANGE)
            # A range includes its end.
            arguments += [pick[0], pick[-1], pick.step if len(pick) > 1 else 1]
        else:
            subscripts.append(tdi.INDICES)
            arguments.append(pick.astype(np.int32))
    return Call(tdi.in_tree(tdi.cut(subscripts)), arguments)


def _cut_on_server(server: Server, part: Part, picks: Sequence[Pick]) -> NDArray[Any]:
    shape = tuple(map(len, picks))
    if math.prod(shape) * part.item_bytes <= 2 * BLOCK_BYTES:
        return _checked(part, server.ask([_box_call(part, picks)])[0], shape)
    axis = next(axis for axis, length in enumerate(shape) if length > 1)
    halves = picks[axis][: shape[axis] // 2], picks[axis][shape[axis] // 2 :]
    boxes = [[*picks[:axis], half, *picks[axis + 1 :]] for half in halves]
    return np.concatenate([_cut_on_server(server, part, box) for box in boxes], axis)


def _checked(part: Part, reply: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    if isinstance(reply, np.ndarray) and part.segment_rows is not None:
        # The last segment may have grown, and a segment of one row may have a scalar time.
        reply = np.atleast_1d(reply)[: shape[0]]
    if not isinstance(reply, np.ndarray) or reply.shape != shape:
        got = f"{getattr(reply, 'shape', 'nothing')} values in place of {shape}"
        if part.segment_rows is not None:
            raise InvalidError(f"one of its segments has {got}; have the node repaired")
        raise ConflictError(f"it changed while it was read, and gave {got}; read it again")
    is_text = reply.dtype.kind == "S"
    if is_text != (part.dtype.kind == "O") or not (is_text or np.can_cast(reply.dtype, part.dtype)):
        raise InvalidError(f"some of it is {reply.dtype}, and some {part.dtype}; read it again")
    return part.convert(reply)
