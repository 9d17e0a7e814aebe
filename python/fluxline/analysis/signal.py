"""Finds the signal in a run's steps, and reads each chunk as (channels, samples)."""

import math
import numbers
import shlex
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.reader import Step
from fluxline.sources.contents import Variable, to_text
from fluxline.sources.layout import SAMPLE_RATE, TOTAL_SAMPLES
from fluxline.sources.names import indented
from fluxline.sources.timebase import measure
from fluxline.sources.units import seconds_or_default, seconds_per
from fluxline.spectral import kernel_ready

_TIME_NAMES = ("time", "t", "times", "sample", "samples")
_RATE_TOLERANCE = 1e-3
"""Rounded times give slightly different rates from chunk to chunk."""


def find_signal(step: Step, name: str | None) -> str | None:
    """The signal to analyse, or None if this step has none."""
    if name is not None:
        if name in step and step[name].static:
            raise InvalidError(f"--signal {name} is static. Name one that each step puts.")
        return name if name in step else None
    coordinates = {each for array in step.values() for each in (*array.coords, *array.dims)}
    ranks = {
        name: (_named_time_axis(step, name) is not None, len(array.shape) > 1)
        for name, array in step.items()
        if array.shape
        and array.dtype.kind in "biufc"
        and not (array.static or name in coordinates or name.casefold() in _TIME_NAMES)
    }
    timed = [name for name, rank in ranks.items() if rank[0]]
    found = timed or [name for name, rank in ranks.items() if rank[1]] or list(ranks)
    if len(found) > 1:
        options = indented([f"--signal {describe(step, name)}" for name in found])
        raise InvalidError(f"The run has {len(found)} signals. Choose with one of:\n{options}")
    return found[0] if found else None


def describe(step: Step, name: str) -> str:
    array = step[name]
    return f"{shlex.quote(name)}  {array.shape} {array.dtype.name}"


def _named_time_axis(step: Step, name: str) -> int | None:
    dims = [dim.casefold() for dim in step[name].dims]
    return next((dims.index(dim) for dim in _TIME_NAMES if dim in dims), None)


def _packing(attrs: Mapping[str, Any]) -> tuple[float, float]:
    """Files that follow the CF conventions are sent packed."""
    scale, offset = attrs.get("scale_factor"), attrs.get("add_offset")
    return (
        float(scale) if isinstance(scale, numbers.Real) and scale else 1.0,
        float(offset) if isinstance(offset, numbers.Real) else 0.0,
    )


