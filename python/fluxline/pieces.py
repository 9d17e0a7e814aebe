"""Cuts an array that may not fit in memory into boxes that do."""

import itertools
import math
from collections.abc import Iterator, Sequence

Box = tuple[slice, ...]

PIECE_BYTES = 32 << 20


def pieces(shape: Sequence[int], item_bytes: int) -> Iterator[Box]:
    """Boxes whose values, one after another, are the array's in C order."""
    if not shape:
        yield ()
    if not shape or 0 in shape:
        return
    sizes = [math.prod(shape[axis + 1 :]) * item_bytes for axis in range(len(shape))]
    axis = next((axis for axis, size in enumerate(sizes) if size <= PIECE_BYTES), len(shape) - 1)
    step = max(1, PIECE_BYTES // max(sizes[axis], 1))
    inner = [slice(0, length) for length in shape[axis + 1 :]]
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            cut = slice(start, min(start + step, shape[axis]))
            yield (*(slice(index, index + 1) for index in outer), cut, *inner)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(cut.stop - cut.start for cut in box)
