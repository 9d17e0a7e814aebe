"""Draws a value for each channel: where the channels are, if the results say."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba
from matplotlib.figure import SubFigure
from numpy.typing import NDArray

from fluxline.analysis.drawing import LINE
from fluxline.reader import Run
from fluxline.view.pictures import PLACES


class ChannelMaps:
    def __init__(self, run: Run, reference: int | None, is_bad: NDArray[np.bool_] | None) -> None:
        self._reference = reference
        self._bad = np.flatnonzero([] if is_bad is None else is_bad)
        # A static variable may be left from an earlier launch with other channels.
        fitting = {name for name, each in run.items() if each.shape == run["channel"].shape}
        known = (names for names in PLACES if {f"channel_{name}" for name in names} <= fitting)
        coordinates = [(name, run[f"channel_{name}"]) for name in next(known, ())]
        self._places = [each[...] for _, each in coordinates]
        self._axis_labels = [
            f"{name} ({each.units})" if each.units else name for name, each in coordinates
        ]
        marks = [] if reference is None else [f"★ reference {run['channel'][reference]}"]
        marks += [f"× {self._bad.size} bad"] if self._bad.size else []
        self.key = "    ".join(marks)

    def panels(self, figure: SubFigure, count: int) -> list[Axes]:
        if not self._places:
            panels = list(figure.subplots(count, 1, sharex=True))
            panels[-1].set_xlabel("channel, by position")
            panels[-1].locator_params(axis="x", integer=True)
            return panels
        panels = list(figure.subplots(1, count, sharex=True, sharey=True))
        panels[0].set_ylabel(self._axis_labels[1])
        return panels

    def draw(
        self,
        axes: Axes,
        values: NDArray[Any],
        label: str,
        colours: str,
        limits: tuple[float, float] | None = None,
        opacity: NDArray[Any] | float = 1.0,
    ) -> None:
        if self._places:
            across, up = self._places
            scale = ScalarMappable(Normalize(*limits or ()), colours)
            tints = np.asarray(scale.to_rgba(np.ma.masked_invalid(values)))
            tints[:, 3] *= opacity
            self._tiles(axes, tints)
            axes.set_xlabel(self._axis_labels[0])
            axes.locator_params(axis="x", nbins=4)
            axes.figure.colorbar(
                scale, ax=axes, label=label, location="bottom", pad=0.01, aspect=14
            )
        else:
            across, up = np.arange(len(values)), np.nan_to_num(values)
            tints = np.tile(to_rgba(LINE), (len(values), 1))
            tints[:, 3] = opacity
            axes.scatter(across, values, s=16, c=tints)
            axes.set(ylabel=label, ylim=limits and np.multiply(limits, 1.05))
        axes.plot(across[self._bad], up[self._bad], "x", color="0.35", markersize=7)
        if (at := self._reference) is not None:
            axes.plot(across[at], up[at], "*", color="white", mec="black", markersize=15)

    def _tiles(self, axes: Axes, tints: NDArray[Any]) -> None:
        """Cells if the channels fill most of a grid, and else dots."""
        (columns, column), (rows, row) = (
            np.unique(each, return_inverse=True) for each in self._places
        )
        if min(len(rows), len(columns)) < 2 or len(rows) * len(columns) > 2 * len(tints):
            axes.scatter(self._places[0], self._places[1], c=tints, s=60)
            return
        grid = np.zeros((len(rows), len(columns), 4))
        grid[row, column] = tints
        axes.pcolormesh(columns, rows, grid, shading="nearest")
