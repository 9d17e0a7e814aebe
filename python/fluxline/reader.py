"""Opening and following a run, and opening a file or tree: here or on a hub."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fluxline import _core
from fluxline.errors import DeniedError, InvalidError, NotFoundError
from fluxline.trees.objects import File
from fluxline.trees.reading import open_source
from fluxline.values import Path, count, decode_attrs
from fluxline.variables import Forms, RunVariable, StoredVariable, Variable


@dataclass(frozen=True)
class Launch:
    """One start of the producing program."""

    name: str
    state: str
    """open, paused (closed with `final=False`), closed or failed."""
    ranks: int
    first_step: int | None
    last_step: int | None
    started: datetime
    heard: datetime


def _describe(launch: _core.Launch) -> Launch:
    facts = json.loads(launch.facts)
    times = {key: datetime.fromtimestamp(facts[key] / 1e9, UTC) for key in ("started", "heard")}
    return Launch(name=launch.name, **facts | times)


class _Variables(Mapping[str, Variable]):
    """What runs and steps share as mappings of variables."""

    def _missing(self, name: str, where: str) -> NotFoundError:
        from difflib import get_close_matches

        near = get_close_matches(str(name), list(self), n=8, cutoff=0)
        return NotFoundError(f"{where} has no variable {name!r}; the closest names are {near}")

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _repr_html_(self) -> str:
        from fluxline.view.notebook import as_html

        return as_html(self)

    def __bool__(self) -> bool:
        return True

    __eq__ = object.__eq__
    __hash__ = object.__hash__


class Step(_Variables):
    """The variables of one complete step, with the static ones that hold there."""

    def __init__(
        self,
        source: _core.Source,
        number: int,
        time: float,
        launch: _core.Launch,
        fields: Sequence["_core.Placed"],
    ) -> None:
        self.number, self.time, self.launch = number, time, launch.name
        self._source, self._launch = source, launch
        self._fields = {placed[0].name: placed for placed in fields}

    @property
    def attrs(self) -> dict[str, Any]:
        """Its launch's."""
        return decode_attrs(self._launch.attrs())

    def __getitem__(self, name: str) -> Variable:
        if name not in self._fields:
            raise self._missing(name, f"step {self.number}")
        return StoredVariable(self._source, self._fields[name], self)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"<fluxline step {self.number} at time {self.time}: {len(self)} variables>"


class _Snapshot:
    """A run as it was at one moment."""

    def __init__(self, reader: _core.Reader) -> None:
        self.steps, self.times, self.launch_at, self._layout_at = reader.steps()
        self.steps.flags.writeable = self.times.flags.writeable = False
        self.launches, self.newest, self.state = reader.launches()
        self.statics = {placed[0].name: placed for placed in reader.statics()}
        self._layouts = reader.layouts()
        self._forms: dict[str, Forms] = {}

    @cached_property
    def stepped(self) -> dict[str, dict[int, _core.Field]]:
        """For each name, its field in each layout that the run's steps use."""
        fields: dict[str, dict[int, _core.Field]] = {}
        for layout in np.flatnonzero(np.bincount(self._layout_at)).tolist():
            for field in self._layouts[layout]:
                if not field.is_static:
                    fields.setdefault(field.name, {})[layout] = field
        return fields

    def forms(self, name: str) -> Forms:
        if name not in self._forms:
            if name not in self.stepped:
                raise NotFoundError(f"no step has {name!r} since the run was refreshed")
            by_layout = self.stepped[name]
            fields: list[_core.Field] = []
            known: dict[tuple[Any, ...], int] = {}
            form_of = np.full(len(self._layouts), -1)
            for layout, field in by_layout.items():
                form_of[layout] = known.setdefault((field.code, *field.shape), len(known))
                if len(known) > len(fields):
                    fields.append(field)
            at = form_of[self._layout_at]
            latest = by_layout[self._layout_at[at >= 0][-1]]
            shapes = {tuple(field.shape) for field in fields}
            shape = tuple(
                length if all(other[axis : axis + 1] == (length,) for other in shapes) else None
                for axis, length in enumerate(latest.shape)
            )
            self._forms[name] = Forms(fields, at, latest, shape)
        return self._forms[name]


