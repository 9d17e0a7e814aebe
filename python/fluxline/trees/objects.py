"""Files and groups as a user sees them: like h5py's, wherever the tree is."""

import posixpath
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, Self

from fluxline.errors import InvalidError, NotFoundError
from fluxline.trees import queries
from fluxline.trees.base import Object, wrap
from fluxline.trees.datasets import Dataset
from fluxline.trees.reading import Handle
from fluxline.trees.source import Reference, Source, join
from fluxline.values import Path

__all__ = ["Dataset", "File", "Group", "Object"]


class _Items(ItemsView[str, Any]):
    _mapping: "Group"

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, self._mapping._listed(name)) for name in self._mapping)


class _Values(ValuesView[Any]):
    _mapping: "Group"

    def __iter__(self) -> Iterator[Any]:
        return (self._mapping._listed(name) for name in self._mapping)


class Group(Object, Mapping[str, Any], kind="group"):
    """A mapping of names to groups and datasets. A name may be a path."""

    def _path(self, name: str | bytes | Reference) -> str:
        if isinstance(name, Reference):
            if name.path is None:
                raise InvalidError("the reference is null, or its object is gone")
            return name.path
        if not isinstance(name, str | bytes):
            raise InvalidError(f"{self.name} is a group, which takes a member's name, not {name!r}")
        return join(
            self.name, name if isinstance(name, str) else name.decode(errors="backslashreplace")
        )

    def _listed(self, name: str) -> Any:
        """A member as listings give it: None if it is broken, and described only when need be."""
        with self._handle.using() as source:
            return wrap(self._handle, queries.describe(source, self._path(name), fully=False))

    def __getitem__(self, name: str | bytes | Reference) -> Any:
        path = self._path(name)
        try:
            with self._handle.using() as source:
                return wrap(self._handle, source.node(path))
        except NotFoundError as error:
            group, own = posixpath.split(path)
            members = self._sketch.members[:10_000] if group == self.name else ()
            if not source.literal or own in members or not members:
                raise
            from difflib import get_close_matches

            near = get_close_matches(own, members, n=5, cutoff=0)
            raise NotFoundError(f"{error}; the closest names are {near}") from None

    def get(self, name: str, default: Any = None, getlink: bool = False) -> Any:
        """With `getlink`, an h5py `HardLink`, `SoftLink` or `ExternalLink`."""
        if name not in self:
            return default
        if getlink:
            import h5py

            with self._handle.using() as source:
                file, path = source.sketch(self._path(name)).link or (None, None)
            soft = h5py.SoftLink(path) if path else h5py.HardLink()
            return h5py.ExternalLink(file, path) if file else soft
        try:
            return self[name]
        except NotFoundError:
            return default

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str | bytes) or not name:
            return False
        with self._handle.using() as source:
            node = queries.describe(source, self._path(name), fully=False)
        is_listed = node.link is not None or (not source.literal and name in self._sketch.members)
        return is_listed or not isinstance(node.error, NotFoundError)

    def __iter__(self) -> Iterator[str]:
        return iter(self.node.members)

    def __len__(self) -> int:
        return len(self.node.members)

    def items(self) -> ItemsView[str, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def visititems(self, function: Callable[[str, Any], Any]) -> Any:
        """Calls `function(path, object)` for everything below, until it returns something."""
        skipped, nodes = (
            len(self.name.rstrip("/")) + 1,
            queries.walk(self._handle.source, self.name),
        )
        while True:
            with self._handle.using():
                path, node = next(nodes, ("", None))
            if node is None:
                return None
            found = wrap(self._handle, node)
            if found is not None and (result := function(path[skipped:], found)) is not None:
                return result

    def visit(self, function: Callable[[str], Any]) -> Any:
        return self.visititems(lambda path, _: function(path))

    def search(self, name: str | None = None, attrs: Mapping[str, Any] | None = None) -> list[str]:
        """The paths below whose names and attributes match, found where the tree is.

        Patterns are the shell's, in any letter case. A name with a slash is matched against the
        whole path. An attribute's value is a pattern, a number, or None for any.
        """
        wanted = [(k, None if v is None else queries.as_text(v)) for k, v in (attrs or {}).items()]
        with self._handle.using() as source:
            return source.search(self.name, name, wanted)

    def _requests(self, wanted: Iterable[Any]) -> list[tuple[str, Any]]:
        if isinstance(wanted, str):
            raise InvalidError(f"give a list, as in [{wanted!r}]")
        pairs = wanted.items() if isinstance(wanted, Mapping) else wanted
        pairs = [pair if isinstance(pair, tuple | list) else (pair, ()) for pair in pairs]
        return [(self._path(name), key) for name, key in pairs]

    def read_many(self, wanted: Iterable[Any]) -> list[Any]:
        """Reads many slices in one request. Each is a name, or a name and an index."""
        return self._handle.read(self._requests(wanted))

    def prefetch(self, wanted: Iterable[Any]) -> None:
        """Starts to fetch what `read_many` would read, so that later reads find it here."""
        self._handle.prefetch(self._requests(wanted))

    def __repr__(self) -> str:
        return f"<fluxline group {self.name!r}: {len(self)} members>"


class File(Group, kind="file"):
    """An HDF5 file or an MDSplus tree. `fluxline.open` makes one."""

    def __init__(self, source: Source, target: str, invite: Path | None = None) -> None:
        handle = Handle(source, target, invite)
        with handle.using():
            super().__init__(handle, source.node("/"))

    @property
    def target(self) -> str:
        return self._handle.target

    filename = target

    @property
    def version(self) -> str | None:
        """Changes whenever the contents do. None for a tree that is never cached."""
        with self._handle.using() as source:
            return source.version()

    def refresh(self) -> None:
        """Takes a new look at names, shapes and attributes."""
        with self._handle.using() as source:
            source.refresh()
            self._handle.epoch += 1

    def close(self) -> None:
        self._handle.closed = True
        self._handle.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._handle.closed else f"{len(self)} members"
        return f"<fluxline file {self.target}: {state}>"
