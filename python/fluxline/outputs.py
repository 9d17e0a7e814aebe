"""The pictures, movies and tables that a user names: checked before the work, and saved whole."""

import errno
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fluxline.errors import InvalidError, file_error

PICTURES = (".png", ".pdf", ".svg")


def check_ending(path: Path, endings: Sequence[str]) -> Path:
    if path.suffix.lower() not in endings:
        raise InvalidError(f"Cannot save {path}. End its name in {' or '.join(endings)}.")
    return path


def prepare(path: Path) -> None:
    """Makes the file's folder, and fails now if the file could not be saved there."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, "")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise file_error(error, f"Cannot save {path}") from None


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """Yields a hidden name to write, so that whatever shows the folder never sees half a file."""
    partial = path.with_name(f".{path.name}")
    try:
        yield partial
        partial.replace(path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError):
            raise file_error(error, f"Cannot save {path}") from None
        raise
