"""Times `cross_spectra` beside a tuned NumPy and SciPy version, and checks that they agree."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fluxline.spectral import cross_spectra

FS = 500e3
RESULTS = ("power", "coherence", "phase", "correlation")
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    channels: int
    samples: int
    nfft: int
    target: int | None = None
    reuse: bool = True
    dtype: str = "float32"

    def __str__(self) -> str:
        notes = ("" if self.reuse else ", no out=") + f", {self.dtype}" * (self.dtype != "float32")
        return f"{self.channels} x {self.samples:,}, nfft {self.nfft}{notes}"


CASES = [
    Case(192, 10_000, 512, target=8),
    Case(8, 10_000, 64, target=3),
    Case(8, 10_000, 512, target=3),
    Case(8, 10_000, 4096, target=3),
    Case(64, 10_000, 256, target=3),
    Case(64, 100_000, 1024, target=3),
    Case(192, 10_000, 64, target=3),
    Case(192, 10_000, 4096, target=3),
    Case(512, 10_000, 64, target=3),
    Case(512, 10_000, 512, target=3),
    Case(192, 10_000, 512, reuse=False),
    Case(192, 10_000, 512, dtype="int16"),
    Case(192, 10_000, 500),
    Case(192, 10_000, 509),
    Case(2, 1_000, 128),
    Case(4, 10_000_000, 1024),
]


class Baseline:
    """Float32 throughout, by batched matmul of the upper triangle, in cache-sized tasks."""

    def __init__(self, case: Case, pool: ThreadPoolExecutor, rows_per_task: int) -> None:
        self.case, self.pool, self.rows_per_task = case, pool, rows_per_task
        nfft = case.nfft
        self.windows = (case.samples - nfft) // (nfft - nfft // 2) + 1
        taper = scipy.signal.get_window("hann", nfft)
        self.taper = (taper / np.sqrt(self.windows * np.sum(taper**2))).astype(np.float32)
        self.density = np.full(nfft // 2 + 1, 2 / FS, np.float32)
        self.density[[0, -1] if nfft % 2 == 0 else 0] = 1 / FS
        self.out = self.allocate()

    def allocate(self) -> Arrays:
        pairs, nfft = self.case.channels * (self.case.channels - 1) // 2, self.case.nfft
        widths = {name: nfft if name == "correlation" else nfft // 2 + 1 for name in RESULTS}
        return {name: np.empty((pairs, width), np.float32) for name, width in widths.items()}

    def __call__(self, x: NDArray[Any]) -> Arrays:
        channels, nfft = self.case.channels, self.case.nfft
        out = self.out if self.case.reuse else self.allocate()
        # Threads cost more than they save on small inputs.
        each: Callable[..., Any] = self.pool.map if x.size > 50_000 else map
        spectra = np.empty((nfft // 2 + 1, channels, self.windows), np.complex64)
        conjugates = np.empty_like(spectra)
        auto_power = np.empty((channels, nfft // 2 + 1), np.float32)
        group = max(1, min(channels // 2, 100_000 // x.shape[1]))

        def transform(first: int) -> None:
            part = slice(first, first + group)
            windows = sliding_window_view(x[part], nfft, axis=1)[:, :: nfft - nfft // 2]
            centred = windows - windows.mean(axis=2, keepdims=True, dtype=np.float32)
            centred *= self.taper
            transformed = scipy.fft.rfft(centred)
            parts = transformed.view(np.float32)
            squares = np.einsum("cwf,cwf->cf", parts, parts)
            auto_power[part] = squares[:, ::2] + squares[:, 1::2]
            spectra[:, part] = transformed.transpose(2, 0, 1)
            np.conjugate(spectra[:, part], out=conjugates[:, part])

        list(each(transform, range(0, channels, group)))
        normalisers = 1 / np.sqrt(auto_power)

        def finish(first: int) -> None:
            last = min(first + self.rows_per_task, channels - 1)
            products = spectra[:, first:last] @ conjugates[:, first + 1 :].transpose(0, 2, 1)
            for i in range(first, last):
                mean = np.ascontiguousarray(products[:, i - first, i - first :].T)
                start = i * (2 * channels - i - 1) // 2
                power, coherence, phase, correlation = (
                    out[name][start : start + len(mean)] for name in RESULTS
                )
                magnitude = np.abs(mean)
                np.multiply(magnitude, self.density, out=power)
                magnitude *= normalisers[i]
                np.multiply(magnitude, normalisers[i + 1 :], out=coherence)
                np.arctan2(mean.imag, mean.real, out=phase)
                lags = scipy.fft.irfft(mean, nfft)
                correlation[:, nfft // 2 :] = lags[:, : nfft - nfft // 2]
                correlation[:, : nfft // 2] = lags[:, nfft - nfft // 2 :]

        list(each(finish, range(0, channels - 1, self.rows_per_task)))
        return out


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fastest_baseline(case: Case, x: NDArray[Any], pool: ThreadPoolExecutor) -> Baseline:
    """Tries several sizes of task, since the best depends on the shape and the machine."""
    baseline = Baseline(case, pool, rows_per_task=1)
    timings = {}
    for rows in {min(rows, case.channels) for rows in (2, 4, 8, 16, 32, 64)}:
        baseline.rows_per_task = rows
        timings[rows] = min(seconds(lambda: baseline(x)) for _ in range(2))
    baseline.rows_per_task = min(timings, key=timings.__getitem__)
    return baseline


def check_agreement(ours: Arrays, theirs: Arrays) -> None:
    for name in RESULTS:
        error = np.abs(ours[name] - theirs[name])
        if name == "phase":
            error = np.minimum(error, 2 * np.pi - error) * theirs["coherence"]
        elif name != "coherence":
            error /= np.abs(theirs[name]).max(axis=1, keepdims=True)
        # The baseline's float32 transforms are the looser side.
        if not error.max() < 1e-3:
            raise SystemExit(f"{name} differs from the baseline's by {error.max():.2g}")


def measure(case: Case, pool: ThreadPoolExecutor, repeats: int) -> tuple[float, float]:
    """The median seconds of Fluxline and of the baseline, timed in turns."""
    noise = np.random.default_rng(0).standard_normal((case.channels, case.samples), np.float32)
    x = (100 * (noise + np.sin(0.4 * np.arange(case.samples)))).astype(case.dtype)
    baseline = fastest_baseline(case, x, pool)
    first = cross_spectra(x, FS, case.nfft)
    check_agreement(vars(first), baseline(x))
    out = first if case.reuse else None
    ours, theirs = [], []
    for _ in range(repeats):
        # Each side is timed after a call of its own, as in a stream of chunks.
        cross_spectra(x, FS, case.nfft, out=out)
        ours.append(seconds(lambda: cross_spectra(x, FS, case.nfft, out=out)))
        baseline(x)
        theirs.append(seconds(lambda: baseline(x)))
    return statistics.median(ours), statistics.median(theirs)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="timings behind each median")
    parser.add_argument("--only", default="", help="run the cases whose label contains this")
    options = parser.parse_args(argv)
    print(f"{'all four spectra, every pair':38}{'Fluxline':>12}{'NumPy':>12}{'ratio':>8}  target")
    # The baseline is fastest with a task on each core, and no second layer of threads in BLAS.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
        for case in (case for case in CASES if options.only in str(case)):
            ours, theirs = measure(case, pool, options.repeats)
            ratio = theirs / ours
            verdict = ""
            if case.target:
                verdict = f"  {case.target}x {'met' if ratio >= case.target else 'MISSED'}"
            times = f"{ours * 1e3:9.2f} ms{theirs * 1e3:9.2f} ms"
            print(f"{case!s:38}{times}{ratio:7.1f}x{verdict}", flush=True)


if __name__ == "__main__":
    main()
