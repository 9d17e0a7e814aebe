"""Turns a block of rows into columns of numbers.

pandas parses a large block that is plain. All others go cell by cell, which knows more ways to
write a number and the line of each fault. Both give the same values.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.sources.tables.cells import (
    MISSING,
    Kind,
    LineError,
    Notation,
    quoted,
    without_comments,
)
from fluxline.sources.tables.columns import Column
from fluxline.sources.tables.dialect import SPACE, Block, Row, rows
from fluxline.sources.tables.moments import NOT_A_TIME, nanoseconds

_SMALL_BLOCK = 200_000
"""Fewer characters take less time cell by cell than pandas takes to load."""


@dataclass
class Parsed:
    count: int
    values: dict[Column, NDArray[Any]] = field(default_factory=dict)
    """Each is int64 or float64."""
    missing: dict[Column, tuple[int, int]] = field(default_factory=dict)
    """The line of the first cell with no value, and how many there are."""
    faults: dict[Column, LineError] = field(default_factory=dict)
    empty_line: int | None = None
    """The first row with empty cells only, and how many rows of data come before it."""
    rows_before_empty: int = 0


@dataclass(frozen=True)
class Parser:
    columns: Sequence[Column]
    width: int
    """The cells that every row must have."""
    separator: str
    notation: Notation
    date_order: str

    def parse(self, block: Block) -> Parsed:
        is_large = len(block.text) > _SMALL_BLOCK and "\0" not in block.text
        return (self._with_pandas(block) if is_large else None) or self._cell_by_cell(block)

    @property
    def _wanted(self) -> list[Column]:
        return [each for each in self.columns if each.kind is not Kind.TEXT]

    def _with_pandas(self, block: Block) -> Parsed | None:
        """None if the block is not plain."""
        import pandas as pd

        numeric = {each.index for each in self.columns if each.kind in (Kind.NUMBER, Kind.MISSING)}
        try:
            frame = pd.read_csv(
                io.BytesIO(without_comments(block.text).encode()),
                sep=r"\s+" if self.separator == SPACE else self.separator,
                decimal=self.notation.mark,
                header=None,
                dtype={each.index: object for each in self.columns if each.index not in numeric},
                na_values=MISSING,
                keep_default_na=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except (ValueError, OverflowError):
            return None
        count, width = frame.shape
        if width < self.width or frame.iloc[:, len(self.columns) :].notna().any(axis=None):
            return None
        if self.columns[0].kind is Kind.TEXT and any(
            Row(0, [str(cell)]).is_comment for cell in frame[0].unique()
        ):
            return None
        parsed = Parsed(count)
        is_empty = np.ones(count, bool)
        for column in self._wanted:
            if column.index >= width:
                values = np.full(count, math.nan)
            elif column.index in numeric:
                values = frame[column.index].to_numpy()
            else:
                parts = [frame[index].fillna("") for index in _indices(column)]
                cells = parts[0] if len(parts) == 1 else parts[0] + " " + parts[1]
                values = nanoseconds(cells.tolist(), self.date_order)
                if NOT_A_TIME in values:
                    return None
            if values.dtype not in (np.int64, np.float64):
                return None
            parsed.values[column] = values
            is_empty &= _note_missing(parsed, column, range(block.line, block.line + count))
        has_gaps = any(
            column.kind is not Kind.MISSING or missing < count
            for column, (_, missing) in parsed.missing.items()
        )
        if (has_gaps or self.width == 1) and (
            is_empty.any() or not self._is_regular(block.text, count, width)
        ):
            return None
        return parsed

    def _is_regular(self, text: str, count: int, width: int) -> bool:
        """pandas skips blank lines and fills short rows, both without a word."""
        lines = text.count("\n") + (not text.endswith("\n"))
        can_count = width == 1 or (self.separator != SPACE and '"' not in text)
        return can_count and lines == count and text.count(self.separator) == count * (width - 1)

    def _cell_by_cell(self, block: Block) -> Parsed:
        data: list[Row] = []
        parsed, wanted = Parsed(0), self._wanted
        for row in rows(block, self.separator):
            if not any(row.cells):
                # A blank line is a row only where there is one column.
                if parsed.empty_line is None and len(row.cells) >= self.width - (self.width == 1):
                    parsed.empty_line, parsed.rows_before_empty = row.line, len(data)
            elif not row.is_comment:
                self._check_width(row)
                data.append(row)
        parsed.count, lines = len(data), [row.line for row in data]
        for column in wanted:
            try:
                parsed.values[column] = self._values(column, data)
            except LineError as fault:
                parsed.faults[column] = fault
            else:
                _note_missing(parsed, column, lines)
        return parsed

    def _check_width(self, row: Row) -> None:
        if len(row.cells) < self.width:
            raise LineError(
                row.line,
                f"The row {quoted(self.separator.join(row.cells))} has {len(row.cells)} of "
                f"{self.width} cells. Complete it or delete it, or begin it with # if it is a "
                "comment. If it is the last, the file may have been cut short.",
            )
        if extra := next(filter(None, row.cells[len(self.columns) :]), None):
            raise LineError(
                row.line,
                f"The cell {quoted(extra)} lies beyond the table's {len(self.columns)} columns. "
                "Delete it or name its column, and quote numbers that have commas.",
            )

    def _values(self, column: Column, data: Sequence[Row]) -> NDArray[Any]:
        if column.kind in (Kind.DATE, Kind.CLOCK):
            cells = [" ".join(map(row.cell, _indices(column))) for row in data]
            values = nanoseconds(cells, self.date_order)
            if NOT_A_TIME not in values:
                return values
            at = int(values.argmin())
            expected = f"{column.kind.value} like the others"
        else:
            cells = [row.cell(column.index) for row in data]
            numbers = list(map(self.notation.number, cells))
            if None not in numbers:
                is_whole = all(type(number) is int for number in numbers)
                return np.array(numbers, np.int64 if is_whole else np.float64)
            at = numbers.index(None)
            expected = f"plain number with the decimal mark {self.notation.mark!r}"
        remedy = "Correct it, or " + ("delete the row" if column.is_time else "write NaN")
        raise LineError(
            data[at].line,
            f"{quoted(cells[at])} in column {column.name} is no {expected}. {remedy}.",
        )


def _indices(column: Column) -> list[int]:
    return [column.index] if column.clock_index is None else [column.index, column.clock_index]


def _note_missing(parsed: Parsed, column: Column, lines: Sequence[int]) -> NDArray[np.bool_]:
    is_missing: NDArray[np.bool_] = np.isnan(parsed.values[column])
    if count := int(np.count_nonzero(is_missing)):
        parsed.missing[column] = lines[int(is_missing.argmax())], count
    return is_missing
