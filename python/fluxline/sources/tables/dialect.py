"""Cuts text into rows and cells, and finds the separator and the decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from fluxline.sources.options import SEPARATORS
from fluxline.sources.tables.cells import (
    COMMA,
    NOTATIONS,
    POINT,
    Kind,
    LineError,
    Notation,
    kind_of,
    quoted,
    uncommented,
)

SPACE = SEPARATORS["space"]
"""Stands for any run of spaces and tabs."""

_LONGEST_ROW = 1_000_000
_LINES_IN_A_CELL = 100
_SAMPLE_LINES = 5


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def is_comment(self) -> bool:
        return uncommented(self.cell(0)) is not None


class Block(NamedTuple):
    """Whole rows, and the number of their first line."""

    line: int
    text: str


def blocks(file: TextIO, skip_lines: int, characters: int) -> Iterator[Block]:
    """The file from its start, but for its first lines."""
    file.seek(0)
    for _ in range(skip_lines):
        if not file.readline(_LONGEST_ROW):
            return
    line = skip_lines + 1
    while text := file.read(characters):
        ends = [file.readline(_LONGEST_ROW)]
        if len(ends[0]) == _LONGEST_ROW:
            problem = f"It has over {_LONGEST_ROW:,} characters. Save a row for each sample."
            raise LineError(line + text.count("\n"), problem)
        # A cell in quotes may hold line breaks.
        quotes = (text.count('"') if '"' in text else 0) + ends[0].count('"')
        while quotes % 2 and len(ends) < _LINES_IN_A_CELL:
            ends.append(file.readline(_LONGEST_ROW))
            quotes += ends[-1].count('"')
        text += "".join(ends)
        yield Block(line, text)
        line += text.count("\n")


def rows(block: Block, separator: str) -> Iterator[Row]:
    """With no spaces around the cells."""
    lines: Iterable[str] = io.StringIO(block.text)
    if separator == SPACE:
        lines = (line.strip().replace("\t", SPACE) for line in lines)
    # A lone quote in a comment must not take in the lines after it.
    lines = (_without_lone_quote(line) if '"' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = block.line
    try:
        for cells in reader:
            yield Row(line, [cell.strip() for cell in cells])
            line = block.line + reader.line_num
    except csv.Error:
        raise LineError(line, "A cell does not end. Close its quotes, or shorten it.") from None


def _without_lone_quote(line: str) -> str:
    is_lone = line.count('"') % 2 and uncommented(line.lstrip()) is not None
    return line.replace('"', "") if is_lone else line


def sample_lines(head: Block) -> list[Block]:
    """The last lines with digits, which lie below any heading."""
    found: list[Block] = []
    for line, text in reversed(list(enumerate(head.text.split("\n"), head.line))):
        if re.search(r"\d", text) and uncommented(text.lstrip()) is None:
            found.append(Block(line, text))
            if len(found) == _SAMPLE_LINES:
                break
    return found


def find_separator(sample: Sequence[Block]) -> str:
    """The one that gives the most values and, among equals, the least text."""

    def score(separator: str) -> tuple[int, int]:
        cells = (cell for line in sample for row in rows(line, separator) for cell in row.cells)
        kinds = Counter(map(kind_of, cells))
        return sum(count for kind, count in kinds.items() if kind.is_value), -kinds[Kind.TEXT]

    scores = {separator: score(separator) for separator in SEPARATORS.values()}
    # Faulty numbers with decimal commas would else make the comma look better.
    if scores[";"][0] >= len(sample) > 0 and all(";" in line.text for line in sample):
        del scores[","]
    spaced = scores.pop(SPACE)
    best = max(scores, key=scores.__getitem__)
    # Spaces also stand within cells, as in a date with its time.
    values, text = scores[best]
    return SPACE if spaced[0] > values and (not values or (text and not spaced[1])) else best


def find_notation(body: Iterable[Block], separator: str, others: Iterable[Row]) -> Notation:
    """That of the first number which only one notation can read. `others` are in the heading."""
    marked = r"[-+−]?[\d'’\u00a0\u2009\u202f]*[.,][\d.,]*\d(?:[eEdD][-+−]?\d+)?"
    if separator == ",":
        finder = re.compile(rf'"({marked})"|(?<![^,\n]) *([-+−]?\d*\.\d+)(?=[eEdD,\s])')
    else:
        edge = re.escape(separator) + (r"\t" if separator == SPACE else "")
        finder = re.compile(rf'(?<![^{edge}\n]) *"?({marked})"? *(?![^{edge}\n])')
    doubtful: tuple[int, str] | None = None
    for block in body:
        if "." not in block.text and ('"' if separator == "," else ",") not in block.text:
            continue
        for found in finder.finditer(block.text):
            cell = found[found.lastindex or 0]
            fitting = [each for each in NOTATIONS if each.pattern.fullmatch(cell)]
            if len(fitting) == 1 or (fitting and _is_plain_point(cell, separator)):
                return fitting[0]
            if fitting and not doubtful:
                doubtful = block.line + block.text.count("\n", 0, found.start()), cell
    for line, cells in others:
        for cell in (word for each in cells for word in re.split(r"[\s:=]+", each)):
            if POINT.pattern.fullmatch(cell) and COMMA.number(cell) not in (
                None,
                POINT.number(cell),
            ):
                doubtful = doubtful or (None if _is_plain_point(cell, separator) else (line, cell))
    if doubtful:
        line, cell = doubtful
        raise LineError(
            line,
            f"{quoted(cell)} is {POINT.number(cell)} with --decimal . and {COMMA.number(cell)} "
            "with --decimal , and no other number settles it. Give one of the two.",
        )
    return POINT


def _is_plain_point(cell: str, separator: str) -> bool:
    """Programs that group thousands with points separate cells with neither of these."""
    return "," not in cell and separator in (",", SPACE)
