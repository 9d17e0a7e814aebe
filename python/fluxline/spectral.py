"""Cross-spectra of many pairs of channels, computed by the vectorised kernel."""

import contextlib
import functools
import math
import numbers
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fluxline import _core
from fluxline.errors import InvalidError

__all__ = ["Spectra", "cross_spectra"]

_RESULTS = ("power", "coherence", "phase", "correlation")
# Below this, asking how much memory is free would cost a noticeable share of the call.
_UNCHECKED_BYTES = 128 << 20
_PLAN_BYTES_PER_PAIR = 128
_PLAN_BYTES_PER_LAG = 128
_MEMORY_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""A control group's file, by its controller: in version 2, and in version 1."""


@dataclass(eq=False, repr=False)
class Spectra:
    """The four spectra, with a row for each pair of channels.

    `M` is the mean over windows of `X_i conj(X_j)`, and `w` the taper.
    """

    pairs: NDArray[np.intp]
    """The channels (i, j) of each row."""
    frequency: NDArray[np.float64]
    """In Hz, if `fs` was."""
    lag: NDArray[np.float64]
    """In seconds, if `fs` was in Hz. The correlation peaks at a negative lag where i leads j."""
    windows: int
    """How many were averaged."""
    power: NDArray[np.floating[Any]]
    """`|M|` as a one-sided density, in the signals' units squared per Hz."""
    coherence: NDArray[np.float32]
    """`|M_ij| / sqrt(M_ii M_jj)`: the square root of SciPy's."""
    phase: NDArray[np.float32]
    """`arg M` in radians, positive where i leads j: the opposite of SciPy's."""
    correlation: NDArray[np.floating[Any]]
    """`fftshift(irfft(M)) / sum(w**2)`: the covariance at lag 0."""

    def __repr__(self) -> str:
        return (
            f"<Spectra of {len(self.pairs)} pairs: {len(self.frequency)} frequencies, "
            f"{len(self.lag)} lags, {self.windows} windows>"
        )


def cross_spectra(
    x: ArrayLike,
    fs: float,
    nfft: int = 512,
    overlap: int | None = None,
    out: Spectra | None = None,
    *,
    pairs: ArrayLike | None = None,
    threads: int | None = None,
) -> Spectra:
    """Cross-power, coherence, phase and correlation of pairs of channels, by Welch's method.

    Each window has its mean removed and a periodic Hann taper applied. The results are float32,
    except that power and correlation are float64 where float32 might not hold them.

    Args:
        x: Real signals, shaped (channels, samples).
        fs: The sampling rate in Hz.
        nfft: The samples in a window.
        overlap: The samples that neighbouring windows share; by default `nfft // 2`.
        out: An earlier result of the same shape, to overwrite and return.
        pairs: Channels (i, j), in any order; by default every i < j, as `numpy.triu_indices`.
        threads: The most threads to use; by default one for each core.

    Raises:
        InvalidError: An argument is wrong, or the result would not fit in memory.

    Example:
        >>> t = np.arange(4096) / 1024
        >>> x = [np.sin(2 * np.pi * 64 * t + 0.5), np.sin(2 * np.pi * 64 * t)]
        >>> s = cross_spectra(x, fs=1024, nfft=256)
        >>> peak = s.power[0].argmax()
        >>> print(f"{s.frequency[peak]:.0f} Hz, {s.phase[0, peak]:.2f} rad")
        64 Hz, 0.50 rad
    """
    signals = _signals(x)
    fs = _rate(fs)
    nfft = _whole("nfft", nfft, least=1)
    overlap = nfft // 2 if overlap is None else _whole("overlap", overlap, least=0)
    threads = None if threads is None else _whole("threads", threads, least=1)
    channels, samples = signals.shape
    windows = _core.count_windows(samples, nfft, overlap)
    listed = None if pairs is None else _pairs(pairs)
    if listed is None and channels < 2:
        raise InvalidError(
            f"x is shaped {signals.shape}, which makes no pair: give two channels or more, "
            "or pairs=[(0, 0)] for a channel's own spectrum"
        )
    rows = math.comb(channels, 2) if listed is None else len(listed)

    if out is not None:
        _check_out(out, rows, nfft)
    result_bytes = _bytes(_layout(rows, nfft, narrow=True)) if out is None else 0
    plan_bytes = rows * _PLAN_BYTES_PER_PAIR + nfft * _PLAN_BYTES_PER_LAG
    _check_memory(result_bytes + plan_bytes, rows, nfft)
    key = None if listed is None else listed.tobytes()
    plan, planned_pairs = _plan(channels, samples, nfft, overlap, key)
    _check_memory(result_bytes + plan.working_bytes, rows, nfft)

    transforms = plan.transform(signals, (), threads)
    results = {} if out is None else {name: getattr(out, name) for name in _RESULTS}
    missing = {
        name: (shape, dtype)
        for name, (shape, dtype) in _layout(rows, nfft, transforms.fits_float32(fs)).items()
        if name not in results or results[name].itemsize < dtype.itemsize
    }
    results.update(_allocate(missing, rows, nfft))
    transforms.write(0, fs, [results[name] for name in _RESULTS])
    spectra = Spectra(
        pairs=planned_pairs,
        frequency=np.arange(nfft // 2 + 1, dtype=np.float64) * (fs / nfft),
        lag=(np.arange(nfft) - nfft // 2) / fs,
        windows=windows,
        **results,
    )
    if out is None:
        return spectra
    vars(out).update(vars(spectra))
    return out


@functools.lru_cache(maxsize=4)
def _plan(
    channels: int, samples: int, nfft: int, overlap: int, listed: bytes | None
) -> tuple[_core.SpectralPlan, NDArray[np.intp]]:
    """A plan and its pairs, kept because a stream of chunks asks for the same one each time."""
    if listed is None:
        pairs = np.column_stack(np.triu_indices(channels, 1))
    else:
        pairs = np.frombuffer(listed, np.intp).reshape(-1, 2)
    pairs.flags.writeable = False
    plan = _core.SpectralPlan((channels, samples), nfft, overlap, [pairs.view(np.uintp)], False)
    return plan, pairs


def _signals(x: ArrayLike) -> NDArray[Any]:
    if np.ma.is_masked(x):
        raise InvalidError("x has masked samples: fill them first, as with x.filled(numpy.nan)")
    try:
        signals = np.asarray(x)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"x is not an array ({error}): give channels of one length") from error
    if signals.ndim != 2:
        raise InvalidError(f"x is shaped {signals.shape}: reshape it to (channels, samples)")
    return kernel_ready(signals)


def kernel_ready(signals: NDArray[Any]) -> NDArray[Any]:
    """The kernel reads every real type but float16 and long double."""
    if signals.dtype.kind == "f" and signals.itemsize not in (4, 8):
        return signals.astype(np.float32 if signals.itemsize < 4 else np.float64)
    return signals


def _rate(fs: object) -> float:
    # Files often hold a rate as an array of one value.
    rate = fs.item() if isinstance(fs, np.ndarray) and fs.size == 1 else fs
    with contextlib.suppress(OverflowError):
        if isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf:
            return float(rate)
    raise InvalidError(f"fs is {fs!r}: give the sampling rate in Hz, a positive number")


def _whole(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InvalidError(f"{name} is {value!r}: give an integer, {least} or more")
    if value > sys.maxsize:
        raise InvalidError(f"{name} is {value}, which no array reaches: give a smaller one")
    return int(value)


def _pairs(pairs: ArrayLike) -> NDArray[np.intp]:
    remedy = "give a list of (i, j) channel numbers, such as [(0, 1), (0, 2)]"
    try:
        listed = np.asarray(pairs)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"pairs is ragged: {remedy}") from error
    if listed.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.intp)
    if listed.ndim != 2 or listed.shape[1] != 2 or listed.dtype.kind not in "iu":
        raise InvalidError(f"pairs holds {listed.dtype}, shaped {listed.shape}: {remedy}")
    if listed.min() < 0:
        raise InvalidError(f"a pair names channel {listed.min()}: count from 0")
    return listed.astype(np.intp)


