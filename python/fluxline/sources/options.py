"""What the user says about a source, to settle what it leaves open."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fluxline.errors import InvalidError
from fluxline.sources.units import TIME_UNIT_CHOICES, seconds_per

SEPARATORS = {"tab": "\t", ";": ";", ",": ",", "|": "|", "space": " "}
"""By the name that --separator takes."""


@dataclass(frozen=True)
class TableOptions:
    """How a table of text is written. Whatever is None is worked out from the file."""

    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    skip_lines: int = 0

    def __post_init__(self) -> None:
        for option, value, choices in (
            ("--separator", self.separator, SEPARATORS),
            ("--decimal", self.decimal, (".", ",")),
            ("--dates", self.dates, ("dmy", "mdy", "ymd")),
        ):
            if value is not None and value not in choices:
                known = " or ".join(map(repr, choices))
                raise InvalidError(f"{option} must be {known}, not {value!r}.")
        if self.skip_lines < 0:
            raise InvalidError(f"--skip-lines must be 0 or more, not {self.skip_lines}.")
        try:
            "0".encode(self.encoding)
        except (LookupError, ValueError):
            raise InvalidError(
                f"--encoding {self.encoding!r} is unknown. Give one such as cp1252 or utf-16."
            ) from None


@dataclass(frozen=True)
class Options:
    """How to read a source: the options of `open_recording`."""

    signals: Sequence[str] = ()
    time: str | None = None
    rate: float | None = None
    start: float | None = None
    time_axis: int | None = None
    time_units: str | None = None
    table: TableOptions = TableOptions()

    def __post_init__(self) -> None:
        rate, start, units = self.rate, self.start, self.time_units
        if rate is not None and not 0 < rate < math.inf:
            raise InvalidError(f"--rate must be a positive number of samples a second, not {rate}.")
        if start is not None and not math.isfinite(start):
            raise InvalidError(f"--start must be a number of seconds, not {start}.")
        if units is not None and seconds_per(units) is None:
            raise InvalidError(f"--time-units must be {TIME_UNIT_CHOICES}, not {units!r}.")
