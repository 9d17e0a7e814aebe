"""Reading by h5py's indices, from a tree that may change meanwhile."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fluxline import _core
from fluxline.errors import ConflictError, InvalidError, NotFoundError
from fluxline.indexing import split, split_simple
from fluxline.trees.remote import RemoteSource
from fluxline.trees.source import Node, Reference, Slice, Source
from fluxline.values import Path

ATTEMPTS = 4
T = TypeVar("T")
Finish = Callable[[NDArray[Any]], Any]


class Fields(list[str]):
    """In an index: these fields, as records."""


class Handle:
    """What all the objects of one open file share."""

    def __init__(self, source: Source, target: str, invite: Path | None) -> None:
        self.source, self.target, self.closed = source, target, False
        self.epoch = 0
        """Counts the changes that have been noticed. Descriptions from before are out of date."""
        self._invite, self._opening = invite, os.urandom(16).hex()
        self._version = source.version()
        self._is_remote = isinstance(source, RemoteSource)
        self._lock: AbstractContextManager[Any] = (
            nullcontext() if self._is_remote else threading.RLock()
        )

    @contextmanager
    def using(self) -> Iterator[Source]:
        if self.closed:
            raise InvalidError(f"{self.target} has been closed; open it again")
        with self._lock:
            # Only these can tell without asking a server.
            is_quick = self._is_remote or self.source.literal
            if is_quick and (version := self.source.version()) != self._version:
                self._version, self.epoch = version, self.epoch + 1
            yield self.source

    def release(self) -> None:
        """Gives up files, locks and caches, until they are needed again."""
        with self._lock:
            self.source.close()

    def persistently(self, attempt: Callable[[Source, int], T]) -> T:
        """Begins again if the tree changes under `attempt`, which is told how often it has."""
        for failures in range(ATTEMPTS - 1):
            try:
                with self.using() as source:
                    return attempt(source, failures)
            except ConflictError:
                self.epoch += 1
        with self.using() as source:
            return attempt(source, ATTEMPTS - 1)

    def read(self, requests: Sequence[tuple[str, Any]], known: Node | None = None) -> list[Any]:
        """Reads each path at its index. `known` describes the only one."""
        epoch = self.epoch

        def attempt(source: Source, failures: int) -> list[Any]:
            paths = [path for path, _ in requests]
            if known is None or self.epoch != epoch:
                whole = all(
                    key is ... or (isinstance(key, tuple) and not key) for _, key in requests
                )
                nodes = source.nodes(paths, values=whole and not failures)
            else:
                nodes = [known]
            plans = [plan(node, key) for node, (_, key) in zip(nodes, requests, strict=True)]
            slices = [wanted for wanted, _ in plans if wanted is not None]
            blocks = iter(source.read_many(slices, any_version=failures > 1))
            return [
                finish(np.empty(0) if wanted is None else next(blocks)) for wanted, finish in plans
            ]

        try:
            return self.persistently(attempt)
        except IndexError:
            # A dataset that has grown may hold that index now.
            with self.using() as source:
                if not source.has_changed():
                    raise
            self.epoch += 1
            return self.persistently(attempt)

    def prefetch(self, requests: Sequence[tuple[str, Any]]) -> None:
        with self.using() as source:
            nodes = source.nodes([path for path, _ in requests])
            plans = [plan(node, key)[0] for node, (_, key) in zip(nodes, requests, strict=True)]
            source.prefetch([wanted for wanted in plans if wanted is not None])

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.target, self._invite, self._opening)


@lru_cache(maxsize=16)
def _reopen(target: str, invite: Path | None, opening: str) -> Handle:
    """Another process opens a file once for all the tasks that it is sent."""
    return Handle(*open_source(target, invite), invite)


def open_source(target: str, invite: Path | None) -> tuple[Source, str]:
    """An HDF5 file here, or a file or tree on a hub, with its full address."""
    if _core.likely_tree(target) is not None:
        return (source := RemoteSource(target, invite)), source.target
    # Only a local file needs h5py, which is slow to import.
    from fluxline.trees.hdf5 import Hdf5Source

    return Hdf5Source(path := os.path.abspath(target), target), path


def plan(node: Node, key: Any) -> tuple[Slice | None, Finish]:
    """What to read for `dataset[key]`, and how to make the result of it."""
    if node.kind != "dataset":
        raise InvalidError(f"{node.path} is a {node.kind}, not a dataset")
    if node.shape and (simple := split_simple(key, node.shape)):
        return Slice(node, simple[0]), itemgetter(simple[1])
    given = key if isinstance(key, tuple) else (key,)
    names = [item for item in given if isinstance(item, str | Fields)]
    items = tuple(item for item in given if not isinstance(item, str | Fields))
    fields = [name for item in names for name in ([item] if isinstance(item, str) else item)]
    known = np.dtype(node.dtype).names or ()
    if missing := [name for name in fields if name not in known]:
        raise InvalidError(f"{node.path} has no field {missing[0]!r}; it has {list(known)}")
    if node.shape is None:
        import h5py

        if any(item is not ... for item in items):
            raise InvalidError(f"{node.path} has no values, and cannot be sliced")
        return None, lambda _: h5py.Empty(node.dtype)
    shape = None
    if len(items) == 1 and isinstance(items[0], Reference):
        items, shape = _region(node, items[0])
    picks, rest = split(items, node.shape)

    def finish(block: NDArray[Any]) -> Any:
        if len(names) == 1 and isinstance(names[0], str):
            block = block[names[0]]
        inner, later = (slice(None),) * (block.ndim - len(picks)), rest
        # NumPy would move a list's axis to the front if an integer stood apart from it.
        if any(isinstance(item, np.ndarray) for item in rest):
            first = [
                i if i is ... or isinstance(i, int) else slice(None) for i in rest if i is not None
            ]
            block, later = block[(*first, *inner)], tuple(i for i in rest if not isinstance(i, int))
        result = block[(*later, *inner)]
        if shape is not None:
            return (
                result.reshape(*shape, *result.shape[len(result.shape) - len(inner) :])
                if shape
                else result
            )
        is_boxed = picks and any(item is ... for item in later) and not result.ndim
        return result[()] if is_boxed else result

    return Slice(node, picks, fields), finish


def _region(node: Node, reference: Reference) -> tuple[tuple[Any, ...], list[int]]:
    """The index of a region's elements, and the shape that h5py gives them."""
    region, rank = reference.region, len(node.shape or ())
    if region is None or reference.path is None:
        raise NotFoundError("this is no region reference; file[reference] gives its object")
    boxes = [
        tuple(slice(low, high + 1) for low, high in zip(*corners, strict=True))
        for corners in region.get("blocks", ())
    ]
    if len(boxes) == 1:
        return boxes[0], region["shape"]
    if boxes:
        points = np.unique(np.hstack([np.mgrid[box].reshape(rank, -1) for box in boxes]), axis=1)
        return tuple(points), region["shape"]
    if "points" in region or 0 in region["shape"]:
        points = np.array(region.get("points", ()), np.int64).reshape(-1, rank).T
        return tuple(points), region["shape"]
    return (), region["shape"]
