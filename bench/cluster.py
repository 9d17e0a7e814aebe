"""Checkpoints from MPI ranks on your own file system: what stalls, and whether an agent pays.

Run it in an allocation, with BENCH_DIR on the file system under test. For example:

    python bench/cluster.py --mpicc cc --launch "srun --overlap --ntasks-per-node 63" \\
        --each-node "srun --overlap --ntasks-per-node 1"
"""

import argparse
import json
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from compiled import build
from harness import FLUXLINE, running, scratch

WAYS = {
    "a file for each rank": "files",
    "one shared file": "shared",
    "Fluxline": "fluxline",
    "Fluxline with the agent": "agent",
}


def measure(program: Path, way: str, options: argparse.Namespace) -> tuple[list[list[float]], int]:
    """Each checkpoint's stall, background work and time until synced; and the files of all."""
    folder = program.with_name(way)
    folder.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "FLUXLINE_AGENT"}
    with ExitStack() as stack:
        if way == "agent":
            socket = f"{tempfile.gettempdir()}/fluxline-{program.parent.name}.socket"
            stack.enter_context(
                running([*shlex.split(options.each_node), FLUXLINE, "agent", socket])
            )
            way, environment["FLUXLINE_AGENT"] = "fluxline", socket
        job = [program, way, folder, options.arrays, options.side, options.checkpoints]
        command = [*shlex.split(options.launch), *map(str, job)]
        lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    files = sum(path.is_file() and path.suffix != ".roster" for path in folder.rglob("*"))
    shutil.rmtree(folder)
    os.sync()
    return [json.loads(line) for line in lines if line.startswith("[")], files


def cores_needed(interval: float, saved: float) -> str:
    """On N cores, giving one away stretches the computing by interval / (N - 1)."""
    if saved <= 0:
        return "never"
    return f"from {math.floor(interval / saved) + 2} cores a node"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    ranks = min(8, max(2, len(os.sched_getaffinity(0)) - 1))
    parser.add_argument("--launch", default=f"mpiexec -n {ranks}", help="starts the ranks")
    parser.add_argument("--each-node", default="", help="starts one process on each node")
    parser.add_argument("--mpicc", default="mpicc", help="the MPI's C compiler")
    parser.add_argument("--arrays", type=int, default=151, help="for each rank")
    parser.add_argument("--side", type=int, default=56, help="of a rank's cube of doubles")
    parser.add_argument("--checkpoints", type=int, default=4)
    parser.add_argument(
        "--interval", type=float, nargs="+", default=[10, 180], help="seconds between checkpoints"
    )
    options = parser.parse_args()
    if min(options.arrays, options.side, options.checkpoints - 1, *options.interval) <= 0:
        parser.error("give positive numbers, and 2 checkpoints or more")

    print(f"{options.arrays * options.side**3 * 8 / 1e6:.0f} MB a rank, by {options.launch}")
    print("Median ms for the slowest rank. Background is its other threads' processor time.")
    print(f"{'':26}{'stall':>8}{'first':>8}{'background':>12}{'synced':>8}{'files':>7}")
    lost = {}
    with scratch() as folder:
        program = build(options.mpicc, "bench/programs/ranks.c", folder)
        for name, way in WAYS.items():
            rows, files = measure(program, way, options)
            stall, background, synced = np.median(rows[1:], axis=0) * 1e3
            figures = f"{stall:8.0f}{rows[0][0] * 1e3:8.0f}{background:12.0f}{synced:8.0f}"
            print(f"{name:26}{figures}{files / options.checkpoints:7.1f}", flush=True)
            # Where every core computes, background work is taken from the simulation.
            lost[name] = (stall + background) / 1e3
    with_agent = lost.pop("Fluxline with the agent")
    for interval in options.interval:
        print(f"With a checkpoint every {interval:g} s, a core for the agent pays against")
        for name, seconds in lost.items():
            print(f"  {name}: {cores_needed(interval, seconds - with_agent)}")


if __name__ == "__main__":
    main()
