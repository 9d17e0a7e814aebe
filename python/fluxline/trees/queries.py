"""Questions that are answered where a tree is: walking it, searching it, and finding labels."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import DamagedError, DeniedError, InvalidError, NotFoundError
from fluxline.trees.source import Node, Slice, Source, Span, join

MOST_MATCHES = 1_000_000
_BLOCK = 1 << 20
_MARK_EVERY = 1 << 14


def describe(source: Source, path: str, *, fully: bool) -> Node:
    """One node's fault makes it `broken`, and spoils no listing."""
    try:
        return source.node(path) if fully else source.sketch(path)
    except (NotFoundError, DeniedError, DamagedError, InvalidError) as error:
        return Node(path, "broken", error=error, volatile=source.literal)


def walk(source: Source, top: str, *, links: bool = False) -> Iterator[tuple[str, Node]]:
    """What lies below `top` as h5py visits it: depth first, once each, and following no link.

    With `links`, every name is given, though what lies below it still comes only once.
    """
    first = source.node(top)
    seen, waiting = {first.identity}, [(top, first)]
    while waiting:
        path, node = waiting.pop()
        if node is not first:
            is_new = not node.link and not (node.identity and node.identity in seen)
            if is_new or links:
                yield path, node
            if not is_new:
                continue
            seen.add(node.identity)
        paths = [join(path, name) for name in node.members]
        members = [(path, describe(source, path, fully=False)) for path in paths]
        waiting += sorted(members, reverse=True) if source.literal else members[::-1]


def as_text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def units(node: Node) -> str | None:
    named = {name.lower(): value for name, value in node.attrs.items()}
    found = np.ravel(named.get("units", named.get("unit", [])))
    return as_text(found[0]) if len(found) == 1 and isinstance(found[0], str | bytes) else None


def _matches(value: Any, pattern: str) -> bool:
    """Text by pattern and numbers by value; an array, if any element does."""
    array = np.asarray(value)
    if array.dtype.kind in "iuf":
        with suppress(ValueError), np.errstate(over="ignore"):
            return bool(np.any(array == (int if pattern.isdigit() else float)(pattern)))
    return any(fnmatchcase(as_text(item).strip().lower(), pattern.lower()) for item in array.flat)


def search(
    source: Source, top: str, name: str | None, attrs: Sequence[tuple[str, str | None]]
) -> list[str]:
    found: list[str] = []
    for path in source.below(top):
        subject = path if "/" in (name or "") else posixpath.basename(path)
        if name is not None and not fnmatchcase(subject.lower(), name.lower()):
            continue
        node = describe(source, path, fully=False) if attrs else Node(path, "group")
        if node.brief and any(key not in node.attrs for key, _ in attrs):
            node = describe(source, path, fully=True)
        held = {key.lower(): value for key, value in node.attrs.items()}
        if all(
            key.lower() in held and (pattern is None or _matches(held[key.lower()], pattern))
            for key, pattern in attrs
        ):
            found.append(path)
        if len(found) > MOST_MATCHES:
            raise InvalidError(f"over {MOST_MATCHES:,} nodes match; narrow the search")
    return found


def axis_names(node: Node) -> list[str]:
    """A different one for each axis; made up as a run's are, where need be."""
    names: list[str] = []
    for axis, name in enumerate(node.dims or [""] * len(node.shape or ())):
        made_up = f"{posixpath.basename(node.path)}_dim{axis}"
        names.append(name if name and name not in names else made_up)
    return names


def find_axis(source: Source, node: Node, dim: str) -> tuple[int, str | None]:
    """The axis called `dim`, and the path of its labels if it has any.

    Many files have no dimension scales. There, a vector of that name in the dataset's group, or
    one above it, labels the only unnamed axis of its length.
    """
    shape = node.shape or ()
    dims, scales = axis_names(node), node.scales or [()] * len(shape)
    for same in (str, str.lower):
        for axis, paths in enumerate(scales):
            named = [path for path in paths if same(posixpath.basename(path)) == same(dim)]
            if named or same(dims[axis]) == same(dim):
                return axis, next(iter([*named, *paths]), None)
    group = node.path
    while source.literal and group != "/":
        group = posixpath.dirname(group)
        members = source.node(group).members
        for name in sorted((n for n in members if n.lower() == dim.lower()), key=dim.__ne__):
            vector = describe(source, join(group, name), fully=True)
            axes = [
                a for a, length in enumerate(shape) if vector.shape == (length,) and not scales[a]
            ]
            if len(axes) == 1:
                return axes[0], vector.path
            if axes:
                raise InvalidError(f"{vector.path} fits axes {axes} of {node.path}; slice by index")
    known = f"it has {dims}" if any(node.dims) else "slice it by index"
    raise InvalidError(f"{node.path} has no {dim!r}; {known}")


def span(source: Source, path: str, dim: str, low: float, high: float) -> Span:
    axis, labels = find_axis(source, node := source.node(path), dim)
    scale = None if labels is None else source.node(labels)
    length = (node.shape or ())[axis]
    if labels is None or scale is None or scale.shape != (length,):
        raise InvalidError(f"no vector gives the {dim} of {path}; slice it by index")
    if np.dtype(scale.dtype).kind not in "iuf":
        raise InvalidError(f"the {dim} of {path} is not numbers; slice it by index")
    if "marks" not in scale.memo:
        scale.memo["marks"] = _marks(source, scale, length)
    if (marks := scale.memo["marks"]) is None:
        raise InvalidError(f"the {dim} of {path} does not rise; slice it by index")

    def count(precedes: np.ufunc, bound: float) -> int:
        # NumPy rounds a bound to the labels' precision, so that 0.1 finds a float32 0.1.
        with np.errstate(over="ignore"):
            first = int(np.count_nonzero(precedes(marks, bound))) * _MARK_EVERY
            (block,) = source.read_many([Slice(scale, [range(length)[first:][:_MARK_EVERY]])])
            return first + int(np.count_nonzero(precedes(block, bound)))

    start = count(np.less, low)
    return Span(axis, labels, start, max(count(np.less_equal, high) - start, 0))


def _marks(source: Source, scale: Node, length: int) -> NDArray[Any] | None:
    """The last label of every whole stretch of `_MARK_EVERY`, unless the labels do not rise."""
    marks, last = [np.empty(0, scale.dtype)], -np.inf
    for first in range(0, length, _BLOCK):
        block = source.read(scale, [range(first, min(first + _BLOCK, length))])
        if not (block[0] >= last and np.all(block[1:] >= block[:-1])):
            return None
        marks.append(block[_MARK_EVERY - 1 :: _MARK_EVERY].copy())
        last = block[-1]
    return np.concatenate(marks)
