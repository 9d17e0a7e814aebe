"""What a node evaluates to: its values, the coordinates of its axes, and its error bars."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.mds.descriptors import NUMBERS, TEXT, text_of, texts_of
from fluxline.sources.units import seconds_per

VALUES, ERROR = -1, -2
"""The parts of a record that are not its dimensions, which count from 0."""

DIMENSION_NAMES = "dimension_names"
"""The extended attribute that names the axes, slowest first. MDSplus itself names none."""


@dataclass(eq=False)
class Part:
    """One array of a record."""

    source: int | str
    index: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    item_bytes: int
    units: str
    segment_rows: NDArray[np.int64] | None
    fingerprint: str
    """Tells dimensions apart: by their values, or the least, greatest and sum of many, or by the
    first segment, the lengths of all and the limits of the last."""
    reads: int = 0
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes

    def convert(self, array: NDArray[Any]) -> NDArray[Any]:
        """From the server's form to `dtype`. Text becomes UTF-8, as h5py gives it."""
        if array.dtype.kind != "S":
            return array.astype(self.dtype)
        texts = texts_of(array) if self.shape else [text_of(array)]
        return np.array([text.encode() for text in texts], self.dtype).reshape(array.shape)


@dataclass
class Record:
    values: Part
    help: str
    dims: list[str]
    """A name for each axis that has a coordinate, which is then `parts[name]`; else empty."""
    parts: dict[str, Part]
    """Coordinates, error bars, and dimensions that fit no axis."""
    failed_dimensions: list[int]
    arrived: dict[Part, NDArray[Any]] = field(default_factory=dict)
    """The small arrays that came with the description: whole, or their first segment."""


def may_have_unfilled_rows(reply: list[Any]) -> bool:
    """MDSplus lists the room in each segment but the last, yet leaves out of a timestamped one
    the rows that were never put. Its times are 64-bit integers."""
    _, axes, _, rows, *_ = reply
    is_stamped = bool(axes) and isinstance(axes[0], list) and NUMBERS.get(int(axes[0][0])) == "i8"
    return bool(is_stamped and rows.size > 2)


def read_record(source: int | str, reply: list[Any], names: list[str]) -> Record:
    """From the reply to `tdi.DESCRIBE`. `names` are those of the axes, if the node states them."""
    summary, axes, error, rows, last_limits, help_text = reply
    segment_rows = rows[1:].astype(np.int64) if rows.size > 1 else None
    # GetSegmentInfo fails without a word, and leaves the count as it was.
    if segment_rows is not None and segment_rows.min() < 0:
        number = segment_rows.argmin()
        raise InvalidError(f"its segment {number} has no sound index; have the node repaired")
    arrived: dict[Part, NDArray[Any]] = {}

    def part(index: int, summary: Any) -> Part | None:
        if not isinstance(summary, list):
            return None
        found = _read_part(source, index, summary, segment_rows, last_limits)
        if found and summary[4]:
            arrived[found] = found.convert(summary[5])
        return found

    if (values := part(VALUES, summary)) is None:
        raise InvalidError(f"it holds MDSplus's type {summary[0]}, which is not numbers or text")
    rank = len(values.shape)
    dimensions = [each for index, axis in enumerate(axes) if (each := part(index, axis))]
    placed = {each: _axis_of(each, values, len(dimensions)) for each in dimensions}
    clock = _clock(placed)

    dims, parts = [""] * rank, {}
    # A record without error bars has an empty text for them.
    if isinstance(error, list) and error[0] != TEXT and (bars := part(ERROR, error)):
        parts["error"] = bars
    for each, axis in placed.items():
        stated = names[axis] if axis is not None and len(names) == rank else ""
        name = stated or ("time" if each is clock else "")
        if not name.isidentifier() or name.lower() in map(str.lower, parts):
            name = f"dim{each.index}"
        parts[name] = each
        if axis is not None:
            dims[axis] = name
    failed = [index for index, axis in enumerate(axes) if not isinstance(axis, list) and not axis]
    return Record(values, _line(help_text), dims, parts, failed, arrived)


def _read_part(
    source: int | str, index: int, summary: list[Any], rows: NDArray[np.int64] | None, limits: Any
) -> Part | None:
    code, length, reversed_shape, units, is_whole, sample = summary
    dtype = h5py.string_dtype() if code == TEXT else NUMBERS.get(int(code))
    if dtype is None:
        return None
    shape, item_bytes = tuple(reversed_shape[::-1].tolist()), int(length)
    if rows is not None:
        shape = (int(rows.sum()), *shape[1:])
        if index >= 0 and dtype.kind == "f":
            # Each segment has its own times, and their types may differ.
            dtype, item_bytes = np.dtype(np.float64), 8
    fingerprint = ""
    if index >= 0:
        digest = hashlib.sha256(repr((dtype, shape, _line(units))).encode())
        for array in [rows, limits, *([sample] if is_whole or code == TEXT else sample)]:
            digest.update(b"" if array is None else array.tobytes())
        fingerprint = digest.hexdigest()[:16]
    return Part(source, index, dtype, shape, item_bytes, _line(units), rows, fingerprint)


def _axis_of(dimension: Part, values: Part, count: int) -> int | None:
    """Dimension 0 labels the fastest axis, except that segments are stacked along the slowest.

    A signal that is computed from segments shows that only by having one dimension that fits.
    """
    axes = [len(values.shape) - 1 - dimension.index]
    if values.segment_rows is not None:
        axes = [0]
    elif count == 1 and dimension.index == 0:
        axes.append(0)
    return next((axis for axis in axes if dimension.shape == (values.shape[axis],)), None)


def _clock(axes: dict[Part, int | None]) -> Part | None:
    """The dimension in a unit of time or, with no unit, that of a vector or of segments."""
    for each, axis in axes.items():
        is_series = each.index == 0 and axis == 0
        is_time = seconds_per(each.units) is not None if each.units else is_series
        if axis is not None and is_time and each.dtype.kind in "iuf":
            return each
    return None


def _line(text: Any) -> str:
    is_text = isinstance(text, np.ndarray) and text.dtype.kind == "S"
    return " ".join(texts_of(text)).strip() if is_text else ""


def read_attributes(reply: Any) -> dict[str, Any]:
    """From the reply to `tdi.ATTRIBUTES`."""
    attrs: dict[str, Any] = {}
    pairs = zip(reply[::2], reply[1::2], strict=True) if isinstance(reply, list) else ()
    for name, value in pairs:
        if not isinstance(value, np.ndarray):
            continue
        if value.dtype.kind != "S":
            attrs[text_of(name)] = value.copy()[()]
        elif value.ndim == 0:
            attrs[text_of(name)] = text_of(value)
        else:
            attrs[text_of(name)] = np.array(texts_of(value), h5py.string_dtype()).reshape(
                value.shape
            )
    return attrs
