"""Arrays as plots see them, whether a run or a file holds them: axes, and slices cut to size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import NotFoundError
from fluxline.indexing import as_index
from fluxline.packing import missing_values, packing, without
from fluxline.trees.queries import as_text
from fluxline.view.pictures import Floats, labelled

Key = Sequence[int | range]
"""An index or a range for each axis."""
Indices = NDArray[np.int64]

_PROBES = 1024
"""The most places of an axis that are fetched to check it or to search it."""


@dataclass(frozen=True)
class Axis:
    name: str
    length: int
    scale: Callable[[Indices], NDArray[Any]] | None = None
    """Gives the labels at increasing indices. A time base may be too long to fetch whole."""
    title: str = ""
    units: str | None = None

    @cached_property
    def is_measured(self) -> bool:
        """Whether its labels are numbers in order. If not, plots count along it."""
        if self.scale is None or not self.length:
            return False
        probes = self.scale(_spread(range(self.length)))
        if probes.dtype.kind not in "iuf" or not np.isfinite(probes).all():
            return False
        return bool((probes[1:] > probes[:-1]).all() or (probes[1:] < probes[:-1]).all())

    @property
    def label(self) -> str:
        return labelled(self.title or self.name, self.units) if self.is_measured else self.name

    def places(self, indices: Indices) -> Floats:
        return np.asarray(self.scale(indices) if self.scale and self.is_measured else indices, "f8")

    def describe(self, index: int) -> str:
        if self.scale is None:
            return f"{self.name} = {index}"
        value = self.scale(np.array([index]))[0]
        text = f"{value:.6g}" if isinstance(value, np.floating) else as_text(value)
        return f"{self.title or self.name} = {text} {self.units or ''}".rstrip()

    def within(self, limits: tuple[float, float] | None) -> range:
        """The indices between two places, and one beyond each."""
        found = range(self.length)
        while limits and len(found) > 2:
            probes = _spread(found)
            places = self.places(probes)
            sign = 1 if places[-1] > places[0] else -1
            first, last = np.searchsorted(sign * places, sorted(sign * end for end in limits))
            found = range(probes[max(first - 1, 0)], probes[min(last, len(probes) - 1)] + 1)
            if probes[-1] - probes[0] < _PROBES or len(found) > (probes[-1] - probes[0]) / 2:
                break
        return found

    def centres(self, span: range, bins: int) -> Floats:
        """The middle of each bin."""
        starts = span.start - (-np.arange(bins + 1) * len(span) // bins)
        ends, inverse = np.unique(np.stack([starts[:-1], starts[1:] - 1]), return_inverse=True)
        return np.asarray(self.places(ends)[inverse].reshape(2, -1).mean(axis=0))


def _spread(span: range) -> Indices:
    count = min(len(span), _PROBES)
    return span.start + np.arange(count) * (len(span) - 1) // max(count - 1, 1)


@dataclass
class Field:
    name: str
    source: Any
    """A run's variable or a file's dataset."""
    axes: list[Axis]
    positions: Indices | None = None
    """If the first axis runs through steps: which of the run's those are."""
    memo: dict[Any, Any] | None = None
    """If it is static: where what was read of it is kept for the next picture."""

    @property
    def dims(self) -> list[str]:
        return [axis.name for axis in self.axes]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def is_numeric(self) -> bool:
        return self.source.dtype.kind in "biufc"

    @cached_property
    def attrs(self) -> Mapping[str, Any]:
        return self.source.attrs  # type: ignore[no-any-return]

    @property
    def label(self) -> str:
        name = self.name.rsplit("/", 1)[-1] if self.name.startswith("/") else self.name
        return labelled(f"|{name}|" if self.source.dtype.kind == "c" else name, self.source.units)

    def axis(self, dim: str) -> Axis:
        return self.axes[self.dims.index(dim)]

    def stored(self, key: Key | None = None) -> NDArray[Any]:
        """The values in their own type; by default, all of them."""
        index = self._index([range(n) for n in self.shape] if key is None else key)
        return np.asarray(self._remember(repr(index), lambda: self.source[index]))

    def values(self, key: Key | None = None) -> Floats:
        """As floats in the field's units, with NaN in holes."""
        key = [range(n) for n in self.shape] if key is None else key
        return self.reduce(key, [len(item) for item in key if isinstance(item, range)])[0]

    def reduce(self, key: Key, bins: Sequence[int]) -> tuple[Floats, Floats]:
        """The least and greatest value in each bin: one array twice, if bins are elements."""
        index, source = self._index(key), self.source
        is_exact = list(bins) == [len(item) for item in key if isinstance(item, range)]

        def fetch() -> tuple[Floats, Floats]:
            if is_exact:
                try:
                    values = self._unpack(source[index])
                except NotFoundError:
                    # There are holes, which an envelope fills with NaN.
                    values = self._unpack(source.envelope(index, bins)[0])
                return values, values
            one, other = map(self._unpack, source.envelope(index, bins))
            return np.fmin(one, other), np.fmax(one, other)

        return self._remember(repr((index, bins)), fetch)  # type: ignore[no-any-return]

    def _index(self, key: Key) -> tuple[Any, ...]:
        index: list[Any] = [as_index(item) if isinstance(item, range) else item for item in key]
        if self.positions is not None:
            index[0] = chosen = self.positions[index[0]]
            if chosen.ndim and chosen.size and chosen[-1] - chosen[0] + 1 == len(chosen):
                index[0] = slice(int(chosen[0]), int(chosen[-1]) + 1)
        return tuple(index)

    def _remember(self, key: str, fetch: Callable[[], Any]) -> Any:
        if self.memo is None:
            return fetch()
        found = self.memo.get(key)
        if found is None:
            if len(self.memo) >= 8:
                self.memo.clear()
            found = self.memo[key] = fetch()
        return found

    def _unpack(self, stored: Any) -> Floats:
        """Applies the packing and the missing values of the CF conventions."""
        stored, (scale, offset) = np.asarray(stored), packing(self.attrs)
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.array(np.abs(stored) if stored.dtype.kind == "c" else stored, np.float64)
            values = without(values, missing_values(self.attrs, self.source.dtype))
            values *= scale
            values += offset
        return values
