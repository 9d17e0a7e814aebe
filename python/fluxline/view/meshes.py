"""Fields in physical coordinates, on curvilinear and triangular meshes; and particles."""

import math
import re
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.trees.queries import as_text
from fluxline.view.fields import Axis, Field, Key
from fluxline.view.grids import is_to_scale, long_dims
from fluxline.view.pictures import Dots, Floats, Mesh, Panel, Triangles, bounds, extremes, labelled
from fluxline.view.request import Request, extent
from fluxline.view.scenes import RunScene, Scene

MOST_DOTS = 50_000
_MOST_TRIANGLES = 5_000_000
_MOST_QUANTITIES = 32
_PARTICLE = re.compile(r"(particle|ion|electron|marker|tracer)s?", re.IGNORECASE)


def positions(scene: Scene, field: Field) -> list[Field]:
    """Its coordinates, if at least two of them span the same mesh."""
    lengths = dict(zip(field.dims, field.shape, strict=True))

    def fits(each: Field) -> bool:
        shares_dims = each.shape == tuple(map(lengths.get, each.dims))
        return shares_dims or each.shape == field.shape or "cells" in field.attrs

    named = scene.coordinates(field)
    fitting = [each for each in named if each.is_numeric and long_dims(each) and fits(each)]
    for each in fitting:
        if each.shape == field.shape and not set(each.dims) <= set(field.dims):
            each.axes = field.axes
    widest = max(fitting, key=lambda each: len(each.axes), default=None)
    found = [each for each in fitting if widest and set(each.dims) == set(widest.dims)]
    return found if len(found) > 1 else []


def mesh(request: Request, field: Field) -> list[Panel]:
    places = positions(request.scene, field)
    is_structured = len(long_dims(places[0])) > 1
    data, sides = (_curvilinear if is_structured else _unstructured)(request, field, places)
    assert data.values is not None
    panel = Panel(
        data,
        extent(sides[0].label, data.x, request.view.xlim, False),
        extent(sides[1].label, data.y, request.view.ylim, False),
        request.scale(field.label, data.values),
    )
    panel.is_to_scale = is_to_scale(panel, *sides)
    return [panel]