class SourceSignal:
    """One signal of one launch, as the first step that has it describes it."""

    def __init__(self, step: Step, name: str, rate: float | None) -> None:
        array = step[name]
        if not array.shape or array.dtype.kind not in "biuf" or 0 in self._split(step, name)[0]:
            raise InvalidError(
                f"Cannot analyse {describe(step, name)}: it takes an array of real numbers. "
                "Name another with --signal."
            )
        self.name = name
        self.units: str | None = array.units
        self._given_rate = rate
        self._shape, axis = self._split(step, name)
        self._dims = [dim for at, dim in enumerate(array.dims) if at != axis]
        self.labels = self._labels(step)
        """Of each channel, in C order where they lie on several axes."""
        self.coordinates = {
            name: (self._per_channel(step, name), step[name].units)
            for name in array.coords
            if self._describes_channels(step, name) and step[name].static
        }
        """The values for each channel, and their units."""
        self.packing = _packing(array.attrs)
        """A stored value times the first of these, plus the second, is in `units`."""
        self._rate: float | None = None

    @staticmethod
    def _split(step: Step, name: str) -> tuple[tuple[int, ...], int]:
        """The shape of the channels, and the axis of time."""
        shape = step[name].shape
        axis = _named_time_axis(step, name)
        axis = len(shape) - 1 if axis is None else axis
        return shape[:axis] + shape[axis + 1 :], axis

    def samples(self, step: Step) -> int:
        shape, axis = self._split(step, self.name)
        if shape != self._shape or axis < 0:
            raise InvalidError(
                f"Step {step.number} has {describe(step, self.name)}, but earlier steps have "
                f"channels shaped {self._shape}. Keep them the same within a launch."
            )
        return int(step[self.name].shape[axis])

    def read(self, step: Step, channels: NDArray[np.intp], start: int, stop: int) -> NDArray[Any]:
        """Samples start:stop of some channels, in rising order, with this signal's `packing`."""
        array, axis = step[self.name], self._split(step, self.name)[1]
        is_subset = len(channels) < len(self.labels)
        key: list[Any] = [slice(None)] * len(self._shape)
        if is_subset and len(key) == 1:
            key, is_subset = [channels], False
        key.insert(axis, slice(start, stop))
        values: NDArray[Any] = np.moveaxis(array[tuple(key)], axis, -1).reshape(-1, stop - start)
        values = values[channels] if is_subset else values
        attrs = array.attrs
        for name in ("_FillValue", "missing_value"):
            if isinstance(fill := attrs.get(name), numbers.Real):
                is_missing = values == fill
                values = np.where(is_missing, np.nan, values) if is_missing.any() else values
        if (packing := _packing(attrs)) != self.packing:
            unpacked = values.astype(np.float64) * packing[0] + packing[1]
            values = (unpacked - self.packing[1]) / self.packing[0]
        return kernel_ready(values)

    def rate(self, step: Step) -> float:
        """Samples a second, which must hold for the whole launch."""
        rate = self._given_rate or self._stated_rate(step) or self._measured_rate(step)
        self._rate = self._rate or rate
        if not math.isclose(rate, self._rate, rel_tol=_RATE_TOLERANCE):
            raise InvalidError(
                f"The rate of {self.name} changes from {self._rate:g} to {rate:g} Hz at step "
                f"{step.number}. Send each part as its own run, or impose one with --rate HZ."
            )
        return self._rate

    def start_time(self, step: Step) -> float:
        """Of the step's first sample. `send` makes that the step's own, which saves a read."""
        name = None if TOTAL_SAMPLES in step[self.name].attrs else self._time_variable(step)
        if name is None or not step[name].shape[0]:
            return step.time
        seconds = seconds_or_default(step[name].units, is_float=step[name].dtype.kind == "f")
        return step.time if seconds is None else float(step[name][0]) * float(seconds)

    def _stated_rate(self, step: Step) -> float | None:
        stated = step[self.name].attrs.get(SAMPLE_RATE)
        if stated is None:
            return None
        if not (isinstance(stated, numbers.Real) and 0 < float(stated) < math.inf):
            raise InvalidError(
                f"The {SAMPLE_RATE} of {self.name} is {stated!r}, not a positive number of Hz. "
                "Give --rate HZ."
            )
        return float(stated)

    def _measured_rate(self, step: Step) -> float:
        if (name := self._time_variable(step)) is None:
            raise InvalidError(
                f"{self.name} has no {SAMPLE_RATE} attribute, and step {step.number} has no "
                "variable named time with the time of each sample. Give --rate HZ."
            )
        times = step[name]
        seconds = seconds_or_default(times.units, is_float=times.dtype.kind == "f")
        if seconds is None:
            raise InvalidError(
                f"The times in {name} have no known unit ({times.units!r}). Give --rate HZ."
            )
        rate = None
        with suppress(InvalidError):  # Its remedies are those of `send`.
            rate = measure(Variable((name,), times[...]), name, seconds, None).rate
        if rate is None:
            raise InvalidError(
                f"The times of {self.name} are not evenly spaced in step {step.number}, and "
                "spectra need that. Resample it, or give --rate HZ to treat them as even."
            )
        return rate

    def _time_variable(self, step: Step) -> str | None:
        array = step[self.name]
        axis = self._split(step, self.name)[1]
        called_time = [name for name in step if name.casefold() in _TIME_NAMES]
        for name in (*called_time, array.dims[axis], *array.coords):
            if name not in step or step[name].dtype.kind not in "iuf":
                continue
            times = step[name]
            is_time = name in called_time or seconds_per(times.units or "") is not None
            if is_time and times.shape == (array.shape[axis],):
                return name
        return None

    def _describes_channels(self, step: Step, name: str) -> bool:
        if name not in step:
            return False
        lengths = dict(zip(self._dims, self._shape, strict=True))
        dims = self._dims_of(step, name)
        # A static variable may be left from an earlier launch with other channels.
        return bool(dims) and step[name].shape == tuple(lengths.get(dim) for dim in dims)

    def _dims_of(self, step: Step, name: str) -> tuple[str, ...]:
        """Labels named like a dimension need not say that they lie along it."""
        return (name,) if name in self._dims else step[name].dims

    def _per_channel(self, step: Step, name: str) -> NDArray[Any]:
        dims = self._dims_of(step, name)
        others = [dim for dim in self._dims if dim not in dims]
        values = step[name][...].reshape(*step[name].shape, *[1] * len(others))
        ordered = values.transpose([[*dims, *others].index(dim) for dim in self._dims])
        return np.broadcast_to(ordered, self._shape).ravel()

    def _labels(self, step: Step) -> list[str]:
        axes: list[Any] = [range(length) for length in self._shape]
        for axis, dim in enumerate(self._dims):
            if self._describes_channels(step, dim):
                axes[axis] = step[dim][...]
        return ["/".join(map(to_text, parts)) or self.name for parts in product(*axes)]
