"""A checkpoint of 151 arrays of 56^3 doubles, and small puts, beside ADIOS2 BP5 and h5py."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import adios2
import numpy as np
from numpy.typing import NDArray

from compiled import build
from harness import scratch, settle, verdict
from sst import MALLOC

TUNED = "StatsLevel=0,BufferChunkSize=256MB"

Way = tuple[str, ...]
Timings = dict[str, NDArray[np.float64]]
"""For each way, a row of seconds for each round."""


class Bench:
    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder, self.rounds = folder, rounds
        peer = Path(adios2.__file__).parent
        flags = [f"-I{peer}/include", f"-L{peer}", f"-Wl,-rpath,{peer}", "-ladios2_c"]
        flags.append(f"-Wl,-rpath-link,{peer}.libs")
        self.languages = {
            "C": [str(build("cc", "bench/programs/checkpoint.c", folder, *flags))],
            "Python": [sys.executable, str(Path(__file__).with_name("checkpoint_python.py"))],
        }

    def call(self, language: str, job: str, way: Way) -> list[float]:
        command = [*self.languages[language], job, way[0], self.folder / "runs" / way[0], *way[1:]]
        environment = {**os.environ, **(MALLOC if way[0] == "adios" else {})}
        return list(json.loads(subprocess.check_output([*map(str, command)], env=environment)))

    def clear(self) -> None:
        shutil.rmtree(self.folder / "runs", ignore_errors=True)
        (self.folder / "runs").mkdir()

    def compare(self, language: str, job: str, ways: dict[str, Way]) -> Timings:
        rows: dict[str, list[list[float]]] = {name: [] for name in ways}
        for _ in range(self.rounds):
            for name, way in ways.items():
                self.clear()
                if job != "small":
                    settle()
                rows[name].append(self.call(language, job, way))
        return {name: np.array(each) for name, each in rows.items()}


def show(title: str, timings: Timings) -> dict[str, float]:
    """Prints and returns the medians of the checkpoints after each launch's first."""
    print(f"{title}: median ms (the first checkpoint)")
    later = {name: float(np.median(rows[:, 1:])) for name, rows in timings.items()}
    for name, rows in timings.items():
        print(f"  {name:30}{later[name] * 1e3:8.1f} ({np.median(rows[:, 0]) * 1e3:.1f})")
    return later


def judge(what: str, ours: float, theirs: float, target: float) -> None:
    ratio = ours / theirs
    print(f"  {what}: {ratio:.2f}x, target {target}x {verdict(ratio <= target)}", flush=True)


def stall(bench: Bench) -> None:
    for language, extra in ("C", "borrowed"), ("Python", "h5py"):
        ways: dict[str, Way] = {
            "plain copy": ("copy",),
            "Fluxline": ("fluxline",),
            "BP5 AsyncWrite, tuned": ("adios", f"AsyncWrite=On,{TUNED}"),
            "Fluxline, borrowed" if language == "C" else extra: (extra,),
        }
        later = show(f"Stall from {language}", bench.compare(language, "stall", ways))
        judge("Fluxline against a plain copy", later["Fluxline"], later["plain copy"], 0.75)


def synced(bench: Bench) -> None:
    peers: dict[str, Way] = {
        "BP5 and fsync, with no copy": ("adios", f"MinDeferredSize=0,{TUNED}"),
        "BP5 and fsync, direct I/O": ("adios", f"DirectIO=On,DirectIOAlignOffset=4096,{TUNED}"),
    }
    ways = {"Fluxline": ("fluxline",), "Fluxline, borrowed": ("borrowed",), **peers}
    later = show("Until synced", bench.compare("C", "synced", ways))
    judge("Fluxline against the best BP5", later["Fluxline"], min(map(later.__getitem__, peers)), 1)


def evict(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def restart(bench: Bench) -> None:
    ways: list[Way] = [("fluxline",), ("adios", TUNED)]
    bench.clear()
    for way in ways:
        bench.call("C", "synced", way)
    for cache in "cold", "warm":
        rounds = []
        for _ in range(2 * bench.rounds + 1):
            if cache == "cold":
                evict(bench.folder / "runs")
                settle()
            rounds.append([bench.call("C", "read", way)[0] for way in ways])
        ours, theirs = np.median(rounds, axis=0)
        print(f"Restart read, {cache}: Fluxline {ours * 1e3:.1f} ms, BP5 {theirs * 1e3:.1f} ms")
        judge("Fluxline, which checks checksums, against BP5", ours, theirs, 1)


def small(bench: Bench) -> None:
    ways: dict[str, Way] = {"Fluxline": ("fluxline",), "BP5": ("adios", "StatsLevel=0")}
    for language in bench.languages:
        timings = bench.compare(language, "small", ways)
        ours, theirs = (np.median(timings[name], axis=0) * 1e9 for name in ways)
        print(f"A put of 64 bytes from {language}: Fluxline {ours[0]:.0f} ns, BP5 {theirs[0]:.0f}")
        judge("the put alone", ours[0], theirs[0], 0.5)
        both = f"with its share of end_step, {ours[1]:.0f} ns and {theirs[1]:.0f}"
        judge(both, ours[1], theirs[1], 0.5)


def main(arguments: Sequence[str]) -> None:
    cases = {case.__name__: case for case in (stall, synced, restart, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    with scratch() as folder:
        bench = Bench(folder, options.rounds)
        for case in options.cases:
            cases[case](bench)


if __name__ == "__main__":
    main(sys.argv[1:])
