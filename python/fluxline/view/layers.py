"""Puts a panel's data on Matplotlib's axes, so that no extreme falls between two pixels."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.image import PcolorImage
from matplotlib.tri import Triangulation

from fluxline.view.pictures import (
    Dots,
    Floats,
    Marks,
    Mesh,
    Panel,
    Raster,
    Scale,
    Trace,
    Triangles,
    edges,
    extremes,
)

_LINE, _ACCENT, _MISSING = "#0b63b6", "#e8590c", "#d5d8dd"
_SMOOTH_NODES = 12_000
"""Up to this many nodes, colours are blended across a mesh's cells."""
_FINE_SIDE = 48


def colouring(scale: Scale) -> dict[str, Any]:
    norm = LogNorm(scale.low, scale.high) if scale.log else Normalize(scale.low, scale.high)
    return {"norm": norm, "cmap": colormaps[scale.colours].with_extremes(bad=_MISSING)}


def add(axes: Axes, panel: Panel) -> None:
    colours = {} if panel.colour is None else colouring(panel.colour)
    match panel.data:
        case Trace():
            _trace(axes, panel.data)
        case Raster():
            _raster(axes, panel.data, colours)
        case Mesh():
            _mesh(axes, panel.data, colours)
        case Triangles():
            _triangles(axes, panel.data, colours)
        case Dots():
            _dots(axes, panel.data, colours)
    for marks in panel.marks:
        _marks(axes, marks)


def _trace(axes: Axes, trace: Trace) -> None:
    x, y = trace.x, trace.low
    if trace.low is not trace.high:
        axes.fill_between(x, trace.low, trace.high, color=_LINE, linewidth=1.1, joinstyle="round")
    else:
        axes.plot(x, y, color=_LINE, linewidth=1.6 if len(x) < 500 else 1.1)
    # A value with no neighbour to join would not show.
    is_known = np.pad(np.isfinite(y), 1)
    dotted = is_known[1:-1] & (~(is_known[:-2] | is_known[2:]) | (len(x) <= 40))
    axes.plot(x[dotted], y[dotted], "o", color=_LINE, markersize=4)


def _raster(axes: Axes, raster: Raster, colours: dict[str, Any]) -> None:
    low = high = raster.values
    borders = []
    for axis, centres, limits, pixels in (
        (1, raster.x, axes.get_xlim(), axes.bbox.width),
        (0, raster.y, axes.get_ylim(), axes.bbox.height),
    ):
        sides = edges(centres)
        if sides[0] > sides[-1]:
            flipped = np.flip(low, axis)
            sides, low, high = sides[::-1], flipped, flipped if low is high else np.flip(high, axis)
        pixel = (limits[1] - limits[0]) / pixels
        if np.diff(sides).min() < 1.1 * pixel:
            # Cells that begin in the same pair of pixels become one.
            pairs, firsts = np.unique((sides[:-1] - sides[0]) // (2 * pixel), return_index=True)
            low, high = np.fmin.reduceat(low, firsts, axis), np.fmax.reduceat(high, firsts, axis)
            sides = sides[0] + 2 * pixel * np.append(pairs, pairs[-1] + 1)
            sides[-1] = max(sides[-1], edges(centres).max())
        borders.append(sides)
    values = high if isinstance(colours["norm"], LogNorm) else extremes(low, high)
    axes.add_image(PcolorImage(axes, borders[0], borders[1], values, **colours))


def _mesh(axes: Axes, mesh: Mesh, colours: dict[str, Any]) -> None:
    nodes = np.stack([mesh.x, mesh.y, mesh.values])
    for axis in (1, 2):
        nodes = np.moveaxis(_refined(_closed(np.moveaxis(nodes, axis, 1))), 1, axis)
    x, y, values = nodes
    is_placed = np.isfinite(x) & np.isfinite(y)
    if not is_placed.all():
        _dots(axes, Dots(mesh.x.ravel(), mesh.y.ravel(), mesh.values.ravel()), colours)
        return
    if values.size <= _SMOOTH_NODES:
        axes.pcolormesh(x, y, values, shading="gouraud", **colours)
    else:
        corners = np.stack([values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]])
        cells = extremes(np.fmin.reduce(corners), np.fmax.reduce(corners))
        axes.pcolormesh(x, y, cells, shading="flat", antialiased=False, **colours)
    _peaks(axes, mesh.x.ravel(), mesh.y.ravel(), mesh.values.ravel(), colours)


