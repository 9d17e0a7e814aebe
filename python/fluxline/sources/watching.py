"""Watches a folder, and sends each of its files once it is whole."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fluxline.errors import FluxlineError, InvalidError, NotFoundError
from fluxline.places import below, place
from fluxline.reporting import Say
from fluxline.sources.opening import Opened, open_source
from fluxline.sources.options import Options

_PARTIAL_ENDINGS = (".part", ".partial", ".filepart", ".tmp", ".crdownload", "~")
_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 30.0

Version = tuple[int, int]
"""A file's size, and when it was last written."""


@dataclass
class _Sighting:
    version: Version
    due: float
    """When to try it, on the monotonic clock."""
    problem: str | None = None


class Watcher:
    """Sends a file when it has not changed for `settle` seconds, is not locked, and opens.

    `send` takes the open file and its run's target. `ledger` remembers what has been sent, since
    a token for writing cannot ask the hub, and the hub may have deleted old runs.
    """

    def __init__(
        self,
        folder: Path,
        target: str,
        options: Options,
        send: Callable[[Opened, str], None],
        *,
        settle: float,
        ledger: Path,
        say: Say,
    ) -> None:
        if not folder.is_dir():
            raise NotFoundError(f"There is no folder {folder} to watch. Check the path.")
        if not settle >= 0:
            raise InvalidError(f"--settle must be 0 seconds or more, not {settle}.")
        self._folder, self._options, self._send = folder.resolve(), options, send
        self._target = place(target)
        if self._folder.is_relative_to(self._target):
            raise InvalidError(f"{target} holds the watched folder. Send the runs elsewhere.")
        self._settle, self._ledger, self._say = settle, ledger.resolve(), say
        self._ledger.touch()
        self._sent = set(self._ledger.read_text(errors="replace").splitlines())
        self._sightings: dict[Path, _Sighting] = {}

    def run(self) -> None:
        """Until it is interrupted."""
        while True:
            begun = time.monotonic()
            due = self._look()
            # A large archive is listed less often.
            pause = max(_LOOK_SECONDS, 10 * (time.monotonic() - begun))
            if due:
                self._try(max(due, key=lambda path: self._sightings[path].version[1]))
            if len(due) < 2:
                time.sleep(pause)

    def _look(self) -> list[Path]:
        """The files that are ready to be tried."""
        now, earlier, self._sightings = time.monotonic(), self._sightings, {}
        for path, version in self._files():
            if self._entry(path, version) not in self._sent:
                sighting = earlier.get(path)
                if sighting is None or sighting.version != version:
                    sighting = _Sighting(version, now + self._settle)
                self._sightings[path] = sighting
        return [path for path, sighting in self._sightings.items() if sighting.due <= now]

    def _files(self) -> Iterator[tuple[Path, Version]]:
        for parent, folders, names in os.walk(self._folder):
            folders[:] = [
                name
                for name in folders
                if not name.startswith(".") and os.path.join(parent, name) != self._target
            ]
            for name in names:
                path = Path(parent, name)
                is_partial = name.startswith(".") or name.lower().endswith(_PARTIAL_ENDINGS)
                with suppress(OSError):  # It has been renamed since the listing.
                    if not is_partial and path != self._ledger and path.is_file():
                        yield path, _version(path)

    def _try(self, path: Path) -> None:
        sighting = self._sightings[path]
        if _is_locked(path):
            sighting.due = time.monotonic() + max(self._settle, _LOOK_SECONDS)
            return
        try:
            with open_source(path, self._options) as opened:
                if _version(path) != sighting.version:
                    return
                self._send(opened, below(self._target, self._run_name(path, opened)))
        except (FluxlineError, OSError) as error:
            if sighting.problem != str(error):
                self._say(f"{path} is not sent yet: {error}")
            sighting.problem, sighting.due = str(error), time.monotonic() + _RETRY_SECONDS
            return
        entry = self._entry(path, sighting.version)
        self._sent.add(entry)
        with self._ledger.open("a") as ledger:
            print(entry, file=ledger)

    def _run_name(self, path: Path, opened: Opened) -> str:
        name = path.relative_to(self._folder)
        # A log beside a shot, as shot.csv beside shot.h5, must not supersede that shot's run.
        return opened.recording.run_name or str(
            name if opened.recording.is_table else name.with_suffix("")
        )

    def _entry(self, path: Path, version: Version) -> str:
        return json.dumps([str(path), *version, self._target])


def _version(path: Path) -> Version:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _is_locked(path: Path) -> bool:
    """HDF5 locks a file while it writes it, however long it pauses."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # Any other fault shows when the file is read.
        return isinstance(error, BlockingIOError)
    return False
