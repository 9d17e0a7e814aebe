"""How long work tells its caller what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager

Say = Callable[[str], None]
"""Takes a line for the user."""

Advance = Callable[[float, float | None], None]
"""Takes how much is done, and the total if that is known."""

Progress = Callable[[str], AbstractContextManager[Advance]]
"""Takes what is being done, and shows how it advances."""


def silent(*_: object) -> None:
    """Stands in for either where the caller does not listen."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
