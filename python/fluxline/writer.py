"""Writing a run from Python."""

import atexit
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from types import TracebackType
from typing import Any, Self, TypeVar, cast

import numpy as np

from fluxline import _core
from fluxline.errors import FluxlineError, InvalidError
from fluxline.values import Path, Storable, count, option_texts, storable, storable_attrs

Reductions = Mapping[str, Mapping[str, object]]
"""Settings by variable, as in `{"phi": {"stride": 2}}`."""

_OUTCOMES = {"closed": "finished", "paused": "paused", "failed": "failed"}
_HURRIED_CLOSE = 2.0
"""Seconds that a program which is being stopped waits for its target."""


@dataclass(frozen=True)
class Stats:
    """How a writer is doing. Sizes are in bytes and times in seconds."""

    steps: int
    steps_waiting: int
    """Steps that the target has not acknowledged."""
    delivered: int
    rate: float
    """Bytes acknowledged a second, over the last two seconds."""
    backlog: int
    """Waiting in memory."""
    spool: int
    """Waiting in the spool."""
    lag: float
    """The age of the oldest frame that is not acknowledged."""
    stalled: float
    """How long `put` and `end_step` have waited for room, in all."""
    connections: int
    compression: str
    problem: str | None


_Put = TypeVar("_Put", bound=Callable[..., None])


def _quick_when_plain(put: _Put) -> _Put:
    """Filling in the defaults of `put`'s keywords would cost a third of a small call."""

    @wraps(put)
    def quick(self: "Writer", name: str, value: object, **how: object) -> None:
        if how or not self._writer.put_plain(name, value):
            put(self, name, value, **how)

    return cast(_Put, quick)


def _seat_in(comm: Any) -> tuple[int, int]:
    """This rank and the number of ranks."""
    if not hasattr(comm, "Get_rank"):
        raise InvalidError(f"comm is an mpi4py communicator, not {comm!r}")
    if not comm:
        raise InvalidError("comm is COMM_NULL; open the writer only on the ranks that belong to it")
    if comm.Is_inter():
        raise InvalidError("comm joins two groups; give one group's own, or that of comm.Merge()")
    return comm.Get_rank(), comm.Get_size()


