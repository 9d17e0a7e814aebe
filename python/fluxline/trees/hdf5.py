"""An HDF5 file as a tree. Links are followed here, not by HDF5, so that each can be checked."""

import itertools
import math
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5p
from numpy.typing import NDArray

from fluxline.errors import ConflictError, DamagedError, FluxlineError, InvalidError, NotFoundError
from fluxline.indexing import Pick, as_index
from fluxline.trees import hdf5_facts as facts
from fluxline.trees.encoding import encode_layout
from fluxline.trees.files import Bounds, Files, OpenFile, address, locate, text
from fluxline.trees.source import Node, Source, join

MOST_LINKS = 16
OWN_ROOT = "<root>"
"""In a path, the root of the file that an external link has led to."""


class Found(NamedTuple):
    file: OpenFile
    id: Any
    foreign: bool = False
    """Whether an external link led here."""


class _Reading:
    """Turns what h5py raises for a damaged file into Fluxline's error."""

    _FAULTS = OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, self._FAULTS) and not isinstance(error, FluxlineError):
            raise DamagedError(f"cannot read {self._what}: {error}") from None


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
        with _Reading(self._name):
            self._file = self._files.open(self._path, self._name)
        return self._file.version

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

    def _group(self, path: str) -> Found:
        """Groups that are used again stay open."""
        if (known := self._file.groups.get(path)) is not None:
            return Found(self._file, known)
        above, name = posixpath.split(path)
        parent = self._file.groups.get(above)
        found = self._find(Found(self._file, parent), name if parent else path, itertools.count())
        if isinstance(found.id, h5g.GroupID) and not found.foreign:
            self._file.groups.keep(path, found.id)
        return found

    def _object(self, path: str) -> Found:
        group, name = posixpath.split(path)
        return self._find(self._group(group), name, itertools.count())

    def _check_storage(self, found: Found, plist: Any, depth: int = 0) -> bool:
        """Whether values come from other files. HDF5 would read a missing source as zeros."""
        if plist.get_external_count():
            self._check_raw_files(found.id, plist)
            return True
        if plist.get_layout() != h5d.VIRTUAL:
            return False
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

    def _check_raw_files(self, dataset: Any, plist: Any) -> None:
        """HDF5 would pad one that is too short with zeros."""
        folder = os.fsdecode(dataset.get_access_plist().get_efile_prefix())
        left = math.prod(dataset.shape or ()) * dataset.get_type().get_size()
        for stored_name, offset, room in map(plist.get_external, range(plist.get_external_count())):
            path = os.path.join(folder, name := os.fsdecode(stored_name))
            if self._bounds is not None:
                self._bounds.check(path, name)
            left -= (used := min(left, room))
            if used and not (os.path.isfile(path) and os.path.getsize(path) >= offset + used):
                place = "" if folder or os.path.isabs(name) else " in the working directory"
                raise DamagedError(f"the file of its values, {name!r}, is missing{place} or short")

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
        if known := self._file.nodes.get(path := join("/", path)):
            return known
        link, (group, name) = None, posixpath.split(path)
        try:
            with _Reading("it"):
                found = self._group(group)
                if name == OWN_ROOT and found.foreign:
                    found = found._replace(id=found.file.root)
                elif name:
                    raw, link = self._link(found, name)
                    found = self._follow(found, raw, link, itertools.count())
                node = self._describe(found, path, link)
        except FluxlineError as error:
            why = str(error) or (f"it is a link to {link[1]}, which is missing" if link else "")
            message = f"{self._name}: {path}: {why}" if why else f"{self._name} has no {path}"
            return Node(path, "broken", volatile=True, link=link, error=type(error)(message))
        if not node.volatile:
            self._file.nodes.keep(path, node)
        return node

    def below(self, path: str) -> Iterable[str]:
        """HDF5 lists them without opening them, but gives up at any that is damaged."""
        names: list[bytes] = []
        top = self.node(path)
        with suppress(DamagedError), _Reading(path):
            if top.members:
                h5o.visit(self._group(top.path).id, names.append)
            return [posixpath.join(top.path, text(name)) for name in names]
        return super().below(path)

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
            with _Reading(path):
                found = self._object(path)
                plist = found.id.get_create_plist()
                is_own = isinstance(found.id, h5d.DatasetID) and not found.foreign
                if not is_own or self._check_storage(found, plist):
                    return {"volatile": True}, b""
                facts.describe_dataset(node := Node(path, "dataset"), found.id, plist)
                where, index = facts.layout(found.id, plist, node, found.file)
        except FluxlineError:
            return {"volatile": True}, b""
        return encode_layout(node) | where, index

    def read(self, node: Node, picks: Sequence[Pick]) -> NDArray[Any]:
        with _Reading(f"{node.path} in {self._name}"):
            dataset = self._file.datasets.get(node.path)
            found, dataset = self._open_dataset(node) if dataset is None else (None, dataset)
            if (dataset.shape, dataset.dtype) != (node.shape, node.dtype):
                raise self._changed()
            values = _read(dataset, picks)
            if values.dtype.hasobject:
                references = self._references(found or Found(self._file, dataset.id), node.path)
                references.replace(values, dataset.dtype)
            return values

    def _changed(self) -> ConflictError:
        return ConflictError(f"{self._name} has changed; read it again")

    def _open_dataset(self, node: Node) -> tuple[Found, h5py.Dataset]:
        for number, _, name in node.storage.get("filters", ()):
            if not h5py.h5z.filter_avail(number):
                raise InvalidError(
                    f"{node.path} needs the HDF5 filter {number} ({name}); set HDF5_PLUGIN_PATH "
                    "where the file is read"
                )
        try:
            found = self._with_room(node) or self._object(node.path)
        except NotFoundError:
            raise self._changed() from None
        if not isinstance(found.id, h5d.DatasetID):
            raise self._changed()
        dataset = h5py.Dataset(found.id, readonly=True)
        # While it is open, a dataset remembers what other files held.
        if not self._check_storage(found, found.id.get_create_plist()) and not found.foreign:
            self._file.datasets.keep(node.path, dataset)
        return found, dataset

    def _with_room(self, node: Node) -> Found | None:
        """A chunk too large for HDF5's cache would be decompressed again for each part of it."""
        chunk = math.prod(node.storage.get("chunks", ())) * np.dtype(node.dtype).itemsize
        if chunk <= 1 << 20:
            return None
        group, name = posixpath.split(node.path)
        parent, access = self._group(group), h5p.create(h5p.DATASET_ACCESS)
        raw, link = self._link(parent, name)
        if link is not None:
            return None
        self._file.datasets.clear()
        access.set_chunk_cache(521, chunk, 1.0)
        return parent._replace(id=h5d.open(parent.id, raw, access))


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
