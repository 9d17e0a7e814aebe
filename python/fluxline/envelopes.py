"""Envelopes: the least and greatest number in each bin of a slice, so that no spike is lost."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.indexing import Pick, split
from fluxline.packing import missing_values, without
from fluxline.values import count

Envelope = tuple[NDArray[np.float64], NDArray[np.float64]]

_AT_ONCE = 1 << 22
"""Elements, where they must be read to be binned."""


def envelope(variable: Any, key: Any, bins: int | Sequence[int]) -> Envelope:
    """See `Variable.envelope`."""
    if variable.dtype.kind not in "biufc":
        raise InvalidError(f"{variable.name!r} is {variable.dtype}, which has no envelope")
    stored = hasattr(variable, "_binned")
    picks, rest = split(key, variable._shape_for(key) if stored else variable.shape)
    stays = _remaining_axes(picks, rest)
    wanted = [bins] * sum(stays) if isinstance(bins, int | np.integer) else list(bins)
    if len(wanted) != sum(stays) or not all(count(most, "bins") for most in wanted):
        raise InvalidError(f"bins is 1 or more, for each of the {sum(stays)} axes that remain")
    most = iter(wanted)
    shape = [
        min(len(pick), next(most)) if kept else 1 for pick, kept in zip(picks, stays, strict=True)
    ]
    if 0 in shape:
        low = high = np.empty(shape)
    else:
        low, high = (
            variable._binned(picks, shape) if stored else _by_reading(variable, picks, shape)
        )
    final = [length for length, kept in zip(shape, stays, strict=True) if kept]
    return low.reshape(final), high.reshape(final)


def _remaining_axes(picks: Sequence[Pick], rest: Sequence[Any]) -> list[bool]:
    stays: list[bool] = []
    for item in rest:
        if item is Ellipsis:
            stays += [True] * (len(picks) - len(rest) + 1)
        elif isinstance(item, int):
            stays.append(False)
        elif item.step == 1 if isinstance(item, slice) else _rises(item):
            stays.append(True)
        else:
            raise InvalidError("an envelope's index is integers, and slices or lists that rise")
    return stays + [True] * (len(picks) - len(stays))


def _rises(order: Any) -> bool:
    return np.array_equal(order, range(np.size(order)))


def _pieces(lengths: Sequence[int]) -> Iterator[tuple[range, ...]]:
    """Boxes of positions that cover an array of this shape."""
    if not lengths:
        yield ()
        return
    rows = max(1, _AT_ONCE // math.prod(lengths[1:]))
    for first in range(0, lengths[0], rows):
        for inner in _pieces(lengths[1:]):
            yield (range(first, min(first + rows, lengths[0])), *inner)


def _by_reading(variable: Any, picks: Sequence[Pick], shape: Sequence[int]) -> Envelope:
    low, high = np.full(shape, np.nan), np.full(shape, np.nan)
    missing = missing_values(variable.attrs, variable.dtype)
    for box in _pieces([len(pick) for pick in picks]):
        values = variable.read([p[at.start : at.stop] for p, at in zip(picks, box, strict=True)])
        values = without(abs(values) if values.dtype.kind == "c" else values, missing)
        for extreme, found in ((np.fmin, low), (np.fmax, high)):
            part, place = values, []
            for axis, at in enumerate(box):
                bins = np.arange(at.start, at.stop) * shape[axis] // len(picks[axis])
                part = extreme.reduceat(part, np.flatnonzero(np.diff(bins, prepend=-1)), axis)
                place.append(slice(bins[0], bins[-1] + 1))
            found[tuple(place)] = extreme(found[tuple(place)], part)
    return low, high
