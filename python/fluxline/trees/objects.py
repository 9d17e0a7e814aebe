"""Files, groups and datasets as a user sees them: like h5py's, wherever the tree is."""

import difflib
import math
import posixpath
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fluxline.errors import FluxlineError, InvalidError, NotFoundError
from fluxline.indexing import Pick
from fluxline.trees import queries
from fluxline.trees.encoding import is_text, nbytes
from fluxline.trees.reading import Fields, Handle
from fluxline.trees.source import Node, Reference, Slice, Source, join
from fluxline.values import Path

if TYPE_CHECKING:
    import xarray

_COMPRESSION = {1: "gzip", 4: "szip", 32000: "lzf"}
_SHUFFLE, _FLETCHER32, _SCALE_OFFSET = 2, 3, 6


class Attributes(Mapping[str, Any]):
    def __init__(self, node: Node) -> None:
        self._node = node

    def __getitem__(self, name: str) -> Any:
        if name not in self._node.attrs:
            raise NotFoundError(
                f"{self._node.path} has no attribute {name!r}; it has {[*self][:20]}"
            )
        if isinstance(value := self._node.attrs[name], FluxlineError):
            raise value
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._node.attrs)

    def __len__(self) -> int:
        return len(self._node.attrs)

    def __repr__(self) -> str:
        return repr(self._node.attrs)


class Object:
    """What groups, datasets and named types share."""

    def __init__(self, handle: Handle, node: Node) -> None:
        self._handle, self._sketch, self._epoch = handle, node, handle.epoch

    @property
    def node(self) -> Node:
        """Its full description."""
        if self._sketch.brief or self._epoch != self._handle.epoch:
            with self._handle.using() as source:
                self._sketch, self._epoch = source.node(self.name), self._handle.epoch
        return self._sketch

    @property
    def name(self) -> str:
        return self._sketch.path

    @property
    def attrs(self) -> Attributes:
        return Attributes(self.node)

    @property
    def file(self) -> "File":
        return File.of(self._handle)

    @property
    def parent(self) -> Any:
        return self.file[posixpath.dirname(self.name)]

    @property
    def ref(self) -> Reference:
        return Reference(self.name)

    def _repr_html_(self) -> str:
        from fluxline.view.notebook import as_html

        return as_html(self)

    def _identity(self) -> tuple[str, str]:
        return self._handle.target, self._sketch.identity or self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Object) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __bool__(self) -> bool:
        return not self._handle.closed

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self._handle, self.name)


def _wrap(handle: Handle, node: Node) -> Any:
    kinds = {"group": Group, "dataset": Dataset, "type": Datatype}
    return None if node.kind == "broken" else kinds[node.kind](handle, node)


def _look_up(handle: Handle, path: str) -> Any:
    return File.of(handle) if path == "/" else File.of(handle)[path]


class Datatype(Object):
    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.node.dtype)


class _Items(ItemsView[str, Any]):
    _mapping: "Group"

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, self._mapping._listed(name)) for name in self._mapping)


class _Values(ValuesView[Any]):
    _mapping: "Group"

    def __iter__(self) -> Iterator[Any]:
        return (self._mapping._listed(name) for name in self._mapping)


class Group(Object, Mapping[str, Any]):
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
            return _wrap(self._handle, queries.describe(source, self._path(name), fully=False))

    def __getitem__(self, name: str | bytes | Reference) -> Any:
        path = self._path(name)
        try:
            with self._handle.using() as source:
                return _wrap(self._handle, source.node(path))
        except NotFoundError as error:
            group, own = posixpath.split(path)
            members = self._sketch.members[:10_000] if group == self.name else ()
            if not source.literal or own in members or not members:
                raise
            near = difflib.get_close_matches(own, members, n=5, cutoff=0)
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
            found = _wrap(self._handle, node)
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


class File(Group):
    """An HDF5 file or an MDSplus tree. `fluxline.open` makes one."""

    def __init__(self, source: Source, target: str, invite: Path | None = None) -> None:
        handle = Handle(source, target, invite)
        with handle.using():
            super().__init__(handle, source.node("/"))

    @classmethod
    def of(cls, handle: Handle) -> Self:
        file = cls.__new__(cls)
        with handle.using() as source:
            Object.__init__(file, handle, source.sketch("/"))
        return file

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


