"""The stencil example on one core, streaming 20 MB/s over a link of 150 ms. See wan.py for --wan.

Fluxline's threads share the simulation's core. The hub and the emulator get the other cores.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Sequence

import numpy as np

from compiled import build
from harness import hub, scratch, verdict

CELLS, RATE = 96, 20e6
STEP_BYTES = 8 * CELLS**3


def simulate(command: Sequence[object], *options: object) -> tuple[float, float]:
    """The seconds that the loop took, and those of them inside Fluxline's calls."""
    output = subprocess.check_output([*map(str, [*command, "-n", CELLS, *options])], text=True)
    wall, inside = re.findall(r"([\d.]+) s\b", output)
    return float(wall), float(inside)


def compare(core: int, seconds: float, rounds: int) -> None:
    site, home = os.environ["AT_SITE"].split(), os.environ["AT_HOME"].split()
    with scratch() as folder, hub(folder, f"{os.environ['HOME_IP']}:7433", home) as (url, _):
        program = build("mpicc", "examples/stencil/stencil.c", folder)
        command = [*site, "taskset", "--cpu-list", core, program]
        per_step = simulate(command, "-s", 500)[0] / 500
        every = max(1, int(STEP_BYTES / RATE / per_step))
        outputs = max(1, round(seconds * RATE / STEP_BYTES))
        # One step short of another output, so that the last has had its share of the time.
        length = ["-s", outputs * every - 1, "-e", every]
        rows = [
            (simulate(command, *length)[0], *simulate(command, *length, "-o", f"{url}/{n}"))
            for n in range(rounds)
        ]
    alone, wall, inside = np.median(rows, axis=0)
    print(
        f"The stencil streamed {outputs * STEP_BYTES / wall / 1e6:.1f} MB/s: "
        f"{inside / wall:.2%} of its time in Fluxline's calls, target 1% "
        f"{verdict(inside < 0.01 * wall)}; wall time {wall / alone - 1:+.1%} "
        f"({alone:.2f} s without output, {wall:.2f} s with)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wan", help="the link emulator")
    parser.add_argument("--seconds", type=float, default=20, help="of each run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--core", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    core, *others = sorted(os.sched_getaffinity(0))
    if options.core is not None:
        compare(options.core, options.seconds, options.rounds)
    elif not options.wan or not others:
        parser.error("this takes two cores, and the path of a link emulator with --wan")
    else:
        os.sched_setaffinity(0, others)
        inside = [sys.executable, __file__, *sys.argv[1:], "--core", str(core)]
        subprocess.run([options.wan, "150", "2000", "0", *inside], check=True)


if __name__ == "__main__":
    main()
