"""What a file holds, in terms that are the same for every format."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import FluxlineError, InvalidError, NotFoundError, StorageError, file_error

Location = tuple[str, ...]
"""The groups or structures around a variable, outermost first, then its own name."""

Attribute = str | int | float | complex | NDArray[Any] | list[str]

NUMBER = re.compile(r"(\d+)")

SMALL_SIZE = 1024
"""An array of at most this many values may be a description rather than a signal."""


class Values(Protocol):
    """An array that may still be on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, box: tuple[slice, ...], /) -> NDArray[Any]: ...


@dataclass(eq=False)
class Variable:
    """One array of numbers or text."""

    location: Location
    values: Values
    attrs: dict[str, Attribute] = field(default_factory=dict)
    dims: dict[int, str] = field(default_factory=dict)
    """By axis, the name of its dimension scale or else its label."""
    is_scale: bool = False
    block_shape: tuple[int, ...] | None = None
    """The least that a read from disk decodes. None where slicing costs nothing."""
    identity: Hashable = field(default_factory=object)
    """Shared by all links to one array."""

    @property
    def leaf(self) -> str:
        return self.location[-1]

    @property
    def group(self) -> Location:
        return self.location[:-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biufc"

    @property
    def is_vector(self) -> bool:
        """Whether it is 1-D, or a single row or column."""
        return self.size in self.shape

    @property
    def longest_axis(self) -> int:
        return self.shape.index(max(self.shape))

    def read(self, axis: int, start: int, stop: int) -> NDArray[Any]:
        """Positions start:stop of an axis, with that axis moved last."""
        box = [slice(None)] * len(self.shape)
        box[axis] = slice(start, stop)
        block = self.values[tuple(box)]
        return block if axis == block.ndim - 1 else np.moveaxis(block, axis, -1)

    def as_attribute(self) -> Attribute | None:
        return to_attribute(self.values[(slice(None),) * len(self.shape)])


@dataclass
class Contents:
    """Every variable of one file or tree."""

    path: Path | str
    variables: list[Variable] = field(default_factory=list)
    group_attrs: dict[Location, dict[str, Attribute]] = field(default_factory=dict)
    unreadable: dict[Location, str] = field(default_factory=dict)
    """Why each of these cannot be read, and what to do about it."""
    root: str = ""
    separator: str = "."
    ignores_case: bool = False
    numbering: re.Pattern[str] = NUMBER
    """Finds what tells the channels of one signal apart in their names."""
    is_table: bool = False
    """Whether it is a table of text."""
    remarks: list[str] = field(default_factory=list)
    """What the user should know about how it was read."""

    def name(self, location: Location) -> str:
        """The name as the file's own tools spell it."""
        return self.root + self.separator.join(location)

    def notes_around(self, variable: Variable) -> Iterator[dict[str, Attribute]]:
        """The attributes and scalars of each enclosing group, innermost first."""
        for depth in reversed(range(len(variable.location))):
            yield self._notes[variable.location[:depth]]

    def units(self, variable: Variable) -> str | None:
        """From its own attribute, or else from a note around it such as `time_units`."""
        stated = [units_in(notes, variable.leaf) for notes in self.notes_around(variable)]
        return next(filter(None, [units_in(variable.attrs), *stated]), None)

    @cached_property
    def _notes(self) -> dict[Location, dict[str, Attribute]]:
        notes: dict[Location, dict[str, Attribute]] = defaultdict(dict)
        for group, attrs in self.group_attrs.items():
            notes[group].update(attrs)
        for variable in self.variables:
            if variable.size == 1 and (value := variable.as_attribute()) is not None:
                notes[variable.group][variable.leaf] = value
                if units := units_in(variable.attrs):
                    notes[variable.group][f"{variable.leaf}_units"] = units
        return notes


def units_in(attrs: Mapping[str, Attribute], subject: str = "") -> str | None:
    """The text under `units`, or under `SUBJECT_units`, in any of the usual spellings."""
    keys = {f"{subject}{gap}{word}".lower() for gap in ("", "_") for word in ("unit", "units")}
    for key, value in attrs.items():
        if isinstance(value, str) and key.lower() in keys:
            return value.strip() or None
    return None


def to_text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def to_attribute(value: object) -> Attribute | None:
    """Text, a number, a list of text or a numeric array; None for anything else."""
    array = np.asarray(value)
    if array.size == 0:
        return None
    if array.dtype.kind in "biufc":
        return array.item() if array.size == 1 else array.astype(array.dtype.newbyteorder("="))
    if not all(isinstance(item, str | bytes) for item in array.flat):
        return None
    texts = [to_text(item).strip() for item in array.flat]
    return texts[0] if array.size == 1 else texts


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn whatever a library raises about a file into an error with a remedy."""
    try:
        yield
    except FluxlineError:
        raise
    except FileNotFoundError as error:
        raise NotFoundError(f"There is no file {path}. Check the path.") from error
    except MemoryError as error:
        raise StorageError(
            f"{path} does not fit in memory, or is damaged. "
            "Save it as HDF5, MATLAB v7.3 or .npy, which are read piece by piece."
        ) from error
    except Exception as error:  # On a damaged file, SciPy's parsers raise nearly any type.
        if isinstance(error, OSError) and error.errno:
            raise file_error(error, f"Cannot read {path}") from error
        raise InvalidError(
            f"{path} is truncated, damaged or still being written ({error}). "
            "Copy it again, or wait until its writer has closed it."
        ) from error
