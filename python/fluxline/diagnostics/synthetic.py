"""A synthetic shot of an ECE imaging diagnostic, with one rotating mode in noise."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fluxline.sources.layout import SAMPLE_RATE, TIME
from fluxline.writer import Writer

_GRID = ("row", "column")


@dataclass(frozen=True)
class SyntheticShot:
    """A grid of channels on the outboard side of a circular plasma, in SI units.

    The relative temperature fluctuation at minor radius r and poloidal angle theta is

        A(t) exp(-((r - mode_radius) / mode_width)^2) cos(mode_number theta - 2 pi frequency t)

    where A grows to `amplitude` and saturates. Each channel adds its own noise.
    """

    rows: int = 24
    columns: int = 8
    spacing: float = 0.02
    axis_radius: float = 1.8
    view_radius: float = 2.13
    """The major radius of the grid's centre."""

    rate: float = 500e3
    start: float = 2.0
    chunks: int = 24
    chunk_samples: int = 5000

    frequency: float = 37.3e3
    mode_number: int = 14
    mode_radius: float = 0.36
    mode_width: float = 0.04
    amplitude: float = 0.01
    noise: float = 0.02
    """The rms on each channel."""

    @property
    def wavelength(self) -> float:
        """Along the poloidal direction, at the mode's radius."""
        return 2 * math.pi * self.mode_radius / abs(self.mode_number)

    @property
    def reference_channel(self) -> int:
        """One on the mode's surface near the midplane, counted in C order."""
        row = self.rows // 2
        column = np.abs(self._positions["r"][row] - self.mode_radius).argmin()
        return row * self.columns + int(column)

    def write_chunk(self, out: Writer, number: int) -> None:
        """Writes one step. The first carries the channels' positions."""
        if number == 0:
            for name, values in self._positions.items():
                units = "rad" if name == "theta" else "m"
                out.put(name, values, dims=_GRID, units=units, static=True)
        elapsed = (number * self.chunk_samples + np.arange(self.chunk_samples)) / self.rate
        out.put(
            "fluctuation",
            self._mode(elapsed) + self._noise(seed=number),
            dims=(*_GRID, TIME),
            coords=tuple(self._positions),
            attrs={SAMPLE_RATE: self.rate, "long_name": "relative electron temperature"},
        )
        out.put(TIME, self.start + elapsed, dims=(TIME,), units="s")
        out.end_step(time=self.start + elapsed[0], step=number)

    @cached_property
    def _positions(self) -> dict[str, NDArray[np.float64]]:
        def centred(count: int) -> NDArray[np.float64]:
            return (np.arange(count, dtype=np.float64) - (count - 1) / 2) * self.spacing

        major, height = np.meshgrid(self.view_radius + centred(self.columns), centred(self.rows))
        offset = major - self.axis_radius + 1j * height
        return {"R": major, "Z": height, "r": np.abs(offset), "theta": np.angle(offset)}

    def _mode(self, elapsed: NDArray[np.float64]) -> NDArray[np.float32]:
        radius, angle = self._positions["r"], self._positions["theta"]
        envelope = np.exp(-(((radius - self.mode_radius) / self.mode_width) ** 2))
        structure = envelope * np.exp(1j * self.mode_number * angle)
        progress = elapsed * self.rate / (self.chunks * self.chunk_samples)
        growth = self.amplitude / (1 + np.exp(-16 * (progress - 0.3)))
        oscillation = growth * np.exp(-2j * np.pi * self.frequency * elapsed)
        wave = np.multiply.outer(structure.astype(np.complex64), oscillation.astype(np.complex64))
        return np.asarray(wave.real)

    def _noise(self, seed: int) -> NDArray[np.float32]:
        shape = (self.rows, self.columns, self.chunk_samples)
        return np.random.default_rng(seed).standard_normal(shape, np.float32) * self.noise
