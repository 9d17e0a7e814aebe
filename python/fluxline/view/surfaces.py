"""Isosurfaces of a volume, read only where the blocks' summaries say that one can pass."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy.ndimage import map_coordinates

from fluxline.errors import InvalidError
from fluxline.variables import Block, Variable
from fluxline.view import drawing, meshes
from fluxline.view.extras import require
from fluxline.view.fields import Field
from fluxline.view.grids import long_dims
from fluxline.view.pictures import Floats, Picture, Scale, bounds, plain
from fluxline.view.request import Request

Box = tuple[range, ...]
_MOST_AT_ONCE = 1 << 24
_TINTS = ("#e8892b", "#2f7fc1", "#3aa076", "#b8559b")
_LIGHT = np.array([0.55, -0.6, 0.7]) / np.linalg.norm([0.55, -0.6, 0.7])


def boxes_to_read(blocks: Sequence[Block], shape: Sequence[int], level: float) -> Iterator[Box]:
    """Boxes of nodes whose cells hold all of the surface, each cell once.

    A cell belongs to the block of its first corner, so a block's last cells reach one node into
    its neighbours. Of a block that does not straddle the level, only those cells can be crossed.
    """
    cuts = [
        np.unique(
            [0, length, *(e for b in blocks for e in (b.slices[axis].start, b.slices[axis].stop))]
        )
        for axis, length in enumerate(shape)
    ]
    lows, highs = np.full((2, *(len(each) - 1 for each in cuts)), np.nan)

    def covering(box: Box) -> tuple[slice, ...]:
        return tuple(
            slice(np.searchsorted(at, span.start, "right") - 1, np.searchsorted(at, span.stop))
            for at, span in zip(cuts, box, strict=True)
        )

    own = [tuple(range(each.start, each.stop) for each in block.slices) for block in blocks]
    for block, box in zip(blocks, own, strict=True):
        lows[covering(box)], highs[covering(box)] = block.min, block.max
    for block, box in zip(blocks, own, strict=True):
        reach = tuple(range(s.start, min(s.stop + 1, n)) for s, n in zip(box, shape, strict=True))
        faces = [
            (*box[:axis], reach[axis][len(box[axis]) - 1 :], *reach[axis + 1 :])
            for axis in range(len(shape))
        ]
        for part in [reach] if block.min <= level <= block.max else faces:
            near = covering(part)
            if (
                min(map(len, part)) > 1
                and (lows[near] <= level).any()
                and (highs[near] >= level).any()
            ):
                yield part


def triangles(field: Field, key: Sequence[int | range], level: float) -> Floats:
    """The surface's corners, shaped (triangles, 3, 3), in indices along the key's three ranges."""
    free = [axis for axis, item in enumerate(key) if isinstance(item, range)]
    shape = [field.shape[axis] for axis in free]
    boxes: Iterator[Box] = iter([tuple(map(range, shape))])
    # The summaries are of stored numbers, which packing or a magnitude would change.
    is_plain = not {"scale_factor", "add_offset"} & set(field.attrs)
    if isinstance(field.source, Variable) and field.source.dtype.kind != "c" and is_plain:
        blocks = [
            replace(b, start=tuple(b.start[a] for a in free), count=tuple(b.count[a] for a in free))
            for b in field.source.blocks()
            if all(
                isinstance(at, range) or s.start <= at < s.stop
                for at, s in zip(key, b.slices, strict=True)
            )
        ]
        boxes = boxes_to_read(blocks, shape, level)
    found = [np.empty((0, 3, 3))]
    for box in itertools.chain.from_iterable(map(_slabs, boxes)):
        spans = iter(box)
        # Marching cubes works in float32, which would lose a small change on a large value.
        values = field.values([next(spans) if isinstance(at, range) else at for at in key]) - level
        low, high = bounds(values) or (0, 0)
        if low <= 0 < high:
            values /= max(-low, high)
            values[np.isinf(values)] = np.nan
            corners = _march(values)
            found.append(corners + [span.start for span in box])
    return np.concatenate(found)


def _march(values: Floats) -> Floats:
    """The triangles at level 0, except in cells that have a corner without a number."""
    marching_cubes = require("skimage.measure", "Isosurfaces").marching_cubes
    is_hole = np.isnan(values)
    try:
        nodes, faces, _, _ = marching_cubes(np.where(is_hole, -1, values), 0)
    except RuntimeError:  # It found none.
        return np.empty((0, 3, 3))
    corners = np.asarray(nodes[faces], np.float64)
    if is_hole.any():
        cells = np.minimum(corners.mean(axis=1).astype(int), np.array(values.shape) - 2)
        touched = [is_hole[tuple((cells + by).T)] for by in itertools.product((0, 1), repeat=3)]
        corners = corners[~np.any(touched, axis=0)]
    return corners


def _slabs(box: Box) -> Iterator[Box]:
    first, *others = box
    thickness = max(1, _MOST_AT_ONCE // math.prod(map(len, others)))
    for start in range(0, len(first) - 1, thickness):
        yield (first[start : start + thickness + 1], *others)


@dataclass
class Surfaces:
    scales: list[Scale]
    """Of x, y and z."""
    is_to_scale: bool
    corners: dict[str, Floats]
    """For each level's label, its triangles in those coordinates."""


