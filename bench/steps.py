"""Very many small steps: their rate to a hub beside ADIOS2 SST, and opening a long run."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import fluxline
import sst
from harness import hub, isolate, peak_memory, read_line, running, scratch, settle, verdict

STEP_BYTES = 4096
STEPS = 1_100_000
LAP = 100_000
SEGMENTS = 10_000
OPEN = """
import sys, time, fluxline
begun = time.perf_counter()
run = fluxline.open(sys.argv[1])
run["x"][-1]
print(time.perf_counter() - begun, len(run.steps))
"""


def sst_rate(folder: Path, tuning: str) -> float:
    """From memory to memory, in clear."""
    steps = 10_000
    job = (folder / "sst", STEP_BYTES, steps, tuning)
    with running(sst.command("write", *job)) as one, running(sst.command("receive", *job)) as other:
        begun, ended = float(read_line(one)), float(read_line(other))
        one.wait()
        other.wait()
    return steps / (ended - begun)


def laps(target: str) -> list[float]:
    """Steps a second in each lap, until the hub has synced its last."""
    data, rates = np.random.default_rng(0).integers(0, 256, STEP_BYTES, np.uint8).view("f4"), []
    with fluxline.Writer(target) as out:
        for _ in range(STEPS // LAP):
            begun = time.perf_counter()
            for _ in range(LAP):
                out.put("x", data)
                out.end_step()
            while out.stats.steps_waiting:
                time.sleep(0.002)
            rates.append(LAP / (time.perf_counter() - begun))
    return rates


def report_opening(what: str, target: object, steps: int) -> None:
    """In a new process, with the files' metadata in the page cache."""
    seconds, found = subprocess.check_output([sys.executable, "-c", OPEN, str(target)]).split()
    assert int(found) == steps
    print(f"opening {what}: {float(seconds):.2f} s, target 1 s {verdict(float(seconds) < 1)}")


def many_segments(folder: Path) -> None:
    """A shared launch's steps in every other place make a segment each."""
    for first in (0, 1):
        with fluxline.Writer(folder, launch="a", resume="a", shared=True) as out:
            for step in range(first, SEGMENTS, 2):
                for name in ("x", "y", "z"):
                    out.put(name, np.zeros(100), dims="n", units="V")
                out.end_step(step=step, previous=step - 1 if step else None)
    assert len(list(folder.glob("a/*.h5"))) == SEGMENTS


def main() -> None:
    isolate()
    with scratch() as folder, hub(folder) as (url, process):
        settle()
        trials = {tuning: sst_rate(folder, tuning) for tuning in sst.SMALL_TUNINGS}
        best = max(trials, key=trials.__getitem__)
        settle()
        rates = laps(f"{url}/long")
        rate, peer = float(np.median(rates)), max(trials[best], sst_rate(folder, best))
        files = len(list(folder.glob("hub/long/*/*")))
        early, late = np.median(rates[:3]), np.median(rates[-3:])
        print(
            f"steps of 4 KB: Fluxline {rate:,.0f} a second, SST {peer:,.0f} ({best}): "
            f"{rate / peer:.1f}x, target 2x {verdict(rate >= 2 * peer)}\n"
            f"  {early:,.0f} at first and {late:,.0f} around step 1,000,000; "
            f"{files} files; the hub took {peak_memory(process):.0f} MB"
        )
        many_segments(folder / "hub" / "many")
        settle()
        for where, root in (("in a folder", folder / "hub"), ("through a hub", url)):
            report_opening(f"{STEPS:,} steps {where}", f"{root}/long", STEPS)
            report_opening(f"{SEGMENTS:,} segments {where}", f"{root}/many", SEGMENTS)


if __name__ == "__main__":
    main()
