"""Where oscilloscopes and LabVIEW state what other tables have in their headers."""

import re
from collections.abc import Sequence

from fluxline.sources.contents import Attribute
from fluxline.sources.tables.cells import Kind
from fluxline.sources.tables.columns import Column
from fluxline.sources.tables.dialect import Row
from fluxline.sources.tables.heading import Heading

_TIME_UNIT_KEY = re.compile(r"(horizontal|time|x)[ _-]?units?", re.IGNORECASE)

_NOTE_CELLS = 3
"""An older Tektronix has a key, a value and a unit to the left of each channel's two columns."""


def take_side_notes(head: Sequence[Row]) -> dict[int, list[Row]]:
    """Empties the cells of notes that stand beside the data, and returns them by first column."""
    first = head[0].cells if head else []
    starts = [
        index
        for index, cell in enumerate(first)
        if cell == "Record Length" and all(head[0].cell(index + _NOTE_CELLS + n) for n in (0, 1))
    ]
    found: dict[int, list[Row]] = {start: [] for start in starts}
    for start, notes in found.items():
        for row in head:
            if any(cells := row.cells[start : start + _NOTE_CELLS]):
                notes.append(Row(row.line, cells))
                row.cells[start : start + len(cells)] = [""] * len(cells)
    return found


def apply_side_notes(heading: Heading, side_notes: dict[int, list[Row]]) -> None:
    for start, rows in side_notes.items():
        notes = {row.cell(0): row.cell(1) for row in rows}
        *unused, time, signal = heading.columns[start : start + _NOTE_CELLS + 2]
        for column in unused:
            column.kind = Kind.TEXT
        time.name, time.is_time, time.units = "time", True, notes.get("Horizontal Units")
        signal.name, signal.units = notes.get("Source") or "signal", notes.get("Vertical Units")
        heading.preamble += rows


def apply_notes(heading: Heading, notes: dict[str, Attribute]) -> None:
    """Completes the columns from the notes, and the notes from each other."""
    columns = heading.columns
    _rigol(columns, notes)
    _labview(columns, notes)
    units = next((notes[key] for key in notes if _TIME_UNIT_KEY.fullmatch(key)), None)
    if isinstance(units, str):
        notes["Sample Interval_units"] = units
        for column in columns:
            column.units = column.units or (units if column.is_time else None)
    signals = [each for each in columns if each.kind is Kind.NUMBER and not each.is_time]
    for row in heading.preamble:
        if row.cell(0) in ("Vertical Units", "Y_Unit_Label"):
            stated = [cell for cell in row.cells if cell and cell != row.cell(0)]
            if len(stated) == len(signals):
                for column, unit in zip(signals, stated, strict=True):
                    column.units = column.units or unit


def _rigol(columns: Sequence[Column], notes: dict[str, Attribute]) -> None:
    """Its first column counts the samples."""
    start, step = notes.get("Start"), notes.get("Increment")
    if columns[0].name == "X" and isinstance(start, int | float) and isinstance(step, int | float):
        columns[0].is_time, columns[0].units = True, "s"
        columns[0].attrs |= {"scale_factor": step, "add_offset": start}


def _labview(columns: Sequence[Column], notes: dict[str, Attribute]) -> None:
    """Its X_Value is empty if the file was saved without a column of times."""
    if notes.get("X_Dimension") != "Time":
        return
    for column in columns:
        if column.name == "X_Value" and column.kind is Kind.NUMBER:
            column.is_time, column.units = True, "s"
    for theirs, ours in (("Delta_X", "dt"), ("X0", "t0")):
        if isinstance(value := notes.get(theirs), int | float):
            notes[ours] = f"{value} s"
