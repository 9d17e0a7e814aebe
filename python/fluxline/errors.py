"""The errors that Fluxline raises, grouped by what the caller can do about them."""

import errno
import os


class FluxlineError(Exception):
    """Base of every error below. The message names the cause and the remedy."""


class InvalidError(FluxlineError, ValueError):
    """An argument, option or input file is wrong: correct it."""


class NotFoundError(FluxlineError, KeyError):
    """There is no such run, launch, step or variable."""

    # KeyError would show the message in quotes.
    __str__ = Exception.__str__


class DeniedError(FluxlineError, PermissionError):
    """The token or the hub's certificate is not accepted: get a valid invite."""


class ConflictError(FluxlineError):
    """Two writers claim the same thing."""


class DamagedError(FluxlineError):
    """Stored data is missing or fails its checksum."""


class UnreachableError(FluxlineError, ConnectionError):
    """The hub does not answer: trying again later may work."""


class StorageError(FluxlineError, OSError):
    """A disk refused a read or a write."""


class SilenceError(FluxlineError, TimeoutError):
    """A followed run sent nothing within the timeout."""


class RunFailedError(FluxlineError):
    """The program that wrote a followed run left by an exception."""


_REMEDIES = {
    errno.ENOENT: "Check the path.",
    errno.EISDIR: "Give the path of a file.",
    **dict.fromkeys([errno.ENOTDIR, errno.EEXIST], "A file is in the way: check the path."),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free some space there."),
    **dict.fromkeys(
        [errno.EACCES, errno.EPERM, errno.EROFS], "Check its permissions or choose another place."
    ),
}


def file_error(cause: OSError, failure: str) -> FluxlineError:
    """The system's error with a remedy. `failure` is as in "Cannot read shot.h5"."""
    code = cause.errno or 0
    # HDF5 puts a page of its own details where the system's few words belong.
    reason = os.strerror(code) if code > 0 else cause
    kind = NotFoundError if code == errno.ENOENT else StorageError
    return kind(f"{failure}: {reason}. {_REMEDIES.get(code, '')}".rstrip())