_Layout = dict[str, tuple[tuple[int, int], np.dtype[Any]]]


def _layout(rows: int, nfft: int, narrow: bool) -> _Layout:
    """The shape and type of each result."""
    spectrum = (rows, nfft // 2 + 1)
    single = np.dtype(np.float32)
    scaled = single if narrow else np.dtype(np.float64)
    return {
        "power": (spectrum, scaled),
        "coherence": (spectrum, single),
        "phase": (spectrum, single),
        "correlation": ((rows, nfft), scaled),
    }


def _bytes(layout: _Layout) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())


def _check_out(out: object, rows: int, nfft: int) -> None:
    remedy = "pass the result of a call with the same nfft and number of pairs, or leave it out"
    if not isinstance(out, Spectra):
        raise InvalidError(f"out is a {type(out).__name__}: {remedy}")
    narrow = getattr(out.power, "dtype", None) != np.float64
    for name, (shape, dtype) in _layout(rows, nfft, narrow).items():
        array = getattr(out, name)
        if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (shape, dtype):
            raise InvalidError(f"out.{name} is not {dtype} shaped {shape}: {remedy}")
        if not array.flags.carray:
            raise InvalidError(f"out.{name} is read-only or not C-contiguous: {remedy}")


def _allocate(layout: _Layout, rows: int, nfft: int) -> dict[str, NDArray[Any]]:
    _check_memory(_bytes(layout), rows, nfft)
    try:
        return {name: np.empty(shape, dtype) for name, (shape, dtype) in layout.items()}
    except MemoryError as error:
        raise _too_large(_bytes(layout), rows, nfft, "the system refused it") from error


def _check_memory(needed: int, rows: int, nfft: int) -> None:
    """Refuses now what the system would grant, and later kill the process for using."""
    if needed > _UNCHECKED_BYTES and needed > (available := available_memory()):
        raise _too_large(needed, rows, nfft, f"{available / 1e9:,.1f} GB is available")


def _too_large(needed: int, rows: int, nfft: int, reason: str) -> InvalidError:
    return InvalidError(
        f"{rows:,} pairs at nfft {nfft} need {needed / 1e9:,.1f} GB of memory, but {reason}: "
        "choose fewer with pairs=, lower nfft, or check that x is shaped (channels, samples)"
    )


def available_memory() -> int:
    """What the system has to spare, within the limit of any container or batch job."""
    try:
        meminfo = Path("/proc/meminfo").read_text()
        limits = [int(meminfo.split("MemAvailable:")[1].split()[0]) * 1024]
        groups = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except (OSError, IndexError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for _, controller, group in (each for each in groups if each[1] in _MEMORY_LIMITS):
        for folder in (Path(group), *Path(group).parents):
            limit = Path(f"/sys/fs/cgroup/{controller}/{folder}", _MEMORY_LIMITS[controller])
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(limit.read_text()))
    return min(limits)