class Dimension(str):
    """An axis's name. As in h5py, it has a `label`, and `[0]` is its first scale."""

    label: str
    _file: File
    _paths: tuple[str, ...]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return str(self)[key]
        return dict(self.items())[key] if isinstance(key, str) else self.values()[key]

    def values(self) -> list["Dataset"]:
        return [self._file[path] for path in self._paths]

    def keys(self) -> list[str]:
        return [queries.as_text(scale.attrs.get("NAME", "")) for scale in self.values()]

    def items(self) -> list[tuple[str, "Dataset"]]:
        return list(zip(self.keys(), self.values(), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class _View:
    """A dataset whose values pass through a function."""

    def __init__(self, dataset: "Dataset", read: Callable[[tuple[Any, ...]], Any]) -> None:
        self._dataset, self._read = dataset, read

    def __getitem__(self, key: Any) -> Any:
        return self._read(key if isinstance(key, tuple) else (key,))

    def __len__(self) -> int:
        return len(self._dataset)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)


class Dataset(Datatype):
    """An array that is read only as far as it is sliced."""

    @property
    def shape(self) -> Any:
        """None if it has no values at all."""
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.shape or ())

    @property
    def size(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return nbytes(self.node)

    @property
    def units(self) -> str | None:
        return queries.units(self.node)

    @property
    def scales(self) -> tuple[tuple[str, ...], ...]:
        """For each axis, the paths of the datasets that label it."""
        return tuple(map(tuple, self.node.scales or [()] * self.ndim))

    @property
    def dims(self) -> tuple[Dimension, ...]:
        dims, file = tuple(map(Dimension, queries.axis_names(self.node))), self.file
        labels = self.node.attrs.get("DIMENSION_LABELS", [""] * self.ndim)
        for dim, label, paths in zip(dims, labels, self.scales, strict=False):
            dim.label, dim._file, dim._paths = queries.as_text(label), file, paths
        return dims

    @property
    def is_scale(self) -> bool:
        return queries.as_text(self.node.attrs.get("CLASS")) == "DIMENSION_SCALE"

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return self.node.storage.get("chunks")

    @property
    def maxshape(self) -> Any:
        return self.shape and tuple(self.node.storage.get("maxshape", self.shape))

    @property
    def fillvalue(self) -> Any:
        zero = b"" if is_text(self.dtype) else np.zeros((), self.dtype)[()]
        return self.node.storage.get("fillvalue", zero)

    @property
    def _filters(self) -> dict[int, list[int]]:
        return {number: values for number, values, _ in self.node.storage.get("filters", ())}

    @property
    def compression(self) -> str | None:
        others = self._filters.keys() - {_SHUFFLE, _FLETCHER32, _SCALE_OFFSET}
        return _COMPRESSION.get(min(others), "unknown") if others else None

    @property
    def compression_opts(self) -> int | None:
        return self._filters[1][0] if self.compression == "gzip" else None

    @property
    def shuffle(self) -> bool:
        return _SHUFFLE in self._filters

    @property
    def fletcher32(self) -> bool:
        return _FLETCHER32 in self._filters

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and self._sketch.members:
            return Group(self._handle, self._sketch)[key]
        return self._handle.read([(self.name, key)], self.node)[0]

    def read(self, picks: Sequence[Pick]) -> NDArray[Any]:
        """Every combination of increasing indices along each axis."""
        return self._handle.persistently(
            lambda source, _: source.read_many([Slice(self.node, picks)])[0]
        )

    def envelope(self, key: Any, bins: int | Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The least and the greatest number in each bin of a slice. Only the bins travel."""
        from fluxline.envelopes import envelope

        return envelope(self, key, bins)

    def _shape_for(self, key: Any) -> Any:
        return self.shape

    def _binned(self, picks: Sequence[Pick], bins: Sequence[int]) -> Sequence[NDArray[Any]]:
        return self._handle.persistently(
            lambda source, _: source.envelope(Slice(self.node, picks), bins)
        )

    def prefetch(self, key: Any = ()) -> None:
        """Starts to fetch a slice, so that later reads of it, or of parts of it, find it here."""
        self._handle.prefetch([(self.name, key)])

    def sel(
        self, indexers: Mapping[str, Any] | None = None, /, method: Any = None, **labels: Any
    ) -> "xarray.DataArray":
        """Selects by label as xarray does, along dimension scales and time bases."""
        from fluxline.trees.selecting import select

        return select(self._handle, self.name, {**(indexers or {}), **labels}, method)

    def fields(self, names: str | Iterable[str]) -> _View:
        """A list of names gives records even if it has one."""
        chosen = names if isinstance(names, str) else Fields(names)
        return _View(self, lambda key: self[(*key, chosen)])

    def astype(self, dtype: DTypeLike) -> _View:
        return _View(self, lambda key: np.asarray(self[key]).astype(dtype)[()])

    def asstr(self, encoding: str | None = None, errors: str = "strict") -> _View:
        if not is_text(self.dtype):
            raise InvalidError(f"{self.name} holds {self.dtype}, not text")
        decode = np.frompyfunc(lambda item: item.decode(encoding or "utf-8", errors), 1, 1)
        return _View(self, lambda key: decode(np.asarray(self[key], object)))

    def read_direct(self, out: NDArray[Any], source_sel: Any = None, dest_sel: Any = None) -> None:
        out[... if dest_sel is None else dest_sel] = self[... if source_sel is None else source_sel]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar; read it with [()]")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __repr__(self) -> str:
        facts = "" if self._sketch.brief else f": shape {self.shape}, {self.dtype}"
        return f"<fluxline dataset {self.name!r}{facts}>"
