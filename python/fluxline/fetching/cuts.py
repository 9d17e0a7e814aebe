"""A slice of one variable, chosen by index or by label, as boxes that can be read one by one."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fluxline.coordinates import coordinate
from fluxline.errors import InvalidError
from fluxline.pieces import PIECE_BYTES, Box, pieces
from fluxline.trees.objects import Dataset
from fluxline.trees.plain import parse_slice
from fluxline.trees.source import is_bare_dimension
from fluxline.trees.tidying import plain_attrs
from fluxline.variables import RunVariable, Variable

_VARYING_BYTES = 128
"""A guess at what a value of varying length takes in memory."""


class Coordinate(NamedTuple):
    axis: int
    values: NDArray[Any]
    attrs: dict[str, Any]


@dataclass
class Cut:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    boxes: list[Box]
    read: Callable[[Box], NDArray[Any]]
    attrs: dict[str, Any]
    dims: list[str]
    coords: dict[str, Coordinate] = field(default_factory=dict)


def by_index(variable: Variable | Dataset, text: str) -> Cut:
    """`text` is what stands between NumPy's brackets: integers, slices and `...`."""
    if variable.shape is None or None in variable.shape:
        remedy = "give --step" if variable.shape else "there is nothing to fetch"
        raise InvalidError(f"{variable.name} has no one shape; {remedy}")
    picks = _picks(text, variable.shape)
    kept = {axis: pick for axis, pick in enumerate(picks) if isinstance(pick, range)}

    def read(box: Box) -> NDArray[Any]:
        cuts = dict(zip(kept, box, strict=False))
        key = [
            _slice(kept[axis][cuts[axis]]) if axis in cuts else p for axis, p in enumerate(picks)
        ]
        return np.asarray(variable[tuple(key)], None if variable.dtype.subdtype else variable.dtype)

    shape, dtype = tuple(map(len, kept.values())), variable.dtype
    attrs = plain_attrs(variable.node) if isinstance(variable, Dataset) else variable.attrs
    dims = [str(variable.dims[axis]) for axis in kept]
    boxes = list(pieces(shape, dtype.itemsize + _VARYING_BYTES * dtype.hasobject))
    cut = Cut(shape, dtype, boxes, read, attrs, dims)
    for position, (axis, pick) in enumerate(kept.items()):
        for name, values, attrs in _labels(variable, axis):
            if values.shape == (variable.shape[axis],):
                cut.coords[name] = Coordinate(position, np.asarray(values[_slice(pick)]), attrs)
    return cut


def _labels(variable: Variable | Dataset, axis: int) -> list[tuple[str, Any, dict[str, Any]]]:
    dim = str(variable.dims[axis])
    if isinstance(variable, Dataset):
        scales = [s for s in variable.dims[axis].values() if not is_bare_dimension(s.node.attrs)]
        return [(dim, scale, plain_attrs(scale.node)) for scale in scales[:1]]
    if isinstance(variable, RunVariable) and axis == 0:
        return [
            ("step", variable.run.steps, {}),
            ("time" if "time" not in variable.dims else "step_time", variable.run.times, {}),
        ]
    labels = None if dim == variable.name else coordinate(variable, dim, variable.shape[axis])
    return [] if labels is None else [(dim, labels, variable.siblings[dim].attrs)]


def _slice(pick: range) -> slice:
    return slice(pick.start, None if pick.stop < 0 else pick.stop, pick.step) if pick else slice(0)


def _picks(text: str, shape: tuple[int, ...]) -> list[int | range]:
    items = list(parse_slice(text))
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + (... in items))
    if len(items) != len(shape):
        raise InvalidError(f"--index {text!r} has too many axes for the shape {shape}")
    try:
        return [range(length)[item] for item, length in zip(items, shape, strict=True)]
    except IndexError:
        raise InvalidError(f"--index {text!r} is beyond the shape {shape}") from None
    except (TypeError, ValueError):
        raise InvalidError(
            f"--index takes integers, slices and ..., as in '-1,:,0:100:2', not {text!r}"
        ) from None


