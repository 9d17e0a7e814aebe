"""Copies a run's steps into a folder, or into one HDF5 file."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fluxline
from fluxline.errors import ConflictError, NotFoundError
from fluxline.partial import refuse_existing
from fluxline.pieces import PIECE_BYTES, Box, pieces
from fluxline.reader import Run, Step
from fluxline.reporting import Advance, Say, counted
from fluxline.variables import RunVariable, StoredVariable, Variable
from fluxline.writer import Writer

_ORIGIN = ".fetched-from"
_WINDOW_STEPS = 5000


def fetch_run_as_file(run: Run, path: Path, overwrite: bool, say: Say, advance: Advance) -> None:
    """By way of a folder, which is what lets it go on after an interruption."""
    refuse_existing(path, overwrite)
    folder = path.with_name(path.name + ".part")
    fetch_run(run, folder, say, advance)
    (joined := folder / "joined").unlink(missing_ok=True)
    fluxline.open(folder).export(joined)
    joined.replace(path)
    shutil.rmtree(folder)


def fetch_run(run: Run, folder: Path, say: Say, advance: Advance) -> None:
    """The copy of a run that is not closed stays open, and a later call adds the new steps."""
    work = f"{run.target} {run.launch}"
    origin = folder / _ORIGIN
    known = origin.read_text().splitlines() if origin.is_file() else []
    if known[:1] != [run.target] and folder.exists() and any(folder.iterdir()):
        raise ConflictError(f"{folder} holds something else than {run.target}; give a new folder")
    if known == [run.target, run.launch]:
        say(f"{folder} has the whole run already.")
        return
    folder.mkdir(parents=True, exist_ok=True)
    origin.write_text(f"{run.target}\n")

    with Writer(folder, attrs=run.attrs, resume=work, spool=False) as out:
        first = 0 if out.last_step is None else int(np.searchsorted(run.steps, out.last_step + 1))
        if first:
            say(f"Going on: {first:,} of {counted(len(run.steps), 'step')} had arrived.")
        _Copy(run, out, advance).steps_from(first)
        out.close(final=run.state == "closed")
    if run.state == "closed":
        origin.write_text(f"{run.target}\n{run.launch}\n")


class _Copy:
    def __init__(self, run: Run, out: Writer, advance: Advance) -> None:
        self._run, self._out, self._advance = run, out, advance
        self._statics: dict[str, object] = {}
        self._total = sum(variable.nbytes for variable in run.values())
        self._done = 0

    def steps_from(self, first: int) -> None:
        if first:
            self._fresh(self._run.step(self._run.steps[first - 1]))
            self._done = self._total * first // len(self._run.steps)
        for start, window in self._windows(first):
            wanted = [self._fresh(step) for step in window]
            small = self._read_together(start, wanted)
            for index, step in enumerate(window):
                for variable in wanted[index]:
                    self._put(variable, small.pop((index, variable.name), None))
                self._out.end_step(None if np.isnan(step.time) else step.time, step.number)

    def _windows(self, first: int) -> Iterator[tuple[int, list[Step]]]:
        """Consecutive steps that fit in one piece, or a single larger step."""
        window: list[Step] = []
        size = 0
        for number in self._run.steps[first:]:
            step = self._run.step(number)
            own = sum(variable.nbytes for variable in step.values() if not variable.static)
            if window and (size + own > PIECE_BYTES or len(window) == _WINDOW_STEPS):
                yield first, window
                first, window, size = first + len(window), [], 0
            window.append(step)
            size += own
        if window:
            yield first, window

    def _fresh(self, step: Step) -> list[Variable]:
        """Its variables, without the static ones that earlier steps brought."""
        found: list[Variable] = []
        for variable in step.values():
            assert isinstance(variable, StoredVariable)
            origin = variable._launch, variable._step
            if not variable.static or self._statics.get(variable.name) != origin:
                found.append(variable)
                self._statics[variable.name] = origin
        return found

    def _read_together(
        self, start: int, wanted: Sequence[Sequence[Variable]]
    ) -> dict[tuple[int, str], NDArray[Any]]:
        """One request for each variable of the window, for as long as its form stays the same."""
        uses: dict[str, list[tuple[int, Variable]]] = {}
        for index, variables in enumerate(wanted):
            for variable in variables:
                if not variable.static and variable.nbytes <= PIECE_BYTES:
                    uses.setdefault(variable.name, []).append((index, variable))
        values: dict[tuple[int, str], NDArray[Any]] = {}
        for name, found in uses.items():
            for (shape, _), group in groupby(found, lambda use: (use[1].shape, use[1].dtype)):
                indices = np.array([index for index, _ in group])
                # One with holes is copied later, block by block.
                with suppress(NotFoundError):
                    block = RunVariable(self._run, name).read([start + indices, *map(range, shape)])
                    values |= {(int(at), name): block[i, ...] for i, at in enumerate(indices)}
        return values

    def _put(self, variable: Variable, values: NDArray[Any] | None) -> None:
        attrs = variable.attrs
        if variable.units is not None:
            del attrs["units"]
        about: dict[str, Any] = {"units": variable.units, "coords": variable.coords, "attrs": attrs}
        about |= {"dims": variable.dims, "static": variable.static}
        if values is None and (
            not variable.shape or variable.dtype.kind == "U" or not variable.nbytes
        ):
            values = variable[...]
        if values is not None:
            self._out.put(variable.name, values, **about)
            self._count(variable.nbytes)
            return
        for box in _filled_boxes(variable):
            start, block = [cut.start for cut in box], variable[box]
            self._out.put(variable.name, block, shape=variable.shape, start=start, **about)
            self._count(block.nbytes)

    def _count(self, size: int) -> None:
        self._done += size
        self._advance(self._done, max(self._done, self._total))


def _filled_boxes(variable: Variable) -> Iterator[Box]:
    """Pieces of the whole or, where that has holes, of each block."""
    blocks = [(block.start, block.count) for block in variable.blocks()]
    if sum(math.prod(count) for _, count in blocks) == math.prod(variable.shape):
        blocks = [((0,) * variable.ndim, variable.shape)]
    for start, count in blocks:
        for box in pieces(count, variable.dtype.itemsize):
            yield tuple(
                slice(at + cut.start, at + cut.stop) for at, cut in zip(start, box, strict=True)
            )
