"""What programs/checkpoint.c does for `stall` and `small`, from Python, and with h5py too."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
from adios2 import bindings
from numpy.typing import NDArray

import fluxline

Arrays = dict[str, NDArray[np.float64]]
Calls = tuple[Callable[[], object], Callable[[], object]]
"""One that puts all arrays, and one that ends the step."""


@contextmanager
def copying(arrays: Arrays, *_: str) -> Iterator[Calls]:
    pairs = [(np.empty_like(array), array) for array in arrays.values()]

    def put() -> None:
        for copy, array in pairs:
            np.copyto(copy, array)

    yield put, lambda: None


@contextmanager
def with_fluxline(arrays: Arrays, folder: str) -> Iterator[Calls]:
    with fluxline.Writer(folder) as out:

        def put() -> None:
            for name, array in arrays.items():
                out.put(name, array)

        yield put, out.end_step


@contextmanager
def with_h5py(arrays: Arrays, path: str) -> Iterator[Calls]:
    with h5py.File(path, "w", libver="latest") as file:

        def put() -> None:
            group = file.create_group(str(len(file)))
            for name, array in arrays.items():
                group[name] = array

        yield put, file.flush


@contextmanager
def with_adios(arrays: Arrays, folder: str, parameters: str) -> Iterator[Calls]:
    """Through the raw binding, which is several times faster than `adios2.Stream`."""
    adios = bindings.ADIOS()
    io = adios.DeclareIO("checkpoints")
    io.SetEngine("BP5")
    io.SetParameters(dict(pair.split("=") for pair in parameters.split(",")))
    pairs = [
        (io.DefineVariable(name, array, array.shape, [0, 0, 0], array.shape, True), array)
        for name, array in arrays.items()
    ]
    engine, mode = io.Open(folder, bindings.Mode.Write), bindings.Mode.Sync

    def put() -> None:
        engine.BeginStep()
        for variable, array in pairs:
            engine.Put(variable, array, mode)

    yield put, engine.EndStep
    engine.Close()


def main(job: str, way: str, *settings: str) -> None:
    ways: dict[str, Any] = {
        "copy": copying,
        "fluxline": with_fluxline,
        "h5py": with_h5py,
        "adios": with_adios,
    }
    count, side, steps = (1000, 2, 200) if job == "small" else (151, 56, 4)
    values = np.random.default_rng(0).random((side,) * 3)
    arrays = {f"field{i}": values + i for i in range(count)}
    times = np.zeros((steps, 2))
    with ways[way](arrays, *settings) as (put, end_step):
        for step in range(steps):
            if job == "stall":
                time.sleep(0 if way == "copy" else 0.4)
                os.sync()
                for array in arrays.values():
                    array += 1
            begun = time.perf_counter()
            put()
            times[step, 0] = time.perf_counter() - begun
            end_step()
            times[step, 1] = time.perf_counter() - begun
    print(json.dumps((times.mean(axis=0) / count if job == "small" else times[:, 1]).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
