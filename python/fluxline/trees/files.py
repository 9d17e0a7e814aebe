"""Opening HDF5 files: only those within bounds, and anew whenever they change."""

import os
import stat
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import h5py
import hdf5plugin  # noqa: F401  Registers the filters that h5py lacks.

from fluxline.errors import ConflictError, DamagedError, DeniedError, InvalidError, NotFoundError
from fluxline.trees.source import KEPT_NODES, Node

KEPT_FILES = 16
_KEPT_OBJECTS = 64
T = TypeVar("T")


@dataclass(frozen=True)
class Bounds:
    """What a token may read: the files below `folder`, except the hidden ones below `root`."""

    root: str
    folder: str

    def check(self, path: str | Path, name: str) -> None:
        real = Path(os.path.realpath(path))
        inside = real.is_relative_to(self.folder) and real.is_relative_to(self.root)
        if not inside or any(part.startswith(".") for part in real.relative_to(self.root).parts):
            raise DeniedError(
                f"{name!r} is outside what the token may read; ask the hub's operator to move it in"
            )


def text(name: bytes | str) -> str:
    """A name that is not UTF-8 is shown with escapes."""
    return name if isinstance(name, str) else name.decode("utf-8", "backslashreplace")


def _stamp(about: os.stat_result) -> tuple[int, ...]:
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


class Recent(Generic[T]):
    """Keeps the values that were used last."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: OrderedDict[str, T] = OrderedDict()

    def get(self, key: str) -> T | None:
        if key in self._values:
            self._values.move_to_end(key)
        return self._values.get(key)

    def keep(self, key: str, value: T) -> None:
        self._values[key] = value
        if len(self._values) > self._most:
            self._values.popitem(last=False)

    def clear(self) -> None:
        self._values.clear()


class OpenFile:
    def __init__(self, path: str, name: str) -> None:
        self.path, self.stamp = path, _stamp(os.stat(path))
        self.file = _open(path, name)
        self.root = h5py.h5o.open(self.file.id, b"/")
        self.version = "-".join(f"{part:x}" for part in self.stamp)
        """The hub compares its first part with the inode that it has open."""
        # By path, for its users: only what depends on no other file.
        self.nodes: Recent[Node] = Recent(KEPT_NODES)
        self.groups: Recent[Any] = Recent(_KEPT_OBJECTS)
        self.datasets: Recent[h5py.Dataset] = Recent(_KEPT_OBJECTS)

    @cached_property
    def paths(self) -> dict[int, str]:
        """By the objects' addresses. HDF5 would search the file for each reference."""
        paths = {address(self.root): "/"}

        def note(name: bytes, link: Any) -> None:
            if link.type == h5py.h5l.TYPE_HARD:
                paths.setdefault(link.u, f"/{text(name)}")

        self.root.links.visit(note, info=True)
        return paths


def address(object_id: Any) -> int:
    return int(h5py.h5g.get_objinfo(object_id).objno[0])


def _open(path: str, name: str) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except BlockingIOError:
        raise ConflictError(f"{name} is locked by its writer; wait until that closes it") from None
    except PermissionError:
        raise DeniedError(f"{name} may not be read; check its permissions") from None
    except OSError as error:
        if h5py.is_hdf5(path):
            raise DamagedError(f"{name} is damaged or still being written: {error}") from None
    with open(path, "rb") as file:
        if file.read(3) == b"CDF":
            raise InvalidError(f"{name} is netCDF-3, not HDF5; convert it with `nccopy -k nc4`")
    raise InvalidError(f"{name} is not an HDF5 or netCDF-4 file")


class Files:
    """HDF5 shares what it knows among all handles to a file, so there must be one to close."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, int], OpenFile] = {}

    def open(self, path: str, name: str) -> OpenFile:
        try:
            about = os.stat(path)
        except OSError as error:
            raise NotFoundError(f"cannot find {name}: {error.strerror}") from None
        if not stat.S_ISREG(about.st_mode):
            raise InvalidError(f"{name} is not an ordinary file")
        key = about.st_dev, about.st_ino
        known = self._open.pop(key, None)
        if known is not None and known.stamp != _stamp(about):
            known.file.close()
            known = None
        self._open[key] = known or OpenFile(os.path.realpath(path), name)
        return self._open[key]

    def trim(self, keep: int = KEPT_FILES) -> None:
        """Call it only while none of their objects is in use."""
        while len(self._open) > keep:
            self._open.pop(next(iter(self._open))).file.close()


def locate(name: str, referrer: str, bounds: Bounds | None) -> str:
    """The file that HDF5 would open for an external link or a virtual dataset's source."""
    folder, relative = (
        os.path.dirname(referrer),
        os.path.basename(name) if os.path.isabs(name) else name,
    )
    places = [os.path.join(folder, name), os.path.join(folder, relative), relative]
    found = next(filter(os.path.exists, places), None)
    if bounds is not None:
        bounds.check(found or places[0], name)
    if found is None:
        raise NotFoundError(f"the file {name!r} is missing")
    return found
