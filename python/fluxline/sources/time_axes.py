"""Recognises time axes, and tells which one an array is sampled on."""

import re
from collections.abc import Sequence

from fluxline.sources.contents import SMALL_SIZE, Contents, Variable
from fluxline.sources.names import shared_start
from fluxline.sources.units import seconds_per, unit_in_name, words

_TIME_WORDS = {
    *("t", "tt", "taxis", "tbase", "tvec"),
    *("time", "times", "timeax", "timeaxis", "timebase", "timevec", "timestamp", "timestamps"),
}
_FILLER_WORDS = {"ax", "axis", "base", "vec", "vector", "array"}
_CF_TIME_MARKS = {"axis": "T", "standard_name": "time"}


def can_be_time(variable: Variable) -> bool:
    return variable.is_vector and variable.dtype.kind in "iuf"


def find_time_axes(contents: Contents) -> list[Variable]:
    """The vectors that are plainly called time, and the rising ones that hint at it."""
    return [
        each
        for each in contents.variables
        if can_be_time(each)
        and each.size > 1
        and (_is_plainly_time(each) or (_hints_at_time(contents, each) and rises(each)))
    ]


def rises(vector: Variable) -> bool:
    """Whether it could be a time, going by its first values and its last."""
    axis = vector.longest_axis
    head = vector.read(axis, 0, SMALL_SIZE).ravel()
    last = vector.read(axis, vector.size - 1, vector.size).item()
    return bool((head[1:] >= head[:-1]).all() and last > head[0])


def nearest_times(signal: Variable, times: Sequence[Variable]) -> list[Variable]:
    """The time axes that suit a signal best. More than one is a tie."""
    ranks = {time: _rank(signal, time) for time in times if _may_share_an_axis(signal, time)}
    best = max(ranks.values(), default=None)
    return [time for time, rank in ranks.items() if rank == best]


def possible_axes(signal: Variable, time: Variable | None) -> list[int]:
    """The axes of a signal that could be its time. More than one is a tie."""
    axes = list(range(len(signal.shape)))
    if time is not None:
        axes = [axis for axis in axes if signal.shape[axis] == time.size]
        if attached := [axis for axis in axes if _is_attached(signal, axis, time)]:
            return attached
    if called_time := [axis for axis in axes if is_time_name(_dimension_name(signal, axis))]:
        return called_time
    if time is not None:
        return axes
    longer_end = max(signal.shape[0], signal.shape[-1])
    return [axis for axis in sorted({0, axes[-1]}) if signal.shape[axis] == longer_end]


def _dimension_name(signal: Variable, axis: int) -> str:
    return signal.dims.get(axis, "").rpartition("/")[2]


def _is_attached(signal: Variable, axis: int, time: Variable) -> bool:
    return axis in signal.dims and signal.dims[axis] == time.dims.get(time.longest_axis)


def _may_share_an_axis(signal: Variable, time: Variable) -> bool:
    """An axis has the time's length, and does not belong to some other dimension."""
    return any(
        length == time.size
        and (_is_attached(signal, axis, time) or not (axis in signal.dims and time.dims))
        for axis, length in enumerate(signal.shape)
    )


def _rank(signal: Variable, time: Variable) -> tuple[int, ...]:
    qualifiers = _qualifiers(time.leaf)
    return (
        time.is_scale and any(_is_attached(signal, axis, time) for axis in signal.dims),
        len(shared_start([signal.group, time.group])),
        -len(time.group),
        bool(qualifiers) and qualifiers <= set(words(signal.leaf)),
        _is_plainly_time(time),
    )


def _qualifiers(name: str) -> set[str]:
    """What a name says besides time and its unit: "sxr" for `sxr_time_ms`."""
    return set(words(name)) - _TIME_WORDS - _FILLER_WORDS - set(words(unit_in_name(name) or ""))


def _mentions_time(name: str) -> bool:
    # T is a temperature, as are t_e and t_i.
    is_temperature = re.match("T(?![A-Za-z])", name) or _qualifiers(name) in ({"e"}, {"i"})
    return bool(_TIME_WORDS & set(words(name))) and not is_temperature


def is_time_name(name: str) -> bool:
    return _mentions_time(name) and not _qualifiers(name)


def _is_plainly_time(variable: Variable) -> bool:
    is_marked = any(str(variable.attrs.get(key)) == value for key, value in _CF_TIME_MARKS.items())
    return is_marked or is_time_name(variable.leaf)


def _hints_at_time(contents: Contents, variable: Variable) -> bool:
    units = contents.units(variable)
    return seconds_per(units) is not None if units else _mentions_time(variable.leaf)
