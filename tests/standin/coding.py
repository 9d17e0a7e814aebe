"""Serialised descriptors."""

import struct

import numpy as np

from standin.values import Record, Vax, evaluate

NAMES = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8", "c8", "c16"]
DTYPES = dict(zip([*range(2, 10), *range(52, 56)], map(np.dtype, NAMES), strict=True))
CODES = {dtype: code for code, dtype in DTYPES.items()}


def kind(value):
    value = evaluate(value)
    if isinstance(value, Record):
        return value.code
    if isinstance(value, Vax):
        return 10 if value.values.itemsize == 4 else 11
    if isinstance(value, list):
        return 214
    return 0 if value is None else 14 if value.dtype.kind == "S" else CODES[value.dtype]


def serialize(value, in_record=False):
    value, code = evaluate(value), kind(value)
    if isinstance(value, list | Record):
        is_list = isinstance(value, list)
        items = [serialize(item, not is_list) for item in (value if is_list else value.parts)]
        head = struct.pack("<HBBII", 0, code, 194, 0, len(items))
        if is_list:
            head = struct.pack("<HBBI3xBI", 4, code, 196, 16, 1, 4 * len(items))
        starts = np.cumsum([len(head) + 4 * len(items), *map(len, items)])[:-1]
        starts = starts * np.array([len(item) > 0 for item in items], int)
        return head + starts.astype("<u4").tobytes() + b"".join(items)
    if value is None:
        return b""
    if isinstance(value, Vax):
        value = value.values.byteswap()
    if value.ndim == 0:
        return struct.pack("<HBBI", value.itemsize, code, 1, 8) + value.tobytes()
    # A record's large arrays are compressed, and have a class of their own.
    form = 195 if in_record and value.nbytes > 1000 else 4
    start = 16 if value.ndim == 1 else 20 + 4 * value.ndim
    flags = 0x30 if value.ndim == 1 else 0x70
    head = struct.pack(
        "<HBBI2xBBI", value.itemsize, code, form, start, flags, value.ndim, value.nbytes
    )
    shape = np.array([start, *value.shape[::-1]], "<u4").tobytes()
    return (head + shape)[:start] + value.tobytes()


def deserialize(raw, reference):
    length, code, form, start = struct.unpack_from("<HBBI", raw)
    if form == 194:
        starts = struct.unpack_from(f"<{raw[8]}I", raw, 12)
        return Record(code, [deserialize(raw[at:], reference) if at else None for at in starts])
    if code == 192:
        return reference(*struct.unpack_from("<I", raw, start))
    shape = ()
    if form == 4:
        flags, rank, size = struct.unpack_from("<BBI", raw, 10)
        assert rank <= 8
        shape = struct.unpack_from(f"<{rank}I", raw, 20) if flags & 0x40 else (size // length,)
    return np.ndarray(shape[::-1], f"S{length}" if code == 14 else DTYPES[code], raw, start).copy()
