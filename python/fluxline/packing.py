"""What the attributes of the CF conventions say of a variable's stored numbers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def number(attrs: Mapping[str, Any], name: str) -> float | None:
    """netCDF keeps a number as an array of one."""
    if name not in attrs:
        return None
    found = _numbers(attrs[name])
    return found.item() if found.size == 1 and math.isfinite(found[0]) else None


def packing(attrs: Mapping[str, Any]) -> tuple[float, float]:
    """A stored value times the first of these, plus the second, is in the variable's units."""
    return float(number(attrs, "scale_factor") or 1), float(number(attrs, "add_offset") or 0)


def missing_values(attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> tuple[float, ...]:
    """The stored numbers, other than NaN, that stand for no value."""
    marks = [_numbers(attrs[name]) for name in ("_FillValue", "missing_value") if name in attrs]
    if marks and dtype.kind == "f":
        # A mark such as 1e20 is often stated as a double, and stored rounded in single precision.
        with np.errstate(over="ignore"):
            marks = [each.astype(dtype) for each in marks]
    return tuple(mark for each in marks for mark in each.tolist() if not math.isnan(mark))


def without(values: NDArray[Any], missing: tuple[float, ...]) -> NDArray[Any]:
    """With NaN in place of the `missing` values."""
    for mark in missing:
        if (is_missing := values == mark).any():
            values = np.where(is_missing, np.nan, values)
    return values


def _numbers(value: Any) -> NDArray[Any]:
    found = np.ravel(value)
    return found if found.dtype.kind in "iuf" else np.empty(0)
