"""The time of each sample: from a rate, or from a stored axis that is checked and measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.sources.contents import Variable
from fluxline.sources.windows import ReadAhead, scan

_JITTER = 0.02
"""The part of a step by which uniform times may wander, as they do after printing as text."""

_REMEDY = "Repair it, name another with --time NAME, or replace it with --rate HZ."


class TimeBase(Protocol):
    @property
    def rate(self) -> float | None: ...

    def times(self, start: int, stop: int) -> NDArray[np.float64]: ...


@dataclass(frozen=True)
class UniformTimes:
    first: float
    rate: float

    def times(self, start: int, stop: int) -> NDArray[np.float64]:
        return self.first + np.arange(start, stop, dtype=np.float64) / self.rate


@dataclass(frozen=True, eq=False)
class GatedTimes:
    """Even times within each of several gates, with pauses between them."""

    first_samples: NDArray[np.int64]
    first_times: NDArray[np.float64]
    rate: float

    def times(self, start: int, stop: int) -> NDArray[np.float64]:
        samples = np.arange(start, stop)
        gates = np.searchsorted(self.first_samples, samples, side="right") - 1
        return self.first_times[gates] + (samples - self.first_samples[gates]) / self.rate


class StoredTimes:
    """A file's time axis in seconds, moved to begin at `first` if that is given."""

    def __init__(self, axis: Variable, unit: Fraction, first: float | None) -> None:
        self._reader = ReadAhead([axis], axis.longest_axis)
        self._origin = _first_value(axis)
        self._first = first
        # The CF conventions allow packed times.
        self.tick = unit * Fraction(str(axis.attrs.get("scale_factor", 1)))
        self._offset = float(unit * Fraction(str(axis.attrs.get("add_offset", 0))))
        self.rate: float | None = None

    def times(self, start: int, stop: int) -> NDArray[np.float64]:
        stored = self._reader.read(start, stop).ravel()
        if self._first is None:
            return self._seconds(stored.astype(np.float64)) + self._offset
        return self._seconds(_elapsed(stored, self._origin)) + self._first

    def _seconds(self, ticks: NDArray[np.float64]) -> NDArray[np.float64]:
        # Dividing by 1000 is exact where multiplying by 0.001 is not.
        return ticks * float(self.tick.numerator) / float(self.tick.denominator)


def measure(axis: Variable, name: str, unit: Fraction, first: float | None) -> TimeBase:
    """Check a stored time axis and find its rate, in passes that hold little of it at once.

    The stored times are kept, unless rounding has made uniform ones repeat.
    """
    stored = StoredTimes(axis, unit, first)
    survey = _survey(axis, name)
    if axis.size == 1:
        return stored
    if survey.span == 0:
        raise InvalidError(f"The time axis {name} never advances. {_REMEDY}")
    spread, offset = _deviations(axis, survey.step)
    if spread > _allowed_spread(survey, is_integer=axis.dtype.kind in "iu"):
        return stored
    if survey.repeats and survey.span < 20 * survey.resolution:
        raise InvalidError(f"The time axis {name} is too coarse to give a rate. {_REMEDY}")
    stored.rate = _simplest_rate(axis, survey, spread, float(stored.tick))
    if not survey.repeats:
        return stored
    if first is None:
        first = stored.times(0, 1)[0] + offset * float(stored.tick)
    return UniformTimes(float(first), stored.rate)


@dataclass(frozen=True)
class _Survey:
    """Facts about a time axis, in its own unit."""

    span: float
    step: float
    """The slope of the least-squares line."""
    resolution: float
    """The gap between neighbouring values of the type that it was rounded to."""
    repeats: bool


