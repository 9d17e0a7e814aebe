"""Writes a synthetic shot in the format of KSTAR's ECEI files, of which none is public."""

import math
import os
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

_RATE = 500e3
_START = -0.02
_COUNTS_PER_VOLT = 1e4
_ROWS, _COLUMNS = 24, 8
_DEAD, _SATURATED = {(3, 7), (17, 2), (22, 5)}, {(8, 1)}
_NOISE, _MODE, _OFFSET_NOISE = 0.02, 0.03, 0.004
"""The first two are relative to the level, and the last is in volts."""
_ROWS_PER_WAVELENGTH = 9
_LINE_WIDTH = 4e3
_SAWTEETH = 7


def write_shot(
    folder: str | os.PathLike[str], shot: int = 25000, seconds: float = 0.5, device: str = "GT"
) -> Path:
    """Returns the file, which takes 192 MB for each second.

    The plasma begins 20 ms in, at t = 0. Midway a mode grows near column 4, travels towards the
    higher rows, and slows from 60 to 40 kHz. Three channels are dead and one is saturated.
    """
    samples = round(seconds * _RATE)
    times = _START + np.arange(samples) / _RATE
    random = np.random.default_rng(shot)
    level, wave = _level(times), _mode(times, random)
    in_phase, quadrature = np.array([level * wave.real, level * wave.imag], np.float32)
    noise_level = np.hypot(_NOISE * level, _OFFSET_NOISE).astype(np.float32)
    # Each channel takes its own stretch of one noise, which is much quicker than new noise.
    spacing = 20_011
    noise = random.standard_normal(samples + _ROWS * _COLUMNS * spacing, np.float32)

    path = Path(folder, f"ECEI.{shot:06}.{device}.h5")
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        group = file.create_group("ECEI")
        group.attrs.update(SampleRate=[_RATE / 1e3], TriggerTime=[_START, _START + seconds])
        group.attrs.update(TFcurrent=18.0, LoFreq=81.0, Mode="X")
        for index, (row, column) in enumerate(np.ndindex(_ROWS, _COLUMNS)):
            size = _MODE * math.exp(-(((column - 3.3) / 2.2) ** 2) - ((row - 11.5) / 11) ** 2)
            lag = 2 * math.pi * row / _ROWS_PER_WAVELENGTH + 0.35 * column
            volts = noise[index * spacing :][:samples] * noise_level
            if (row + 1, column + 1) not in _DEAD:
                volts += level + size * math.cos(lag) * in_phase + size * math.sin(lag) * quadrature
            volts = volts * random.uniform(0.7, 1.3) + random.uniform(-0.2, 0.2)
            if (row + 1, column + 1) in _SATURATED:
                volts = np.minimum(50 * volts, 3)
            counts = np.rint(volts.clip(-3.2, 3.2) * _COUNTS_PER_VOLT).astype(np.int16)
            group[f"ECEI_{device}{row + 1:02}{column + 1:02}/Voltage"] = counts
    return path


def _level(times: NDArray[np.float64]) -> NDArray[np.float32]:
    """In volts: a quick rise, then sawteeth."""
    progress = times.clip(0) / max(times[-1], 1e-3)
    rise = 1 - np.exp(-times.clip(0) / 1e-3)
    shape = 0.7 + 0.5 * np.tanh(5 * progress) + 0.06 * (_SAWTEETH * progress % 1)
    return np.asarray(rise * shape, np.float32)


def _mode(times: NDArray[np.float64], random: np.random.Generator) -> NDArray[np.complex128]:
    progress = times.clip(0) / max(times[-1], 1e-3)
    frequency = 50e3 - 10e3 * np.tanh(5 * (progress - 0.55))
    envelope = np.exp(-(((progress - 0.58) / 0.24) ** 4))
    wander = random.normal(0, math.sqrt(2 * math.pi * _LINE_WIDTH / _RATE), times.size)
    return np.asarray(envelope * np.exp(1j * np.cumsum(2 * np.pi * frequency / _RATE + wander)))
