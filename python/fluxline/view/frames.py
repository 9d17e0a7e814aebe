"""Draws a view at each step of a run, without a display, as the steps arrive or afterwards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import fluxline
from fluxline.errors import NotFoundError
from fluxline.reader import Run, Step
from fluxline.trees.objects import File
from fluxline.variables import RunVariable
from fluxline.view import drawing, plots
from fluxline.view.feeds import scene_of, short_name
from fluxline.view.fields import Indices
from fluxline.view.pictures import Picture, Scale, Trace, bounds
from fluxline.view.request import Request
from fluxline.view.settings import View

_SURVEYED = 12
"""Stored steps that are looked at beforehand, to set the scales."""


@dataclass(frozen=True)
class Steps:
    """Which to draw, by number."""

    first: int = 0
    last: int | None = None
    every: int = 1
    follows: bool = True


class Frames:
    def __init__(
        self,
        target: str,
        view: View,
        size: tuple[int, int],
        levels: Sequence[float] = (),
        rescales: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Unless it `rescales`, the scales only ever widen, so that frames can be compared.

        With a `timeout`, it waits that long for each step, the run's first included.
        """
        try:
            self._opened: Run | File = fluxline.open(target)
        except NotFoundError:
            if timeout is None:
                raise
            next(fluxline.follow(target, timeout=timeout), None)
            self._opened = fluxline.open(target)
        self._target, self._view, self._size, self._levels = target, view, size, levels
        self._rescales, self._timeout = rescales, timeout
        self._memo: dict[Any, Any] = {}
        self._scales: dict[tuple[int, str, str], Scale] = {}

    def of(self, steps: Steps) -> Iterator[tuple[int | None, bytes]]:
        """Each step's number and PNG. Numbers go back where a new launch supersedes steps.

        A file gives one frame, without a number.
        """
        opened = self._opened
        if isinstance(opened, File):
            yield None, self._png(opened, None)
            return
        self._survey(opened, steps)
        count = 0
        for step in self._steps(opened, steps):
            if self._name(opened) in step:
                if count % steps.every == 0:
                    yield step.number, self._png(opened, step.number)
                count += 1
                if step[self._name(opened)].static:
                    return

    def _steps(self, run: Run, steps: Steps) -> Iterator[Step]:
        if not steps.follows or run.state != "open":
            yield from map(run.step, _between(run.steps, steps).tolist())
            return
        for step in fluxline.follow(self._target, steps.first, timeout=self._timeout):
            if steps.last is not None and step.number > steps.last:
                return
            if step.number not in run.steps or run.step(step.number).launch != step.launch:
                run.refresh()
            # By now a newer launch may have superseded it.
            if step.number in run.steps:
                yield run.step(step.number)
            if step.number == steps.last:
                return

    def _name(self, opened: Run | File) -> str:
        if self._view.variable is None:
            name = plots.default_variable(scene_of(opened, self._view, self._memo))
            self._view = self._view.model_copy(update={"variable": name})
        assert self._view.variable is not None
        return self._view.variable

    def _survey(self, run: Run, steps: Steps) -> None:
        if not len(run.steps) or (run.state == "open" and self._name(run) not in run):
            return
        variable = run[self._name(run)]
        if isinstance(variable, RunVariable) and not (self._rescales or self._levels):
            numbers = _between(variable.steps, steps)[:: steps.every]
            for at in np.linspace(0, len(numbers) - 1, min(len(numbers), _SURVEYED)).round():
                self._picture(self._request(run, int(numbers[int(at)])))

    def _request(self, opened: Run | File, number: int | None) -> Request:
        view = self._view.model_copy(
            update={"step": number, "position": None, "variable": self._name(opened)}
        )
        return Request(scene_of(opened, view, self._memo), view, self._size)

    def _picture(self, request: Request) -> Picture:
        assert request.view.variable is not None
        picture = plots.compose(request, request.view.variable, short_name(self._target, ""))
        for place, panel in enumerate([] if self._rescales else picture.panels):
            values = panel.data.low if isinstance(panel.data, Trace) else panel.data.values
            for side in ("x", "y", "colour"):
                if (scale := getattr(panel, side)) is not None:
                    key = (place, side, scale.label)
                    if values is None or bounds(values, positive=scale.log):
                        self._scales[key] = self._widened(self._scales.get(key, scale), scale)
                    setattr(panel, side, self._scales.get(key, scale))
        return picture

    def _widened(self, old: Scale, new: Scale) -> Scale:
        low, high = min(old.low, new.low), max(old.high, new.high)
        colours = old.colours if old.colours == new.colours else "RdBu_r"
        is_free = {self._view.colours, self._view.low, self._view.high} == {None}
        if colours == "RdBu_r" and is_free:
            low, high = -max(-low, high), max(-low, high)
        return replace(new, low=low, high=high, colours=colours)

    def _png(self, opened: Run | File, number: int | None) -> bytes:
        request = self._request(opened, number)
        if not self._levels:
            picture = self._picture(request)
            return drawing.png(drawing.draw(picture, self._size, notes=request.notes)[0])
        from fluxline.view import surfaces

        field = request.scene.field(self._name(opened))
        found = surfaces.find(request, field, self._levels)
        picture = plots.titled(request, field, short_name(self._target, ""), [])
        return drawing.png(surfaces.draw(picture, found, self._size))


def _between(numbers: Indices, steps: Steps) -> Indices:
    kept = numbers[numbers >= steps.first]
    return kept if steps.last is None else kept[kept <= steps.last]
