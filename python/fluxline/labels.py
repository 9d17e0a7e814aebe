"""Selecting by label, and joining a signal's chunks into one series."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray

from fluxline.coordinates import as_put, coordinate
from fluxline.errors import InvalidError, NotFoundError
from fluxline.indexing import Pick, as_index, distinct
from fluxline.variables import RunVariable, Variable


class Axis:
    """The part of one axis that a label selects."""

    def __init__(
        self, dim: str, length: int, labels: NDArray[Any] | None, label: Any, method: Any
    ) -> None:
        self.dim = dim
        self.pick: Pick = range(length)
        self.order: Any = slice(None)
        self.labels = labels
        if label is None:
            return
        coords = {} if labels is None else {dim: labels}
        # xarray allows a method neither with a slice nor with text.
        numeric = labels is not None and labels.dtype.kind in "iuf" and not isinstance(label, slice)
        try:
            positions = xarray.DataArray(np.arange(length), coords, (dim,))
            found = positions.sel({dim: label}, method=method if numeric else None).to_numpy()
            self.pick, self.order = (
                _evenly_spaced(found) if isinstance(label, slice) else distinct(found, 0, length)
            )
        except (KeyError, IndexError, TypeError, ValueError):
            span = f"{labels[0]} to {labels[-1]}" if labels is not None and length else None
            known = f"labels run from {span}" if span else f"{length} places have no labels"
            nearest = '; method="nearest" takes the closest' if numeric else ""
            raise NotFoundError(f"{dim}={label!r} is not found: its {known}{nearest}") from None
        self.labels = None if labels is None else labels[as_index(self.pick)]


def _evenly_spaced(found: NDArray[Any]) -> tuple[Pick, slice]:
    """As `distinct`, without sorting what may be millions."""
    if len(found) == 0:
        return range(0), slice(None)
    step = int(found[1] - found[0]) if len(found) > 1 else 1
    low, high = sorted((int(found[0]), int(found[-1])))
    return range(low, high + 1, abs(step)), slice(None, None, 1 if step > 0 else -1)


def select(variable: Variable, wanted: dict[str, Any], method: Any) -> xarray.DataArray:
    dims, siblings = variable.dims, variable.siblings
    stepped = isinstance(variable, RunVariable)
    own_dims = dims[1:] if stepped else dims
    clock = siblings.get("time") if "time" in own_dims else None
    is_series = stepped and isinstance(clock, RunVariable) and clock.ndim == 2
    allowed = {*dims, "time"} if stepped else set(dims)
    if unknown := sorted(set(wanted) - allowed):
        raise InvalidError(f"{variable.name!r} has no {unknown[0]!r}; it has {sorted(allowed)}")

    def own_axis(dim: str, length: int) -> Axis:
        labels = coordinate(variable, dim, length)
        return Axis(dim, length, labels, wanted.get(dim), method)

    coords: dict[str, Any] = {}
    if not isinstance(variable, RunVariable):
        axes = [own_axis(dim, length) for dim, length in zip(dims, variable.shape, strict=True)]
        values = variable.read([axis.pick for axis in axes])
    else:
        run, positions = variable.run, np.flatnonzero(variable.forms.at >= 0)
        by_time = "time" in wanted and "time" not in own_dims
        if by_time and "step" in wanted:
            raise InvalidError("select by step= or by time=, not both")
        key, labels = ("time", run.times) if by_time else ("step", run.steps)
        steps = Axis(key, len(positions), labels[positions], wanted.get(key), method)
        positions = positions[as_index(steps.pick)]
        if is_series:
            assert isinstance(clock, RunVariable)
            shape = variable.shape_at(positions[:1])
            others = {
                dim: own_axis(dim, length)
                for dim, length in zip(own_dims, shape, strict=True)
                if dim != "time"
            }
            axes, values = _series(variable, clock, positions, others, wanted.get("time"), method)
        else:
            steps.dim, steps.labels = "step", run.steps[positions]
            coords["time" if "time" not in own_dims else "step_time"] = "step", run.times[positions]
            shape = variable.shape_at(positions)
            axes = [steps, *(own_axis(dim, n) for dim, n in zip(own_dims, shape, strict=True))]
            values = variable.read([positions, *(axis.pick for axis in axes[1:])])

    for axis in axes:
        if axis.labels is not None:
            source = siblings.get(axis.dim) if axis.dim != "step" else None
            coords[axis.dim] = (axis.dim, axis.labels, source.attrs if source is not None else {})
    picks = {axis.dim: axis.pick for axis in axes}
    for name in variable.coords:
        other = siblings.get(name)
        usable = other is not None and not isinstance(other, RunVariable) and name not in coords
        if usable and other is not None and set(other.dims) <= set(picks):
            placed = [as_put(variable, other, dim, picks[dim]) for dim in other.dims]
            coords[name] = (other.dims, other.read(placed), other.attrs)
    array = xarray.DataArray(values, coords, list(picks), variable.name, variable.attrs)
    return array.isel({axis.dim: axis.order for axis in axes})


def _series(
    signal: RunVariable,
    clock: RunVariable,
    positions: NDArray[np.int64],
    others: dict[str, Axis],
    label: Any,
    method: Any,
) -> tuple[list[Axis], NDArray[Any]]:
    """Reads only the chunks, and the parts of them, that the time label selects."""
    dims = signal.dims[1:]
    along = dims.index("time")
    lengths = chunk_lengths(signal, along)
    positions = positions[lengths[positions] > 0]

    def read_clock(chunks: NDArray[np.int64], only_first: bool) -> NDArray[Any]:
        parts = [np.empty(0, clock.dtype)]
        for length, group in groupby(chunks, lambda position: lengths[position]):
            same = np.fromiter(group, np.int64)
            if clock.shape_at(same) != (length,):
                raise InvalidError(f"{signal.name!r} and 'time' differ in length; read it by step")
            parts.append(clock.read([same, range(1 if only_first else length)]).reshape(-1))
        return np.concatenate(parts)

    starts = read_clock(positions, only_first=True)
    if np.any(np.diff(starts) <= 0):
        raise InvalidError(f"'time' does not rise from step to step; read {signal.name!r} by step")
    if label is not None:
        # One chunk more, as the nearest sample may be its first.
        first, last = np.searchsorted(starts, extent(label), "right")
        positions = positions[max(first - 1, 0) : last + 1]
    times = read_clock(positions, only_first=False)
    axes = [others.get(dim) or Axis(dim, len(times), times, label, method) for dim in dims]
    return axes, read_joined(signal, positions, along, [axis.pick for axis in axes])


def chunk_lengths(signal: RunVariable, along: int) -> NDArray[np.int64]:
    """The length of one of its own axes at each step of the run; 0 where it is absent."""
    forms = signal.forms
    return np.array([*(field.shape[along] for field in forms.fields), 0])[forms.at]


def read_joined(
    signal: RunVariable, positions: NDArray[np.int64], along: int, picks: Sequence[Pick]
) -> NDArray[Any]:
    """Picks from the array that the chunks at `positions` make, when joined on the axis `along`."""
    lengths, picks, pick = chunk_lengths(signal, along), list(picks), picks[along]
    samples = np.arange(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick
    edges = np.concatenate([[0], np.cumsum(lengths[positions])])
    cuts = np.searchsorted(samples, edges)
    wanted = [
        (position, samples[cuts[i] : cuts[i + 1]] - edges[i])
        for i, position in enumerate(positions)
        if cuts[i] < cuts[i + 1]
    ]
    values = np.empty([len(pick) for pick in picks], signal.dtype)
    filled = 0
    for _, group in groupby(wanted, lambda chunk: (lengths[chunk[0]], chunk[1].tobytes())):
        same, (within, *_) = zip(*group, strict=True)
        picks[along] = distinct(within, 0, lengths[same[0]])[0]
        # In batches, so that a whole shot is not held twice.
        batch = max(1, len(same) * (64 << 20) // max(values.nbytes, 1))
        for start in range(0, len(same), batch):
            for chunk in signal.read([np.array(same[start : start + batch]), *picks]):
                values[(slice(None),) * along + (slice(filled, filled + len(within)),)] = chunk
                filled += len(within)
    return values


def extent(label: Any) -> tuple[float, float]:
    """The earliest and the latest time that a label can select."""
    try:
        if not isinstance(label, slice):
            times = np.asarray(label, float)
            return times.min(initial=np.inf), times.max(initial=-np.inf)
        low, high = (label.start, label.stop)[:: -1 if (label.step or 1) < 0 else 1]
        return -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InvalidError(f"time={label!r}: give a number, a list or a slice of them") from None
