"""Runs of many kinds, written and read from Python beside ADIOS2 BP5 and h5py."""

import argparse
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from adios2 import bindings as adios
from numpy.typing import NDArray

import fluxline
from harness import hub, scratch


@dataclass(frozen=True)
class Workload:
    steps: int
    variables: int
    shape: tuple[int, ...]
    ragged: bool = False
    """Whether the first axis has another length at every step."""

    def values(self) -> Callable[[int], NDArray[np.float64]]:
        array = np.random.default_rng(0).random(self.shape)
        if self.ragged:
            return lambda step: array[: len(array) - step * 37 % (len(array) // 2)]
        return lambda step: array

    @property
    def names(self) -> list[str]:
        return [f"v{number}" for number in range(self.variables)]


WORKLOADS = {
    "traces": Workload(100_000, 10, (1,)),
    "wide": Workload(20, 10_000, (8,)),
    "profiles": Workload(30_000, 3, (300,)),
    "particles": Workload(5_000, 2, (1_000, 6), ragged=True),
    "images": Workload(700, 1, (200, 300)),
    "volumes": Workload(3, 1, (250, 250, 250)),
}


def write_fluxline(target: str, work: Workload) -> None:
    values, names = work.values(), work.names
    with fluxline.Writer(target) as out:
        for step in range(work.steps):
            array = values(step)
            for name in names:
                out.put(name, array)
            out.end_step()


def open_bp5(path: Path, mode: Any) -> tuple[Any, Any, Any]:
    library = adios.ADIOS()
    io = library.DeclareIO("bench")
    io.SetEngine("BP5")
    io.SetParameter("StatsLevel", "0")
    return library, io, io.Open(str(path), mode)


def write_bp5(path: Path, work: Workload) -> None:
    values, origin = work.values(), [0] * len(work.shape)
    _library, io, engine = open_bp5(path, adios.Mode.Write)
    variables = [
        io.DefineVariable(name, values(0), work.shape, origin, work.shape, not work.ragged)
        for name in work.names
    ]
    for step in range(work.steps):
        array = values(step)
        engine.BeginStep()
        for variable in variables:
            if work.ragged:
                variable.SetShape(array.shape)
                variable.SetSelection([origin, array.shape])
            engine.Put(variable, array, adios.Mode.Deferred)
        engine.EndStep()
    engine.Close()
    for file in path.iterdir():
        with file.open() as opened:
            os.fsync(opened.fileno())


def write_h5py(path: Path, work: Workload) -> None:
    """Only to be read: each variable is one contiguous dataset, which suits h5py best."""
    with h5py.File(path, "w", libver="latest") as file:
        for name in work.names:
            file[name] = np.broadcast_to(work.values()(0), (work.steps, *work.shape))


def read_bp5(path: Path, work: Workload, names: list[str], count: tuple[int, ...]) -> None:
    _library, io, engine = open_bp5(path, adios.Mode.ReadRandomAccess)
    for name in names:
        variable = io.InquireVariable(name)
        variable.SetSelection([[0] * len(count), count])
        variable.SetStepSelection([0, work.steps])
        engine.Get(variable, np.empty((work.steps, *count)), adios.Mode.Sync)
    engine.Close()


def follow_bp5(path: Path) -> None:
    _library, io, engine = open_bp5(path, adios.Mode.Read)
    while engine.BeginStep() == adios.StepStatus.OK:
        variable = io.InquireVariable("v0")
        engine.Get(variable, np.empty(variable.Shape()), adios.Mode.Sync)
        engine.EndStep()
    engine.Close()


def read(opener: Callable[[Any], Any], where: object, names: list[str], key: Any) -> None:
    with opener(where) as source:
        for name in names:
            source[name][key]


def follow(target: str) -> None:
    for step in fluxline.follow(target):
        step["v0"][...]


def timed(call: Callable[[], object]) -> str:
    os.sync()
    begun = time.perf_counter()
    call()
    return f"{(time.perf_counter() - begun) * 1e3:,.0f}"


def measure(label: str, work: Workload, folder: Path, url: str) -> None:
    here, there, bp5, h5 = str(folder / label), f"{url}/{label}", folder / "bp", folder / "h5"
    tasks: dict[str, dict[str, Callable[[], object]]] = {
        "write and sync": {
            "folder": partial(write_fluxline, here, work),
            "hub": partial(write_fluxline, there, work),
            "BP5": partial(write_bp5, bp5, work),
        },
        "one variable, step by step": {
            "folder": partial(follow, here),
            "hub": partial(follow, there),
            "BP5": partial(follow_bp5, bp5),
        },
    }
    if not work.ragged:
        write_h5py(h5, work)
        point, one = (slice(None), *(0 for _ in work.shape)), (1,) * len(work.shape)
        for task, names, key, count in (
            ("read all", work.names, ..., work.shape),
            ("one point through time", ["v0"], point, one),
        ):
            tasks[task] = {
                "folder": partial(read, fluxline.open, here, names, key),
                "hub": partial(read, fluxline.open, there, names, key),
                "BP5": partial(read_bp5, bp5, work, names, count),
                "h5py": partial(read, h5py.File, h5, names, key),
            }
    tasks["export"] = {"folder": lambda: fluxline.open(here).export(folder / "export.h5")}
    for task, ways in tasks.items():
        times = ", ".join(f"{way} {timed(call)}" for way, call in ways.items())
        print(f"{label}, {task}, in ms: {times}", flush=True)
    for path in (here, folder / "hub" / label, bp5):
        shutil.rmtree(path)
    (folder / "export.h5").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1, help="times as many steps")
    options = parser.parse_args()
    with scratch() as folder, hub(folder) as (url, _):
        for label in options.workloads:
            steps = round(WORKLOADS[label].steps * options.scale)
            measure(label, replace(WORKLOADS[label], steps=steps), folder, url)


if __name__ == "__main__":
    main()
