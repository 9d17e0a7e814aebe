"""Streaming over loopback, encrypted and synced, beside ADIOS2 SST; and a step's latency."""

import argparse
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import fluxline
import sst
from harness import hub, isolate, peak_memory, read_line, running, scratch, settle, verdict

TOTAL = 2_000_000_000
BUFFER_MB = 537


def write(target: str, size: int, steps: int) -> None:
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8).view(np.float32)
    before = peak_memory()
    with fluxline.Writer(target) as out:
        begun = time.monotonic()
        for _ in range(steps):
            out.put("x", data)
            out.end_step()
    assert out.stats.steps_waiting == 0
    print(time.monotonic() - begun, peak_memory() - before)


def time_fluxline(url: str, folder: Path, size: int, spool: bool) -> tuple[float, float]:
    """Returns the rate, and how much the writer's memory grew."""
    steps = TOTAL // size
    environment = os.environ if spool else os.environ | {"FLUXLINE_SPOOL": "off"}
    command = [sys.executable, __file__, "--write", f"{url}/run", str(size), str(steps)]
    seconds, memory = map(float, subprocess.check_output(command, env=environment).split())
    assert len(fluxline.open(f"{url}/run").steps) == steps
    shutil.rmtree(folder / "hub" / "run")
    return size * steps / seconds / 1e9, memory


def time_sst(folder: Path, size: int, tuning: str) -> float:
    job = (folder / "sst", size, TOTAL // size, tuning)
    with running(sst.command("write", *job)) as writer, running(sst.command("read", *job)) as end:
        begun, ended = float(read_line(writer)), float(read_line(end))
        writer.wait()
        end.wait()
    return size * (TOTAL // size) / (ended - begun) / 1e9


def time_disk(folder: Path) -> float:
    """The limit: direct writes of 16 MiB from one buffer, and one sync."""
    block = mmap.mmap(-1, 16 << 20, mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_HUGEPAGE)
    block.write(os.urandom(len(block)))
    file, begun = os.open(folder / "raw", os.O_CREAT | os.O_WRONLY | os.O_DIRECT), time.monotonic()
    written = sum(os.write(file, block) for _ in range(TOTAL // len(block)))
    os.fsync(file)
    rate = written / (time.monotonic() - begun) / 1e9
    os.close(file)
    os.remove(folder / "raw")
    return rate


def throughput(url: str, folder: Path, size: int, rounds: int) -> None:
    trials = {}
    for tuning in sst.TUNINGS:
        settle()
        trials[tuning] = time_sst(folder, size, tuning)
    best = max(trials, key=trials.__getitem__)
    ours, without_spool, theirs, raw, memory = [], [], [], [], 0.0
    for _ in range(rounds):
        settle()
        rate, grown = time_fluxline(url, folder, size, spool=True)
        ours.append(rate)
        memory = max(memory, grown)
        settle()
        without_spool.append(time_fluxline(url, folder, size, spool=False)[0])
        settle()
        theirs.append(time_sst(folder, size, best))
        settle()
        raw.append(time_disk(folder))
    rate, plain, peer, disk = map(statistics.median, (ours, without_spool, theirs, raw))
    print(
        f"steps of {size / 1e6:g} MB: Fluxline {rate:.2f} GB/s ({plain:.2f} with no spool), "
        f"SST {peer:.2f} GB/s ({best}): {rate / peer:.2f}x, "
        f"target 1.5x {verdict(rate >= 1.5 * peer)}; the bare disk takes {disk:.2f} GB/s\n"
        f"  the writer grew by {memory:.0f} MB, target {BUFFER_MB} + 200 MB "
        f"{verdict(memory <= BUFFER_MB + 200)}"
    )


def follow(target: str) -> None:
    delays = []
    for step in fluxline.follow(target):
        step["x"][...]
        delays.append(time.monotonic() - step.time)
        if step.number == 0:
            print(flush=True)
    print(*np.percentile(delays[1:], [50, 99]) * 1e3)


def latency(url: str) -> None:
    data = np.zeros(4096, np.uint8)
    with running([sys.executable, __file__, "--follow", f"{url}/small"]) as follower:
        with fluxline.Writer(f"{url}/small") as out:
            for step in range(500):
                out.put("x", data)
                out.end_step(time=time.monotonic())
                read_line(follower) if step == 0 else time.sleep(0.01)
        median, worst = map(float, read_line(follower).split())
    print(
        f"end_step of 4 KB to its values in a follower: median {median:.2f} ms "
        f"(99% within {worst:.1f} ms), target 5 ms {verdict(median < 5)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    for internal, count in (("--write", 3), ("--follow", 1)):
        parser.add_argument(internal, nargs=count, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write(options.write[0], *map(int, options.write[1:]))
    elif options.follow:
        follow(*options.follow)
    else:
        isolate()
        with scratch() as folder, hub(folder) as (url, process):
            latency(url)
            for size in (3_840_000, 64_000_000):
                throughput(url, folder, size, options.rounds)
            print(f"the hub's peak memory: {peak_memory(process):.0f} MB")


if __name__ == "__main__":
    main()