class Run(_Variables):
    """The complete steps of a run, as they were when it was opened or last refreshed."""

    def __init__(self, source: _core.Source, launch: str | None, salvage: bool) -> None:
        self._source = source
        self._reader = _core.Reader(source, launch, salvage)
        self._snapshot = _Snapshot(self._reader)

    def refresh(self) -> None:
        self._reader.refresh()
        self._snapshot = _Snapshot(self._reader)

    @property
    def target(self) -> str:
        return self._source.target

    @property
    def steps(self) -> NDArray[np.int64]:
        return self._snapshot.steps

    @property
    def times(self) -> NDArray[np.float64]:
        """NaN where the writer gave none."""
        return self._snapshot.times

    @property
    def state(self) -> str:
        """open, closed or failed."""
        return self._snapshot.state

    @property
    def launch(self) -> str:
        """The newest launch, or the one that was asked for."""
        return self._snapshot.launches[self._snapshot.newest].name

    @property
    def launches(self) -> list[Launch]:
        """All of them, oldest first."""
        return [_describe(launch) for launch in self._snapshot.launches]

    @property
    def attrs(self) -> dict[str, Any]:
        return decode_attrs(self._snapshot.launches[self._snapshot.newest].attrs())

    def step(self, number: int) -> Step:
        """A step by its number."""
        snapshot, steps = self._snapshot, self.steps
        if isinstance(number, int) and number < 0:
            raise InvalidError(
                f"a step's number is 0 or more; by position, write run.step(run.steps[{number}])"
            )
        position = np.searchsorted(steps, count(number, "a step's number"))
        if position == len(steps) or steps[position] != number:
            known = f"run from {steps[0]} to {steps[-1]}" if len(steps) else "are yet to come"
            raise NotFoundError(f"{self.target} has no step {number}; its steps {known}")
        launch = snapshot.launches[snapshot.launch_at[position]]
        fields = self._reader.fields(launch.name, number)
        return Step(self._source, int(number), float(self.times[position]), launch, fields)

    def export(self, path: Path, progress: Callable[[int, int], object] | None = None) -> int:
        """Writes the run as one new HDF5 file, and returns the number of steps.

        `progress` is called now and then with the bytes done and in all.
        """
        return self._reader.export(path, progress or (lambda done, total: None))

    def __getitem__(self, name: str) -> Variable:
        if name in self._snapshot.stepped:
            return RunVariable(self, name)
        if name in self._snapshot.statics:
            return StoredVariable(self._source, self._snapshot.statics[name], self)
        raise self._missing(name, self.target)

    def __contains__(self, name: object) -> bool:
        return name in self._snapshot.stepped or name in self._snapshot.statics

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._snapshot.stepped, *self._snapshot.statics}))

    def __len__(self) -> int:
        return len({*self._snapshot.stepped, *self._snapshot.statics})

    def close(self) -> None:
        """There is nothing to release: a reader holds no lock and no open file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        sizes = f"{len(self.steps)} steps, {len(self)} variables"
        return f"<fluxline run {self.target}: {self.state}, {sizes}>"


def open(
    target: Path, *, launch: str | None = None, salvage: bool = False, invite: Path | None = None
) -> Any:
    """Opens a `Run` or a `File`: a folder, an HDF5 file, or `https://host:port/path` on a hub.

    `launch` shows one launch of a run alone, superseded or not. A run with missing steps or
    unreadable files is an error, unless `salvage` asks for what is left.
    """
    as_run = partial(open_run, target, launch=launch, salvage=salvage, invite=invite)
    as_tree = partial(open_tree, target, invite)
    likely_tree = _core.likely_tree(os.fspath(target))
    if launch is not None or likely_tree is None:
        return as_tree() if launch is None and os.path.isfile(target) else as_run()
    # Only the hub knows which it is. A right guess saves round trips.
    first, second = (as_tree, as_run) if likely_tree else (as_run, as_tree)
    try:
        return first()
    except (NotFoundError, DeniedError) as error:
        with suppress(NotFoundError, type(error)):
            return second()
        raise error from None


def open_run(
    target: Path, *, launch: str | None = None, salvage: bool = False, invite: Path | None = None
) -> Run:
    return Run(_core.Source(os.fspath(target), invite), launch, salvage)


def open_tree(target: Path, invite: Path | None = None) -> File:
    return File(*open_source(os.fspath(target), invite), invite)


def list_files(target: Path, invite: Path | None = None) -> list[dict[str, Any]]:
    """The HDF5 files below a folder: each one's `path`, `bytes`, and when it was `modified`."""
    return list(json.loads(_core.list_files(os.fspath(target), invite)))


def free_space(target: Path, invite: Path | None = None) -> int | None:
    """The bytes left on the disk where a run would land. A relay cannot tell."""
    return _core.free_space(os.fspath(target), invite)


def follow(
    target: Path,
    start: int = 0,
    *,
    timeout: float | None = None,
    launch: str | None = None,
    invite: Path | None = None,
) -> Iterator[Step]:
    """Yields the stored steps from number `start` on, then live ones, until the run is closed.

    It waits for a run that has not begun and for a hub that is away. If a new launch supersedes
    steps that it has yielded, it goes on at that launch's first step. It raises `RunFailedError`
    after the last step of a failed run, and `SilenceError` after `timeout` seconds without one.
    """
    source = _core.Source.patient(os.fspath(target), invite, timeout)
    follower = _core.Follower(source, launch, count(start, "start"), timeout)
    return (Step(source, *step) for step in iter(follower.next_step, None))
