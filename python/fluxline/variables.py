"""Variables of a run or a step: arrays that are read only as far as they are sliced."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fluxline import _core
from fluxline.envelopes import Envelope, envelope
from fluxline.errors import InvalidError, NotFoundError
from fluxline.indexing import Pick, as_index, split
from fluxline.packing import missing_values
from fluxline.values import decode_attrs, decode_text

if TYPE_CHECKING:
    import xarray

    from fluxline.reader import Run


def core_axes(picks: Sequence[Pick]) -> list[tuple[int, int, int] | NDArray[np.uint64]]:
    return [
        (pick.start, len(pick), pick.step if len(pick) > 1 else 1)
        if isinstance(pick, range)
        else pick.astype(np.uint64)
        for pick in picks
    ]


_BATCH_BYTES = 1 << 20
"""How much a loop over a variable reads at once."""

_Stretch = tuple[str, _core.Field, NDArray[Any]]
"""Steps of one launch that have a variable in one form."""


def _binned(
    source: _core.Source, stretches: Sequence[_Stretch], picks: Sequence[Pick], bins: Sequence[int]
) -> Envelope:
    """`bins` begins with the steps'."""
    lengths = [sum(len(steps) for _, _, steps in stretches), *map(len, picks)]
    axes, first = list(zip(lengths, bins, strict=True)), 0
    low = high = np.full(bins, np.nan)
    for launch, field, steps in stretches:
        numbers = steps.astype(np.uint64)
        missing = missing_values(decode_attrs(field.attrs()), np.dtype(field.code[0]))
        binning = axes, first, missing
        found = source.envelope((launch, field, None), numbers, core_axes(picks), binning)
        pairs = np.frombuffer(found, "<f8").reshape(*bins, 2)
        low, high = np.fmin(low, pairs[..., 0]), np.fmax(high, pairs[..., 1])
        first += len(steps)
    return low, high


def _read(
    source: _core.Source,
    launch: str,
    field: _core.Field,
    steps: Sequence[int] | NDArray[Any],
    picks: Sequence[Pick],
    fill: Any,
) -> NDArray[Any]:
    """The same picks of one field at several steps, which become the first axis."""
    code, is_text = field.code
    block = np.empty((len(steps), *map(len, picks)), code)
    if block.size:
        numbers, axes = np.asarray(steps, np.uint64), core_axes(picks)
        element = None if fill is None else _element(fill, field)
        source.read((launch, field, element), numbers, axes, block.reshape(-1).view(np.uint8))
    return decode_text(block) if is_text else block


def _element(fill: Any, field: _core.Field) -> bytes:
    """The fill in the variable's own type, unless that would make it another value."""
    code, is_text = field.code
    try:
        with np.errstate(invalid="raise", over="raise"):
            wanted = np.asarray(fill.encode() if is_text else fill)
            element = wanted.astype(code)
        if element.ndim == 0 and (element.dtype.kind in "fc" or element == wanted):
            return element.tobytes()
    except (AttributeError, ArithmeticError, TypeError, ValueError):
        pass
    raise InvalidError(f"{field.name!r} is {_dtype(field)}, so {fill!r} cannot fill its holes")


@dataclass(frozen=True)
class Block:
    """One box of a variable, as a rank put it. `min` and `max` are NaN if it has no number."""

    step: int
    rank: int
    start: tuple[int, ...]
    count: tuple[int, ...]
    min: float
    max: float
    nans: int

    @property
    def slices(self) -> tuple[slice, ...]:
        """Selects it from its step's variable."""
        return tuple(slice(at, at + n) for at, n in zip(self.start, self.count, strict=True))


def _blocks(source: _core.Source, launch: str, name: str, steps: Sequence[int]) -> Iterator[Block]:
    for step, rank, start, count, low, high, nans in source.blocks(launch, name, steps):
        extremes = (low, high) if low <= high else (math.nan, math.nan)
        yield Block(step, rank, tuple(start), tuple(count), *extremes, nans)


def _dtype(field: _core.Field) -> np.dtype[Any]:
    code, is_text = field.code
    return np.dtype(code.replace("S", "U") if is_text else code)


