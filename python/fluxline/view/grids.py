"""Traces and images: an array along one or two of its own axes, or through the steps."""

from dataclasses import replace

import numpy as np

from fluxline.errors import InvalidError
from fluxline.view.fields import Axis, Field, Key
from fluxline.view.pictures import WHOLE, Cell, Marks, Panel, Raster, Trace, edges, extremes
from fluxline.view.request import Request, reach
from fluxline.view.scenes import STEP, RunScene

_MOST_STRETCH = 5
"""Beyond this ratio of its sides, a picture is stretched rather than drawn to scale."""


def long_dims(field: Field) -> list[str]:
    return [axis.name for axis in field.axes if axis.length > 1]


def trace(request: Request, field: Field) -> list[Panel]:
    history = request.scene.history(field.name)
    dims = long_dims(field) + ([STEP] if history else []) or field.dims
    uncut = [dim for dim in dims if dim not in request.view.at] or dims
    own = [dim for dim in uncut if dim in field.dims]
    x = request.choose("x", dims, max(own, key=lambda dim: field.axis(dim).length, default=STEP))
    field = history if history and x == STEP else field
    axis = field.axis(x)
    span = axis.within(request.view.xlim)
    (bins,) = request.bins([len(span)])
    data = Trace(axis.centres(span, bins), *field.reduce(request.key(field, {x: span}), [bins]))
    return [follow_step(request, trace_panel(request, data, axis.label, field), field, x)]


def trace_panel(request: Request, data: Trace, across: str, field: Field) -> Panel:
    up = request.scale(field.label, data.low, data.high, colours=False)
    if request.view.ylim and not (up.log and request.view.ylim[0] <= 0):
        up = replace(up, low=request.view.ylim[0], high=request.view.ylim[1])
    is_growing = field.positions is not None and _is_live(request)
    return Panel(data, reach(across, data.x, request.view.xlim, is_growing), up)


def image(request: Request, field: Field) -> list[Panel]:
    history = request.scene.history(field.name)
    own = long_dims(field)
    dims = own + ([STEP] if history else [])
    # A dimension that the view cuts is drawn only if there are too few others.
    uncut = [dim for dim in own if dim not in request.view.at]
    usual = (uncut if len(uncut) > 1 else own if len(own) > 1 else dims)[:-3:-1]
    x = request.choose("x", dims, next(dim for dim in usual if dim != request.view.y))
    y = request.choose("y", dims, next(dim for dim in usual[::-1] if dim != x))
    if x == y:
        raise InvalidError(f"x and y are both {x}. Choose two dimensions.")
    field = history if history and STEP in (x, y) else field
    spans = {x: field.axis(x).within(request.view.xlim), y: field.axis(y).within(request.view.ylim)}
    panel = raster_panel(request, field, request.key(field, spans), (x, y))
    panel.is_to_scale = is_to_scale(panel, field.axis(x), field.axis(y))
    return [panel]


def raster_panel(
    request: Request,
    field: Field,
    key: Key,
    dims: tuple[str, str],
    cell: Cell = WHOLE,
    is_spectrum: bool = False,
) -> Panel:
    """`key` has a range for the two dimensions that are drawn across and up."""
    places = [field.dims.index(dim) for dim in dims]
    spans = [span for place in places if isinstance(span := key[place], range)]
    bins = request.bins([len(span) for span in spans], field.source.dtype.itemsize, cell)
    is_turned = places[0] < places[1]
    low, high = field.reduce(key, bins if is_turned else bins[::-1])
    # On a log scale the deepest dip of noise would hide every peak.
    is_log = is_spectrum if request.view.log is None else request.view.log
    values = high if is_log else extremes(low, high)
    across, up = (field.axes[place] for place in places)
    x, y = across.centres(spans[0], bins[0]), up.centres(spans[1], bins[1])
    is_live = _is_live(request)
    panel = Panel(
        Raster(x, y, values.T if is_turned else values),
        reach(across.label, edges(x), request.view.xlim, is_live and dims[0] == STEP),
        reach(up.label, edges(y), request.view.ylim, is_live and dims[1] == STEP),
        request.scale(field.label, values, is_spectrum=is_spectrum),
        cell=cell,
    )
    return follow_step(request, panel, field, dims[0])


def is_to_scale(panel: Panel, *sides: Axis | Field) -> bool:
    """Whether both sides measure the same thing, and neither dwarfs the other."""
    kinds = {
        (True, side.source.units) if isinstance(side, Field) else (side.is_measured, side.units)
        for side in sides
    }
    ratio = (panel.x.high - panel.x.low) / (panel.y.high - panel.y.low)
    is_spatial = all(side.name != STEP for side in sides)
    return is_spatial and len(kinds) == 1 and 1 / _MOST_STRETCH <= ratio <= _MOST_STRETCH


def follow_step(request: Request, panel: Panel, field: Field, across: str) -> Panel:
    """Marks the chosen step on a plot through the steps, unless it is the newest."""
    scene = request.scene
    if (
        isinstance(scene, RunScene)
        and field.positions is not None
        and scene.shown < field.positions[-1]
    ):
        at = np.array([scene.place_on(field)])
        panel.marks.append(Marks("vertical", x=at) if across == STEP else Marks("horizontal", y=at))
    return panel


def _is_live(request: Request) -> bool:
    return isinstance(request.scene, RunScene) and request.scene.run.state == "open"
