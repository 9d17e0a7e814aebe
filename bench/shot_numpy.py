"""The baseline of `shot.py`: the same pipeline in NumPy and SciPy, in float32, on every core."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.fft
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import fluxline

RATE, CHUNK, NFFT = 500e3, 10_000, 512
BANDS = {"low": (1e3, 30e3), "mode": (30e3, 70e3), "high": (70e3, 250e3)}
Arrays = dict[str, NDArray[Any]]

_ROWS_AT_A_TIME = 16
_CHUNKS_PER_READ = 4
_VOLTS = np.float32(1e-4)


class Pipeline:
    def __init__(self, before_plasma: NDArray[Any]) -> None:
        self.offset = np.median(before_plasma, axis=1) * 1e-4
        self.noise = before_plasma.std(axis=1) * 1e-4
        taper = scipy.signal.get_window("hann", NFFT)
        windows = (CHUNK - NFFT) // (NFFT // 2) + 1
        self.taper = (taper / np.sqrt(windows * np.sum(taper**2))).astype(np.float32)
        frequency = np.fft.rfftfreq(NFFT, 1 / RATE)
        inside = np.array(
            [(frequency >= low) & (frequency <= high) for low, high in BANDS.values()]
        )
        self.means = (inside / inside.sum(axis=1, keepdims=True)).T.astype(np.float32)
        self.densities = self.means * np.float32(2 / RATE)
        self.densities[[0, -1]] /= 2

    def normalised(self, counts: NDArray[Any]) -> NDArray[np.float32]:
        """Like Fluxline, it sorts for a median only where the mean leaves doubt."""
        volts = counts * _VOLTS - self.offset.astype(np.float32)[:, None]
        mean, deviation = volts.mean(axis=1), volts.std(axis=1)
        least, level = np.maximum(0.01, self.noise / 0.3), mean.copy()
        doubtful = abs(mean - least) <= deviation
        level[doubtful] = np.median(volts[doubtful], axis=1)
        is_good = (level >= least) & (np.minimum(self.noise, deviation) >= 1e-3)
        volts /= np.where(is_good, mean, np.nan)[:, None]
        return np.asarray(volts)

    def __call__(self, counts: NDArray[Any]) -> Arrays:
        windows = sliding_window_view(self.normalised(counts), NFFT, axis=1)[:, :: NFFT // 2]
        channels = len(windows)
        spectra = np.empty((NFFT // 2 + 1, *windows.shape[:2]), np.complex64)
        normalisers = np.empty((channels, NFFT // 2 + 1), np.float32)
        for first in range(0, channels, 8):
            part = slice(first, first + 8)
            centred = windows[part] - windows[part].mean(axis=2, keepdims=True)
            centred *= self.taper
            transformed = scipy.fft.rfft(centred)
            parts = transformed.view(np.float32)
            squares = np.einsum("cwf,cwf->cf", parts, parts)
            normalisers[part] = (squares[:, ::2] + squares[:, 1::2]) ** -0.5
            spectra[:, part] = transformed.transpose(2, 0, 1)
        conjugates = spectra.conj().transpose(0, 2, 1)

        rows = []
        for first in range(0, channels - 1, _ROWS_AT_A_TIME):
            last = min(first + _ROWS_AT_A_TIME, channels - 1)
            products = spectra[:, first:last] @ conjugates[:, :, first + 1 :]
            for i in range(first, last):
                mean = np.ascontiguousarray(products[:, i - first, i - first :].T)
                rows.append(self.reduced(mean, normalisers[i] * normalisers[i + 1 :]))
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def reduced(self, mean: NDArray[np.complex64], normalisers: NDArray[np.float32]) -> Arrays:
        magnitude, lags = np.abs(mean), scipy.fft.irfft(mean, NFFT)
        peaks = lags.argmax(axis=1)
        return {
            "band_power": magnitude @ self.densities,
            "band_coherence": (magnitude * normalisers) @ self.means,
            "band_phase": np.angle(mean @ self.means),
            "peak_correlation": lags[np.arange(len(lags)), peaks],
            "peak_lag": (((peaks + NFFT // 2) % NFFT - NFFT // 2) / RATE).astype(np.float32),
        }


def analyse_file(source: Path, results: Path) -> None:
    """A thread for each core takes whole chunks, with no second layer of threads in BLAS."""
    with h5py.File(source) as file, h5py.File(results, "w") as out:
        channels = [group["Voltage"] for _, group in sorted(file["ECEI"].items())]
        chunks = len(channels[0]) // CHUNK
        pipeline = Pipeline(np.array([channel[500:5500] for channel in channels]))

        def analyse(first: int) -> list[Arrays]:
            part = slice(first * CHUNK, min(first + _CHUNKS_PER_READ, chunks) * CHUNK)
            counts = np.array([channel[part] for channel in channels])
            with np.errstate(invalid="ignore"):
                return [pipeline(each) for each in np.hsplit(counts, counts.shape[1] // CHUNK)]

        with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
            batches = pool.map(analyse, range(0, chunks, _CHUNKS_PER_READ))
            for number, found in enumerate(each for batch in batches for each in batch):
                for name, values in found.items():
                    out.require_dataset(name, (chunks, *values.shape), values.dtype)[number] = (
                        values
                    )


def check_agreement(ours: fluxline.Run, results: Path) -> None:
    with h5py.File(results) as theirs:
        if len(ours.steps) != len(theirs["band_power"]):
            raise SystemExit(f"Fluxline wrote {len(ours.steps)} steps, unlike the baseline")
        for step in range(0, len(ours.steps), max(1, len(ours.steps) // 10)):
            for name in ("band_power", "band_coherence", "peak_correlation"):
                np.testing.assert_allclose(ours[name][step], theirs[name][step], 2e-3, 1e-15)
            turn = np.exp(1j * (ours["band_phase"][step] - theirs["band_phase"][step]))
            if np.count_nonzero(abs(np.angle(turn)) > 0.01) > 1e-3 * turn.size:
                raise SystemExit(f"band_phase differs from the baseline's at step {step}")
