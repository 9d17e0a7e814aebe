"""NumPy's indices as selections that the core can read."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pick = range | NDArray[np.int64]
"""Increasing indices along one axis."""


def split(key: Any, shape: tuple[int, ...]) -> tuple[list[Pick], tuple[Any, ...]]:
    """Returns what to read along each axis, and the index that turns that block into `a[key]`.

    Leaving the second half to NumPy keeps every one of its rules.
    """
    if simple := split_simple(key, shape):
        return simple
    items = [_normalise(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    picks: list[Pick] = []
    rest: list[Any] = []
    for item in items:
        axis, used = len(picks), _axes_used(item)
        if item is Ellipsis:
            picks.extend(map(range, shape[axis : axis + spare]))
        if used == 0:
            rest.append(item)
        elif isinstance(item, slice):
            indices = range(shape[axis])[item]
            direction = 1 if indices.step > 0 else -1
            picks.append(indices[::direction])
            rest.append(slice(None, None, direction))
        elif isinstance(item, int):
            _check_bounds(item, item, axis, shape[axis])
            picks.append(range(item % shape[axis], item % shape[axis] + 1))
            rest.append(0)
        else:
            if item.dtype == bool and item.shape != shape[axis : axis + used]:
                raise IndexError(f"a mask of shape {item.shape} does not fit shape {shape}")
            for indices in item.nonzero() if item.dtype == bool else [item]:
                pick, inverse = distinct(indices, len(picks), shape[len(picks)])
                picks.append(pick)
                rest.append(inverse)
    picks.extend(map(range, shape[len(picks) :]))
    return picks, tuple(rest)


def split_simple(key: Any, shape: tuple[int, ...]) -> tuple[list[Pick], tuple[Any, ...]] | None:
    """As `split`, but quickly, and only for integers within bounds and slices that rise."""
    items = key if isinstance(key, tuple) else (key,)
    if len(items) > len(shape):
        return None
    picks: list[Pick] = []
    rest: list[Any] = []
    for item, length in zip(items, shape, strict=False):
        if type(item) is int and -length <= item < length:
            picks.append(range(item % length, item % length + 1))
            rest.append(0)
        elif type(item) is slice and (indices := range(length)[item]).step > 0:
            picks.append(indices)
            rest.append(slice(None, None, 1))
        else:
            return None
    picks.extend(map(range, shape[len(picks) :]))
    return picks, tuple(rest)


def distinct(indices: NDArray[Any], axis: int, length: int) -> tuple[Pick, NDArray[np.intp]]:
    """The indices in order and once each, and where each of the given ones is among them."""
    if indices.size:
        _check_bounds(int(indices.min()), int(indices.max()), axis, length)
    pick, inverse = np.unique(indices.astype(np.int64) % max(length, 1), return_inverse=True)
    if len(pick) and pick[-1] - pick[0] + 1 == len(pick):
        return range(pick[0], pick[-1] + 1), inverse.reshape(indices.shape)
    return pick, inverse.reshape(indices.shape)


def as_index(pick: Pick) -> slice | NDArray[np.int64]:
    if not isinstance(pick, range):
        return pick
    return slice(pick.start, pick.stop, pick.step) if pick else slice(0)


def _check_bounds(lowest: int, highest: int, axis: int, length: int) -> None:
    if lowest < -length or highest >= length:
        index = lowest if lowest < -length else highest
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _normalise(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    array = np.asarray(item)
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError("an index is made of integers, slices, ... and masks; sel() takes labels")
    return array


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype == bool else 1
