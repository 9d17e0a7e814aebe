"""Units of time and rate, and the names and attributes that state them."""

import math
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from fluxline.sources.contents import Attribute, Contents, Variable, units_in

TIME_UNIT_CHOICES = "s, ms, us, ns, ps, min, h or d"

_SECONDS = {
    spelling: Fraction(seconds)
    for seconds, spellings in {
        "1e-12": "ps psec picosecond picoseconds",
        "1e-9": "ns nsec nanosecond nanoseconds",
        "1e-6": "us μs usec μsec microsec microsecond microseconds",
        "1e-3": "ms msec millisec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "min minute minutes",
        "3600": "h hr hour hours",
        "86400": "d day days",
    }.items()
    for spelling in spellings.split()
}
_HERTZ = {"hz": 1.0, "1/s": 1.0, "s-1": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}

_RATE_KEY = re.compile(r"(sampl(e|ing)|acquisition|frame)?rate|sampl(e|ing)freq(uency)?|fs(ample)?")
_INTERVAL_KEY = re.compile(r"sampl(e|ing)(interval|period)|dt")
_START_KEY = re.compile(r"t0|tstart|starttime")


def words(name: str) -> list[str]:
    """The lower-case words and numbers in a name such as `sxrTime_2`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def seconds_per(unit: str) -> Fraction | None:
    """The length of a unit such as "ms", "[s]" or "days since 2020-01-01"; None if unknown."""
    return _SECONDS.get(unit.partition(" since ")[0].strip(" []()").casefold())


def seconds_or_default(unit: str | None, is_float: bool) -> Fraction | None:
    """With no unit, floats are seconds. Integers could as well count samples or clock ticks."""
    if unit:
        return seconds_per(unit)
    return Fraction(1) if is_float else None


def hertz_per(unit: str) -> float | None:
    unit = unit.strip(" []()")
    return 1e-3 if unit == "mHz" else _HERTZ.get(unit.casefold())


def unit_in_name(name: str) -> str | None:
    """The unit that ends a name such as `time_ms` or `SampleRate (kHz)`."""
    found = re.search(r"[_ \[(]([^\W\d_]+)[\])]?$", name)
    # These more often mean a minimum, hydrogen and deuterium.
    if not found or found[1].casefold() in ("min", "h", "d"):
        return None
    return found[1] if seconds_per(found[1]) or hertz_per(found[1]) else None


def time_unit(contents: Contents, time: Variable) -> str | None:
    """The unit that the file states for a time axis, known or not."""
    return contents.units(time) or unit_in_name(time.leaf)


class Quantity(NamedTuple):
    key: str
    value: float
    unit: str


class StatedClock(NamedTuple):
    """What the attributes and scalars around a signal say about its sampling."""

    rate: float | None
    start: float
    doubtful: tuple[str, ...]
    """Statements of the rate that lack a known unit, or that contradict each other."""


def stated_clock(contents: Contents, signal: Variable) -> StatedClock:
    """The nearest statements of rate and start win."""
    rates: dict[str, float | None] = {}
    starts: list[float] = []
    for notes in (signal.attrs, *contents.notes_around(signal)):
        rates = rates or dict(_rates(notes))
        for key, value, unit in _quantities(notes, _START_KEY):
            if seconds := seconds_or_default(unit, isinstance(notes[key], float)):
                starts.append(float(Fraction(value) * seconds))
    start = starts[0] if starts else 0.0
    known = [rate for rate in rates.values() if rate is not None]
    if known and math.isclose(min(known), max(known), rel_tol=1e-6):
        return StatedClock(known[0], start, ())
    return StatedClock(None, start, tuple(rates))


def _rates(notes: Mapping[str, Attribute]) -> Iterator[tuple[str, float | None]]:
    """Each statement of a rate, as text and in Hz."""
    for pattern in (_RATE_KEY, _INTERVAL_KEY):
        for key, value, unit in _quantities(notes, pattern):
            rate = None
            if value > 0 and pattern is _RATE_KEY and (hertz := hertz_per(unit)):
                rate = value * hertz
            elif value > 0 and pattern is _INTERVAL_KEY and (seconds := seconds_per(unit)):
                rate = float(1 / (Fraction(str(value)) * seconds))
            yield f"{key} = {value:g} {unit}".strip(), rate


def _quantities(notes: Mapping[str, Attribute], pattern: re.Pattern[str]) -> Iterator[Quantity]:
    """The notes with such a key. The unit may end the key or the value, or have its own note."""
    for key, note in notes.items():
        suffix = unit_in_name(key)
        stem = key.rpartition(suffix)[0] if suffix else key
        if not pattern.fullmatch("".join(words(stem))) or not isinstance(note, str | int | float):
            continue
        if found := re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", str(note)):
            yield Quantity(key, float(found[1]), found[2] or units_in(notes, key) or suffix or "")
