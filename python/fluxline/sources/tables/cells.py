"""What one cell of a table holds: a number, a moment, nothing, or other text."""

import math
import re
from enum import Enum

from fluxline.errors import InvalidError

MISSING = (
    *("", "-", "--", "---", "NaN", "nan", "NAN", "-nan", "NA", "N/A", "n/a", "null", "NULL"),
    *("#N/A", "#NV"),  # The second is the first in a German spreadsheet.
)
ZONE = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
DATE = re.compile(
    r"(\d{1,4})([-/. ])(\d{1,2}|[A-Za-z]{3})\2(\d{1,4})"
    rf"(?:(?:T|,? +)(\d\d?:[\d:]+(?:[.,]\d+)?(?: *[AaPp][Mm]|{ZONE})?))?"
)
CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) *(?:([AaPp])[Mm])?")

_INFINITY = re.compile(r"[-+−]?(?:∞|inf(?:inity)?)", re.IGNORECASE)
# A spreadsheet's errors, such as #DIV/0!, are cells. ``` comes along from a web page.
_COMMENT = re.compile(r"(?:#(?![A-Z/0]+[!?]|N/A|NV\b)|%(?!$)|//|!|```)[#%/!` ]*")


class Kind(Enum):
    NUMBER = "number"
    DATE = "date"
    """With or without a time of day."""
    CLOCK = "time of day"
    MISSING = "missing"
    TEXT = "text"

    @property
    def is_value(self) -> bool:
        return self not in (Kind.MISSING, Kind.TEXT)


class LineError(InvalidError):
    """A fault in one line, which the caller names the file for."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line:,}: {problem}")


class Notation:
    """Numbers with one decimal mark. The other mark may group thousands."""

    def __init__(self, mark: str) -> None:
        self.mark = mark
        groups = ("," if mark == "." else ".") + "'’\u00a0\u2009\u202f"
        whole = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+(?!\d)|\d+"
        # Fortran writes the exponent of a double with a D.
        self.pattern = re.compile(
            rf"[-+−]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eEdD][-+−]?\d+)?"
        )
        self._plain = str.maketrans(f"{mark}−dD", ".-ee", groups)

    def number(self, cell: str) -> int | float | None:
        """NaN if it is missing, and None if it is no number."""
        if self.pattern.fullmatch(cell):
            plain = cell.translate(self._plain)
            if len(plain) <= 20 and plain.lstrip("+-").isdigit() and abs(int(plain)) < 1 << 63:
                return int(plain)
            return float(plain)
        if _INFINITY.fullmatch(cell):
            return -math.inf if cell[0] in "-−" else math.inf
        return math.nan if cell in MISSING else None


POINT, COMMA = NOTATIONS = Notation("."), Notation(",")


def kind_of(cell: str) -> Kind:
    """In either notation."""
    if cell in MISSING:
        return Kind.MISSING
    if cell[-1] != "," and any(notation.number(cell) is not None for notation in NOTATIONS):
        return Kind.NUMBER
    date = DATE.fullmatch(cell)
    if date and (date[2] != " " or date[3].isalpha()) and len(date[1] + date[4]) > 2:
        return Kind.DATE
    return Kind.CLOCK if CLOCK.fullmatch(cell) else Kind.TEXT


def uncommented(cell: str) -> str | None:
    """The rest of a line's first cell, if that begins a comment."""
    found = _COMMENT.match(cell)
    return cell[found.end() :] if found else None


def without_comments(text: str) -> str:
    """Their lines stay, empty."""
    if not any(mark in text for mark in "#%!"):
        return text
    return re.sub(f"\n{_COMMENT.pattern}.*", "\n", "\n" + text)[1:]


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:40]}...")
