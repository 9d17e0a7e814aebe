"""How soon `import fluxline` and the commands are done, on tiny inputs and on 1,000 runs."""

import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

import fluxline
from harness import FLUXLINE, hub, scratch, verdict

REPEATS = 5
RUNS = 1000


def best_ms(command: list[str], folder: Path) -> float:
    """The least of several, since other work on the machine only ever adds time."""
    times = []
    for _ in range(REPEATS):
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out").mkdir()
        begun = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - begun)
    return 1000 * min(times)


def added_to_numpy_ms(statement: str) -> float:
    script = (
        f"import numpy, time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    )
    command = [sys.executable, "-c", script]
    return 1000 * min(float(subprocess.check_output(command)) for _ in range(REPEATS))


def serving_ms(folder: Path) -> float:
    begun = time.perf_counter()
    with hub(folder):
        return 1000 * (time.perf_counter() - begun)


def make_inputs(folder: Path) -> None:
    for number in range(RUNS):
        with fluxline.Writer(folder / f"hub/many/{number}") as out:
            out.put("phi", np.ones(100))
            out.end_step()
    times = np.arange(100) / 1e3
    with h5py.File(folder / "hub/shot.h5", "w") as file:
        file["time"], file["v"] = times, np.sin(times)
    np.savetxt(folder / "shot.csv", np.c_[times, np.sin(times)], delimiter=",", header="time,v")


def main() -> None:
    for statement in ("import fluxline", "from fluxline import Writer", "from fluxline import *"):
        added = added_to_numpy_ms(statement)
        print(f"{statement:48} {added:6.0f} ms after NumPy; under 50: {verdict(added < 50)}")
    with scratch() as folder:
        for statement in ("pass", "import numpy", "import h5py"):
            taken = best_ms([sys.executable, "-c", statement], folder)
            print(f"{f'python -c {statement!r}':48} {taken:6.0f} ms")
        for line in ("--help", "send --help", "analyze --help"):
            taken = best_ms([FLUXLINE, *line.split()], folder)
            print(f"{f'fluxline {line}':48} {taken:6.0f} ms; under 300: {verdict(taken < 300)}")
        taken = min(serving_ms(folder) for _ in range(REPEATS))
        print(f"{'fluxline serve, until it listens':48} {taken:6.0f} ms")
        make_inputs(folder)
        with hub(folder) as (url, _):
            for line in (
                "status HUB",
                "token list hub",
                "ls HUB/many/0",
                "verify HUB/many/0",
                "export HUB/many/0 out/run.h5",
                "get HUB/shot.h5 out/shot.h5",
                "send hub/shot.h5 out/run",
                "send shot.csv out/run",
                "ls hub/many",
                "ls HUB/many",
                "verify hub/many",
                "verify HUB/many",
            ):
                taken = best_ms([FLUXLINE, *shlex.split(line.replace("HUB", url))], folder)
                count = f" ({RUNS:,} runs)" if line.endswith("many") else ""
                print(f"{f'fluxline {line}{count}':48} {taken:6.0f} ms", flush=True)


if __name__ == "__main__":
    main()
