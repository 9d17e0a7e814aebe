"""What one picture can draw on: a run at one step, or a file."""

import copy
import math
import posixpath
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from fluxline.errors import InvalidError, NotFoundError
from fluxline.reader import Run
from fluxline.trees import queries
from fluxline.trees.objects import Dataset, File
from fluxline.trees.source import is_bare_dimension
from fluxline.variables import RunVariable, StoredVariable
from fluxline.view.fields import Axis, Field, Indices
from fluxline.view.settings import View

STEP = "step"
"""The dimension that runs through a run's steps."""
_MOST_LISTED = 5000


@dataclass(frozen=True)
class Entry:
    """A line in the list of variables."""

    name: str
    shape: tuple[int | None, ...] | None
    units: str | None
    is_numeric: bool
    is_auxiliary: bool
    """Static, or the scale of an axis."""


class Scene(ABC):
    attrs: Any
    caption = ""

    @abstractmethod
    def entries(self) -> list[Entry]: ...

    @abstractmethod
    def field(self, name: str) -> Field: ...

    @abstractmethod
    def coordinates(self, field: Field) -> list[Field]:
        """The arrays that are said to give its positions."""

    def history(self, name: str) -> Field | None:
        """The variable through all the steps at which it has the shape that it has here."""
        return None


class RunScene(Scene):
    def __init__(self, run: Run, view: View, memo: dict[Any, Any]) -> None:
        """`memo` keeps static values from one picture of the run to the next."""
        # The copy stays as it is when the run is refreshed.
        self.run, self._memo, self.attrs = copy.copy(run), memo, run.attrs
        steps = self.run.steps
        if not len(steps):
            waiting = " yet" if self.run.state == "open" else f", and is {self.run.state}"
            raise NotFoundError(f"This run has no complete step{waiting}.")
        position = len(steps) - 1
        if view.position is not None:
            position = min(view.position, position)
        elif view.step is not None and view.step < int(steps[-1]):
            position = int(np.searchsorted(steps, max(view.step, 0), "right")) - 1
        self.position = max(position, 0)
        self._move(self.position)

    def _move(self, position: int) -> None:
        self.shown, self.step = position, self.run.step(int(self.run.steps[position]))
        timed = f"    t = {self.step.time:.7g} {self._time_units or ''}".rstrip()
        self.caption = f"step {self.step.number}{timed if math.isfinite(self.step.time) else ''}"

    def settle_on(self, name: str) -> None:
        """Goes back to the last step that has the variable, or else on to the first."""
        variable = self.run[name]
        if name not in self.step and isinstance(variable, RunVariable):
            having = np.flatnonzero(variable.forms.at >= 0)
            self._move(int(having[max(int(np.searchsorted(having, self.position)) - 1, 0)]))

    @property
    def _time_units(self) -> str | None:
        if "time" in self.run:
            return self.run["time"].units
        return "s" if self.is_spectra else None

    @property
    def is_spectra(self) -> bool:
        return str(self.attrs.get("analysis")) == "cross_spectra" and "channel" in self.run

    def entries(self) -> list[Entry]:
        return [
            Entry(
                name,
                each.shape if each.static else each.shape[1:],
                each.units,
                each.dtype.kind in "biufc",
                each.static or name == "time",
            )
            for name, each in self.run.items()
        ]

    def origin(self, name: str) -> tuple[str, int]:
        """The launch and the step that put the value which holds here."""
        variable = self.step[name]
        assert isinstance(variable, StoredVariable)
        return variable._launch, variable._step

    def _bare(self, name: str) -> Field:
        variable = self.step[name]
        memo = None
        if variable.static:
            # Each of an analysis's tasks puts the same values again.
            origin = self.origin(name)[:1] if self.is_spectra else self.origin(name)
            if self._memo.get(name, [None])[0] != origin:
                self._memo[name] = (origin, {})
            memo = self._memo[name][1]
        axes = [Axis(*each) for each in zip(variable.dims, variable.shape, strict=True)]
        return Field(name, variable, axes, memo=memo)

    def field(self, name: str) -> Field:
        field = self._bare(name)
        field.axes = [self._scaled(axis, field) for axis in field.axes]
        return field

    def _scaled(self, axis: Axis, field: Field) -> Axis:
        named = [name for name in field.source.coords if name in self.step]
        along = [name for name in named if self.step[name].dims == (axis.name,)]
        for name in (axis.name, *(along if len(along) == 1 else ())):
            if name != field.name and name in self.step and self.step[name].shape == (axis.length,):
                scale = self._bare(name)
                is_kept = scale.memo is not None and axis.length <= 1 << 16
                read = partial(_kept if is_kept else _fetched, scale)
                return Axis(axis.name, axis.length, read, name, scale.source.units)
        return axis

    def coordinates(self, field: Field) -> list[Field]:
        return [self._bare(name) for name in field.source.coords if name in self.step]

    def history(self, name: str) -> Field | None:
        variable, field = self.run[name], self.field(name)
        if not isinstance(variable, RunVariable) or STEP in field.dims:
            return None
        forms = variable.forms
        positions = np.flatnonzero(forms.at == forms.at[self.shown])
        times, numbers = self.run.times[positions], self.run.steps[positions]
        axis = Axis(STEP, len(positions), numbers.__getitem__)
        if np.isfinite(times).all() and (times[1:] > times[:-1]).all():
            axis = Axis(STEP, len(positions), times.__getitem__, "time", self._time_units)
        return Field(name, variable, [axis, *field.axes], positions)

    def place_on(self, history: Field) -> float:
        """Where this step lies along a history's first axis."""
        assert history.positions is not None
        return float(history.axes[0].places(np.searchsorted(history.positions, [self.shown]))[0])