def find(request: Request, field: Field, levels: Sequence[float]) -> Surfaces:
    dims = long_dims(field)[-3:]
    if len(dims) < 3 or not field.is_numeric:
        raise InvalidError(
            f"An isosurface needs a volume of numbers. {field.name} is {field.shape}."
        )
    key = request.key(field, {dim: range(field.axis(dim).length) for dim in dims})
    found = [triangles(field, key, level) for level in levels]
    places = [each for each in meshes.positions(request.scene, field) if each.dims == dims][:3]
    if len(places) == 3:
        grids = [each.values() for each in places]
        titles, units = [p.label for p in places], {p.source.units for p in places}
        found = [
            np.stack(
                [
                    map_coordinates(g, np.moveaxis(each, 2, 0), order=1, mode="nearest")
                    for g in grids
                ],
                axis=2,
            )
            for each in found
        ]
    else:
        # As in an image, the last dimension runs across.
        axes = [field.axis(dim) for dim in dims[::-1]]
        grids = [axis.places(np.arange(axis.length)) for axis in axes]
        titles, units = [axis.label for axis in axes], {axis.units for axis in axes}
        found = [
            np.stack(
                [np.interp(each[..., 2 - a], np.arange(len(g)), g) for a, g in enumerate(grids)],
                axis=2,
            )
            for each in found
        ]
    scales = [
        Scale(title, *bounds(grid) or (0, 1)) for title, grid in zip(titles, grids, strict=True)
    ]
    sides = [scale.high - scale.low for scale in scales]
    labels = [
        f"{field.label} = {level:g}" + "  (not reached)" * (not len(each))
        for level, each in zip(levels, found, strict=True)
    ]
    return Surfaces(
        scales,
        len(units) == 1 and max(sides) < 10 * min(sides),
        dict(zip(labels, found, strict=True)),
    )


def draw(picture: Picture, surfaces: Surfaces, size: tuple[int, int]) -> drawing.Pixels:
    figure, canvas = drawing.new_figure(size, 1)
    axes: Any = figure.add_axes((0, 0.04, 1, 0.92), projection="3d")
    sides = np.array([(scale.high - scale.low) or 1 for scale in surfaces.scales])
    aspect = sides / sides.max() if surfaces.is_to_scale else np.ones(3)
    axes.set_box_aspect(aspect, zoom=0.9)
    for name, scale, side in zip("xyz", surfaces.scales, sides, strict=True):
        axes.set(**{f"{name}lim": (scale.low, scale.low + side)})
        axis = getattr(axes, f"{name}axis")
        axis.set_label_text(plain(scale.label, 40), size=11, **drawing.PLAIN)
        axis.labelpad = 10
        axes.locator_params(name, nbins=5, prune="lower" if name != "x" else None)

    # All levels are sorted by depth together, so that each can hide the others.
    tints = dict(zip(surfaces.corners, itertools.cycle(map(to_rgb, _TINTS))))
    corners = np.concatenate(list(surfaces.corners.values()))
    colours = np.repeat(list(tints.values()), [*map(len, surfaces.corners.values())], axis=0)
    if len(corners):
        seen = corners * (aspect / sides)
        normals = np.cross(seen[:, 1] - seen[:, 0], seen[:, 2] - seen[:, 0])
        facing = np.abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-300)
        lit = (colours * (0.42 + 0.58 * facing[:, None]) + 0.25 * facing[:, None] ** 24).clip(0, 1)
        axes.add_collection(
            Poly3DCollection(corners, facecolors=lit, linewidths=0, antialiased=False),
            autolim=False,
        )
    patches = [Patch(color=tint) for tint in tints.values()]
    legend = figure.legend(
        patches, [" "] * len(tints), loc="lower left", frameon=False, fontsize=11
    )
    for text, label in zip(legend.get_texts(), tints, strict=True):
        text.set(text=plain(label), **drawing.PLAIN)
    drawing.heading(figure, picture)
    canvas.draw()
    return np.array(canvas.buffer_rgba())
