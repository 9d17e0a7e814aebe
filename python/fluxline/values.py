"""Python's values as the arrays that the core stores, and back."""

import json
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError

Path = str | os.PathLike[str]
Storable = tuple[NDArray[Any], bool]
"""An array, and whether its byte strings are UTF-8 text."""
TypeCode = tuple[str, bool]
RawAttrs = Sequence[tuple[str, TypeCode, Sequence[int], bytes]]

_REMEDIES = {
    "M": "put the dates as numbers, for example value.astype('int64'), with units=",
    "m": "put the durations as numbers, for example value / np.timedelta64(1, 's')",
    "V": "put each field as a variable of its own",
    "O": "give numbers of at most 64 bits, booleans or text",
}


def storable(value: object, what: str, *, pad_text: bool = False) -> Storable:
    """`pad_text` rounds the width of text up, so that it seldom changes between steps."""
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise InvalidError(f"cannot store {what}: its mask would be lost; use value.filled(...)")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InvalidError(f"cannot store {what}: it is not a rectangular array") from error
    kind = array.dtype.kind
    if kind == "O" and all(isinstance(item, str) for item in array.flat):
        array, kind = array.astype(str), "U"
    elif kind == "O" and all(isinstance(item, bytes) for item in array.flat):
        array, kind = array.astype(bytes), "S"
    if kind in "UT":
        try:
            array = np.asarray(np.strings.encode(array, "utf-8"), dtype=bytes)
        except (UnicodeError, ValueError) as error:
            raise InvalidError(f"cannot store {what}: its text is not valid Unicode") from error
        width = max(32, 1 << (array.itemsize - 1).bit_length()) if pad_text else array.itemsize
        return array.astype(f"S{max(width, 1)}"), True
    if kind not in "biufcS":
        remedy = _REMEDIES.get(kind, _REMEDIES["O"])
        raise InvalidError(f"cannot store {what}, of type {array.dtype}; {remedy}")
    return array, False


def storable_attrs(attrs: Mapping[str, object]) -> list[tuple[str, Storable]]:
    if not isinstance(attrs, Mapping) or not all(isinstance(name, str) for name in attrs):
        raise InvalidError("attrs is a dictionary whose keys are text")
    return [(name, storable(value, f"attribute {name!r}")) for name, value in attrs.items()]


def decode_text(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.strings.decode(array, "utf-8", "replace"), dtype=str)


def decode_attrs(raw: RawAttrs) -> dict[str, Any]:
    attrs = {}
    for name, (code, is_text), shape, data in raw:
        array = np.frombuffer(data, code).reshape(shape)
        attrs[name] = decode_text(array).tolist() if is_text else array.copy()[()]
    return attrs


def count(value: Any, what: str, limit: int = 2**63) -> int:
    """A whole number from 0 on, or an error that names `what`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < limit:
        raise InvalidError(f"{what} is a whole number from 0 to {limit - 1}, not {value!r}")
    return number


def option_texts(**options: object) -> list[tuple[str, str]]:
    """The options that are set, as a user would type them. The core defines and checks them."""
    given = {name: value for name, value in options.items() if value is not None}
    return [(n, _toml(v) if isinstance(v, Mapping) else str(v)) for n, v in given.items()]


def _toml(value: object) -> str:
    """JSON's scalars and lists are TOML's too."""
    if isinstance(value, Mapping):
        settings = [f"{_toml(str(n))} = {_toml(v)}" for n, v in value.items() if v is not None]
        return "{" + ", ".join(settings) + "}"
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