class Variable:
    """An array that slices as NumPy's do, with its description."""

    _field: _core.Field
    _fill: Any = None
    siblings: Mapping[str, "Variable"]
    """The run or step that it belongs to, where its coordinates are."""

    @property
    def name(self) -> str:
        return self._field.name

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._field.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self._field)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self._field.dims)

    @property
    def units(self) -> str | None:
        return self._field.units

    @property
    def coords(self) -> tuple[str, ...]:
        return tuple(self._field.coords)

    @property
    def cells(self) -> str | None:
        """On an unstructured mesh, the variable that lists each cell's corners."""
        name = self.attrs.get("cells")
        return name if isinstance(name, str) else None

    @property
    def static(self) -> bool:
        return self._field.is_static

    @property
    def attrs(self) -> dict[str, Any]:
        units = {} if self.units is None else {"units": self.units}
        return decode_attrs(self._field.attrs()) | units

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """As stored."""
        return math.prod(self._field.shape) * np.dtype(self._field.code[0]).itemsize

    def read(self, picks: Sequence[Pick]) -> NDArray[Any]:
        """Every combination of increasing indices along each axis."""
        raise NotImplementedError

    def filled(self, fill: Any) -> Self:
        """The same variable, with `fill` wherever no rank put a block."""
        other = copy.copy(self)
        other._fill = fill
        return other

    def blocks(self, above: float | None = None, below: float | None = None) -> list[Block]:
        """Its blocks with their extremes, found without reading their values.

        `above` keeps those that have a value at or above it, and `below` one at or below it.
        """
        return [
            block
            for block in self._all_blocks()
            if (above is None or block.max >= above) and (below is None or block.min <= below)
        ]

    def _all_blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def envelope(self, key: Any, bins: int | Sequence[int]) -> Envelope:
        """The least and greatest number in each bin of `self[key]`, found where it is stored.

        Each axis that remains is cut into at most `bins`: of n elements in m bins, element i is in
        bin i * m // n. Complex numbers count by magnitude. A `_FillValue` or `missing_value` is no
        number, and a bin with no number is NaN.
        """
        return envelope(self, key, bins)

    def _shape_for(self, key: Any) -> tuple[int, ...]:
        return self.shape

    def __getitem__(self, key: Any) -> Any:
        if key is Ellipsis:
            return self.read([*map(range, self._shape_for(key))])
        picks, rest = split(key, self._shape_for(key))
        return self.read(picks)[rest]

    def sel(
        self, indexers: Mapping[str, Any] | None = None, /, method: Any = None, **labels: Any
    ) -> "xarray.DataArray":
        """Selects by label as xarray does. A signal sent in chunks comes back as one series."""
        from fluxline.labels import select

        return select(self, {**(indexers or {}), **labels}, method)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a scalar; read it with [()]")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        rows = _BATCH_BYTES * len(self) // max(self.nbytes, 1) if self._is_uniform else 1
        if rows <= 1:
            return (self[index] for index in range(len(self)))
        return (row for first in range(0, len(self), rows) for row in self[first : first + rows])

    @property
    def _is_uniform(self) -> bool:
        """Whether neighbours along the first axis can be read together."""
        return True

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def _repr_html_(self) -> str:
        from fluxline.view.notebook import as_html

        return as_html(self)

    def __repr__(self) -> str:
        return f"<fluxline variable {self.name!r}: shape {self.shape}, {self.dtype}>"


class StoredVariable(Variable):
    """A variable at one step, or a static one."""

    def __init__(
        self, source: _core.Source, placed: "_core.Placed", siblings: Mapping[str, Variable]
    ) -> None:
        self._source = source
        self._field, self._launch, self._step = placed
        self.siblings = siblings

    def read(self, picks: Sequence[Pick]) -> NDArray[Any]:
        steps = [self._step]
        return _read(self._source, self._launch, self._field, steps, picks, self._fill)[0, ...]

    def _all_blocks(self) -> Iterator[Block]:
        return _blocks(self._source, self._launch, self.name, [self._step])

    def _binned(self, picks: Sequence[Pick], bins: Sequence[int]) -> Envelope:
        stretch = (self._launch, self._field, np.array([self._step]))
        return _binned(self._source, [stretch], picks, [1, *bins])


@dataclass(frozen=True)
class Forms:
    """The types and shapes that a variable takes in a run."""

    fields: list[_core.Field]
    at: NDArray[np.int64]
    """For each step, an index into `fields`, or -1 where it is absent."""
    latest: _core.Field
    shape: tuple[int | None, ...]


