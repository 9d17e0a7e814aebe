"""Finds the signal in a run's steps, and tells what each holds of it and at what times."""

import math
import shlex
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.analysis.cutting import Encoding, Part
from fluxline.errors import InvalidError
from fluxline.packing import missing_values, number, packing
from fluxline.reader import Step
from fluxline.sources import contents
from fluxline.sources.layout import SAMPLE_RATE, TOTAL_SAMPLES
from fluxline.sources.names import indented
from fluxline.sources.timebase import measure
from fluxline.sources.units import seconds_or_default, seconds_per
from fluxline.variables import Variable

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
        name: (_named_time_axis(array.dims) is not None, len(array.shape) > 1)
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


@lru_cache(maxsize=64)
def _named_time_axis(dims: tuple[str, ...]) -> int | None:
    folded = [dim.casefold() for dim in dims]
    return next((folded.index(dim) for dim in _TIME_NAMES if dim in folded), None)


def _split(array: Variable) -> tuple[tuple[int, ...], int]:
    """The shape of the channels, and the axis of time."""
    shape, axis = array.shape, _named_time_axis(array.dims)
    axis = len(shape) - 1 if axis is None else axis
    return shape[:axis] + shape[axis + 1 :], axis


def _clock(step: Step, array: Variable, axis: int) -> Variable | None:
    """The variable with the time of each sample."""
    called_time = [name for name in step if name.casefold() in _TIME_NAMES]
    for name in (*called_time, array.dims[axis], *array.coords):
        if name in step and (times := step[name]).dtype.kind in "iuf":
            is_time = name in called_time or seconds_per(times.units or "") is not None
            if is_time and times.shape == (array.shape[axis],):
                return times
    return None


def _seconds(clock: Variable) -> Fraction | None:
    """In one unit of the stored times, which may be packed."""
    scale = Fraction(str(packing(clock.attrs)[0]))
    seconds = seconds_or_default(clock.units, is_float=clock.dtype.kind == "f" or scale != 1)
    return seconds and seconds * scale


def _keeps_to(times: NDArray[Any], samples_per_unit: float) -> bool:
    """Whether the times are plainly even at that rate, which is quicker to tell than their rate."""
    lateness = (times - times[0]) * samples_per_unit - np.arange(len(times))
    return bool(np.ptp(lateness) <= _RATE_TOLERANCE)


class SourceSignal:
    """One signal of one launch, as the first step that has it describes it."""

    def __init__(self, step: Step, name: str, rate: float | None) -> None:
        array = step[name]
        if not array.shape or array.dtype.kind not in "biuf" or 0 in _split(array)[0]:
            raise InvalidError(
                f"Cannot analyse {describe(step, name)}: it takes an array of real numbers. "
                "Name another with --signal."
            )
        self.name = name
        self.units: str | None = array.units
        self._given_rate = rate
        self.shape, axis = _split(array)
        self._dims = [dim for at, dim in enumerate(array.dims) if at != axis]
        self.labels = self._labels(step)
        """Of each channel, in C order where they lie on several axes."""
        self.coordinates = {
            name: (self._per_channel(step, name), step[name].units)
            for name in array.coords
            if self._describes_channels(step, name) and step[name].static
        }
        """The values for each channel, and their units."""
        self.packing = packing(array.attrs)
        """A stored value times the first of these, plus the second, is in `units`."""
        self._rate: float | None = None

    def samples(self, step: Step) -> int:
        array = step[self.name]
        return int(array.shape[self._axis(step, array)])

    def _axis(self, step: Step, array: Variable) -> int:
        shape, axis = _split(array)
        if shape != self.shape or axis < 0:
            raise InvalidError(
                f"Step {step.number} has {describe(step, self.name)}, but earlier steps have "
                f"channels shaped {self.shape}. Keep them the same within a launch."
            )
        return axis

    def part(self, step: Step, checks_rate_from: float = math.inf) -> Part:
        """What the step holds. If that is so many samples, its rate must be the launch's.

        It reads the step's times once at most, so that a far hub's can be fetched ahead.
        """
        array = step[self.name]
        axis, attrs = self._axis(step, array), array.attrs
        samples, stored = array.shape[axis], None
        # `send` gives each step the time of its first sample, which saves a read.
        clock = None if TOTAL_SAMPLES in attrs else _clock(step, array, axis)
        if samples >= checks_rate_from:
            if clock is not None and not (self._given_rate or SAMPLE_RATE in attrs):
                stored = clock[...]
            self.rate(step, stored)
        time = step.time
        if clock is not None and samples and (seconds := _seconds(clock)) is not None:
            scale, offset = packing(clock.attrs)
            first = float((clock if stored is None else stored)[0])
            time = (first + offset / scale) * float(seconds)
        missing = missing_values(attrs, array.dtype)
        return Part(step.number, samples, time, Encoding(axis, samples, packing(attrs), missing))

    def rate(self, step: Step, times: NDArray[Any] | None = None) -> float:
        """Samples a second, which must hold for the whole launch. `times` are the step's."""
        rate = self._given_rate or self._stated_rate(step) or self._measured_rate(step, times)
        self._rate = self._rate or rate
        if not math.isclose(rate, self._rate, rel_tol=_RATE_TOLERANCE):
            raise InvalidError(
                f"The rate of {self.name} changes from {self._rate:g} to {rate:g} Hz at step "
                f"{step.number}. Send each part as its own run, or impose one with --rate HZ."
            )
        return self._rate

    def _stated_rate(self, step: Step) -> float | None:
        if SAMPLE_RATE not in (attrs := step[self.name].attrs):
            return None
        stated = number(attrs, SAMPLE_RATE)
        if stated is None or stated <= 0:
            raise InvalidError(
                f"The {SAMPLE_RATE} of {self.name} is {attrs[SAMPLE_RATE]!r}, not a positive "
                "number of Hz. Give --rate HZ."
            )
        return float(stated)

    def _measured_rate(self, step: Step, times: NDArray[Any] | None) -> float:
        array = step[self.name]
        if (clock := _clock(step, array, self._axis(step, array))) is None:
            raise InvalidError(
                f"{self.name} has no {SAMPLE_RATE} attribute, and step {step.number} has no "
                "variable named time with the time of each sample. Give --rate HZ."
            )
        if (seconds := _seconds(clock)) is None:
            raise InvalidError(
                f"The times in {clock.name} have no known unit ({clock.units!r}). Give --rate HZ."
            )
        times, rate = clock[...] if times is None else times, None
        if self._rate and _keeps_to(times, self._rate * float(seconds)):
            return self._rate
        with suppress(InvalidError):  # Its remedies are those of `send`.
            rate = measure(contents.Variable((clock.name,), times), clock.name, seconds, None).rate
        if rate is None:
            raise InvalidError(
                f"The times of {self.name} are not evenly spaced in step {step.number}, and "
                "spectra need that. Resample it, or give --rate HZ to treat them as even."
            )
        return rate

    def _describes_channels(self, step: Step, name: str) -> bool:
        if name not in step:
            return False
        lengths = dict(zip(self._dims, self.shape, strict=True))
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
        return np.broadcast_to(ordered, self.shape).ravel()

    def _labels(self, step: Step) -> list[str]:
        axes: list[Any] = [range(length) for length in self.shape]
        for axis, dim in enumerate(self._dims):
            if self._describes_channels(step, dim):
                axes[axis] = step[dim][...]
        return ["/".join(map(contents.to_text, parts)) or self.name for parts in product(*axes)]
