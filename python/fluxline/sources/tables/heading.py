"""Finds where a table's data begin, and reads the names, units and notes above them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fluxline.errors import InvalidError
from fluxline.sources.contents import Attribute
from fluxline.sources.tables.cells import Kind, LineError, Notation, kind_of, uncommented
from fluxline.sources.tables.columns import Column, is_unit, name_and_units, names_time
from fluxline.sources.tables.dialect import SPACE, Row
from fluxline.sources.units import hertz_per, seconds_per
from fluxline.typed import as_seen

MOST_COLUMNS = 4096
_MODEL_ROWS = 5
_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = 100
_NO_READING = re.compile(
    r"(?i)[-+]*(over(load|flow|range)?|under(flow|range)|ovl?d|ovf|o\.?l\.?|err(or)?|burnout"
    r"|invalid|#[A-Z/0]+[!?]|[#*?]{3,})"
)
"""What instruments, spreadsheets and Fortran write where they have no number."""


@dataclass
class Heading:
    first_line: int
    """Of the data."""
    columns: list[Column]
    width: int
    """The cells that every row must have."""
    has_names: bool
    preamble: list[Row]
    """The rows above the names, and what an instrument notes elsewhere."""
    body: list[Row]
    """The first rows of data."""


def read_heading(head: Sequence[Row], separator: str) -> Heading:
    filled = [row for row in head if any(row.cells)]
    shape = _Shape([row for row in filled if not row.is_comment])
    start = next(at for at, row in enumerate(filled) if shape.fits(row))
    above = [_tidied(row, separator) for row in filled[:start]]
    # A faulty first row must get its error, and not pass for a part of the heading.
    while start and not filled[start - 1].is_comment and shape.is_faulty_data(above):
        above.pop()
        start -= 1
    count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // shape.width)
    body = [row for row in filled[start : start + count] if not row.is_comment]
    names, units = _take_names(above, {row.line for row in filled[:start] if row.is_comment}, shape)
    columns = _columns(names, units, body)
    for column in columns:
        # Rigol puts the start and the step of time where further units would be.
        if column.kind is Kind.MISSING and kind_of(column.units or "") is Kind.NUMBER:
            above.append(Row(units.line, [column.name, units.cell(column.index)]))
            column.kind = Kind.TEXT
    return Heading(filled[start].line, columns, shape.width, bool(names.cells), above, body)


class _Shape:
    """Where a row of data has its values, going by the fullest of the last rows."""

    def __init__(self, rows: Sequence[Row]) -> None:
        models: list[list[Kind]] = []
        for row in reversed(rows):
            if len(row.cells) > MOST_COLUMNS:
                raise LineError(
                    row.line,
                    f"It has over {MOST_COLUMNS:,} cells. Save a row for each sample, "
                    "or use HDF5 or .npy.",
                )
            if any(kind.is_value for kind in map(kind_of, row.cells)):
                models.append([kind_of(cell) for cell in row.cells])
            if len(models) == _MODEL_ROWS:
                break
        if not models:
            raise InvalidError(
                "it has no row of numbers near its start. If it is a table, check that it was "
                "saved whole, and that its numbers have no unit or other text beside them."
            )
        self._kinds = max(models, key=lambda kinds: sum(kind.is_value for kind in kinds))
        self.places = [index for index, kind in enumerate(self._kinds) if kind.is_value]
        self.width = self.places[-1] + 1

    def fits(self, row: Row) -> bool:
        if row.is_comment or len(row.cells) < self.width or not self._has_values(row):
            return False
        return all(
            kind in (ours, Kind.MISSING)
            or ours is Kind.TEXT
            or (kind.is_value and not ours.is_value)
            for ours, kind in zip(self._kinds, map(kind_of, row.cells[: self.width]), strict=False)
        )

    def is_faulty_data(self, above: Sequence[Row]) -> bool:
        """Whether the last of the rows above the first sound one is data too."""
        row = above[-1]
        if any(map(names_time, row.cells)) or self.is_units(row):
            return False
        is_named = len(above) > 1 and self.is_all_words(above[-2])
        if not self._has_values(row):
            cells = [row.cell(index) for index in self.places]
            words = [cell for cell in cells if kind_of(cell) is not Kind.MISSING]
            # With no names above it, such a word may be one: "Error", say.
            has_no_reading = is_named and all(map(_NO_READING.fullmatch, words))
            return any(cells) and (has_no_reading or not words)
        if is_named:
            return True
        return len(row.cells) >= self.width and kind_of(row.cells[0]) is not Kind.TEXT

    def is_all_words(self, row: Row) -> bool:
        return all(kind_of(row.cell(index)) is Kind.TEXT for index in self.places)

    def is_units(self, row: Row) -> bool:
        cells = [cell for index in self.places if (cell := row.cell(index))]
        return 2 * sum(map(is_unit, cells)) > len(cells) and not any(map(names_time, cells))

    def could_be_names(self, row: Row) -> bool:
        # A table's index often has no name.
        is_full = all(row.cell(index) for index in self.places if index)
        return is_full and len(row.cells) >= self.width

    def _has_values(self, row: Row) -> bool:
        return any(kind_of(row.cell(index)).is_value for index in self.places)


def _tidied(row: Row, separator: str) -> Row:
    cells = [" ".join(as_seen(cell).split()) for cell in row.cells]
    if (rest := uncommented(cells[0])) is not None:
        cells[0] = rest
    if separator == SPACE:
        # A unit in brackets belongs to the name before it, unless the row is all units.
        spaced, cells = cells, []
        for cell in filter(None, spaced):
            if cells and cell[0] in "([" and cells[-1][-1] not in ")]":
                cell = f"{cells.pop()} {cell}"
            cells.append(cell)
    return Row(row.line, cells)


def _take_names(above: list[Row], comments: set[int], shape: _Shape) -> tuple[Row, Row]:
    """Removes the rows of names and of units from `above`. Either may have no cells."""
    none = Row(0, [])

    def is_candidate(row: Row) -> bool:
        if row.line not in comments:
            return not re.fullmatch(r"[-=*_ ]*", "".join(row.cells)) or shape.is_units(row)
        # As numpy.savetxt writes its header.
        is_note = any(re.search(r"[:=]|\.$", cell) for cell in row.cells)
        is_last = above[-1].line in comments and all(each.line in comments for each in above)
        return is_last and not is_note and len(row.cells) == shape.width and all(row.cells)

    candidates = [row for row in above if is_candidate(row)]
    if not candidates:
        return none, none
    *earlier, last = candidates
    if earlier and shape.could_be_names(names := earlier[-1]):
        is_under_time = shape.is_all_words(names) and any(map(names_time, names.cells))
        if shape.is_units(last) or (is_under_time and not any(map(names_time, last.cells))):
            above.remove(names)
            above.remove(last)
            return names, last
    kinds = [kind_of(cell) for cell in last.cells if cell]
    is_note = len(kinds) <= 2 and any(kind.is_value for kind in kinds)
    if shape.width == 1 and re.search("[:=]", last.cell(0)):
        return none, none
    if any(map(names_time, last.cells)) or not is_note:
        if shape.could_be_names(last) or (len(kinds) > 1 and len(last.cells) >= shape.width):
            above.remove(last)
            return last, none
        if len(kinds) > 1 and not any(kind.is_value for kind in kinds) and ":" not in last.cell(0):
            raise LineError(
                last.line,
                f"It has {len(last.cells)} names, but the rows below have {shape.width} cells. "
                "Name every column, and quote numbers that have commas. "
                f"If it is a title, give --skip-lines {last.line}.",
            )
    return none, none


def _columns(names: Row, units: Row, body: Sequence[Row]) -> list[Column]:
    """Below names, there are no further columns: a cell there shows a row that has slipped."""
    count = len(names.cells) or max(len(row.cells) for row in body)
    columns = []
    for index in range(count):
        header = names.cell(index)
        name, unit = name_and_units(header, units.cell(index))
        kind = _kind([row.cell(index) for row in body])
        is_time = kind in (Kind.DATE, Kind.CLOCK) or names_time(header)
        if len(header) > 1 and seconds_per(header):  # As in "Second,Volt".
            is_time, unit = True, unit or header
        column = Column(index, name or f"column{index + 1}", unit, kind, is_time)
        columns.append(column)
    if not any(each.is_time for each in columns) and seconds_per(columns[0].units or ""):
        columns[0].is_time = True
    dates = [each for each in columns if each.kind is Kind.DATE]
    clocks = [each for each in columns if each.kind is Kind.CLOCK]
    if len(dates) == len(clocks) == 1 and ":" not in body[0].cell(dates[0].index):
        dates[0].clock_index, clocks[0].kind = clocks[0].index, Kind.TEXT
        clocks[0].is_time = False
    return columns


def _kind(cells: Sequence[str]) -> Kind:
    """Text that is mostly numbers, or that begins like them, is a column of faulty numbers."""
    kinds = Counter(kind_of(cell) for cell in cells)
    del kinds[Kind.MISSING]
    texts = kinds.pop(Kind.TEXT, 0)
    if kinds and 4 * kinds.total() >= texts:
        return kinds.most_common(1)[0][0]
    if not texts:
        return Kind.MISSING
    like_numbers = sum(bool(re.match(r"[-+−(<>]?[.,]?\d", cell)) for cell in cells)
    return Kind.NUMBER if 2 * like_numbers > texts else Kind.TEXT


def notes(preamble: Sequence[Row], separator: str, notation: Notation) -> dict[str, Attribute]:
    """Rows such as `Model,MSO58` or `# rate: 1 MHz` by their keys, and all others as `comment`."""
    found: dict[str, Attribute] = {}
    comments = []
    for row in preamble:
        cells = [cell for cell in row.cells if cell]
        text = " ".join(cells)
        pair = re.fullmatch(r"([^:=]*[^\W\d][^:=]*?) ?[:=] ?(.+)", text)
        if pair and (separator == SPACE or re.search("[:=]", cells[0])):
            key, values = pair[1], [pair[2]]
        elif len(cells) > 1 and separator != SPACE:
            # What is repeated for each channel is said once.
            key, values = cells[0], list(dict.fromkeys(each for each in cells if each != cells[0]))
        else:
            key, values = "", []
        if values and key not in found:
            found[key] = _note(" ".join(values), notation)
        elif text:
            comments.append(text)
    return found | ({"comment": "\n".join(comments)} if comments else {})


def _note(text: str, notation: Notation) -> Attribute:
    """A number, or text in which a number before a unit has a decimal point."""
    found = notation.pattern.match(text)
    if not found or (number := notation.number(found[0])) is None:
        return text
    rest = text[found.end() :].strip()
    if not rest:
        return number
    return f"{number} {rest}" if is_unit(rest) or hertz_per(rest) else text
