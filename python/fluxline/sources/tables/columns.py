"""A table's columns, and what their names and units say."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fluxline.sources.contents import Attribute
from fluxline.sources.tables.cells import Kind
from fluxline.sources.time_axes import is_time_name
from fluxline.sources.units import seconds_per, words

_TIME_ABROAD = {"zeit", "uhrzeit", "zeitstempel", "temps", "tiempo", "tempo", "tijd", "tid", "czas"}
_UNIT = re.compile(
    r"[pnuµμmckMG]?(?:[sVAWJTKNFHCgmΩ]|Hz|Pa|eV|Ohm|bar|Torr|Wb|rad)(?:[/*^]\S+|-?[23])?"
    r"|(?i:volts?|amps?|amperes?|watts?|counts?|deg|a\.u\.|sequence|counter)"
    r"|dB\w*|°[CF]?|%|-"
)
_BRACKETED = re.compile(r"(.*?)( ?)([(\[])([^()\[\]]*)[)\]]")
_WIDE_BRACKETS = str.maketrans("（）［］", "()[]")


@dataclass(eq=False)
class Column:
    index: int
    name: str
    units: str | None
    kind: Kind
    """MISSING if the start of the file has nothing in it. It may hold numbers further on."""
    is_time: bool = False
    clock_index: int | None = None
    """Where the times of day are, if a column of dates leaves them to another."""
    attrs: dict[str, Attribute] = field(default_factory=dict)


def is_unit(cell: str) -> bool:
    bracketed = _BRACKETED.fullmatch(cell)
    return bool(_UNIT.fullmatch(cell) or seconds_per(cell) or (bracketed and not bracketed[1]))


def names_time(cell: str) -> bool:
    """Whether a header is a word for time, with or without a unit."""
    name, _ = name_and_units(cell, "")
    return is_time_name(name) or name.casefold() in _TIME_ABROAD


def name_and_units(header: str, below: str) -> tuple[str, str | None]:
    """From a column's header, and its cell in a row of units."""
    name, units = _split(header.translate(_WIDE_BRACKETS))
    if bracketed := _BRACKETED.fullmatch(below):
        below = below if bracketed[1] else bracketed[4].strip()
    return name, next((each for each in (below, units) if each and each != "-"), None)


def _split(header: str) -> tuple[str, str | None]:
    if found := _BRACKETED.fullmatch(header):
        name, space, bracket, units = found.groups()
        # V(out) is a name.
        if name and (space or bracket == "[" or is_unit(units) or is_time_name(name)):
            return name, units.strip()
    # "Time/ms", "Zeit in s" and "time_min". For other columns, "V/A" might be a ratio.
    found = re.fullmatch(r"(.+?)(?: in | en |[ _/,]+|(?<=[a-z]{2})(?=[A-Z]))(\w+)", header)
    if found and seconds_per(found[2]):
        said = set(words(found[1]))
        if found[1] == "t" or said & {"time", "timestamp", *_TIME_ABROAD}:
            return found[1], found[2]
    return header, None


def number_twins(columns: Sequence[Column]) -> None:
    """Makes the names distinct."""
    counts, taken = Counter(each.name for each in columns), {each.name for each in columns}
    numbers: Counter[str] = Counter()
    for column in columns:
        stem = column.name
        while counts[stem] > 1 and column.name in taken:
            numbers[stem] += 1
            column.name = f"{stem}_{numbers[stem]}"
        taken.add(column.name)
