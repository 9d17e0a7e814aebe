"""Opens a file as a recording: signals that share one time base."""

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.diagnostics import DIAGNOSTIC, recognising
from fluxline.errors import InvalidError
from fluxline.reporting import Advance, silent
from fluxline.sources import labels, names
from fluxline.sources.choice import Choice, Chooser
from fluxline.sources.contents import Attribute, Contents, Variable, reading
from fluxline.sources.formats import load_contents
from fluxline.sources.options import Options, TableOptions
from fluxline.sources.signals import Signal, clip
from fluxline.sources.time_axes import can_be_time, rises
from fluxline.sources.timebase import StoredTimes, TimeBase, UniformTimes, measure
from fluxline.sources.units import (
    TIME_UNIT_CHOICES,
    seconds_or_default,
    stated_clock,
    time_unit,
)
from fluxline.sources.windows import ReadAhead


@dataclass(frozen=True, eq=False)
class Recording:
    """One or more signals that share a time base."""

    signals: list[Signal]
    samples: int
    attrs: dict[str, Attribute]
    left_out: list[str]
    """A line on each of the file's other arrays, for telling the user what is not sent."""
    origin: Path | str = field(repr=False)
    """The file or address to name in errors."""
    time_base: TimeBase = field(repr=False)
    gaps: Sequence[int] = ()
    """The samples, in rising order, that follow a pause in the recording. Each begins a step."""
    run_name: str | None = None
    """`SHOT/DEVICE`, if the diagnostic knows them."""
    remarks: Sequence[str] = ()
    """What the user should know about it."""
    is_table: bool = False
    """Whether it comes from a table of text."""

    @property
    def rate(self) -> float | None:
        """Samples a second, or None if they are not evenly spaced."""
        return self.time_base.rate

    def times(self, start: int, stop: int) -> NDArray[np.float64]:
        """The times of samples start:stop in seconds, clipped like a slice."""
        with reading(self.origin):
            return self.time_base.times(*clip(start, stop, self.samples))


@contextmanager
def open_recording(
    path: str | os.PathLike[str],
    signals: Sequence[str] = (),
    time: str | None = None,
    rate: float | None = None,
    start: float | None = None,
    time_axis: int | None = None,
    time_units: str | None = None,
    **table: Any,
) -> Iterator[Recording]:
    """Open an HDF5, netCDF-4, NumPy, MATLAB, IDL save or CSV file, and find its signals.

    Each option settles what the file leaves open, or overrides what it says. With none, a
    diagnostic that recognises the file reads it.

    Args:
        signals: Names of arrays. A glob stacks its matches as the channels of one signal.
        time: The name of the time axis.
        rate: Samples a second, in place of the file's times.
        start: The time of the first sample, in seconds.
        time_axis: The axis of the signals along which time runs, from 0.
        time_units: The unit of the file's times, such as "ms".
        table: For CSV: `encoding`, `separator`, `decimal`, `dates` and `skip_lines`.

    Raises:
        NotFoundError: There is no such file, or no such name in it.
        InvalidError: The file is ambiguous or damaged, or an option is wrong.
        StorageError: The file cannot be read.
    """
    patterns = (signals,) if isinstance(signals, str) else tuple(signals)
    options = Options(patterns, time, rate, start, time_axis, time_units, TableOptions(**table))
    with ExitStack() as resources:
        yield load_recording(Path(path), options, resources)


def load_recording(
    path: Path, options: Options, resources: ExitStack, advance: Advance = silent
) -> Recording:
    """It can be read until `resources` closes."""
    with reading(path):
        contents = load_contents(path, resources, options, advance)
        recording = find_recording(contents, options)
    remarks = [*contents.remarks, *recording.remarks]
    return replace(recording, remarks=remarks, is_table=contents.is_table)


def find_recording(contents: Contents, options: Options) -> Recording:
    """The signals among a source's variables, and their time base."""
    diagnostic = recognising(contents)
    if diagnostic is None:
        return _plain_recording(contents, options)
    if options == Options(table=options.table):
        recording = diagnostic.read(contents)
        return replace(recording, attrs={**recording.attrs, DIAGNOSTIC: diagnostic.name})
    remark = f"The options make this plain signals. With none it is read as {diagnostic.name}."
    return replace(_plain_recording(contents, options), remarks=[remark])


def _plain_recording(contents: Contents, options: Options) -> Recording:
    choice = Chooser(contents, options.time, options.time_axis).choose(options.signals)
    attrs = labels.recording_attrs(contents, choice)
    if choice.time is None:
        time_base = _from_rate(contents, choice, options.rate, options.start)
    else:
        unit = options.time_units or time_unit(contents, choice.time)
        time_base = _from_axis(contents, choice.time, unit, options.rate, options.start)
        if options.start is None and (origin := (unit or "").partition(" since ")[2]):
            attrs["time_origin"] = origin
    found = list(_signals(contents, choice))
    left_out = labels.left_out(contents, choice, attrs)
    return Recording(found, choice.samples, attrs, left_out, contents.path, time_base)


def _signals(contents: Contents, choice: Choice) -> Iterator[Signal]:
    signal_names = labels.signal_names(choice.picks)
    for name, pick, axis in zip(signal_names, choice.picks, choice.axes, strict=True):
        first = pick.members[0]
        channel_shape = first.shape[:axis] + first.shape[axis + 1 :]
        if pick.is_stack:
            channel_shape = (len(pick.members), *(() if first.is_vector else channel_shape))
        yield Signal(
            name,
            contents.units(first),
            labels.signal_attrs(contents, pick, choice),
            first.dtype,
            channel_shape,
            labels.channel_names(contents, pick, axis),
            contents.path,
            ReadAhead(pick.members, axis),
        )


def _from_rate(
    contents: Contents, choice: Choice, rate: float | None, start: float | None
) -> TimeBase:
    stated = stated_clock(contents, choice.picks[0].members[0])
    if rate := rate or stated.rate:
        return UniformTimes(stated.start if start is None else start, float(rate))
    problem = "Found no time axis for the signal."
    if stated.doubtful:
        problem += f" The file says {' and '.join(stated.doubtful)}, which leaves Hz in doubt."
    rising = [
        f"--time {shlex.quote(contents.name(each.location))}"
        for each in contents.variables
        if can_be_time(each) and each.size == choice.samples and rises(each)
    ]
    options = " or ".join(["--rate HZ", *rising[:3]])
    raise names.undecided(contents, f"{problem} Give {options}.")


def _from_axis(
    contents: Contents, axis: Variable, unit: str | None, rate: float | None, start: float | None
) -> TimeBase:
    name = f"{contents.name(axis.location)} in {contents.path}"
    seconds = seconds_or_default(unit, is_float=axis.dtype.kind == "f")
    if rate is not None:
        if start is None and seconds is not None:
            start = float(StoredTimes(axis, seconds, None).times(0, 1)[0])
        return UniformTimes(start if start and math.isfinite(start) else 0.0, float(rate))
    if seconds is None:
        problem = f"has the unknown unit {unit!r}" if unit else "holds integers and states no unit"
        raise InvalidError(
            f"The time axis {name} {problem}. "
            f"Give --time-units UNIT ({TIME_UNIT_CHOICES}), or replace it with --rate HZ."
        )
    return measure(axis, name, seconds, start)
