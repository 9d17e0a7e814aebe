"""Holds a table's parsed columns, in a temporary file once they are large."""

import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import StorageError

_MEMORY_BYTES = 64 << 20


class _Piece(NamedTuple):
    offset: int
    dtype: np.dtype[Any]


class StoredColumn:
    """A vector that grows by pieces. Its `dtype` and `origin` may be set at the end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._pieces: list[_Piece] = []
        self._starts = [0]
        self.dtype: np.dtype[Any] = np.dtype(np.int64)
        self.origin = 0
        """Is subtracted from each value."""
        self.needs_integers = False
        """Whether it has whole numbers that a float would round."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._starts[-1],)

    def append(self, values: NDArray[Any]) -> None:
        if not values.size:
            return
        with _writing():
            self._pieces.append(_Piece(self._file.seek(0, 2), values.dtype))
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        self._starts.append(self._starts[-1] + values.size)
        self.dtype = np.result_type(self.dtype, values.dtype)
        if values.dtype.kind == "i":
            self.needs_integers |= bool(values.max() > 2**53 or values.min() < -(2**53))

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        start, stop, _ = box[0].indices(self._starts[-1])
        result = np.empty(max(0, stop - start), self.dtype)
        at, index = start, bisect_right(self._starts, start) - 1
        while at < stop:
            end = min(stop, self._starts[index + 1])
            result[at - start : end - start] = self._read(index, at, end)
            at, index = end, index + 1
        return result - self.origin if self.origin else result

    def _read(self, index: int, start: int, stop: int) -> NDArray[Any]:
        offset, dtype = self._pieces[index]
        self._file.seek(offset + (start - self._starts[index]) * dtype.itemsize)
        return np.frombuffer(self._file.read((stop - start) * dtype.itemsize), dtype)


def scratch_file(resources: ExitStack) -> IO[bytes]:
    """It has no name, so not even a kill leaves it behind."""
    file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115

    @resources.callback
    def close() -> None:
        with suppress(OSError):  # It tries again to write what a full disk has refused.
            file.close()

    return file


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot keep the table's numbers in a temporary file: {error.strerror}. "
            "Set TMPDIR to a folder with room for 8 bytes a cell."
        ) from error
