"""Works out how a table is written, from its start and from as much more as that takes."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from fluxline.sources.contents import Attribute
from fluxline.sources.options import SEPARATORS, Options, TableOptions
from fluxline.sources.tables import instruments
from fluxline.sources.tables.cells import NOTATIONS, Kind, LineError, Notation, quoted
from fluxline.sources.tables.columns import number_twins
from fluxline.sources.tables.dialect import (
    Block,
    blocks,
    find_notation,
    find_separator,
    rows,
    sample_lines,
)
from fluxline.sources.tables.heading import Heading, notes, read_heading
from fluxline.sources.tables.moments import find_order
from fluxline.sources.tables.parsing import Parser

_HEAD_CHARACTERS = 250_000
"""The data must begin within these."""


class Survey(NamedTuple):
    heading: Heading
    notes: dict[str, Attribute]
    parser: Parser


def survey(file: TextIO, options: Options) -> Survey:
    given = options.table
    head = next(blocks(file, given.skip_lines, _HEAD_CHARACTERS), Block(1, ""))
    separator, heading = _separator_and_heading(head, given)

    def body() -> Iterator[Block]:
        return blocks(file, heading.first_line - 1, _HEAD_CHARACTERS)

    if given.decimal:
        notation = Notation(given.decimal)
    else:
        notation = find_notation(body(), separator, heading.preamble)
    dates = [each.index for each in heading.columns if each.kind is Kind.DATE]
    order = given.dates or find_order(
        (row.line, row.cell(index))
        for index in dates[:1]
        for block in body()
        for row in rows(block, separator)
    )
    stated = notes(heading.preamble, separator, notation)
    instruments.apply_notes(heading, stated)
    number_twins(heading.columns)
    for column in heading.columns:
        column.is_time |= column.name == options.time
    parser = Parser(heading.columns, heading.width, separator, notation, order)
    return Survey(heading, stated, parser)


def _separator_and_heading(head: Block, given: TableOptions) -> tuple[str, Heading]:
    stated = re.match(r'"?sep=([\t;,|])"?\s*\n', head.text)  # For Excel.
    if stated:
        head = Block(head.line + stated[0].count("\n"), head.text[stated.end() :])
    if separator := SEPARATORS[given.separator] if given.separator else stated and stated[1]:
        return separator, _heading(head, separator)
    sample = sample_lines(head)
    separator = find_separator(sample)
    heading = _heading(head, separator)
    if separator != "," or heading.has_names:
        return separator, heading
    data = [line for line in sample if line.line >= heading.first_line and "," in line.text]
    marks = [
        notation.mark
        for notation in NOTATIONS
        if data and all(notation.pattern.fullmatch(line.text.strip()) for line in data)
    ]
    if given.decimal in marks:
        return ";", _heading(head, ";")
    if marks and not given.decimal:
        raise LineError(
            data[-1].line,
            f"{quoted(data[-1].text.strip())} may be one number or several. "
            f"Give --decimal {marks[-1]} for one, or --separator , for several.",
        )
    return separator, heading


def _heading(head: Block, separator: str) -> Heading:
    cut = list(rows(head, separator))
    side_notes = instruments.take_side_notes(cut)
    heading = read_heading(cut, separator)
    instruments.apply_side_notes(heading, side_notes)
    return heading
