"""TDI's kinds of value, beside arrays, lists and None, and what is computed from them."""

from dataclasses import dataclass, field

import numpy as np

from standin.language import Failure

DIMENSION, WINDOW = 196, 197
SIGNAL, PARAMETER, RANGE, WITH_UNITS, WITH_ERROR = 195, 194, 201, 211, 213


@dataclass
class Record:
    code: int
    parts: list


@dataclass
class Deferred:
    """An expression or a reference, which is evaluated when it is used."""

    evaluate: object


@dataclass
class Vax:
    """Floats in a format that NumPy does not have."""

    values: np.ndarray


@dataclass
class Node:
    name: str
    parent: int
    usage: int
    record: object = None
    segments: list = field(default_factory=list)
    segment_units: object = None
    attributes: dict = field(default_factory=dict)
    inserted: int = 0
    is_off: bool = False


def evaluate(value):
    while isinstance(value, Deferred):
        value = value.evaluate()
    return value


def unwrap(value, *codes):
    """The outermost record with one of these codes, or else what is inside them all."""
    value = evaluate(value)
    while isinstance(value, Record) and value.code not in (*codes, RANGE, DIMENSION):
        value = evaluate(value.parts[0])
    return value


def data(value):
    value = unwrap(value)
    if isinstance(value, Record) and value.code == DIMENSION:
        first, last, origin = value.parts[0].parts
        return origin + unwrap(value.parts[1]).parts[2] * np.arange(first, last + 1)
    if isinstance(value, Record):
        first, last, step = (data(part) for part in value.parts)
        step = first.dtype.type(1) if step is None else step
        return (first + step * np.arange(int((last - first) // step) + 1)).astype(first.dtype)
    return value.values if isinstance(value, Vax) else value


def part_of(code, absent):
    def find(value):
        found = unwrap(value, code)
        if isinstance(found, Record) and found.code == code:
            return found.parts[1]
        if isinstance(absent, str):
            raise Failure(absent)
        return absent

    return find


units_of = part_of(WITH_UNITS, np.array(b" "))


def units(value):
    """Unlike `units_of`, it looks inside a dimension."""
    return units_of(value.parts[1] if getattr(value, "code", 0) == DIMENSION else value)


def dim_of(value, index=0):
    signal, index = unwrap(value, SIGNAL), int(index)
    stored = signal.parts[2:] if isinstance(signal, Record) and signal.code == SIGNAL else []
    if index < len(stored) and stored[index] is not None:
        return stored[index]
    shape = data(value).shape[::-1]
    if index >= len(shape):
        raise Failure("TdiBAD_INDEX")
    return Record(RANGE, [np.array(0, "i4"), np.array(shape[index] - 1, "i4"), None])


def subscript(value, *picks):
    value = evaluate(value)
    if isinstance(value, list):
        return value[int(picks[0])]
    array = data(value)
    if isinstance(signal := unwrap(value, SIGNAL), Record) and signal.code == SIGNAL:
        # By time, and one sample late: the real server errs in ways that are harder to see.
        first, last = np.searchsorted(data(dim_of(value)), picks[0].parts[:2]) + 1
        return array[..., first : last + 1]
    for axis, pick in zip(reversed(range(array.ndim)), picks, strict=False):
        length = array.shape[axis]
        if isinstance(pick, Record):
            first, last, step = pick.parts
            last = length - 1 if last is None else min(last, length - 1)
            pick = np.arange(max(first, 0), last + 1, 1 if step is None else step)
        inside = pick[(pick >= 0) & (pick < length)] if pick.ndim else pick
        array = np.asarray(array.take(inside, axis), array.dtype)
    return array


def vector(*items):
    arrays = [np.atleast_1d(data(item)) for item in items]
    arrays = [array for array in arrays if array.size] or [np.zeros(0, "i4")]
    joined = np.concatenate(arrays)
    return np.char.ljust(joined, joined.itemsize) if joined.dtype.kind == "S" else joined


def stored_bytes(value):
    if isinstance(value, Record):
        return 12 + sum(map(stored_bytes, value.parts))
    return 0 if value is None else 8 + getattr(value, "nbytes", 0)
