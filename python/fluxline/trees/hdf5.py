"""An HDF5 file as a tree. Links are followed here, not by HDF5, so that each can be checked."""

import itertools
import math
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5p
from numpy.typing import NDArray

from fluxline.errors import ConflictError, DamagedError, FluxlineError, InvalidError, NotFoundError
from fluxline.indexing import Pick, as_index
from fluxline.trees import hdf5_facts as facts
from fluxline.trees.encoding import form
from fluxline.trees.files import Bounds, Files, OpenFile, address, locate, text
from fluxline.trees.source import Node, Source, join

MOST_LINKS = 16
OWN_ROOT = "<root>"
"""In a path, the root of the file that an external link has led to."""
_KEPT_OBJECTS = 64


class Found(NamedTuple):
    file: OpenFile
    id: Any
    foreign: bool = False
    """Whether an external link led here."""


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except FluxlineError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise DamagedError(f"cannot read {what}: {error}") from None


class Hdf5Source(Source):
    """`name` stands for the file in errors. Without `bounds`, links may lead anywhere."""

    literal = True

    def __init__(
        self, path: str, name: str, bounds: Bounds | None = None, files: Files | None = None
    ) -> None:
        self._path, self._name, self._bounds = path, name, bounds
        self._files = files or Files()
        self._checked: set[tuple[str, int]] = set()
        self.version()

    def version(self) -> str:
        self._files.trim()
        self._checked.clear()
        with _reading(self._name):
            self._file = self._files.open(self._path, self._name)
        return "-".join(f"{part:x}" for part in self._file.stamp)

    def close(self) -> None:
        self._files.trim(0)

    def _link(self, group: Found, name: str) -> tuple[bytes, tuple[str | None, str] | None]:
        """A member's stored name, and where it leads unless it is a hard link."""
        raw = name.encode("utf-8", "surrogateescape")
        if not isinstance(group.id, h5g.GroupID) or b"\0" in raw:
            raise NotFoundError
        links = group.id.links
        if not links.exists(raw):
            raw = (
                next((other for other in group.id if text(other) == name), b"")
                if "\\" in name
                else b""
            )
            if not raw:
                raise NotFoundError
        kind = links.get_info(raw).type
        if kind == h5l.TYPE_SOFT:
            return raw, (None, text(links.get_val(raw)))
        if kind == h5l.TYPE_EXTERNAL:
            file, target = links.get_val(raw)
            return raw, (text(file), text(target))
        if kind != h5l.TYPE_HARD:
            raise InvalidError(f"{name!r} is a user-defined link, which only its maker can follow")
        return raw, None

    def _find(self, here: Found, path: str, hops: Iterator[int]) -> Found:
        if path.startswith("/"):
            here = here._replace(id=here.file.root)
        for name in path.split("/"):
            if name == OWN_ROOT and here.foreign:
                here = here._replace(id=here.file.root)
            elif name not in ("", "."):
                here = self._follow(here, *self._link(here, name), hops)
        return here

    def _follow(
        self, group: Found, raw: bytes, link: tuple[str | None, str] | None, hops: Iterator[int]
    ) -> Found:
        if link is None:
            return Found(group.file, h5o.open(group.id, raw), group.foreign)
        if next(hops) >= MOST_LINKS:
            raise NotFoundError(f"it leads through over {MOST_LINKS} links")
        if link[0] is not None:
            file = self._open(link[0], group.file)
            group = Found(file, file.root, foreign=True)
        return self._find(group, link[1], hops)

    def _open(self, name: str, referrer: OpenFile) -> OpenFile:
        return self._files.open(locate(name, referrer.path, self._bounds), repr(name))

    def _kept(self, path: str) -> Found:
        """Groups and datasets that are used again stay open, with their caches."""
        if path in self._file.kept:
            return Found(self._file, self._file.kept[path])
        found = self._find(Found(self._file, None), path, itertools.count())
        if isinstance(found.id, h5g.GroupID):
            self._keep(path, found)
        return found

    def _keep(self, path: str, found: Found) -> None:
        kept = self._file.kept
        if not found.foreign and path not in kept:
            if len(kept) >= _KEPT_OBJECTS:
                kept.clear()
            kept[path] = found.id

    def _check_storage(self, found: Found, plist: Any, depth: int = 0) -> bool:
        """Whether values come from other files. HDF5 would read a missing source as zeros."""
        for index in range(external := plist.get_external_count()):
            name = os.fsdecode(plist.get_external(index)[0])
            if self._bounds is not None:
                self._bounds.check(os.path.join(os.path.dirname(found.file.path), name), name)
        if plist.get_layout() != h5d.VIRTUAL:
            return bool(external)
        if depth > MOST_LINKS:
            raise DamagedError("it is a virtual dataset among its own sources")
        if (key := (found.file.path, address(found.id))) not in self._checked:
            indices = range(plist.get_virtual_count())
            for names in {
                (plist.get_virtual_filename(i), plist.get_virtual_dsetname(i)) for i in indices
            }:
                for source in self._sources(found.file, *names):
                    self._check_storage(source, source.id.get_create_plist(), depth + 1)
            self._checked.add(key)
        return True

    def _sources(self, referrer: OpenFile, file_name: str, path: str) -> Iterator[Found]:
        """Names with %b stand for a series, which ends at the first that is missing."""

        def numbered(name: str, block: int) -> str:
            return "%".join(part.replace("%b", str(block)) for part in name.split("%%"))

        is_series = any(numbered(name, 0) != numbered(name, 1) for name in (file_name, path))
        for block in itertools.count() if is_series else [0]:
            try:
                file = (
                    referrer
                    if file_name == "."
                    else self._open(numbered(file_name, block), referrer)
                )
                yield self._find(Found(file, file.root), numbered(path, block), itertools.count())
            except NotFoundError:
                if is_series:
                    return
                raise DamagedError(f"its source {path!r} in {file_name!r} is missing") from None

    def sketch(self, path: str) -> Node:
        link, (group, name) = None, posixpath.split(path := join("/", path))
        try:
            with _reading("it"):
                found = self._kept(group)
                if name == OWN_ROOT and found.foreign:
                    found = found._replace(id=found.file.root)
                elif name:
                    raw, link = self._link(found, name)
                    found = self._follow(found, raw, link, itertools.count())
                return self._describe(found, path, link)
        except FluxlineError as error:
            why = str(error) or (f"it is a link to {link[1]}, which is missing" if link else "")
            message = f"{self._name}: {path}: {why}" if why else f"{self._name} has no {path}"
            return Node(path, "broken", volatile=True, link=link, error=type(error)(message))

    def node(self, path: str) -> Node:
        node = self.sketch(path)
        if node.error is not None:
            raise node.error
        return node

    def _describe(self, found: Found, path: str, link: tuple[str | None, str] | None) -> Node:
        about = h5g.get_objinfo(found.id)
        identity = f"{found.file.stamp[0]:x}-{about.objno[0]:x}"
        node = Node(path, "group", volatile=found.foreign, link=link)
        # Only a link can lead to the root, and only an object with several can be met twice.
        node.identity = identity if about.nlink > 1 or link or path == "/" else None
        if isinstance(found.id, h5d.DatasetID):
            plist = found.id.get_create_plist()
            node.volatile |= self._check_storage(found, plist)
            facts.describe_dataset(node, found.id, plist)
        elif isinstance(found.id, h5g.GroupID):
            node.members = [text(name) for name in found.id]
        else:
            node.kind, node.dtype = "type", found.id.dtype
        node.attrs = facts.attributes(found.id, self._references(found, path))
        facts.name_axes(node)
        return node

    def _references(self, found: Found, path: str) -> facts.References:
        return facts.References(found.file, f"{path}/{OWN_ROOT}" if found.foreign else "")

    def layout(self, path: str) -> tuple[dict[str, Any], bytes]:
        """Where a dataset's bytes lie, and its chunks' index. Faults are left to `read`."""
        try:
            with _reading(path):
                found = self._kept(posixpath.dirname(path))
                found = self._find(found, posixpath.basename(path), itertools.count())
                plist = found.id.get_create_plist()
                if not isinstance(found.id, h5d.DatasetID) or found.foreign:
                    return {"volatile": True}, b""
                if self._check_storage(found, plist):
                    return {"volatile": True}, b""
                facts.describe_dataset(node := Node(path, "dataset"), found.id, plist)
                where, index = facts.layout(found.id, plist, node, found.file)
        except FluxlineError:
            return {"volatile": True}, b""
        size = np.dtype(node.dtype).itemsize
        return where | {"form": form(node), "shape": node.shape or [], "size": size}, index

    @contextmanager
    def _dataset(self, node: Node) -> Iterator[tuple[Found, h5py.Dataset]]:
        """Opens a dataset that is still as `node` says."""
        self._make_room(node)
        with _reading(f"{node.path} in {self._name}"):
            try:
                found = self._kept(node.path)
            except NotFoundError:
                found = Found(self._file, None)
            is_dataset = isinstance(found.id, h5d.DatasetID)
            # While it is open, a dataset remembers what other files held.
            if is_dataset and not self._check_storage(found, found.id.get_create_plist()):
                self._keep(node.path, found)
            if not is_dataset or (found.id.shape, found.id.dtype) != (node.shape, node.dtype):
                raise ConflictError(f"{self._name} has changed; read it again")
            yield found, h5py.Dataset(found.id, readonly=True)

    def read(self, node: Node, picks: Sequence[Pick]) -> NDArray[Any]:
        for number, _, name in node.storage.get("filters", ()):
            if not h5py.h5z.filter_avail(number):
                raise InvalidError(
                    f"{node.path} needs the HDF5 filter {number} ({name}); set HDF5_PLUGIN_PATH "
                    "where the file is read"
                )
        with self._dataset(node) as (found, dataset):
            return self._references(found, node.path).replace(_read(dataset, picks), dataset.dtype)

    def _make_room(self, node: Node) -> None:
        """A chunk too large for HDF5's cache would be decompressed again for each part of it."""
        chunk = math.prod(node.storage.get("chunks", ())) * np.dtype(node.dtype).itemsize
        kept, (group, name) = self._file.kept, posixpath.split(node.path)
        if chunk > 1 << 20 and not (node.volatile or node.link or node.path in kept):
            kept.clear()
            with _reading(f"{node.path} in {self._name}"), suppress(NotFoundError):
                parent, access = self._kept(group), h5p.create(h5p.DATASET_ACCESS)
                access.set_chunk_cache(521, chunk, 1.0)
                raw, link = self._link(parent, name)
                if link is None:
                    kept[node.path] = h5d.open(parent.id, raw, access)


def _read(dataset: h5py.Dataset, picks: Sequence[Pick]) -> NDArray[Any]:
    if not picks:
        out = np.empty((), dataset.dtype)
        out[()] = dataset[()]
        return out
    lists = [axis for axis, pick in enumerate(picks) if not isinstance(pick, range)]
    for axis in lists:
        first, last = int(picks[axis][0]), int(picks[axis][-1])
        if last - first < 8 * len(picks[axis]):
            block = _read(dataset, [*picks[:axis], range(first, last + 1), *picks[axis + 1 :]])
            return np.asarray(block.take(np.asarray(picks[axis]) - first, axis))
    # h5py takes one list at most.
    if len(lists) > 1:
        axis = min(lists, key=lambda axis: len(picks[axis]))
        singles = ([*picks[:axis], range(i, i + 1), *picks[axis + 1 :]] for i in picks[axis])
        parts = [_read(dataset, single) for single in singles]
        return np.asarray(np.concatenate(parts, axis, dtype=parts[0].dtype))
    return np.asarray(dataset[tuple(map(as_index, picks))])
