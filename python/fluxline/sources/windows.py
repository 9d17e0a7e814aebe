"""Reads variables from disk in few large pieces, however their samples are asked for."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.sources.contents import Variable

_SCAN_SIZE = 1 << 16
"""How many values a pass over a whole variable works on at once."""

_WINDOW_BYTES = 16 << 20
"""Large enough to hide the cost of a call; small enough for malloc to reuse its pages."""

_MAX_WINDOW_BYTES = 256 << 20
"""Compressed chunks that need a larger window than this are decoded more than once."""


class ReadAhead:
    """Reads variables of one shape along an axis, as (variables, other axes..., samples).

    A window ends where the file's compressed chunks do, so that each is decoded once.
    """

    def __init__(self, variables: Sequence[Variable], axis: int) -> None:
        self._variables, self._axis = variables, axis
        first = variables[0]
        self.samples = first.shape[axis]
        self._shape = (len(variables), *first.shape[:axis], *first.shape[axis + 1 :])
        self._sample_bytes = max(1, math.prod(self._shape) * first.dtype.itemsize)
        blocks = [each.block_shape[axis] for each in variables if each.block_shape]
        self._block = max(blocks, default=None)
        self._window = self._empty(0)
        self._window_start = 0

    def read(self, start: int, stop: int) -> NDArray[Any]:
        if self._block is None or start == stop:
            return self._fetch(start, stop)
        window_stop = self._window_start + self._window.shape[-1]
        if not self._window_start <= start < window_stop:
            self._move_window(start, stop, self._block)
        elif stop > window_stop:
            head = self._window[..., start - self._window_start :].copy(order="K")
            self._move_window(window_stop, stop, self._block)
            return np.concatenate([head, self._window[..., : stop - window_stop]], axis=-1)
        return self._window[..., start - self._window_start : stop - self._window_start]

    def _move_window(self, start: int, needed_stop: int, block: int) -> None:
        needed = needed_stop - start
        # A whole number of such reads, so that the next ones are views.
        stop = start + needed * max(1, _WINDOW_BYTES // (needed * self._sample_bytes))
        stop = min(-(-stop // block) * block, start + _MAX_WINDOW_BYTES // self._sample_bytes)
        self._window = self._empty(0)  # Frees the old window before the new one is made.
        self._window = self._fetch(start, min(max(stop, needed_stop), self.samples))
        self._window.flags.writeable = False
        self._window_start = start

    def _fetch(self, start: int, stop: int) -> NDArray[Any]:
        if len(self._variables) == 1:
            return self._variables[0].read(self._axis, start, stop)[np.newaxis]
        stacked = self._empty(stop - start)
        for index, variable in enumerate(self._variables):
            stacked[index] = variable.read(self._axis, start, stop)
        return stacked

    def _empty(self, samples: int) -> NDArray[Any]:
        return np.empty((*self._shape, samples), self._variables[0].dtype)


def scan(variable: Variable) -> Iterator[NDArray[Any]]:
    """All values, in flat pieces along the longest axis."""
    reader = ReadAhead([variable], variable.longest_axis)
    length = max(1, _SCAN_SIZE * reader.samples // variable.size)
    for start in range(0, reader.samples, length):
        yield reader.read(start, min(start + length, reader.samples)).ravel()


def same_values(ours: Variable, theirs: Variable) -> bool:
    if ours.identity == theirs.identity:
        return True
    if ours.shape != theirs.shape:
        return False
    # The last value tells most arrays apart for the price of one read.
    corner = tuple(slice(length - 1, length) for length in ours.shape)
    pairs = chain(
        [(ours.values[corner], theirs.values[corner])], zip(scan(ours), scan(theirs), strict=True)
    )
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
