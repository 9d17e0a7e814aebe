"""Times analysis and pictures on signals of awkward shapes, in a folder, start-up left out."""

import argparse
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import fluxline
from fluxline.analysis import analyze
from fluxline.view.frames import Frames, Steps
from fluxline.view.settings import View
from fluxline.view.xdmf import write_xdmf
from harness import scratch

RATE = 500e3
BAND = {"mode": (30e3, 70e3)}


@dataclass(frozen=True)
class Case:
    label: str
    steps: int
    channels: int
    samples: int
    dtype: str = "float32"
    settings: dict[str, Any] = field(default_factory=dict)

    def write(self, run: Path) -> None:
        tile = min(self.samples, 1_000_000)
        noise = np.random.default_rng(0).standard_normal((self.channels, tile), np.float32)
        values = np.tile((100 * noise).astype(self.dtype), self.samples // tile)
        with fluxline.Writer(run, spool=False) as out:
            for step in range(self.steps):
                out.put("v", values, dims=("channel", "time"), attrs={"sample_rate": RATE})
                out.end_step(time=step * self.samples / RATE)


CASES = [
    Case("tiny", 1, 2, 1024),
    Case("many steps", 5000, 4, 1024),
    Case("tiny steps, joined", 50_000, 4, 16, settings={"chunk": 8192}),
    Case("one long step", 1, 2, 100_000_000, "int16"),
    Case("many channels, one band", 3, 1000, 10_000, "float64", {"bands": BAND}),
    Case("one band", 30, 192, 10_000, "int16", {"bands": BAND}),
    Case("no correlation", 30, 192, 10_000, "int16", {"bands": BAND, "analyses": "coherence"}),
    Case("ten times the chunk", 3, 192, 100_000, "int16", {"bands": BAND}),
]


def timed(work: Callable[[], object]) -> str:
    wall, processor = time.perf_counter(), time.process_time()
    work()
    return f"{time.perf_counter() - wall:9.2f} ({time.process_time() - processor:5.2f})"


def signal(case: Case, folder: Path) -> None:
    run = folder / "signal"
    case.write(run)
    variable = fluxline.open(run)["v"]
    figures = [
        timed(lambda: analyze(run, folder / "results", **case.settings)),
        timed(lambda: next(Frames(str(run), View(), (1280, 720), rescales=True).of(Steps()))),
        timed(lambda: variable.envelope(..., (1000, 1, 1000))),
    ]
    shape = f"{case.steps:,} x {case.channels:,} x {case.samples:,} {case.dtype}"
    print(f"{case.label:25}{shape:31}{''.join(figures)}", flush=True)


def images(steps: int, folder: Path) -> None:
    with fluxline.Writer(folder / "images", spool=False) as out:
        for _ in range(steps):
            for name in "abc":
                out.put(name, np.eye(16), dims=("y", "x"))
            out.end_step()
    run = fluxline.open(folder / "images")
    run.export(folder / "images.h5")
    taken = timed(lambda: write_xdmf(run, folder / "images.h5"))
    print(f"{f'XDMF for {steps:,} steps of three images':56}{taken}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose label contains this")
    only = parser.parse_args().only
    columns = "".join(f"{name:>17}" for name in ("analyze", "a frame", "envelope"))
    print(f"{'seconds (of processor)':25}{'steps x channels x samples':31}{columns}")
    with scratch() as folder:
        for case in (case for case in CASES if only in case.label):
            signal(case, folder / "case")
            shutil.rmtree(folder / "case")
        if only in "XDMF":
            images(2000, folder)


if __name__ == "__main__":
    main()
