"""Reads a table to its last line, so that any fault shows before a sample is sent."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from fluxline.errors import InvalidError
from fluxline.reporting import Advance, counted
from fluxline.sources.contents import Attribute, Contents, Variable
from fluxline.sources.options import Options
from fluxline.sources.tables.cells import Kind, LineError, quoted
from fluxline.sources.tables.columns import Column
from fluxline.sources.tables.dialect import Block, blocks, rows
from fluxline.sources.tables.moments import NANOSECONDS_A_DAY, has_zone
from fluxline.sources.tables.parsing import Parsed, Parser
from fluxline.sources.tables.store import StoredColumn, scratch_file
from fluxline.sources.tables.survey import Survey, survey

_BLOCK_CHARACTERS = 2_000_000
_MOST_THREADS = 4
_CHANNEL_NUMBER = re.compile(r"(\d+|(?<= )[A-H]$)")
"""PicoScope's channels have letters."""
_TOTALS = re.compile(r"(?i)(grand |sub)?(totals?|sum(me)?|somme|gesamt|mean|average|mittelwert):?")
_LAST_ROWS = 10
_SPREADSHEET_DAYS = range(29_221, 73_051)
"""The years 1980 to 2099."""


def load(path: Path, resources: ExitStack, options: Options, advance: Advance) -> Contents:
    encoding = options.table.encoding
    try:
        with path.open(encoding=encoding) as file:
            table = _Table(survey(file, options), options, resources)
            body = blocks(file, table.survey.heading.first_line - 1, _BLOCK_CHARACTERS)
            size = os.fstat(file.fileno()).st_size
            for parsed in _parsed(table.survey.parser, _without_totals(body, table.survey)):
                table.add(parsed)
                advance(os.lseek(file.fileno(), 0, os.SEEK_CUR), size)
        return table.contents(path)
    except UnicodeError:
        raise InvalidError(
            f"{path} is not text in {encoding.removesuffix('-sig').upper()}. Save it as UTF-8, or "
            "name its encoding: --encoding cp1252 is usual for files from Windows."
        ) from None
    except InvalidError as error:
        gap = ", " if isinstance(error, LineError) else ": "
        raise InvalidError(f"{path}{gap}{error}") from None


def _without_totals(body: Iterable[Block], found: Survey) -> Iterator[Block]:
    """Under a column of labels, a spreadsheet's closing rows would pass for samples."""
    first = found.heading.body[0]
    labels = [each.index for each in found.heading.columns if each.kind is Kind.TEXT]
    labels = [index for index in labels if not _TOTALS.fullmatch(first.cell(index))]
    last = Block(1, "")
    for block in body:
        last = block if block.text.strip() else last
        yield block
    lines = last.text.rstrip().split("\n") if labels else []
    tail = Block(last.line + len(lines[:-_LAST_ROWS]), "\n".join(lines[-_LAST_ROWS:]))
    for row in rows(tail, found.parser.separator):
        if label := next(filter(_TOTALS.fullmatch, map(row.cell, labels)), None):
            raise LineError(row.line, f"{quoted(label)} marks a row of totals. Delete the row.")


