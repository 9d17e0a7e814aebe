"""Finds a rotating mode in the stored spectra of one channel against all the others."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fluxline.reader import Run

_HIGHEST_NUMBER = 40
"""Rows of channels alias a number much above this."""
_NUMBER_STEP = 0.01
_CLEAR_SHARE = 0.25
"""A channel sees the mode clearly if it has this much of the largest amplitude."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A mode's measures, in SI units, and the evidence for them."""

    frequency: float
    number: float
    """Poloidal; positive for rotation towards greater theta."""
    radius: float

    times: NDArray[np.float64]
    frequencies: NDArray[np.float64]
    spectrogram: NDArray[np.float64]
    """The cross-power of the clear channels with the reference, by time and frequency."""
    coherence: NDArray[np.float64]
    """Their mean coherence with the reference in the last chunk, by frequency."""

    reference: int
    positions: dict[str, NDArray[np.float64]]
    """R, Z, r and theta of each channel."""
    amplitudes: NDArray[np.complex128]
    """Each channel's cross-spectrum with the reference at the mode's frequency."""
    is_clear: NDArray[np.bool_]

    @property
    def wavelength(self) -> float:
        return 2 * math.pi * self.radius / abs(self.number)


def find_mode(run: Run) -> Mode:
    """The strongest mode in results whose pairs are a reference with every channel, in order.

    The source must have had the coordinates R, Z, r (minor radius) and theta (poloidal angle).
    """
    reference = int(run["pairs"][0, 0])
    positions = {name: run[f"channel_{name}"][...] for name in ("R", "Z", "r", "theta")}
    frequencies = run["frequency"][...]
    power = run["power"][...].astype(np.float64)
    # Averaged with their phases, the channels' unrelated noises cancel.
    cross = np.nanmean(power * np.exp(1j * run["phase"][...]), axis=0)
    # A channel's noise does not cancel against itself.
    is_other = np.arange(len(cross)) != reference

    spectrum = np.abs(cross[is_other]).mean(axis=0)
    peak = 1 + int(spectrum[1:-1].argmax())
    amplitudes = cross[:, peak]
    is_clear = is_other & (abs(amplitudes) > _CLEAR_SHARE * abs(amplitudes[is_other]).max())
    around_peak = np.abs(cross[is_clear, peak - 1 : peak + 2]).mean(axis=0)
    return Mode(
        frequency=float((peak + _offset_of_line(around_peak)) * frequencies[1]),
        number=_mode_number(positions["theta"][is_clear], amplitudes[is_clear]),
        radius=_peak_radius(positions["r"][is_clear], amplitudes[is_clear]),
        times=np.asarray(run.times),
        frequencies=frequencies,
        spectrogram=power[:, is_clear].mean(axis=1),
        coherence=run["coherence"][-1][is_clear].mean(axis=0),
        reference=reference,
        positions=positions,
        amplitudes=amplitudes,
        is_clear=is_clear,
    )


def _offset_of_line(power: NDArray[np.float64]) -> float:
    """Where a line lies among three bins, from the middle one. Exact for a Hann window."""
    below, middle, above = np.sqrt(power)
    return float(2 * (above - below) / (below + 2 * middle + above))


def _mode_number(angles: NDArray[np.float64], amplitudes: NDArray[np.complex128]) -> float:
    """The slope of phase against angle, by a scan that needs no unwrapping."""
    numbers = np.arange(-_HIGHEST_NUMBER, _HIGHEST_NUMBER, _NUMBER_STEP)
    fits = np.abs(np.exp(-1j * np.outer(numbers, angles)) @ amplitudes)
    return float(numbers[fits.argmax()])


def _peak_radius(radii: NDArray[np.float64], amplitudes: NDArray[np.complex128]) -> float:
    """The centre of a Gaussian fitted to the amplitudes."""
    curvature, slope, _ = np.polyfit(radii, np.log(abs(amplitudes)), 2, w=abs(amplitudes))
    return float(-slope / (2 * curvature))
