"""A tree's datasets as a user sees them: like h5py's, and read only as far as they are sliced."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fluxline.errors import InvalidError
from fluxline.indexing import Pick
from fluxline.trees import queries
from fluxline.trees.base import Datatype, wrap
from fluxline.trees.encoding import is_text, nbytes
from fluxline.trees.reading import Fields
from fluxline.trees.source import Slice

if TYPE_CHECKING:
    import xarray

_COMPRESSION = {1: "gzip", 4: "szip", 32000: "lzf"}
_SHUFFLE, _FLETCHER32, _SCALE_OFFSET = 2, 3, 6
_ITERATED_BYTES = 256 << 10


class Dimension(str):
    """An axis's name. As in h5py, it has a `label`, and `[0]` is its first scale."""

    label: str
    _file: Mapping[str, Any]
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


class Dataset(Datatype, kind="dataset"):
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
            return wrap(self._handle, self._sketch, "group")[key]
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
        count = len(self)
        rows = max(1, _ITERATED_BYTES * count // max(self.nbytes, 1))
        return (row for first in range(0, count, rows) for row in self[first : first + rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __repr__(self) -> str:
        facts = "" if self._sketch.brief else f": shape {self.shape}, {self.dtype}"
        return f"<fluxline dataset {self.name!r}{facts}>"