class RunVariable(Variable):
    """A variable through a run. Its first axis is the position in `run.steps`.

    An axis whose length changes is `None` in `shape`.
    """

    def __init__(self, run: "Run", name: str) -> None:
        self.run = self.siblings = run
        self._name = name

    @property
    def forms(self) -> Forms:
        return self.run._snapshot.forms(self._name)

    @property
    def _field(self) -> _core.Field:  # type: ignore[override]
        return self.forms.latest

    @property
    def shape(self) -> tuple[Any, ...]:
        return (len(self.forms.at), *self.forms.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{_dtype(field) for field in self.forms.fields})

    @property
    def dims(self) -> tuple[str, ...]:
        return ("step", *super().dims)

    @property
    def steps(self) -> NDArray[np.int64]:
        """The numbers of the steps that have it."""
        return self.run.steps[self.forms.at >= 0]

    @property
    def nbytes(self) -> int:
        fields, at = self.forms.fields, self.forms.at
        sizes = [math.prod(field.shape) * np.dtype(field.code[0]).itemsize for field in fields]
        return int(np.array(sizes)[at[at >= 0]].sum())

    @property
    def _is_uniform(self) -> bool:
        return len(self.forms.fields) == 1 and bool((self.forms.at >= 0).all())

    def _shape_for(self, key: Any) -> tuple[int, ...]:
        if len(self.forms.fields) == 1:
            return self.shape
        items = [item for item in (key if isinstance(key, tuple) else (key,)) if item is not None]
        first = items[0] if items and np.ndim(items[0]) <= 1 else ...
        (pick,), _ = split(first, self.shape[:1])
        return (len(self), *self.shape_at(pick))

    def _all_blocks(self) -> Iterator[Block]:
        snapshot, present = self.run._snapshot, self.forms.at >= 0
        for launch in np.unique(snapshot.launch_at[present]):
            steps = snapshot.steps[present & (snapshot.launch_at == launch)].tolist()
            yield from _blocks(self.run._source, snapshot.launches[launch].name, self.name, steps)

    def shape_at(self, positions: Pick) -> tuple[int, ...]:
        """Its one shape at these positions."""
        forms, numbers = self.forms, self.run.steps[as_index(positions)]
        at = forms.at[as_index(positions)]
        if len(at) and at.min() < 0:
            raise NotFoundError(
                f"step {numbers[at.argmin()]} has no {self.name!r}; its .steps lists those that "
                "do, and .sel() reads only them"
            )
        used, firsts = np.unique(at, return_index=True) if len(forms.fields) > 1 else ([0], [0])
        shapes = {tuple(forms.fields[form].shape): i for form, i in zip(used, firsts, strict=True)}
        if len(shapes) > 1:
            (a, i), (b, j), *_ = shapes.items()
            raise InvalidError(
                f"{self.name!r} has shape {a} at step {numbers[i]} but {b} at step {numbers[j]}; "
                f"read it with run.step(n)[{self.name!r}], or with sel() if it is a signal"
            )
        return next(iter(shapes), tuple(forms.latest.shape))

    def _stretches(self, positions: Pick) -> list[_Stretch]:
        snapshot, forms, index = self.run._snapshot, self.forms, as_index(positions)
        self.shape_at(positions)
        at, launches, numbers = forms.at[index], snapshot.launch_at[index], snapshot.steps[index]
        changes = np.flatnonzero((at[1:] != at[:-1]) | (launches[1:] != launches[:-1])) + 1
        return [
            (snapshot.launches[launches[first]].name, forms.fields[at[first]], numbers[first:end])
            for first, end in zip([0, *changes], [*changes, len(at)], strict=True)
            if first < end
        ]

    def _binned(self, picks: Sequence[Pick], bins: Sequence[int]) -> Envelope:
        return _binned(self.run._source, self._stretches(picks[0]), picks[1:], bins)

    def read(self, picks: Sequence[Pick]) -> NDArray[Any]:
        source, stretches = self.run._source, self._stretches(picks[0])
        if not stretches:
            return np.empty([len(pick) for pick in picks], self.dtype)
        blocks = [_read(source, *stretch, picks[1:], self._fill) for stretch in stretches]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
