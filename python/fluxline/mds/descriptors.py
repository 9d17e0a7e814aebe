"""MDSplus's serialised descriptors, in which requests and replies travel as plain bytes.

mdsthin's own coding knows no complex numbers and no text beyond ASCII, turns an array of an
unknown type into nothing, and copies the rest of a reply for each item in it.
"""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

TEXT = 14
NUMBERS: dict[int, np.dtype[Any]] = {
    code: np.dtype(f"<{name}")
    for code, name in {
        **{2: "u1", 3: "u2", 4: "u4", 5: "u8", 6: "i1", 7: "i2", 8: "i4", 9: "i8"},
        **{52: "f4", 53: "f8", 54: "c8", 55: "c16"},
    }.items()
}
MAX_DIMS = 8
MAX_TEXT = 32767
"""A message's header has a signed 16-bit length. The server cuts longer text without a word."""

_CODES = {dtype: code for code, dtype in NUMBERS.items()}
_SCALAR, _DYNAMIC, _ARRAY, _RECORD, _LIST = 1, 2, 4, 194, 196
_NID, _SIGNAL, _PARAMETER, _WITH_UNITS, _WITH_ERROR = 192, 195, 194, 211, 213
_HEAD = struct.Struct("<HBBI")
"""An element's length, the type, the class, and where the data starts."""
_ARRAY_HEAD = struct.Struct("<2xBBI")
"""Flags, the number of dimensions and the size in bytes."""
_PLAIN_ARRAY, _HAS_SHAPE = 0x30, 0x40


@dataclass(frozen=True)
class Reference:
    """Stands for another node's data."""

    nid: int


@dataclass(frozen=True)
class Compound:
    code: int
    parts: tuple["Packable", ...]


Packable = NDArray[Any] | Reference | Compound | None


def signal(values: Packable, *dimensions: Packable) -> Compound:
    return Compound(_SIGNAL, (values, None, *dimensions))


def with_units(values: Packable, units: NDArray[Any]) -> Compound:
    return Compound(_WITH_UNITS, (values, units))


def with_error(values: Packable, error: Packable) -> Compound:
    return Compound(_WITH_ERROR, (values, error))


def with_help(values: Packable, text: NDArray[Any]) -> Compound:
    return Compound(_PARAMETER, (values, text, None))


def pack(value: Packable) -> bytes:
    """Arrays must be little-endian numbers, or text of a fixed length."""
    if value is None:
        return b""
    if isinstance(value, Reference):
        return _HEAD.pack(4, _NID, _SCALAR, _HEAD.size) + struct.pack("<I", value.nid)
    if isinstance(value, Compound):
        parts = [pack(part) for part in value.parts]
        ends = np.cumsum([_HEAD.size + 4 + 4 * len(parts), *map(len, parts)])
        starts = [start if part else 0 for start, part in zip(ends, parts, strict=False)]
        table = struct.pack(f"<{1 + len(parts)}I", len(parts), *starts)
        return b"".join([_HEAD.pack(0, value.code, _RECORD, 0), table, *parts])
    code = TEXT if value.dtype.kind == "S" else _CODES[value.dtype]
    if value.ndim == 0:
        return _HEAD.pack(value.itemsize, code, _SCALAR, _HEAD.size) + value.tobytes()
    start = _HEAD.size + _ARRAY_HEAD.size
    flags, shape = _PLAIN_ARRAY, b""
    if value.ndim > 1:
        start += 4 + 4 * value.ndim
        flags |= _HAS_SHAPE
        shape = struct.pack(f"<{1 + value.ndim}I", start, *value.shape[::-1])
    head = _HEAD.pack(value.itemsize, code, _ARRAY, start)
    return b"".join(
        [head, _ARRAY_HEAD.pack(flags, value.ndim, value.nbytes), shape, value.tobytes()]
    )


def unpack(data: memoryview, at: int = 0) -> Any:
    """Lists, and arrays that are views of `data`. Anything else is None."""
    length, code, form, start = _HEAD.unpack_from(data, at)
    shape: tuple[int, ...] = ()
    if form in (_ARRAY, _LIST):
        flags, rank, size = _ARRAY_HEAD.unpack_from(data, at + _HEAD.size)
        shape = (size // max(length, 1),)
        if flags & _HAS_SHAPE:
            shape = struct.unpack_from(f"<{rank}I", data, at + _HEAD.size + _ARRAY_HEAD.size + 4)
    if form == _LIST:
        offsets = struct.unpack_from(f"<{shape[0]}I", data, at + start)
        return [unpack(data, at + offset) if offset else None for offset in offsets]
    dtype = np.dtype(f"S{length}") if code == TEXT else NUMBERS.get(code)
    if dtype is None or form not in (_SCALAR, _DYNAMIC, _ARRAY):
        return None
    if length == 0:
        return np.zeros(shape[::-1], dtype)
    return np.ndarray(shape[::-1], dtype, data, at + start)


def text_of(value: bytes | NDArray[Any]) -> str:
    """MDSplus states no encoding: what is not UTF-8 is taken as Latin-1."""
    raw = value if isinstance(value, bytes) else value.item()
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def texts_of(array: NDArray[Any]) -> list[str]:
    """The elements of an array of text, without the blanks that pad them to one length."""
    return [text_of(each.rstrip(b" ")) for each in array.ravel().tolist()]
