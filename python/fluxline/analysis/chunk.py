"""One chunk of a signal, as diagnostics, scores and users' functions get it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fluxline import _core

STATISTICS = {
    "mean": "mean",
    "std": "standard deviation",
    "min": "least sample",
    "max": "greatest sample",
    "skewness": "skewness",
    "kurtosis": "excess kurtosis",
}
"""In the kernel's order, with their long names."""

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive samples of the channels that the pipeline reads."""

    step: int
    """The step of the results that it goes into."""
    time: float
    """Of its first sample, in seconds."""
    rate: float
    labels: Sequence[str]
    coordinates: Mapping[str, NDArray[Any]]
    """What the source says of each channel, such as `R`."""

    # The values are `gain * stored + shift`. Spectra and statistics need no copy for that.
    stored: NDArray[Any] = field(repr=False)
    gain: Floats = field(repr=False)
    shift: Floats = field(repr=False)

    results: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    """The built-in analyses of this chunk, unless they are averaged over several."""

    @cached_property
    def values(self) -> Floats:
        """Shaped (channels, samples), and read-only. A bad channel is NaN."""
        values = self.values_of(slice(None))
        values.flags.writeable = False
        return values

    def values_of(self, channels: NDArray[Any] | slice) -> Floats:
        values: Floats = self.stored[channels] * self.gain[channels, None]
        values += self.shift[channels, None]
        return values

    @property
    def samples(self) -> int:
        return int(self.stored.shape[1])

    @property
    def times(self) -> Floats:
        return self.time + np.arange(self.samples, dtype=np.float64) / self.rate

    @property
    def bad(self) -> NDArray[np.bool_]:
        """The channels that are marked as bad, or have a sample that is not finite."""
        return ~np.isfinite(self.statistics["mean"])

    @cached_property
    def statistics(self) -> dict[str, Floats]:
        """Each channel's mean, std, min, max, skewness and kurtosis."""
        mean, deviation, low, high, skewness, kurtosis = self._stored_moments
        ends, sign = self.gain * [low, high] + self.shift, np.sign(self.gain)
        return {
            "mean": self.gain * mean + self.shift,
            "std": abs(self.gain) * deviation,
            "min": ends.min(axis=0),
            "max": ends.max(axis=0),
            "skewness": sign * skewness,
            "kurtosis": abs(sign) * kurtosis,
        }

    def rescaled(self, gain: Floats, shift: Floats) -> Self:
        """With `gain * values + shift` as its values."""
        chunk = replace(self, gain=self.gain * gain, shift=self.shift * gain + shift)
        if "_stored_moments" in vars(self):
            vars(chunk)["_stored_moments"] = self._stored_moments
        return chunk

    @cached_property
    def _stored_moments(self) -> Floats:
        return _core.moments(self.stored).reshape(-1, len(STATISTICS)).T
