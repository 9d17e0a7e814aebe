"""A diagnostic's channels: their grid as an image, and a signal's chunks as one trace."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.trees.queries import as_text
from fluxline.variables import RunVariable
from fluxline.view.fields import Field
from fluxline.view.grids import is_to_scale, trace_panel
from fluxline.view.pictures import (
    PLACES,
    WHOLE,
    Cell,
    Dots,
    Floats,
    Marks,
    Panel,
    Raster,
    Scale,
    Trace,
    bounds,
    edges,
    rounded,
)
from fluxline.view.request import Request, extent
from fluxline.view.scenes import RunScene, Scene

MOST_CHANNELS = 10_000
_FEW_CHUNKS = 4


class ChannelGrid:
    """Where the channels are. Without coordinates they are laid out in rows."""

    def __init__(self, labels: Sequence[str], coordinates: Mapping[str, Field], width: int) -> None:
        self.labels, self.bad = labels, np.zeros(len(labels), bool)

        def is_usable(name: str) -> bool:
            each = coordinates.get(name)
            fits = each is not None and each.is_numeric and math.prod(each.shape) == len(labels)
            return fits and bool(np.isfinite(coordinates[name].values()).all())

        names = next((pair for pair in PLACES if all(map(is_usable, pair))), ())
        self._sides = [coordinates[name] for name in names]
        self._titles = [each.label.removeprefix("channel_") for each in self._sides]
        if names:
            self.x, self.y = (each.values().ravel() for each in self._sides)
        else:
            self.y, self.x = np.divmod(np.arange(len(labels), dtype=np.float64), width)
            self._titles = ["column", f"row of {width} channels"]

    def central(self, among: NDArray[np.bool_]) -> int:
        """The good channel among these that is nearest the middle."""
        distance = sum(((z - z.mean()) / (np.ptp(z) or 1)) ** 2 for z in (self.x, self.y))
        return int(np.argmin(distance + 10 * self.bad + 100 * ~among))

    def chosen(self, request: Request, default: int) -> int:
        channel = default if request.view.channel is None else request.view.channel
        if not 0 <= channel < len(self.labels):
            raise InvalidError(f"The channels are 0 to {len(self.labels) - 1}, not {channel}.")
        control = {"key": "channel", "label": "channel", "names": self.labels, "value": channel}
        request.controls.append(control)
        return channel

    def panel(self, values: Floats, colour: Scale, title: str, cell: Cell, chosen: int) -> Panel:
        """Cells if the channels fill most of a grid, and else dots."""
        (xs, column), (ys, row) = (np.unique(z, return_inverse=True) for z in (self.x, self.y))
        values = np.where(self.bad, np.nan, values)
        data: Dots | Raster = Dots(self.x, self.y, values)
        across, up = self.x, self.y
        if len(set(zip(row, column, strict=True))) == len(values) >= len(xs) * len(ys) / 2:
            data = Raster(xs, ys, np.full((len(ys), len(xs)), np.nan))
            data.values[row, column] = values
            across, up = edges(xs), edges(ys)
        is_snug = isinstance(data, Raster)
        panel = Panel(
            data,
            extent(self._titles[0], across, None, is_snug),
            extent(self._titles[1], up, None, is_snug),
            colour,
            title,
            [
                Marks("bad", self.x[self.bad], self.y[self.bad]),
                Marks("chosen", self.x[[chosen]], self.y[[chosen]]),
            ],
            cell,
            zooms=False,
            click={"key": "channel", "x": self.x.tolist(), "y": self.y.tolist()},
        )
        panel.is_to_scale = bool(self._sides) and is_to_scale(panel, *self._sides)
        return panel

    def legend(self, chosen: int) -> str:
        return f"★ {self.labels[chosen]}" + (f"    × {self.bad.sum()} bad" * bool(self.bad.any()))


def fitted(label: str, values: Floats, colours: str = "viridis") -> Scale:
    """A scale for magnitudes, from zero."""
    return Scale(label, *rounded(0, (bounds(values) or (0, 1))[1] or 1, parts=8), colours=colours)


def is_signal(scene: Scene, field: Field) -> bool:
    """Whether it comes in chunks along `time`, beside a vector of that name."""
    if not isinstance(scene, RunScene) or "time" not in field.dims or field.name == "time":
        return False
    samples = field.axis("time").length
    return (
        not field.source.static
        and "time" in scene.step
        and not scene.step["time"].static
        and scene.step["time"].shape == (samples,)
        and math.prod(field.shape) <= MOST_CHANNELS * samples
    )


def signal(request: Request, field: Field) -> list[Panel]:
    scene = request.scene
    assert isinstance(scene, RunScene)
    across = [axis for axis in field.axes if axis.name != "time"]
    shape = [axis.length for axis in across]
    panels, index, cell = [], [0] * len(across), WHOLE
    if (count := math.prod(shape)) > 1:
        labels = ["/".join(map(str, place)) for place in np.ndindex(*shape)]
        if len(across) == 1 and across[0].scale is not None:
            labels = [as_text(label) for label in across[0].scale(np.arange(count))]
        coordinates = {each.name: each for each in scene.coordinates(field)}
        grid = ChannelGrid(labels, coordinates, shape[-1] if len(shape) > 1 else row_width(count))
        chosen = grid.chosen(request, grid.central(np.ones(count, bool)))
        bins = [1 if axis.name == "time" else axis.length for axis in field.axes]
        low, high = field.reduce([range(length) for length in field.shape], bins)
        swing = (high - low).ravel()
        colour = fitted(field.label, swing)
        panels = [grid.panel(swing, colour, "peak to peak in this step", (0, 0, 0.3, 1), chosen)]
        index, cell = [int(i) for i in np.unravel_index(chosen, shape)], (0.3, 0, 0.7, 1)
        request.cuts.append(grid.legend(chosen))

    fixed = {axis.name: at for axis, at in zip(across, index, strict=True)}
    history = scene.history(field.name)
    assert history is not None
    data = _series(request, scene, field, fixed)
    panel = trace_panel(request, data, field.axis("time").label, history)
    if scene.shown < len(scene.run.steps) - 1:
        panel.marks.append(Marks("vertical", x=scene.field("time").values([0]).ravel()))
    return [*panels, replace(panel, cell=cell)]


def row_width(count: int) -> int:
    """Channels to a row, for a grid about three times as tall as wide."""
    return max(1, round(math.sqrt(count / 3)))


def _series(request: Request, scene: RunScene, field: Field, fixed: dict[str, int]) -> Trace:
    """One channel through the steps in view, with the chunks joined."""
    variable, clock = scene.run[field.name], scene.run["time"]
    assert isinstance(variable, RunVariable) and isinstance(clock, RunVariable)
    kinds = np.stack([variable.forms.at, clock.forms.at])
    positions = np.flatnonzero((kinds >= 0).all(axis=0))
    limits = request.view.xlim
    if limits and np.isfinite(starts := scene.run.times[positions]).all():
        first, last = np.searchsorted(starts, limits, "right")
        positions = positions[max(first - 2, 0) : last + 1]
    # Chunks of one form are fetched together, unless there are so few that each can be trimmed.
    forms = kinds[0, positions] * len(clock.forms.fields) + kinds[1, positions]
    is_close = limits is not None and len(positions) <= _FEW_CHUNKS
    groups = positions[:, None] if is_close else [positions[forms == f] for f in np.unique(forms)]
    pieces = []
    for group in groups:
        span = range(clock.shape_at(group[:1])[0])
        if is_close and span:
            times = clock[int(group[0])]
            span = replace(field.axis("time"), length=len(times), scale=times.__getitem__).within(
                limits
            )
        shape = dict(zip(field.dims, variable.shape_at(group[:1]), strict=False))
        if span and span.stop <= shape.get("time", 0) and all(fixed[d] < shape[d] for d in fixed):
            pieces.append((group, span))

    total = sum(len(group) * len(span) for group, span in pieces)
    (room,) = request.bins([total])
    parts = []
    for group, span in pieces:
        share = math.ceil(room * len(group) * len(span) / total)
        bins = [min(len(group), share), min(len(span), math.ceil(share / len(group)))]
        steps = range(len(group))
        key = [steps, *(fixed.get(dim, span) for dim in field.dims)]
        begins, ends = Field("time", clock, [], group).reduce([steps, span], bins)
        values = Field(field.name, variable, [], group).reduce(key, bins)
        parts.append(np.stack([(begins + ends) / 2, *values]).reshape(3, -1))
    joined = np.concatenate(parts, axis=1)
    x, low, high = joined[:, np.argsort(joined[0], kind="stable")]
    return Trace(x, low, low if room == total else high)
