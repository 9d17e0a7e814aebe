"""A file or tree on a hub. The core keeps its descriptions and its cache."""

import base64
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline import _core
from fluxline.indexing import Pick
from fluxline.trees.encoding import decode_node, unpack
from fluxline.trees.source import KEPT_NODES, Node, Slice, Source, Span
from fluxline.values import Path
from fluxline.variables import core_axes


class RemoteNode(Node):
    def __init__(self, core: "_core.TreeNode") -> None:
        line = json.loads(core.line)
        super().__init__(line["path"], line["kind"])
        decode_node(line, self)
        self.core = core
        self.values: str | None = line.get("values")


class RemoteSource(Source):
    def __init__(self, url: str, invite: Path | None) -> None:
        self._tree = _core.Tree(url, invite)
        self.target = self._tree.target
        self.literal = self._tree.is_literal()
        self._decoded = lru_cache(KEPT_NODES)(RemoteNode)

    def version(self) -> str | None:
        return self._tree.version()

    def has_changed(self) -> bool:
        return self._tree.has_changed()

    def refresh(self) -> None:
        self._tree.refresh()

    def close(self) -> None:
        self._tree.forget()
        self._decoded.cache_clear()

    def node(self, path: str) -> Node:
        return _sound(self._decoded(self._tree.look_up(path, True)))

    def sketch(self, path: str) -> Node:
        return self._decoded(self._tree.look_up(path, False))

    def nodes(self, paths: Sequence[str], *, values: bool = False) -> list[Node]:
        return [_sound(RemoteNode(core)) for core in self._tree.nodes(paths, values)]

    def read(self, node: Node, picks: Sequence[Pick]) -> NDArray[Any]:
        return self.read_many([Slice(node, picks)])[0]

    def read_many(
        self, slices: Sequence[Slice], *, any_version: bool = False
    ) -> list[NDArray[Any]]:
        packed: dict[int, bytes] = {}
        blocks: dict[int, NDArray[Any]] = {}
        irregular = []
        for index, (node, picks, fields) in enumerate(slices):
            assert isinstance(node, RemoteNode)
            if node.values is not None and tuple(map(len, picks)) == node.shape and not fields:
                packed[index] = base64.b64decode(node.values)
            elif fields or np.dtype(node.dtype).hasobject:
                irregular.append(index)
            else:
                blocks[index] = slices[index].empty()
        # Only what comes in one request is sure to be of one version, whichever that is.
        any_version &= not (blocks and irregular)
        if blocks:
            outs = [block.reshape(-1).view(np.uint8) for block in blocks.values()]
            self._tree.read([_wanted(slices[index], any_version) for index in blocks], outs)
        if irregular:
            replies = self._tree.read_packed([_wanted(slices[i], any_version) for i in irregular])
            packed.update(zip(irregular, replies, strict=True))
        for index, data in packed.items():
            blocks[index] = unpack(data, slices[index].dtype, [*map(len, slices[index].picks)])
        return [blocks[index] for index in range(len(slices))]

    def prefetch(self, slices: Sequence[Slice]) -> None:
        self._tree.prefetch([_wanted(wanted, False) for wanted in slices if not wanted.fields])

    def search(
        self, path: str, name: str | None, attrs: Sequence[tuple[str, str | None]]
    ) -> list[str]:
        return self._tree.search(path, name, attrs)

    def envelope(self, wanted: Slice, bins: Sequence[int]) -> Sequence[NDArray[np.float64]]:
        extremes = bytearray(base64.b64decode(self._tree.envelope(_wanted(wanted, False), bins)))
        return list(np.frombuffer(extremes, "<f8").reshape(2, *bins))

    def span(self, path: str, dim: str, low: float, high: float) -> Span:
        return Span(*self._tree.span(path, dim, (low, high)))


def _sound(node: Node) -> Node:
    if node.error is not None:
        raise node.error
    return node


def _wanted(wanted: Slice, any_version: bool) -> "_core.Wanted":
    node, picks, fields = wanted
    assert isinstance(node, RemoteNode)
    return node.core.of_any_version() if any_version else node.core, core_axes(picks), fields


class RawFile:
    """The bytes of an HDF5 file on a hub, as it was when this was made."""

    def __init__(self, url: str, invite: Path | None = None) -> None:
        self._file = _core.RawFile(url, invite)
        self.size, self.version = self._file.facts()

    def read_into(self, offset: int, buffer: Any) -> None:
        """Fills all of `buffer`. It is a `ConflictError` if the file has changed."""
        self._file.read(offset, np.frombuffer(buffer, np.uint8))