def _survey(axis: Variable, name: str) -> _Survey:
    origin = last = _first_value(axis)
    count = axis.size
    moment, repeats, fits_float32 = 0.0, 0, True
    for index, stored in _pieces(axis):
        if not (finite := np.isfinite(stored)).all():
            bad = finite.argmin()
            raise InvalidError(
                f"The time axis {name} is {stored[bad]} at sample {index[bad]:.0f}. {_REMEDY}"
            )
        before = np.concatenate([[last], stored[:-1]])
        if (falls := stored < before).any():
            bad = falls.argmax()
            raise InvalidError(
                f"The time axis {name} goes backwards at sample {index[bad]:.0f}, "
                f"from {before[bad]} to {stored[bad]}. {_REMEDY}"
            )
        repeats += int(np.count_nonzero(stored == before))
        with np.errstate(over="ignore"):
            fits_float32 = fits_float32 and np.array_equal(stored.astype(np.float32), stored)
        moment += float(np.sum((index - (count - 1) / 2) * _elapsed(stored, origin)))
        last = stored[-1]

    span = float(last.item() - origin.item())
    largest = max(abs(float(origin)), abs(float(last)), span)
    resolution = 1.0
    if axis.dtype.kind == "f":
        # Doubles are often singles that were widened on the way.
        rounded_to = np.float32 if fits_float32 and axis.dtype.itemsize > 4 else axis.dtype.type
        resolution = float(np.spacing(rounded_to(largest)))
    step = 12 * moment / max(1, count * (count**2 - 1))
    # The first sample was compared with itself.
    return _Survey(span, step, resolution, repeats > 1)


def _allowed_spread(survey: _Survey, is_integer: bool) -> float:
    if not is_integer:
        # t0 + i * dt is rounded up to three times.
        rounding = 3 * survey.resolution
    elif not 0.9 < survey.step < 2:
        rounding = 1.5
    else:
        # With about a tick a sample, rounding would excuse a lost sample.
        rounding = 0
    return max(rounding, _JITTER * survey.step)


def _simplest_rate(axis: Variable, survey: _Survey, spread: float, tick: float) -> float:
    """The rate or period with the fewest digits that fits the times as well as the best line."""
    fitted = 1 / (survey.step * tick)
    # The second term allows for a step that was once a float32.
    allowed = 1.1 * max(spread, survey.resolution) + 1e-7 * survey.span
    candidates = [
        rate
        for digits in range(6)
        for rate in (float(f"{fitted:.{digits}e}"), _reciprocal(f"{1 / fitted:.{digits}e}"))
        if abs(rate / fitted - 1) * survey.span <= allowed + spread
    ]
    for rate in dict.fromkeys(candidates):
        if _deviations(axis, 1 / (rate * tick))[0] <= allowed:
            return rate
    return fitted


def _reciprocal(decimal: str) -> float:
    return float(1 / Fraction(decimal))


def _deviations(axis: Variable, step: float) -> tuple[float, float]:
    """The width and the middle of the band in which the times lie around first + i * step."""
    origin = _first_value(axis)
    low, high = math.inf, -math.inf
    for index, stored in _pieces(axis):
        deviation = _elapsed(stored, origin) - index * step
        low, high = min(low, deviation.min()), max(high, deviation.max())
    return high - low, (high + low) / 2


def _pieces(axis: Variable) -> Iterator[tuple[NDArray[np.float64], NDArray[Any]]]:
    """The sample numbers and their stored times."""
    start = 0
    for piece in scan(axis):
        yield np.arange(start, start + piece.size, dtype=np.float64), piece
        start += piece.size


def _first_value(axis: Variable) -> Any:
    return axis.read(axis.longest_axis, 0, 1).flat[0]


def _elapsed(stored: NDArray[Any], origin: Any) -> NDArray[np.float64]:
    # Nanoseconds since 1970 need all 64 bits, so integers are subtracted as integers.
    exact = np.int64 if stored.dtype.kind in "iu" else np.float64
    elapsed: NDArray[Any] = stored.astype(exact) - origin.astype(exact)
    return elapsed.astype(np.float64, copy=False)