def _closed(nodes: Floats) -> Floats:
    """Joins the last line of nodes to the first if they are neighbours, as round a torus."""
    if nodes.shape[1] < 4:
        return nodes
    seam, first, last = (
        np.hypot(*(nodes[:2, one] - nodes[:2, other])) for one, other in ((0, -1), (0, 1), (-1, -2))
    )
    is_ring = (seam <= 1.5 * np.maximum(first, last) + 1e-9 * seam.max()).all()
    return np.concatenate([nodes, nodes[:, :1]], axis=1) if is_ring else nodes


def _refined(nodes: Floats) -> Floats:
    """Interpolates across coarse cells, where blended colours would leave the colour map."""
    count = nodes.shape[1]
    if not 1 < count < _FINE_SIDE:
        return nodes
    parts = math.ceil(_FINE_SIDE / count)
    before, part = np.divmod(np.arange((count - 1) * parts + 1), parts)
    weight = (part / parts)[:, None]
    with np.errstate(invalid="ignore"):
        return np.asarray(nodes[:, before] * (1 - weight) + nodes[:, before + (part > 0)] * weight)


def _triangles(axes: Axes, mesh: Triangles, colours: dict[str, Any]) -> None:
    x, y, values = mesh.x, mesh.y, mesh.values
    triangulation = Triangulation(x, y, mesh.cells)
    if len(values) == len(x):
        axes.tripcolor(triangulation, values, shading="gouraud", **colours)
    else:
        axes.tripcolor(triangulation, facecolors=values, antialiased=False, **colours)
        x, y = x[mesh.cells].mean(axis=1), y[mesh.cells].mean(axis=1)
    _peaks(axes, x, y, values, colours)


def _peaks(axes: Axes, x: Floats, y: Floats, values: Floats, colours: dict[str, Any]) -> None:
    """The least and the greatest value get a dot, as their cells may be smaller than a pixel."""
    finite = np.flatnonzero(np.isfinite(values))
    if finite.size:
        at = finite[[values[finite].argmin(), values[finite].argmax()]]
        axes.scatter(x[at], y[at], 6, values[at], linewidths=0, **colours)


def _dots(axes: Axes, dots: Dots, colours: dict[str, Any]) -> None:
    size = float(np.clip(160 / math.sqrt(len(dots.x) or 1), 1.2, 9))
    if dots.values is None:
        alpha = 0.8 if len(dots.x) < 5000 else 0.45
        axes.plot(dots.x, dots.y, "o", color=_LINE, markersize=size, markeredgewidth=0, alpha=alpha)
    else:
        axes.scatter(
            dots.x, dots.y, size**2, dots.values, linewidths=0, plotnonfinite=True, **colours
        )


def _marks(axes: Axes, marks: Marks) -> None:
    match marks.style:
        case "bad":
            axes.plot(marks.x, marks.y, "x", color="#b00020", markersize=7, markeredgewidth=1.6)
        case "chosen":
            axes.plot(marks.x, marks.y, "*", color="white", markeredgecolor="black", markersize=15)
        case "vertical":
            axes.axvline(marks.x[0], color=_ACCENT, linewidth=1.1, linestyle=(0, (4, 3)))
        case "horizontal":
            axes.axhline(marks.y[0], xmax=0.04, color=_ACCENT, linewidth=2.5)
            axes.axhline(marks.y[0], xmin=0.96, color=_ACCENT, linewidth=2.5)