def _curvilinear(request: Request, field: Field, places: list[Field]) -> tuple[Mesh, list[Field]]:
    dims = long_dims(places[0])
    y, x = sorted(dims, key=lambda dim: dim not in request.view.at)[-2:]
    if len(dims) > 2:
        x = request.choose("x", dims, y if x == request.view.y else x, "along")
        y = request.choose("y", dims, next(d for d in (y, *dims[::-1]) if d != x), "and")
        if x == y:
            raise InvalidError(f"x and y are both {x}. Choose two dimensions.")
    plane = [dim for dim in field.dims if dim in (x, y)]
    spans = {dim: range(field.axis(dim).length) for dim in plane}
    key = dict(zip(field.dims, request.key(field, spans), strict=True))

    def fetch(each: Field) -> tuple[Floats, Floats]:
        bins = dict(zip(plane, request.bins([len(spans[dim]) for dim in plane]), strict=True))
        order = [dim for dim in each.dims if dim in plane]
        low, high = each.reduce([(key | spans)[d] for d in each.dims], [bins[d] for d in order])
        return (low, high) if order == plane else (low.T, high.T)

    def nodes(each: Field) -> Floats:
        low, high = fetch(each)
        return (low + high) / 2

    # Of three coordinates, one may be constant on this plane.
    sides = next(
        (list(pair) for pair in combinations(places, 2) if _has_area(*map(nodes, pair))), places[:2]
    )
    across, up = map(nodes, sides)
    if request.view.xlim and request.view.ylim:
        is_seen = _is_between(across, request.view.xlim) & _is_between(up, request.view.ylim)
        for dim, seen, bins in zip(plane, is_seen.nonzero(), is_seen.shape, strict=True):
            if seen.size and bins < (length := len(spans[dim])):
                first, last = max(seen.min() - 2, 0), min(seen.max() + 3, bins)
                spans[dim] = range(first * length // bins, last * length // bins)
        across, up = map(nodes, sides)
    return Mesh(across, up, extremes(*fetch(field))), sides


def _has_area(x: Floats, y: Floats) -> bool:
    if min(x.shape) < 2:
        return False
    (x0, x1), (y0, y1) = np.gradient(x), np.gradient(y)
    sizes = [high - low for low, high in (bounds(x) or (0, 0), bounds(y) or (0, 0))]
    return bool(
        min(sizes) > 1e-6 * max(sizes)
        and np.nansum(abs(x0 * y1 - x1 * y0)) > 1e-3 * math.prod(sizes)
    )


def _is_between(values: Floats, limits: tuple[float, float]) -> NDArray[np.bool_]:
    return (values >= limits[0]) & (values <= limits[1])


def _unstructured(
    request: Request, field: Field, places: list[Field]
) -> tuple[Triangles | Dots, list[Field]]:
    sides, (dim,) = places[:2], long_dims(places[0])
    count = places[0].axis(dim).length
    if "cells" not in field.attrs:
        span = _thinned(request, count)
        across, up = (each.values(_along(each, dim, span)) for each in sides)
        return Dots(across, up, field.values(request.key(field, {dim: span}))), sides

    table = request.scene.field(as_text(field.attrs["cells"]))
    if math.prod(table.shape) > 3 * _MOST_TRIANGLES:
        raise InvalidError(f"{table.name} has over {_MOST_TRIANGLES:,} triangles. Use ParaView.")
    cells = triangles(table, count)
    fitting = [axis for axis in field.axes if axis.length in (count, len(cells))]
    if not fitting:
        raise InvalidError(f"{field.name} has neither {count:,} nodes nor {len(cells):,} cells.")
    axis = next((axis for axis in fitting if axis.name == dim), fitting[-1])
    values = field.values(request.key(field, {axis.name: range(axis.length)}))
    across, up = (each.values().ravel() for each in sides)
    return Triangles(across, up, cells, values), sides


def triangles(table: Field, nodes: int) -> NDArray[np.integer[Any]]:
    if table.source.dtype.kind not in "iu" or table.shape[1:] != (3,):
        raise InvalidError(f"{table.name} must hold three nodes' indices for each triangle.")
    cells = table.stored()
    if not cells.size or cells.min() < 0 or cells.max() >= nodes:
        raise InvalidError(f"{table.name} must count the {nodes:,} nodes from 0.")
    return cells


def _along(field: Field, dim: str, span: range) -> Key:
    return [span if each == dim else 0 for each in field.dims]


def _thinned(request: Request, count: int) -> range:
    if request.size is None:
        return range(*request.bins([count]))
    stride = math.ceil(count / MOST_DOTS)
    if stride > 1:
        request.notes.append(f"One in {stride:,} of {count:,} is drawn.")
    return range(0, count, stride)


def is_table(field: Field) -> bool:
    """Whether it could hold a few quantities for each of many particles."""
    return len(field.axes) == 2 and 2 <= table_axes(field)[1].length <= _MOST_QUANTITIES


def are_particles(scene: Scene, field: Field) -> bool:
    rows, columns = table_axes(field)
    lengths = scene.run[field.name].shape[-2:] if isinstance(scene, RunScene) else field.shape
    comes_and_goes = lengths == tuple(None if axis is rows else axis.length for axis in field.axes)
    is_slender = rows.scale is None and columns.length <= 8 and rows.length >= 100 * columns.length
    return comes_and_goes or is_slender or bool(_PARTICLE.fullmatch(rows.name))


def table_axes(field: Field) -> tuple[Axis, Axis]:
    """The particles' axis, and the quantities'."""
    first, second = field.axes
    return (second, first) if second.length > _MOST_QUANTITIES >= first.length else (first, second)


def quantities(columns: Axis) -> list[str]:
    """Their names if a vector of text gives them, and else their numbers."""
    if columns.scale is not None and not columns.is_measured:
        stated = [as_text(name) for name in columns.scale(np.arange(columns.length))]
        if len({*stated, "none"}) > len(stated):
            return stated
    return [str(index) for index in range(columns.length)]


def particles(request: Request, field: Field) -> list[Panel]:
    rows, columns = table_axes(field)
    names = quantities(columns)
    chosen = [
        request.choose("x", names, names[0]),
        request.choose("y", names, names[1]),
        request.choose("tint", ["none", *names], "none", "colour by"),
    ]
    span = _thinned(request, rows.length)
    request.cuts.append(f"{rows.length:,} particles")
    table = field.values([span if axis is rows else range(axis.length) for axis in field.axes])
    table = table.T if field.axes[0] is rows else table
    x, y, tint = (table[names.index(name)] if name in names else None for name in chosen)
    assert x is not None and y is not None
    titles = [
        labelled(f"{columns.name} {name}" if name.isdigit() else name, field.source.units)
        for name in chosen
    ]
    if bounds(x) is None or bounds(y) is None:
        request.notes.append("No particle has a finite position here.")
    panel = Panel(
        Dots(x, y, tint),
        extent(titles[0], x, request.view.xlim, False),
        extent(titles[1], y, request.view.ylim, False),
        None if tint is None else request.scale(titles[2], tint),
    )
    return [panel]