def by_label(variable: Variable | Dataset, texts: Sequence[str]) -> Cut:
    """Each text is DIM=LABEL, DIM=A,B,C or DIM=FROM:TO. A range of times is read in pieces."""
    wanted = dict(map(_selector, texts))
    times = _times(variable, wanted.get("time"))
    if times is None or len(times) == 0:
        array = variable.sel(wanted)
        boxes = list(pieces(array.shape, array.dtype.itemsize))
        labels = array.attrs, [*map(str, array.dims)], _coords(array)
        return Cut(array.shape, array.dtype, boxes, array.values.__getitem__, *labels)

    def between(start: int, stop: int) -> Any:
        return variable.sel(wanted | {"time": slice(times[start], times[stop - 1])})

    first = between(0, 1)
    axis = first.get_axis_num("time" if "time" in first.dims else "step")
    shape = (*first.shape[:axis], len(times), *first.shape[axis + 1 :])
    length = max(1, PIECE_BYTES * len(times) // max(1, math.prod(shape) * first.dtype.itemsize))
    # Equal times cannot be told apart, so no box ends among them.
    edges = [*np.unique(np.searchsorted(times, times[::length])).tolist(), len(times)]
    whole = [slice(0, size) for size in shape]
    boxes = [
        (*whole[:axis], slice(*edges[i : i + 2]), *whole[axis + 1 :]) for i in range(len(edges) - 1)
    ]
    coords = {name: each for name, each in _coords(first).items() if each.axis != axis}
    if isinstance(variable, RunVariable) and first.dims[axis] == "step":
        steps = np.isin(variable.run.times, times) & np.isin(variable.run.steps, variable.steps)
        coords["step"] = Coordinate(axis, variable.run.steps[steps], {})
    coords["time"] = Coordinate(axis, times, dict(first["time"].attrs))

    def read(box: Box) -> NDArray[Any]:
        return np.asarray(between(box[axis].start, box[axis].stop))

    return Cut(shape, first.dtype, boxes, read, first.attrs, [*map(str, first.dims)], coords)


def _selector(text: str) -> tuple[str, Any]:
    dim, mark, label = (part.strip() for part in text.partition("="))
    if not (dim and mark and label) or label.count(":") > 1:
        raise InvalidError(f"--sel takes DIM=LABEL, DIM=A,B,C or DIM=FROM:TO, not {text!r}")
    labels = [_label(part.strip()) for part in re.split("[:,]", label)]
    return dim, slice(*labels) if ":" in label else labels if "," in label else labels[0]


def _label(text: str) -> int | float | str | None:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip("'\"") or None


def _times(variable: Variable | Dataset, span: Any) -> NDArray[Any] | None:
    """The times in a range, if they rise and can be had without the values."""
    times = None
    if not isinstance(span, slice):
        return None
    if isinstance(variable, Dataset):
        scales = [dim.values() for dim in variable.dims if dim == "time"]
        if scales and scales[0] and "time" in scales[0][0].dims:
            clock = np.asarray(scales[0][0][...])
            times = clock[_within(clock, span)]
    elif "time" in variable.dims:
        if "time" in variable.siblings:
            times = variable.siblings["time"].sel(time=span).values
    elif isinstance(variable, RunVariable):
        clock = variable.run.times[np.isin(variable.run.steps, variable.steps)]
        times = clock[_within(clock, span)]
    return times if times is not None and times.ndim == 1 and np.all(np.diff(times) >= 0) else None


def _within(clock: NDArray[Any], span: slice) -> NDArray[np.bool_]:
    if isinstance(span.start, str) or isinstance(span.stop, str):
        raise InvalidError(f"--sel time takes numbers, not {span.start}:{span.stop}")
    low = -math.inf if span.start is None else span.start
    return np.asarray((clock >= low) & (clock <= (math.inf if span.stop is None else span.stop)))


def _coords(array: Any) -> dict[str, Coordinate]:
    return {
        str(name): Coordinate(array.get_axis_num(each.dims[0]), each.values, dict(each.attrs))
        for name, each in array.coords.items()
        if each.ndim == 1
    }