class Writer:
    """One launch of a run, written to a folder or to `https://host:port/run`.

    `put` copies an array and returns; background threads deliver it. Several ranks give `comm`
    (an mpi4py communicator), or `rank`, `ranks` and a `launch` name that they share.

    `resume` names a piece of work: if the run's newest launch is an unfinished one of the same
    work, it is continued after `last_step`. With `shared`, any number of writers put whole steps
    into the one `launch` of that work, in any order. `invite` is a file to use in place of the
    user's logins. `docs/python.md` lists the other options.
    """

    def __init__(
        self,
        target: Path,
        *,
        comm: Any = None,
        rank: int = 0,
        ranks: int = 1,
        launch: str | None = None,
        buffer: int | str | None = None,
        spool: Path | bool | None = None,
        attrs: Mapping[str, object] | None = None,
        resume: str | None = None,
        invite: Path | None = None,
        spool_limit: int | str | None = None,
        rate_limit: float | str | None = None,
        connections: int | None = None,
        compression: str | bool | None = None,
        shared: bool = False,
        agent: Path | bool | None = None,
        keep: int | None = None,
        stagger: float | None = None,
        disk_rate: float | str | None = None,
        reduce: Reductions | None = None,
        copy: Path | bool | None = None,
        copy_reduce: Reductions | None = None,
    ) -> None:
        if comm is not None:
            rank, ranks = _seat_in(comm)
            launch = comm.bcast(launch or _core.new_launch_name(), root=0)
        # A batch system's job id makes a good name.
        launch = None if launch is None else str(launch)
        self._resumable, self._shared = resume is not None, shared
        self._attrs: dict[str, tuple[list[tuple[str, Storable]], ...]] = {}
        self._described: set[str] = set()
        with self._on_all_ranks(comm):
            options = option_texts(
                buffer=buffer,
                spool=None if spool is True else spool,
                spool_limit=spool_limit,
                rate_limit=rate_limit,
                connections=connections,
                compression=compression,
                agent=None if agent is True else agent,
                keep=keep,
                stagger=stagger,
                disk_rate=disk_rate,
                reduce=reduce,
                copy=None if copy is True else copy,
                copy_reduce=copy_reduce,
            )
            seat = (count(rank, "rank", 2**32), count(ranks, "ranks", 2**32))
            identity = (*seat, launch, resume, bool(shared))
            self._writer = _core.Writer(
                os.fspath(target), identity, storable_attrs(attrs or {}), options, invite
            )
        _unclosed.add(self)

    @contextmanager
    def _on_all_ranks(self, comm: Any) -> Iterator[None]:
        """Fails on every rank or none: the others would wait for ever in their next collective."""
        if comm is None:
            yield
            return
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
        own = comm.Get_size() if failure is None else comm.Get_rank()
        first = comm.allreduce(own, op=min)
        if first == comm.Get_size():
            return
        if failure is None:
            with suppress(FluxlineError):
                self._writer.close("failed", True, _HURRIED_CLOSE)
        kind = type(failure) if isinstance(failure, FluxlineError) else InvalidError
        kind, message = comm.bcast((kind, str(failure)), root=first)
        raise kind(f"rank {first}: {message}") from failure

    @_quick_when_plain
    def put(
        self,
        name: str,
        value: object,
        *,
        dims: Sequence[str] | None = None,
        units: str | None = None,
        coords: Sequence[str] | None = None,
        cells: str | None = None,
        static: bool | None = None,
        attrs: Mapping[str, object] | None = None,
        shape: Sequence[int] | None = None,
        start: Sequence[int] | None = None,
        append: bool = False,
        borrow: bool = False,
    ) -> None:
        """Adds a variable to the current step. The array may be changed as soon as this returns.

        A description holds for later puts of the same name until it is given again; the first
        takes an `xarray.DataArray`'s dims and units. A `static` variable is stored once and
        belongs to every step from here on. A rank puts its block of a global array with that
        array's `shape` and the block's `start`, or can `append` it along the first axis. If
        `borrow`, nothing is copied: leave the array unchanged until `flush()`.
        """
        if type(value) is np.ndarray and value.dtype.kind in "fiucb":
            array = (value, False)
        else:
            array = storable(value, repr(name), pad_text=not static)
            if hasattr(value, "dims") and str(name) not in self._described:
                dims, units = _labels(value, dims, units)
        described = within = None
        if not (dims is coords is cells is units is None and static is None and attrs is None):
            given = (
                None if attrs is None and cells is None else self._attributes(name, attrs, cells)
            )
            if isinstance(dims, str) and array[0].ndim > 1:
                dims = [dim.strip() for dim in dims.split(",")]
            self._described.add(str(name))
            described = (_names(dims), units, _names(coords), static, given)
        if not (shape is start is None):
            if shape is None or start is None or append:
                remedy = "give both shape= and start=, or neither; append= takes neither"
                raise InvalidError(f"cannot put {name!r}: {remedy}")
            within = (_counts(shape, "shape"), _counts(start, "start"))
        try:
            self._writer.put(name, array, described, (within, bool(append), bool(borrow)))
        except (TypeError, UnicodeError) as error:
            message = f"cannot put {name!r}: its name, dims, coords and units must be text"
            raise InvalidError(f"{message}, and static True or False ({error})") from None

    def _attributes(
        self, name: str, attrs: Mapping[str, object] | None, cells: str | None
    ) -> list[tuple[str, Storable]]:
        """`cells` is stored as an attribute, and each of the two holds until it is given again."""
        own, mesh = self._attrs.get(str(name), ([], []))
        own = own if attrs is None else storable_attrs(attrs)
        mesh = mesh if cells is None else storable_attrs({"cells": cells})
        self._attrs[str(name)] = own, mesh
        return own + mesh

    def end_step(
        self, time: float | None = None, step: int | None = None, *, previous: int | None = None
    ) -> int:
        """Ends the step and returns its number: `step`, or else the last one plus 1, from 0.

        In a shared launch, `previous` is the step before it, whichever writer has that.
        """
        step = None if step is None else count(step, "step")
        try:
            if self._shared or previous is not None:
                previous = None if previous is None else count(previous, "previous")
                return self._writer.end_step_after(previous, time, step)
            return self._writer.end_step(time, step)
        except TypeError:
            raise InvalidError(f"time is a number, not {time!r}") from None

    def flush(self) -> None:
        """Returns once every ended step is on a disk: the target's or the spool's.

        Borrowed arrays are free again then.
        """
        self._writer.flush()

    def close(self, final: bool = True, timeout: float | None = None) -> None:
        """Waits while the target takes data, at most `timeout`, and leaves any rest in the spool.

        With `final=False` the run stays open for the next launch.
        """
        self._close("finished" if final else "paused", abandon=False, timeout=timeout)

    def finish(
        self, last_step: int | None, outcome: str = "closed", timeout: float | None = None
    ) -> None:
        """Closes this writer and its shared launch, which `close()` leaves open.

        `last_step` is the last that the launch should have. `outcome` is closed, paused or failed.
        """
        if outcome not in _OUTCOMES:
            raise InvalidError(f"outcome is one of {list(_OUTCOMES)}, not {outcome!r}")
        last_step = None if last_step is None else count(last_step, "last_step")
        self._writer.finish(_OUTCOMES[outcome], last_step, timeout)
        _unclosed.discard(self)

    def _close(self, outcome: str, *, abandon: bool, timeout: float | None) -> None:
        try:
            self._writer.close(outcome, abandon, timeout)
        except (KeyboardInterrupt, SystemExit):
            # The user will not wait for the link, but the steps must still reach the spool.
            with suppress(FluxlineError):
                self._writer.close(outcome, abandon, 0)
            _unclosed.discard(self)
            raise
        _unclosed.discard(self)

    def _abort(self, error: BaseException) -> None:
        """Closes after an exception, without hiding it behind another."""
        clean_exit = isinstance(error, SystemExit) and not error.code
        outcome = "paused" if self._resumable else "finished" if clean_exit else "failed"
        hurried = self._resumable or isinstance(error, KeyboardInterrupt)
        try:
            self._close(outcome, abandon=True, timeout=_HURRIED_CLOSE if hurried else None)
        except FluxlineError as failure:
            if not self._resumable:
                print(f"fluxline: {failure}", file=sys.stderr)
            _unclosed.discard(self)

    @property
    def launch(self) -> str:
        return self._writer.launch

    @property
    def last_step(self) -> int | None:
        return self._writer.last_step

    @property
    def stats(self) -> Stats:
        return Stats(**json.loads(self._writer.stats()))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            self._abort(error)


def _names(names: Sequence[str] | None) -> Sequence[str] | None:
    return (names,) if isinstance(names, str) else names


def _labels(
    value: Any, dims: Sequence[str] | None, units: str | None
) -> tuple[Sequence[str] | None, str | None]:
    """An `xarray.DataArray`'s own, where the caller gives none."""
    xarray = sys.modules.get("xarray")
    if xarray is None or not isinstance(value, xarray.DataArray):
        return dims, units
    own = value.attrs.get("units")
    return (
        [str(dim) for dim in value.dims] if dims is None else dims,
        own if units is None and isinstance(own, str) else units,
    )


def _counts(numbers: Sequence[int], what: str) -> list[int]:
    return [count(number, f"each entry of {what}") for number in np.atleast_1d(numbers)]


_unclosed: set[Writer] = set()


@atexit.register
def _close_at_exit() -> None:
    # At a prompt, the last exception is long past.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for writer in [writer for writer in _unclosed if not writer._writer.is_inherited]:
        if uncaught is not None:
            writer._abort(uncaught)
            continue
        try:
            writer.close(timeout=60 if writer._resumable else None)
        except FluxlineError as failure:
            print(f"fluxline: {failure}", file=sys.stderr)