def _parsed(parser: Parser, body: Iterable[Block]) -> Iterator[Parsed]:
    """In order, and only a few blocks ahead. pandas parses without the GIL."""
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    pending: deque[Future[Parsed]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in body:
            pending.append(pool.submit(parser.parse, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Table:
    """Gathers the parsed blocks, and judges what they lack."""

    def __init__(self, found: Survey, options: Options, resources: ExitStack) -> None:
        self.survey, self._options = found, options
        file, columns = scratch_file(resources), found.heading.columns
        self._stored = {each: StoredColumn(file) for each in columns if each.kind is not Kind.TEXT}
        self._has_time = any(each.is_time for each in self._stored)
        self._missing: dict[Column, tuple[int, int]] = {}
        self._faults: dict[Column, LineError] = {}
        self._empty_line: int | None = None
        self._rows = 0

    def add(self, parsed: Parsed) -> None:
        self._check_empty_rows(parsed)
        for column, (line, count) in parsed.missing.items():
            first, earlier = self._missing.get(column, (line, 0))
            self._missing[column] = first, earlier + count
            if column.is_time and column.kind is Kind.NUMBER and self._options.rate is None:
                problem = f"The row has no time in column {column.name}. Add it or delete the row."
                parsed.faults[column] = LineError(line, problem)
        for column, fault in parsed.faults.items():
            self._give_up(column, fault)
        for column, stored in self._stored.items():
            stored.append(parsed.values[column])
        self._rows += parsed.count

    def _check_empty_rows(self, parsed: Parsed) -> None:
        """Without times, dropping or keeping one by mistake would shift all later samples."""
        if self._has_time:
            return
        later = parsed.count
        if self._empty_line is None and parsed.empty_line is not None:
            self._empty_line, later = parsed.empty_line, parsed.count - parsed.rows_before_empty
        if self._empty_line is not None and later:
            raise LineError(
                self._empty_line,
                "The row is empty, and no column of times tells whether a sample is missing. "
                "Write NaN in it, or delete it.",
            )

    def _give_up(self, column: Column, fault: LineError) -> None:
        """A faulty column stops the file, unless it is only remarks or --signal can pass it by."""
        if self._stored.pop(column, None) is None:
            return
        if column.kind is Kind.MISSING and self._missing.get(column, (0, 0))[1] == self._rows:
            column.kind = Kind.TEXT
        elif not self._options.signals or (column.is_time and self._options.rate is None):
            raise fault
        self._faults[column] = fault

    def contents(self, path: Path) -> Contents:
        heading = self.survey.heading
        contents = Contents(path, group_attrs={(): self.survey.notes}, is_table=True)
        contents.numbering = _CHANNEL_NUMBER
        for column in heading.columns:
            line, missing = self._missing.get(column, (0, 0))
            if column.kind is Kind.TEXT:
                is_used = any(column.index == each.clock_index for each in heading.columns)
                has_text = any(row.cell(column.index) for row in heading.body)
                if column in self._faults or (has_text and not is_used):
                    contents.remarks.append(f"Column {column.name} is text, and is not sent.")
            elif column in self._faults:
                contents.unreadable[(column.name,)] = str(self._faults[column]).rstrip(".")
            elif missing == self._rows:
                if not re.fullmatch(r"column\d+|Comment|X_Value", column.name):
                    contents.remarks.append(f"Column {column.name} is empty, and is not sent.")
            else:
                contents.variables.append(self._variable(column))
                if missing:
                    contents.remarks.append(
                        f"Column {column.name} has no value in {counted(missing, 'cell')}, "
                        f"first in line {line:,}. NaN is sent for that."
                    )
        return contents

    def _variable(self, column: Column) -> Variable:
        stored, units = self._stored[column], column.units
        first = stored[(slice(0, 1),)][0]
        if column.kind is Kind.DATE:
            # Seconds since 1970 would round a float to a quarter of a microsecond.
            stored.origin = int(first - first % NANOSECONDS_A_DAY)
            row = self.survey.heading.body[0]
            cell = row.cell(column.index if column.clock_index is None else column.clock_index)
            day = np.datetime64(stored.origin, "ns").astype("datetime64[D]")
            units = f"ns since {day} 00:00:00{' UTC' if has_zone(cell) else ''}"
        elif column.kind is Kind.CLOCK:
            self._refuse_short_clock(column)
            units = "ns since midnight"
        elif column.is_time:
            self._refuse_spreadsheet_days(column, float(first))
        elif not stored.needs_integers:
            # One type for all, so that a channel of zeros stacks with the others.
            stored.dtype = np.dtype(np.float64)
        attrs: dict[str, Attribute] = {**column.attrs}
        attrs |= {"units": units} if units else {}
        attrs |= {"axis": "T"} if column.is_time else {}
        return Variable((column.name,), stored, attrs, block_shape=(1,))

    def _refuse_short_clock(self, column: Column) -> None:
        row = self.survey.heading.body[0]
        if re.fullmatch(r"\d+:\d+", cell := row.cell(column.index)) and not self._options.rate:
            raise LineError(
                row.line,
                f"{quoted(cell)} in column {column.name} may be hours and minutes, or minutes and "
                "seconds. Save all three, or replace the column with --rate HZ.",
            )

    def _refuse_spreadsheet_days(self, column: Column, first: float) -> None:
        is_settled = column.units or self._options.time_units or self._options.rate
        is_in_range = _SPREADSHEET_DAYS.start <= first < _SPREADSHEET_DAYS.stop
        if is_in_range and not is_settled:
            row = self.survey.heading.body[0]
            raise LineError(
                row.line,
                f"{quoted(row.cell(column.index))} in column {column.name} may be seconds, or a "
                "spreadsheet's date. Give --time-units s or --time-units d.",
            )
