"""Selecting from a dataset by the labels in its dimension scales or its time base."""

import posixpath
from contextlib import suppress
from typing import Any

import xarray

from fluxline.errors import InvalidError
from fluxline.indexing import Pick
from fluxline.labels import Axis, extent
from fluxline.trees.queries import axis_names, describe, find_axis
from fluxline.trees.reading import Handle
from fluxline.trees.source import Node, Slice, Source, is_bare_dimension
from fluxline.trees.tidying import labelled, plain_attrs

LONG_AXIS = 8192
"""Longer vectors of labels are searched where they are, and only the part in question is read."""


def labels_of(source: Source, path: str | None, length: int) -> Node | None:
    """The scale at `path`, if it has a label for each index."""
    scale = None if path is None else describe(source, path, fully=True)
    fits = scale is not None and scale.shape == (length,) and not is_bare_dimension(scale.attrs)
    return scale if fits else None


def select(handle: Handle, path: str, wanted: dict[str, Any], method: Any) -> xarray.DataArray:
    return handle.persistently(lambda source, _: _select(source, source.node(path), wanted, method))


def _select(source: Source, node: Node, wanted: dict[str, Any], method: Any) -> xarray.DataArray:
    if node.shape is None:
        raise InvalidError(f"{node.path} has no values")
    dims, labels = axis_names(node), {}
    paths = [next(iter(paths), None) for paths in node.scales or [()] * len(dims)]
    for dim, label in wanted.items():
        axis, scale_path = find_axis(source, node, dim)
        if axis in labels:
            raise InvalidError(f"{dims[axis]} and {dim} are one axis of {node.path}; give one")
        dims[axis], paths[axis], labels[axis] = dim, scale_path, label
    scales = [labels_of(source, *pair) for pair in zip(paths, node.shape, strict=True)]
    windows = [
        _window(source, node, dims[axis], labels.get(axis)) if scale else range(node.shape[axis])
        for axis, scale in enumerate(scales)
    ]
    slices = [
        Slice(scale, [window]) for scale, window in zip(scales, windows, strict=True) if scale
    ]
    vectors = map(labelled, source.read_many(slices))
    axes = [
        Axis(dim, len(window), next(vectors) if scale else None, labels.get(axis), method)
        for axis, (dim, scale, window) in enumerate(zip(dims, scales, windows, strict=True))
    ]
    picks = [_moved(axis.pick, window.start) for axis, window in zip(axes, windows, strict=True)]
    values = source.read_many([Slice(node, picks)])[0]
    coords = {
        axis.dim: (axis.dim, axis.labels, plain_attrs(scale))
        for axis, scale in zip(axes, scales, strict=True)
        if scale
    }
    name = posixpath.basename(node.path)
    dims += [f"{name}_dim{axis}" for axis in range(len(dims), values.ndim)]
    array = xarray.DataArray(labelled(values), coords, dims, name, plain_attrs(node))
    return array.isel({axis.dim: axis.order for axis in axes})


def _moved(pick: Pick, by: int) -> Pick:
    return (
        range(pick.start + by, pick.stop + by, pick.step) if isinstance(pick, range) else pick + by
    )


def _window(source: Source, node: Node, dim: str, label: Any) -> range:
    """Indices that hold all that the label can select, and the nearest on either side."""
    length = (node.shape or ())[find_axis(source, node, dim)[0]]
    if label is not None and length > LONG_AXIS:
        # Labels that are text, or do not rise, must be searched whole.
        with suppress(InvalidError):
            span = source.span(node.path, dim, *extent(label))
            return range(max(span.start - 1, 0), min(span.start + span.length + 1, length))
    return range(length)
