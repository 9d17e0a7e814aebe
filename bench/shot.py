"""Times a whole ECE imaging shot: through a hub, with every value stored, and on MPI and Dask.

The shot is 500 chunks of 192 channels x 10,000 samples of int16, in KSTAR's file format.
"""

import argparse
import csv
import mmap
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

import fluxline
from fluxline.diagnostics.synthetic_kstar import write_shot
from fluxline.spectral import cross_spectra
from harness import FLUXLINE, hub, scratch, settle, verdict
from shot_numpy import BANDS, CHUNK, NFFT, RATE, analyse_file, check_agreement

CHANNELS = 192
STEP_BYTES = CHANNELS * (CHANNELS - 1) // 2 * 4 * (3 * (NFFT // 2 + 1) + NFFT)
Command = Sequence[object]
Floats = NDArray[np.float64]


def seconds(work: Callable[[], object]) -> float:
    settle()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_together(*commands: Command, beside: Sequence[int] = ()) -> tuple[float, Floats]:
    """The seconds until all have ended, and the peak resident MB of each process, with those
    `beside` first."""
    settle()
    start = time.perf_counter()
    started = [
        subprocess.Popen([*map(str, each)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        for each in commands
    ]
    watched = [psutil.Process(pid) for pid in (*beside, *(each.pid for each in started))]
    peaks = np.zeros(len(watched))
    for process in started:
        while process.returncode is None:
            for at, each in enumerate(watched):
                with suppress(psutil.Error):
                    peaks[at] = max(peaks[at], each.memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                said = process.communicate(timeout=0.1)[1]
        if process.returncode:
            raise SystemExit(said.decode())
    return time.perf_counter() - start, peaks / 1e6


def working_seconds(timeline: Path) -> float:
    """From the start of the first chunk to the end of the last, which leaves start-up out."""
    with timeline.open() as file:
        return max(float(row["start_s"]) + float(row["duration_s"]) for row in csv.DictReader(file))


def kernel_seconds(calls: int) -> float:
    chunk = np.random.default_rng(0).integers(-999, 999, (CHANNELS, CHUNK), np.int16)
    out = cross_spectra(chunk, RATE, NFFT)
    return seconds(lambda: [cross_spectra(chunk, RATE, NFFT, out=out) for _ in range(calls)])


def write_plainly(path: Path, steps: int) -> None:
    """The disk at its best: large aligned writes past the cache, and one sync."""
    with mmap.mmap(-1, STEP_BYTES // 4096 * 4096) as block:
        block.write(np.random.default_rng(0).bytes(len(block)))
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        os.posix_fallocate(descriptor, 0, steps * len(block))
        for _ in range(steps):
            os.write(descriptor, block)
        os.fsync(descriptor)
        os.close(descriptor)


def row(label: str, figure: str, target: str = "", met: bool = True) -> None:
    print(f"  {label:58}{figure:>12}  {target and f'{target}: {verdict(met)}'}", flush=True)


def shares(memory: Floats) -> str:
    return "peak MB of hub {:.0f}, sender {:.0f}, analysis {:.0f}".format(*memory)


class Bench:
    def __init__(self, folder: Path, chunks: int) -> None:
        self.folder, self.chunks = folder, chunks
        self.file = write_shot(folder, seconds=chunks * CHUNK / RATE)
        self.banded = folder / "banded.toml"
        lines = [f"{name} = {list(edges)}" for name, edges in BANDS.items()]
        self.banded.write_text("\n".join([f"nfft = {NFFT}", "[bands]", *lines]))

    @contextmanager
    def new_hub(self) -> Iterator[tuple[str, int]]:
        with hub(self.folder) as address_and_id:
            yield address_and_id
        shutil.rmtree(self.folder / "hub")
        (self.folder / "invite").unlink()

    def stored(self) -> Path:
        """The shot as a run in a folder."""
        if not (run := self.folder / "stored").exists():
            run_together([FLUXLINE, "send", self.file, run])
        return run

    def through_a_hub(self) -> None:
        print(
            f"{self.chunks} chunks from a file through a hub; all pairs, {len(BANDS)} bands stored"
        )
        with self.new_hub() as (url, pid):
            transfer, _ = run_together([FLUXLINE, "send", self.file, f"{url}/bare"])
            kernel = kernel_seconds(self.chunks)
            ours, memory = run_together(
                [FLUXLINE, "send", self.file, f"{url}/shot"],
                [FLUXLINE, "analyze", self.banded, f"{url}/shot", f"{url}/results"],
                beside=[pid],
            )
            theirs = seconds(lambda: analyse_file(self.file, self.folder / "numpy.h5"))
            check_agreement(fluxline.open(f"{url}/results"), self.folder / "numpy.h5")
        row("send and analyze at once, start-up included", f"{ours:.1f} s")
        row("the same in NumPy, from the local file", f"{theirs:.1f} s")
        row("ratio", f"{theirs / ours:.1f}x", "5x", theirs / ours >= 5)
        row("send alone", f"{transfer:.1f} s")
        row(f"{self.chunks} calls of cross_spectra", f"{kernel:.1f} s")
        ratio = ours / (transfer + kernel)
        row("ratio to their sum", f"{ratio:.2f}x", "1.2x at most", ratio <= 1.2)
        row(shares(memory), f"{memory.sum():.0f} MB", "2 GB", memory.sum() < 2000)

    def every_value(self, most_bytes: float) -> None:
        source, results = self.stored(), self.folder / "everything"
        room = min(most_bytes, 0.8 * shutil.disk_usage(self.folder).free)
        steps = min(self.chunks, int(room // STEP_BYTES))
        print(f"Every value stored, {steps} chunks, {steps * STEP_BYTES / 1e9:.1f} GB")
        pipeline, timeline = self.folder / "everything.toml", self.folder / "timeline.csv"
        start = fluxline.open(source).times[0]
        pipeline.write_text(f"nfft = {NFFT}\ntime = [{start}, {start + steps * CHUNK / RATE}]")

        def disk_seconds() -> float:
            taken = seconds(partial(write_plainly, self.folder / "plain", steps))
            (self.folder / "plain").unlink()
            return taken

        before = disk_seconds()
        ours, _ = run_together(
            [FLUXLINE, "analyze", pipeline, source, results, "--timeline", timeline]
        )
        shutil.rmtree(results)
        disk, kernel = (before + disk_seconds()) / 2, kernel_seconds(steps)
        for label, taken in (
            ("analyze, synced, start-up included", ours),
            ("the disk alone, before and after", disk),
            ("the kernel alone", kernel),
        ):
            row(label, f"{steps * STEP_BYTES / taken / 1e9:.2f} GB/s")
        share = max(disk, kernel) / ours
        row("share of the lower", f"{share:.0%}", "80%", share >= 0.8)

    def scaling(self) -> None:
        print("Two one-thread workers against one, from a folder, start-up left out")
        source, results, timeline = self.stored(), self.folder / "scaled", self.folder / "times.csv"
        analyze = [FLUXLINE, "analyze", self.banded, source, results, "--timeline", timeline]
        mpiexec = Path(sys.executable).with_name("mpiexec")
        engines: dict[str, Callable[[int], Command]] = {
            "MPI": lambda count: [mpiexec, "-n", count + 1, *analyze, "--executor", "mpi"],
            "Dask": lambda count: [*analyze, "--executor", "dask", "--workers", count],
        }
        for name, command in engines.items():
            taken = []
            for workers in (1, 2):
                run_together(command(workers))
                taken.append(working_seconds(timeline))
                shutil.rmtree(results)
            one, two = taken
            row(
                f"{name}: {one:.1f} s, then {two:.1f} s",
                f"{one / two:.2f}x",
                "1.7x",
                one / two >= 1.7,
            )

    def long_shot(self, chunks: int) -> None:
        print("Memory of sender, hub and analysis, as the shot grows")
        peaks = []
        for count in (chunks // 10, chunks):
            file = write_shot(self.folder, shot=count, seconds=count * CHUNK / RATE)
            with self.new_hub() as (url, pid):
                _, memory = run_together(
                    [FLUXLINE, "send", file, f"{url}/shot"],
                    [FLUXLINE, "analyze", self.banded, f"{url}/shot", f"{url}/results"],
                    beside=[pid],
                )
            file.unlink()
            row(f"{count:,} chunks: {shares(memory)}", f"{memory.sum():.0f} MB")
            peaks.append(memory.sum())
        row("ratio", f"{peaks[1] / peaks[0]:.2f}x", "1.1x at most", peaks[1] <= 1.1 * peaks[0])


def main() -> None:
    parts = ["hub", "everything", "scaling", "long"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--chunks", type=int, default=500, help="the length of the shot")
    parser.add_argument("--long", type=int, default=5000, help="chunks; it takes 8 MB of disk each")
    parser.add_argument("--most-gb", type=float, default=50, help="for storing every value")
    options = parser.parse_args()
    with scratch() as folder:
        bench = Bench(folder, options.chunks)
        if "hub" in options.only:
            bench.through_a_hub()
        if "everything" in options.only:
            bench.every_value(options.most_gb * 1e9)
        if "scaling" in options.only:
            bench.scaling()
        if "long" in options.only:
            bench.long_shot(min(options.long, int(shutil.disk_usage(folder).free // 10e6)))


if __name__ == "__main__":
    main()
