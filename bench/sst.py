"""The peer: ADIOS2's SST engine, with a reader that lands steps through h5py and syncs.

Run as `sst.py write|read|receive NAME STEP_BYTES STEPS TUNING`. Each end prints the clock when its
work begins (the writer) or ends (the reader).
"""

import os
import sys
import time
from typing import Any

import adios2.bindings as adios
import h5py
import numpy as np

TUNINGS = {
    "queue 2": {"QueueLimit": "2"},
    "queue 8, preload": {"QueueLimit": "8", "SpeculativePreloadMode": "ON"},
    "queue 2, no preload": {"QueueLimit": "2", "SpeculativePreloadMode": "OFF"},
    "queue 8, no preload": {"QueueLimit": "8", "SpeculativePreloadMode": "OFF"},
}
SMALL_TUNINGS = {**TUNINGS, "no limit, preload": {"SpeculativePreloadMode": "ON"}}
# Keeps freed buffers mapped, which spares SST a page fault for every 4 KB that it moves.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def command(role: str, name: object, size: int, steps: int, tuning: str) -> list[str]:
    settings = [f"{key}={value}" for key, value in MALLOC.items()]
    return [
        "env",
        *settings,
        sys.executable,
        __file__,
        role,
        *map(str, (name, size, steps, tuning)),
    ]


def write(io: Any, name: str, size: int, steps: int) -> None:
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8).view(np.float32)
    variable = io.DefineVariable("x", data, data.shape, [0], data.shape, True)
    engine = io.Open(name, adios.Mode.Write)
    print(time.monotonic(), flush=True)
    for _ in range(steps):
        engine.BeginStep()
        engine.Put(variable, data, adios.Mode.Deferred)
        engine.EndStep()
    engine.Close()


def read(io: Any, name: str, size: int, steps: int) -> None:
    data = np.ones(size // 4, np.float32)
    with h5py.File(f"{name}.h5", "w") as file:
        stored = file.create_dataset("x", (steps, len(data)), data.dtype, chunks=(1, len(data)))
        descriptor = file.id.get_vfd_handle()
        engine = io.Open(name, adios.Mode.Read)
        for step in range(steps):
            engine.BeginStep()
            engine.Get(io.InquireVariable("x"), data, adios.Mode.Sync)
            engine.EndStep()
            stored.id.write_direct_chunk((step, 0), data)
            # Starts the disk at once, so that the one sync at the end has little left to do.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        file.flush()
        os.fsync(descriptor)
        print(time.monotonic(), flush=True)
    engine.Close()
    os.remove(f"{name}.h5")


def receive(io: Any, name: str, size: int, steps: int) -> None:
    """Into memory only."""
    data = np.ones(size // 4, np.float32)
    engine = io.Open(name, adios.Mode.Read)
    for _ in range(steps):
        engine.BeginStep()
        engine.Get(io.InquireVariable("x"), data, adios.Mode.Sync)
        engine.EndStep()
    print(time.monotonic(), flush=True)
    engine.Close()


def main() -> None:
    role, name, size, steps, tuning = sys.argv[1:]
    library = adios.ADIOS()
    io = library.DeclareIO("bench")
    io.SetEngine("SST")
    io.SetParameters({"DataTransport": "WAN", "StatsLevel": "0", **SMALL_TUNINGS[tuning]})
    {"write": write, "read": read, "receive": receive}[role](io, name, int(size), int(steps))


if __name__ == "__main__":
    main()
