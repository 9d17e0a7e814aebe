"""The `fluxline` command: how it starts and ends. `app.py` lists the commands."""

import sys
from typing import NoReturn

from fluxline.cli.process import INTERRUPTED, Interrupts, outlive_readers
from fluxline.errors import FluxlineError, file_error


def main() -> NoReturn:
    interrupts = Interrupts()
    try:
        try:
            interrupts.catch()
            outlive_readers()
            from fluxline.cli.app import app

            app(prog_name="fluxline")
        finally:
            interrupts.release()
    except SystemExit as end:
        # Typer ends in silence if it is interrupted itself.
        if end.code == INTERRUPTED and not hasattr(interrupts.raised, "__notes__"):
            _fail("Interrupted.", INTERRUPTED)
        raise
    except (KeyboardInterrupt, Exception) as error:
        # Libraries turn an interruption into errors of their own, such as a failed import.
        if interrupts.raised or isinstance(error, KeyboardInterrupt):
            _fail("Interrupted.", INTERRUPTED)
        if (message := _explanation(error)) is None:
            raise
        _fail(f"fluxline: {message}", 1)
    sys.exit()


def _explanation(error: Exception) -> str | None:
    """None for a fault in Fluxline itself."""
    if isinstance(error, FluxlineError):
        return str(error)
    if isinstance(error, OSError):
        path = error.filename2 or error.filename
        return str(file_error(error, f"Cannot use {path}" if path else "Cannot go on"))
    if isinstance(error, MemoryError):
        return f"Out of memory. Ask for less at once, or use a larger machine. {error}".rstrip()
    if isinstance(error, UnicodeEncodeError):
        return f"The name {error.object!a} is not in UTF-8. Rename it, or link to it."
    return None


def _fail(message: str, status: int) -> NoReturn:
    from fluxline.cli.display import say

    say(message)
    sys.exit(status)
