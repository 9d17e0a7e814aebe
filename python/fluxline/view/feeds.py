"""Keeps up with a target for all its viewers at once: its list of runs, and each run's steps."""

import json
import os
import threading
import time
from contextlib import suppress
from typing import Any

import fluxline
from fluxline import _core
from fluxline.errors import (
    DeniedError,
    FluxlineError,
    NotFoundError,
    StorageError,
    UnreachableError,
)
from fluxline.reader import Run, list_files
from fluxline.trees.objects import File
from fluxline.values import Path
from fluxline.view.scenes import FileScene, RunScene, Scene
from fluxline.view.settings import View

_LIVE_PAUSE, _IDLE_PAUSE = 0.02, 1.0
"""Seconds between looks at a run that is being written, and at anything else."""


def explain(error: Exception) -> str:
    """An error as the page shows it."""
    if isinstance(error, UnreachableError):
        return f"The hub does not answer. This page keeps trying. ({error})"
    if isinstance(error, DeniedError):
        return f"Access is refused: {error}"
    return str(error) if isinstance(error, FluxlineError) else f"This cannot be shown: {error!r}"


def scene_of(opened: Run | File, view: View, memo: dict[Any, Any]) -> Scene:
    return RunScene(opened, view, memo) if isinstance(opened, Run) else FileScene(opened, memo)


def short_name(target: str, path: str) -> str:
    return path or os.path.basename(os.path.abspath(target))


class Feed:
    """One run or file. Whoever asks first refreshes it for the others, so it needs no thread."""

    def __init__(self, target: str, invite: Path | None) -> None:
        self._target, self._invite = target, invite
        self._lock = threading.Lock()
        self._opened: Run | File | None = None
        self._fault: Exception | None = None
        self._memo: dict[Any, Any] = {}
        self._origin: object = None
        self._due, self._revision = 0.0, ""

    def revision(self) -> str:
        """Text that changes whenever there is something new to show."""
        # While one viewer waits for the hub, the others go on with what is known.
        if self._lock.acquire(blocking=not self._revision):
            try:
                if time.monotonic() >= self._due:
                    self._look()
            finally:
                self._lock.release()
        return self._revision

    def wait(self, seen: str, seconds: float) -> str:
        deadline = time.monotonic() + seconds
        while (revision := self.revision()) == seen and time.monotonic() < deadline:
            time.sleep(_LIVE_PAUSE / 2)
        return revision

    def scene(self, view: View) -> Scene:
        self.revision()
        opened, fault = self._opened, self._fault
        if fault is not None:
            raise fault.with_traceback(None)
        assert opened is not None
        return scene_of(opened, view, self._memo)

    def _look(self) -> None:
        begun, pause = time.monotonic(), _IDLE_PAUSE
        try:
            if self._opened is None or self._fault is not None:
                self._opened = fluxline.open(self._target, salvage=True, invite=self._invite)
            elif isinstance(self._opened, Run) or self._opened.version != self._origin:
                self._opened.refresh()
            opened, self._fault = self._opened, None
            if isinstance(opened, Run):
                origin: object = [(each.name, each.started) for each in opened.launches]
                self._revision = (
                    f"{opened.launch} {opened.state} {len(opened.steps)} {opened.steps[-1:]}"
                )
                pause = _LIVE_PAUSE if opened.state == "open" else _IDLE_PAUSE
            else:
                origin = opened.version
                self._revision = f"file {origin}"
            if origin != self._origin:
                self._origin, self._memo = origin, {}
        except (FluxlineError, OSError) as error:
            self._fault, self._revision = error, type(error).__name__
            pause = _IDLE_PAUSE / 4
        # A look that is costly, as at a million steps, is taken less often.
        self._due = time.monotonic() + max(pause, time.monotonic() - begun)


class Listing:
    """The runs and files at or below a target, with the rate at which each run grows."""

    def __init__(self, target: str, invite: Path | None) -> None:
        self._target, self._invite = target, invite
        self._lock = threading.Lock()
        self._source: _core.Source | None = None
        self._due = 0.0
        self._latest: dict[str, Any] = {}
        self._earlier: dict[str, list[tuple[float, int, int]]] = {}

    def current(self) -> dict[str, Any]:
        with self._lock:
            if (begun := time.monotonic()) >= self._due:
                try:
                    self._latest = {"items": self._items()}
                except (FluxlineError, OSError) as error:
                    self._latest = {"items": [], "message": explain(error)}
                # A short shot must not pass unseen, so even a costly list has half of the time.
                self._due = time.monotonic() + max(_IDLE_PAUSE, time.monotonic() - begun)
                if "message" in self._latest:
                    self._due = 0
            return self._latest

    def _items(self) -> list[dict[str, Any]]:
        runs, files = [], []
        # A file or a tree cannot be listed. If the fault is another, opening it below tells.
        unlisted = (NotFoundError, DeniedError, StorageError)
        with suppress(*unlisted):
            # Kept while it works, as a new connection to a far hub costs several round trips.
            source, self._source = self._source or _core.Source(self._target, self._invite), None
            runs, self._source = json.loads(source.runs()), source
        with suppress(*unlisted):
            files = list_files(self._target, self._invite)
        now = time.monotonic()
        self._earlier = {
            run["path"]: [
                *self._earlier.get(run["path"], [])[-3:],
                (now, run["steps"], run["bytes"]),
            ]
            for run in runs
        }
        for run in runs:
            then, steps, size = self._earlier[run["path"]][0]
            if run["state"] == "open" and now > then:
                run["step_rate"] = max(run["steps"] - steps, 0) / (now - then)
                run["byte_rate"] = max(run["bytes"] - size, 0) / (now - then)
            run["silence"] = time.time() - run["heard"] / 1e9
        runs.sort(key=lambda run: run["path"])
        items = runs + [{"path": f["path"], "state": "file", "bytes": f["bytes"]} for f in files]
        if not items:
            with suppress(NotFoundError):
                fluxline.open(self._target, salvage=True, invite=self._invite).close()
                items = [{"path": "", "state": "file"}]
        return [item | {"name": short_name(self._target, item["path"])} for item in items]
