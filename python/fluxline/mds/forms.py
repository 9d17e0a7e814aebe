"""The forms in which a tree holds HDF5's values, each of which gives them back exactly.

numbers   the same numbers, in the nearest type that MDSplus has
text      the same text, if it is ASCII and survives MDSplus's limits and padding
flat      numbers along one axis, for more than 8 axes or rows that no message holds
bytes     HDF5's own bytes, with a count before each value of varying length
none      nothing, for an array without elements
"""

import base64
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import h5py
import numpy as np
from h5py import h5s, h5t
from numpy.typing import NDArray

from fluxline.errors import DamagedError, InvalidError
from fluxline.mds.descriptors import MAX_DIMS, MAX_TEXT
from fluxline.pieces import PIECE_BYTES, Box, pieces, shape_of

_MAX_ROW_BYTES = 256 << 20
_COUNT = struct.Struct("<Q")
_VARYING_ITEM_BYTES = 256
"""A guess at the size of a value of varying length, by which its array is cut into pieces."""


@dataclass
class Array:
    """The type and shape of a dataset or an attribute, and the form of its values in a tree."""

    type: h5t.TypeID
    shape: tuple[int, ...] | None
    form: str

    @classmethod
    def of(cls, holder: Any) -> "Array":
        """For h5py's identifier of either. Raises `InvalidError` if it has no form."""
        array = cls(holder.get_type(), holder.shape, "bytes")
        if array.type.detect_class(h5t.REFERENCE):
            raise InvalidError("it holds references, which mean nothing outside their file")
        if array.dtype is None and array.type.get_class() in (h5t.COMPOUND, h5t.VLEN, h5t.ARRAY):
            raise InvalidError("h5py cannot read its type")
        if array.shape is None or 0 in array.shape:
            array.form = "none"
        elif (number := array.number) is not None:
            row_bytes = math.prod(array.shape[1:]) * number.itemsize
            fits = len(array.shape) <= MAX_DIMS and row_bytes <= _MAX_ROW_BYTES
            array.form = "numbers" if fits else "flat"
        elif array.type.get_class() == h5t.STRING:
            fits = len(array.shape) <= MAX_DIMS and array.nbytes <= PIECE_BYTES
            array.form = "text" if fits and array.text(holder) is not None else "bytes"
        return array

    def to_note(self) -> dict[str, Any]:
        return {"type": encode_type(self.type), "shape": self.shape, "form": self.form}

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Array":
        shape = None if note["shape"] is None else tuple(note["shape"])
        return cls(decode_type(note["type"]), shape, note["form"])

    @property
    def dtype(self) -> np.dtype[Any] | None:
        try:
            dtype: np.dtype[Any] = self.type.dtype
        except (TypeError, ValueError):
            return None
        return dtype

    @property
    def varies(self) -> bool:
        """Whether its elements differ in length."""
        return self.dtype is not None and self.dtype.hasobject

    @property
    def item_bytes(self) -> int:
        return int(self.type.get_size()) + _VARYING_ITEM_BYTES * self.varies

    @property
    def nbytes(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape) * self.item_bytes

    @property
    def number(self) -> np.dtype[Any] | None:
        """MDSplus's type for it, if it is a number."""
        dtype = self.dtype
        if dtype is None or dtype.kind not in "biufc" or dtype.itemsize > 8 << (dtype.kind == "c"):
            return None
        return np.dtype({"b1": "u1", "f2": "<f4"}.get(dtype.str[1:], f"<{dtype.str[1:]}"))

    @property
    def whole(self) -> Box:
        return tuple(slice(0, length) for length in self.shape or ())

    def _memory(self) -> tuple[np.dtype[Any], h5t.TypeID]:
        """Its type in memory, which is that in the file unless HDF5 has to convert it."""
        if self.dtype is not None and (self.varies or self.number is not None):
            return self.dtype, h5t.py_create(self.dtype)
        kind = "S" if self.type.get_class() == h5t.STRING else "V"
        return np.dtype(f"{kind}{self.type.get_size()}"), self.type

    def read(self, holder: Any, box: Box) -> NDArray[Any]:
        dtype, memory_type = self._memory()
        values = np.zeros(shape_of(box), dtype)
        if isinstance(holder, h5py.h5a.AttrID):
            holder.read(values, memory_type)
        else:
            holder.read(*_spaces(holder, box), values, memory_type)
        return values

    def write(self, holder: Any, box: Box, values: NDArray[Any]) -> None:
        dtype, memory_type = self._memory()
        values = np.asarray(values, dtype.base, order="C")
        if isinstance(holder, h5py.h5a.AttrID):
            holder.write(values, memory_type)
        else:
            holder.write(*_spaces(holder, box), values, memory_type)

    def text(self, holder: Any) -> NDArray[np.bytes_] | None:
        """Its values as MDSplus's text, unless they would not come back from that."""
        values = self.read(holder, self.whole)
        texts = values.ravel().tolist()
        if self.shape or self._is_padded_with_blanks:
            texts = [text.rstrip(b" ") for text in texts]
        width = max(map(len, texts))
        is_plain = all(text.isascii() and b"\0" not in text for text in texts)
        if not (is_plain and 0 < width <= MAX_TEXT and width * len(texts) <= PIECE_BYTES):
            return None
        if not np.array_equal(self.from_texts(texts), values):
            return None
        return np.array([text.ljust(width) for text in texts]).reshape(values.shape)

    def can_take(self, texts: list[bytes]) -> bool:
        return self.varies or all(len(text) <= self.type.get_size() for text in texts)

    def from_texts(self, texts: list[bytes]) -> NDArray[Any]:
        if self._is_padded_with_blanks:
            texts = [text.ljust(self.type.get_size()) for text in texts]
        return np.array(texts, self._memory()[0]).reshape(self.shape or ())

    @property
    def _is_padded_with_blanks(self) -> bool:
        return not self.varies and self.type.get_strpad() == h5t.STR_SPACEPAD

    def stored(self, holder: Any) -> Iterator[NDArray[Any]]:
        """Its values in their form, in pieces that join along the first axis."""
        if self.shape is None or self.form == "none":
            return
        if self.form == "text":
            yield np.asarray(self.text(holder))
            return
        for box in self._boxes(holder):
            values = self.read(holder, box)
            if self.form == "numbers":
                yield values.astype(self.number)
            elif self.form == "flat":
                yield values.astype(self.number).ravel()
            else:
                packed = np.frombuffer(b"".join(_pack(values)), np.uint8)
                yield from (packed[box] for box in pieces(packed.shape, 1))

    def _boxes(self, holder: Any) -> Iterator[Box]:
        if isinstance(holder, h5py.h5a.AttrID) or not self.shape:
            return iter([self.whole])
        if self.form != "numbers":
            return pieces(self.shape, self.item_bytes)
        rows = pieces(self.shape[:1], self.nbytes // self.shape[0])
        return (box + self.whole[1:] for box in rows)

    def restored(self, stream: BinaryIO, box: Box) -> NDArray[Any]:
        """The next values out of the bytes of the forms `flat` and `bytes`."""
        dtype = self.number if self.form == "flat" else self._memory()[0]
        assert dtype is not None
        return _unpack(stream, dtype, shape_of(box))


def encode_type(kind: h5t.TypeID) -> str:
    return base64.b64encode(kind.encode()).decode()


def decode_type(text: str) -> h5t.TypeID:
    return h5t.decode(base64.b64decode(text))


def _spaces(dataset: Any, box: Box) -> tuple[h5s.SpaceID, h5s.SpaceID]:
    """In memory, and in the file."""
    if not box:
        return h5s.ALL, h5s.ALL
    space = dataset.get_space()
    space.select_hyperslab(tuple(cut.start for cut in box), shape_of(box))
    return h5s.create_simple(shape_of(box)), space


def _pack(values: NDArray[Any]) -> Iterator[bytes]:
    if not values.dtype.hasobject:
        yield values.tobytes()
        return
    flat = values.ravel()
    for index in range(len(flat)):
        if values.dtype.names:
            for name in values.dtype.names:
                yield from _pack(flat[name][index : index + 1])
        else:
            yield _COUNT.pack(len(flat[index]))
            yield from [flat[index]] if isinstance(flat[index], bytes) else _pack(flat[index])


def _unpack(stream: BinaryIO, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if not dtype.hasobject:
        return np.ndarray(shape, dtype, _take(stream, math.prod(shape) * dtype.itemsize))
    values = np.zeros(shape, dtype)
    flat, element = values.reshape(-1), h5py.check_vlen_dtype(dtype.base)
    for index in range(len(flat)):
        if values.dtype.names:
            for name in values.dtype.names:
                flat[name][index : index + 1] = _unpack(stream, values.dtype[name], (1,))
            continue
        (count,) = _COUNT.unpack(_take(stream, _COUNT.size))
        is_text = element in (str, bytes)
        flat[index] = _take(stream, count) if is_text else _unpack(stream, element, (count,))
    return values


def _take(stream: BinaryIO, count: int) -> bytes:
    if len(taken := stream.read(count)) < count:
        raise DamagedError("it has fewer values than the note of its conversion says")
    return taken
