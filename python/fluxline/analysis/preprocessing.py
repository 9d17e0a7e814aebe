"""Detrending, band-pass, decimation and SVD denoising.

The first three are one symmetric FIR filter, applied to a chunk with margins from its neighbours.
So they shift no phase, and give the samples that filtering the whole record would.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.analysis.chunk import Chunk, Floats
from fluxline.analysis.cutting import Span
from fluxline.analysis.settings import Preprocess
from fluxline.errors import InvalidError

_ATTENUATION_DB = 65
"""Kaiser's estimate of the length may fall a few dB short of this."""
_KEPT_BAND = 0.8
"""The share of the new Nyquist frequency that decimation leaves flat."""
_MOST_TAPS = 1_000_001


class Filter:
    def __init__(self, settings: Preprocess, rate: float) -> None:
        self._factor = settings.decimate
        parts = []
        if settings.detrend:
            parts.append(_detrending(settings.detrend * rate))
        if settings.bandpass:
            parts.append(_bandpass(*settings.bandpass, settings.transition, rate))
        if self._factor > 1:
            nyquist = rate / self._factor / 2
            edge, width = _KEPT_BAND * nyquist, (1 - _KEPT_BAND) * nyquist
            parts.append(_kaiser("decimate", [edge + width / 2], width, True, rate))
        self._taps = np.ones(1)
        for part in parts:
            self._taps = _convolve(self._taps, part, "full")
        self.margin = len(self._taps) // 2
        """The samples that it needs on each side of a chunk."""

    def apply(self, chunk: Chunk, stored: NDArray[Any], span: Span) -> Chunk:
        """`stored` is the chunk's stored values with the span's margins."""
        if not (self.margin and chunk.samples):
            return chunk
        # Measured from its first sample, a constant channel stays exactly constant.
        origin = stored[:, :1].astype(np.float64)
        after = stored.shape[1] - span.before - span.samples
        lacking = (self.margin - span.before, self.margin - after)
        # Past the ends of a record, an odd reflection carries a trend on.
        padded = np.pad(stored - origin, [(0, 0), lacking], "reflect", reflect_type="odd")
        filtered = _convolve(padded, self._taps[None], "valid")
        first, at_zero_hertz = -span.index % self._factor, self._taps.sum()
        return replace(
            chunk,
            time=chunk.time + first / chunk.rate,
            rate=chunk.rate / self._factor,
            stored=filtered[:, first :: self._factor],
            shift=(chunk.shift + chunk.gain * origin[:, 0]) * at_zero_hertz,
        )


def denoised(chunk: Chunk, modes: int) -> Chunk:
    """Keeps the strongest singular modes of the good channels, about their means."""
    varies = chunk.statistics["std"] > 0
    if np.count_nonzero(varies) <= modes:
        return chunk
    values, means = chunk.values_of(slice(None)), chunk.statistics["mean"][varies, None]
    centred = values[varies] - means
    shapes = np.linalg.eigh(centred @ centred.T).eigenvectors[:, -modes:]
    values[varies] = shapes @ (shapes.T @ centred) + means
    return replace(chunk, stored=values, gain=np.ones(len(values)), shift=np.zeros(len(values)))


def _convolve(values: Floats, taps: Floats, mode: str) -> Floats:
    from scipy.signal import fftconvolve  # It takes a second to import.

    return np.asarray(fftconvolve(values, taps, mode, axes=-1))


def _detrending(samples: float) -> Floats:
    """Subtracts a running mean with Hann weights, which removes any straight line."""
    if not 4 <= samples <= _MOST_TAPS:
        raise InvalidError(
            f"preprocess.detrend: That is {samples:,.6g} samples. Give a time in seconds that "
            f"spans 4 to {_MOST_TAPS - 1:,}."
        )
    half = round(samples / 2)
    weights = np.hanning(2 * half + 1)
    taps: Floats = -weights / weights.sum()
    taps[half] += 1
    return taps


def _bandpass(low: float, high: float, transition: float | None, rate: float) -> Floats:
    """Flat from `low` to `high`. It falls to nothing within `transition` outside them."""
    nyquist = rate / 2
    rooms = [room for room in (low, nyquist - high) if room > 0]
    if low >= nyquist or not rooms:
        raise InvalidError(
            f"preprocess.bandpass: It passes all or nothing of 0 to {nyquist:g} Hz, which is what "
            "the signal holds. Give it in Hz."
        )
    width = transition or min(*rooms, min(high, nyquist) - low) / 2
    if width > min(rooms):
        raise InvalidError(f"preprocess.transition: There is room for {min(rooms):g} Hz at most.")
    edges = [low - width / 2] * (low > 0) + [high + width / 2] * (high < nyquist)
    return _kaiser("bandpass", edges, width, low == 0, rate)


def _kaiser(key: str, edges: list[float], width: float, passes_zero: bool, rate: float) -> Floats:
    from scipy.signal import firwin, kaiserord

    taps, beta = kaiserord(_ATTENUATION_DB, max(width / (rate / 2), 1e-12))
    if taps > _MOST_TAPS:
        raise InvalidError(
            f"preprocess.{key}: An edge {width:g} Hz wide needs a filter of over "
            f"{_MOST_TAPS - 1:,} samples. Check that it is in Hz, or make it gentler."
        )
    window = ("kaiser", beta)
    return np.asarray(firwin(taps | 1, edges, window=window, pass_zero=passes_zero, fs=rate))
