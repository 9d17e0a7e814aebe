"""`fluxline send` of a large file in each format, beside programs that only read that file.

Each figure is of a whole process. An argument sets the samples, by default 2,000,000 of 8 channels.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from harness import FLUXLINE, scratch

CHANNELS = 8
REPEATS = 2
_ROWS_AT_ONCE = 20_000

PEERS = {
    "shot.csv": {
        "pandas.read_csv": "import pandas; pandas.read_csv('shot.csv')",
        "numpy.loadtxt": "import numpy; numpy.loadtxt('shot.csv', delimiter=',', skiprows=1)",
    },
    "german.csv": {
        "pandas.read_csv": "import pandas; pandas.read_csv('german.csv', sep=';', decimal=',')"
    },
    "shot.h5": {"h5py": "import h5py; [each[...] for each in h5py.File('shot.h5').values()]"},
    "shot.npz": {"numpy.load": "import numpy; dict(numpy.load('shot.npz'))"},
    "shot.mat": {"scipy.io.loadmat": "import scipy.io; scipy.io.loadmat('shot.mat')"},
}


def make_files(folder: Path, samples: int) -> None:
    values = np.random.default_rng(0).standard_normal((_ROWS_AT_ONCE, CHANNELS))
    rows = [",".join(f"{value:.6e}" for value in row) for row in values]
    with (folder / "shot.csv").open("w") as plain, (folder / "german.csv").open("w") as german:

        def write(text: str) -> None:
            plain.write(text)
            german.write(text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"))

        write(",".join(["Time (s)", *(f"CH{n + 1} (V)" for n in range(CHANNELS))]) + "\n")
        for start in range(0, samples, _ROWS_AT_ONCE):
            write("".join(f"{n / 1e6:.6f},{row}\n" for n, row in enumerate(rows, start)))
    times, signal = np.arange(samples) / 1e6, np.resize(values, (samples, CHANNELS))
    with h5py.File(folder / "shot.h5", "w") as file:
        file["time"], file["v"] = times, signal
    np.savez(folder / "shot.npz", time=times, v=signal)
    scipy.io.savemat(folder / "shot.mat", {"time": times, "v": signal})


def measure(command: list[str], folder: Path) -> str:
    results = []
    for _ in range(REPEATS):
        shutil.rmtree(folder / "run", ignore_errors=True)
        begun = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        results.append((time.perf_counter() - begun, usage.ru_utime + usage.ru_stime, peak))
    return "{:6.2f} s, {:6.2f} s of CPU, {:5.0f} MB of memory".format(*min(results))


def main() -> None:
    samples = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
    with scratch() as folder:
        # In a process of its own, or its memory would count as that of the commands.
        with ProcessPoolExecutor(1) as maker:
            maker.submit(make_files, folder, samples).result()
        for name, peers in PEERS.items():
            print(f"{name}, {(folder / name).stat().st_size / 1e6:.0f} MB")
            print(f"  {'fluxline send':18}", measure([FLUXLINE, "send", name, "run"], folder))
            for peer, script in peers.items():
                print(f"  {peer:18}", measure([sys.executable, "-c", script], folder), flush=True)


if __name__ == "__main__":
    main()
