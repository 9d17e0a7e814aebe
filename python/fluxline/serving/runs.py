"""A run as a tree, for the clients that know only trees."""

import os
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline import reader
from fluxline.errors import InvalidError, NotFoundError
from fluxline.indexing import Pick, as_index
from fluxline.trees.files import Bounds
from fluxline.trees.source import Node, Source
from fluxline.variables import RunVariable


class RunSource(Source):
    """One group with the run's variables, and `step` and `time` where those names are free.

    `since` is an earlier version. The steps that have come after it are left out.
    """

    def __init__(self, folder: str, name: str, bounds: Bounds, since: str | None = None) -> None:
        self._name = name
        for launch in os.scandir(folder):
            if not launch.name.startswith("."):
                bounds.check(launch.path, launch.name)
                for entry in os.scandir(launch) if launch.is_dir() else ():
                    if entry.is_symlink():
                        bounds.check(entry.path, entry.name)
        self._run = run = reader.open_run(folder)
        self._steps = run.steps[: int(since.split("-")[0]) if since else None]
        own: dict[str, NDArray[Any]] = {"step": self._steps, "time": run.times[: len(self._steps)]}
        self._clocks = {name: values for name, values in own.items() if name not in run}

    def version(self) -> str:
        return f"{len(self._steps)}-{zlib.crc32(self._steps.data):x}-{self._run.launch}"

    def node(self, path: str) -> Node:
        name = path.removeprefix("/")
        if not name:
            return Node("/", "group", self._run.attrs, [*self._clocks, *self._run])
        clocks = [f"/{clock}" for clock in self._clocks]
        if name in self._clocks:
            values = self._clocks[name]
            return Node(path, "dataset", {}, (), values.dtype, values.shape, ["step"], [clocks])
        if name not in self._run:
            raise NotFoundError(f"{self._name} has no variable {name!r}")
        variable = self._run[name]
        if None in variable.shape:
            raise InvalidError(f"{name!r} changes its shape from step to step; read it from Python")
        scales = [
            clocks if axis == 0 and isinstance(variable, RunVariable) else self._labels(dim, length)
            for axis, (dim, length) in enumerate(zip(variable.dims, variable.shape, strict=True))
        ]
        shape = variable.shape
        if isinstance(variable, RunVariable):
            shape = len(self._steps), *shape[1:]
        facts = variable.dtype, shape, variable.dims
        return Node(path, "dataset", variable.attrs, (), *facts, scales)

    def _labels(self, dim: str, length: int) -> list[str]:
        vector = self._run.get(dim)
        return (
            [f"/{dim}"]
            if vector is not None and vector.static and vector.shape == (length,)
            else []
        )

    def read(self, node: Node, picks: Sequence[Pick]) -> NDArray[Any]:
        name = node.path[1:]
        if name in self._clocks:
            return np.asarray(self._clocks[name][as_index(picks[0])])
        return self._run[name].read(picks)
