"""Finds diagnostics: the built-in ones, and those that installed packages declare."""

import functools
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from fluxline.diagnostics.base import Diagnostic
from fluxline.errors import InvalidError, NotFoundError

if TYPE_CHECKING:
    from fluxline.sources.contents import Contents

DIAGNOSTIC = "fluxline_diagnostic"
"""The attribute of a run that names its diagnostic."""

_GROUP = "fluxline.diagnostics"
_BUILT_IN = [EntryPoint("kstar-ecei", "fluxline.diagnostics.kstar:Ecei", _GROUP)]


def recognising(contents: "Contents") -> Diagnostic | None:
    return next((each for each in _installed() if each.recognises(contents)), None)


def named(name: str | None) -> Diagnostic:
    if name is None:
        return Diagnostic()
    for diagnostic in _installed():
        if diagnostic.name == name:
            return diagnostic
    raise NotFoundError(
        f"The run is from the diagnostic {name!r}, which is not installed here. "
        "Install the package that provides it, on the workers too."
    )


@functools.cache
def _installed() -> list[Diagnostic]:
    """A site's own come first, so that they can take over a built-in one's files."""
    return [_load(entry) for entry in (*entry_points(group=_GROUP), *_BUILT_IN)]


def _load(entry: EntryPoint) -> Diagnostic:
    try:
        diagnostic: Diagnostic = entry.load()()
    except Exception as error:  # Another package's import can raise anything.
        raise InvalidError(
            f"Cannot load the diagnostic {entry.name} from {entry.value}: {error!r}. "
            "Repair or uninstall its package."
        ) from error
    return diagnostic
