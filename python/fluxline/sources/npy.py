"""NumPy's .npy files, mapped into memory."""

import mmap
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.sources.contents import Contents, Location, Variable

PICKLE_REFUSAL = "it holds pickled Python objects, which can run code: save a numeric array"
_RESIDENT_BYTES = 64 << 20


def load(path: Path, resources: ExitStack) -> Contents:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        if "Python objects" in str(error):
            raise InvalidError(f"Cannot read {path}: {PICKLE_REFUSAL}.") from error
        raise
    assert isinstance(array.base, mmap.mmap)
    variables = array_variables(() if array.dtype.names else ("signal",), np.asarray(array))
    for variable in variables:
        variable.values = _Mapped(np.asarray(variable.values), array.base)
    return Contents(path, variables)


def array_variables(location: Location, array: NDArray[Any]) -> list[Variable]:
    """The array itself, or each field of a structured one."""
    if names := array.dtype.names:
        return [each for name in names for each in array_variables((*location, name), array[name])]
    if array.dtype.kind not in "mM":
        return [Variable(location, array)]
    unit, multiple = np.datetime_data(array.dtype)
    units = unit if multiple == 1 else f"{multiple} {unit}"
    epoch = " since 1970-01-01" if array.dtype.kind == "M" else ""
    return [Variable(location, array.view(f"{array.dtype.byteorder}i8"), {"units": units + epoch})]


class _Mapped:
    """A mapped array that gives back its pages, lest the whole file count as our memory."""

    def __init__(self, array: NDArray[Any], mapping: mmap.mmap) -> None:
        self._array, self._mapping = array, mapping
        self._touched_bytes = 0
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        if self._touched_bytes > _RESIDENT_BYTES:
            # Earlier views stay valid: their pages come back from the page cache.
            self._mapping.madvise(mmap.MADV_DONTNEED)
            self._touched_bytes = 0
        view = self._array[box]
        self._touched_bytes += view.nbytes
        return view
