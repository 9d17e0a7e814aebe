"""A file that is filled piece by piece, and takes its name only when it is whole."""

import fcntl
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fluxline.errors import ConflictError, FluxlineError, NotFoundError, file_error
from fluxline.reporting import Say, silent

_SYNC_SECONDS = 2


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)
        # On a Mac that leaves it in the drive's cache. Network file systems refuse to do more.
        if sys.platform == "darwin":
            with suppress(OSError):
                fcntl.fcntl(file, fcntl.F_FULLFSYNC)


class Partial:
    """`FILE.part`, and beside it a note of what it is a copy of and how far that has got."""

    def __init__(self, path: Path, note: int, identity: str | None) -> None:
        self.path, self._note = path, note
        self._identity = hashlib.sha256(ascii(identity).encode()).hexdigest()
        known, _, done = os.pread(note, 200, 0).decode(errors="replace").partition(" ")
        is_same = identity is not None and known == self._identity and path.exists()
        self.done = int(done) if is_same and done.isdecimal() else None
        """How many pieces it has. None until it has been laid out."""
        self._synced = time.monotonic()

    def lay_out(self, make: Callable[[Path], object]) -> int:
        """Has `make` create the file, unless an earlier try did. Returns `done`."""
        if self.done is None:
            self._forget()
            self.path.unlink(missing_ok=True)
            make(self.path)
            self.done = 0
            self.sync()
        return self.done

    def become(self, whole: Path) -> None:
        """Gives way to the file that has been made out of its pieces."""
        self._forget()
        _flush(whole)
        whole.replace(self.path)

    def _forget(self) -> None:
        self.done = None
        os.ftruncate(self._note, 0)
        os.fsync(self._note)

    def reached(self, done: int) -> None:
        """So many pieces have been handed to the operating system."""
        self.done = done
        if time.monotonic() - self._synced >= _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        """The note never claims more than is on disk."""
        if self.done is not None:
            _flush(self.path)
            os.pwrite(self._note, f"{self._identity} {self.done:020}".encode(), 0)
        self._synced = time.monotonic()


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise ConflictError(f"{path} is a folder; give the name of a file to make")
    if os.path.lexists(path) and not overwrite:
        raise ConflictError(f"{path} exists; give another name, or --overwrite")
    if not path.parent.is_dir():
        raise NotFoundError(f"there is no folder {path.parent}; make it first")


@contextmanager
def partial_file(
    path: Path, identity: str | None, overwrite: bool, say: Say = silent
) -> Iterator[Partial]:
    """`identity` changes whenever the source does. With None, every try starts afresh."""
    try:
        with _partial_file(path, identity, overwrite, say) as partial:
            yield partial
    except FluxlineError:
        raise
    except OSError as error:
        raise file_error(error, f"Cannot write {path}") from error


@contextmanager
def _partial_file(path: Path, identity: str | None, overwrite: bool, say: Say) -> Iterator[Partial]:
    refuse_existing(path, overwrite)
    part, note = (path.with_name(path.name + end) for end in (".part", ".part.progress"))
    with note.open("a+b") as lock, note.open("r+b") as writable:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"another command is making {path}; wait for it") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        partial = Partial(part, writable.fileno(), identity)
        if partial.done:
            say(f"Going on with {part}.")
        elif partial.done is None and part.exists():
            say(f"Starting afresh, as {part} is not a copy of the source as it is now.")
        try:
            yield partial
        except BaseException:
            partial.sync()
            if not partial.done:
                part.unlink(missing_ok=True)
                note.unlink()
            raise
        partial.sync()
        refuse_existing(path, overwrite)
        part.replace(path)
        note.unlink()