def _kept(scale: Field, indices: Indices) -> Any:
    return scale.stored()[indices]


def _fetched(scale: Field, indices: Indices) -> Any:
    return scale.source[indices]


class FileScene(Scene):
    def __init__(self, file: File, memo: dict[Any, Any]) -> None:
        self._file, self._memo, self.attrs = file, memo, file.attrs

    def entries(self) -> list[Entry]:
        if "entries" not in self._memo:
            with self._file._handle.using() as source:
                nodes = (node for _, node in queries.walk(source, "/") if node.kind == "dataset")
                self._memo["entries"] = [
                    Entry(
                        node.path,
                        node.shape,
                        queries.units(node),
                        node.dtype is None or node.dtype.kind in "biufc",
                        queries.as_text(node.attrs.get("CLASS")) == "DIMENSION_SCALE",
                    )
                    for node in islice(nodes, _MOST_LISTED)
                    if not is_bare_dimension(node.attrs)
                ]
        return list(self._memo["entries"])

    def field(self, name: str) -> Field:
        dataset = self._file[name]
        if not isinstance(dataset, Dataset) or dataset.shape is None:
            raise InvalidError(f"{name} holds no values. Choose a dataset that does.")
        axes = []
        for dim, length, paths in zip(dataset.dims, dataset.shape, dataset.scales, strict=True):
            scale = self._file.get(paths[0]) if paths and paths[0] != dataset.name else None
            if (
                isinstance(scale, Dataset)
                and scale.shape == (length,)
                and not is_bare_dimension(scale.node.attrs)
            ):
                axes.append(Axis(str(dim), length, scale.__getitem__, units=scale.units))
            else:
                axes.append(Axis(str(dim), length))
        return Field(dataset.name, dataset, axes)

    def coordinates(self, field: Field) -> list[Field]:
        names = queries.as_text(field.attrs.get("coordinates", "")).split()
        paths = [posixpath.join(posixpath.dirname(field.name), name) for name in names]
        return [self.field(path) for path in paths if path in self._file]
