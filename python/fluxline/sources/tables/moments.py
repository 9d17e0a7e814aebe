"""Columns of dates and times of day, as nanoseconds."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fluxline.sources.tables.cells import CLOCK, DATE, ZONE, LineError, quoted

NOT_A_TIME = np.iinfo(np.int64).min
NANOSECONDS_A_DAY = 86_400 * 10**9

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def find_order(cells: Iterable[tuple[int, str]]) -> str:
    """Whether dates are dmy, mdy or ymd, from the first of these lines and cells that tells."""
    doubtful = None
    for line, cell in cells:
        if not (date := DATE.fullmatch(cell)):
            continue
        first, gap, second, third, _ = date.groups()
        if len(first) == 4:
            return "ymd"
        doubtful = doubtful or (line, cell)
        if len(third) != 4:
            break
        if second.isalpha() or gap == "." or int(first) > 12:
            return "dmy"
        if int(second) > 12:
            return "mdy"
    if doubtful is None:
        return "ymd"
    raise LineError(
        doubtful[0],
        f"The date {quoted(doubtful[1])} can be read in several orders of day, month and year. "
        "Give --dates dmy, --dates mdy or --dates ymd.",
    )


def nanoseconds(cells: Sequence[str], order: str) -> NDArray[np.int64]:
    """Since 1970, or since midnight for a bare time of day. A wrong cell gives `NOT_A_TIME`."""
    import pandas as pd

    def parse(texts: Sequence[str]) -> NDArray[np.int64]:
        moments = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        # Nanoseconds reach from 1677 to 2262.
        moments = moments.where((moments.year > 1677) & (moments.year < 2262))
        return np.array(moments.as_unit("ns").asi8, np.int64)

    if order == "ymd" and cells and DATE.fullmatch(cells[0]):
        parsed = parse(cells)
        if NOT_A_TIME not in parsed and min(map(len, cells)) >= len("2000-01-01"):
            return parsed
    return parse([_as_iso(cell, order) for cell in cells])


def has_zone(cell: str) -> bool:
    return bool(re.search(rf":\d\d([.,]\d+)?{ZONE}$", cell))


def _as_iso(cell: str, order: str) -> str:
    if date := DATE.fullmatch(cell):
        day, time = _iso_day(date[1], date[3], date[4], order), date[5] or "00:00"
    elif CLOCK.fullmatch(cell):
        day, time = "1970-01-01", cell
    else:
        return ""
    if clock := CLOCK.fullmatch(time):
        hour = int(clock[1]) % 12 + 12 * (clock[3] in "Pp") if clock[3] else int(clock[1])
        time = f"{hour:02}{clock[2]}"
    return f"{day}T{time.replace(',', '.').replace('UTC', 'Z')}"


@lru_cache(maxsize=16)
def _iso_day(first: str, second: str, third: str, order: str) -> str:
    parts = dict(zip(order, (first, second, third), strict=True))
    year, month = parts["y"], parts["m"].lower()
    if len(year) == 2:
        year = ("20" if year < "69" else "19") + year  # As POSIX's strptime has it.
    return f"{year}-{_MONTHS.index(month) + 1 if month in _MONTHS else month:0>2}-{parts['d']:0>2}"
