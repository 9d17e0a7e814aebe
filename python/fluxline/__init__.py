"""Stream arrays from a running program, land them as plain HDF5, and analyse them live."""

from importlib import import_module
from typing import TYPE_CHECKING

from fluxline import errors
from fluxline.errors import FluxlineError

__all__ = [
    "Dataset",
    "File",
    "FluxlineError",
    "Group",
    "Run",
    "Step",
    "Writer",
    "__version__",
    "errors",
    "follow",
    "open",
    "spectral",
]

# Each is imported on first use: a simulation needs no reader, and most commands no NumPy.
_HOMES = {
    "__version__": "_core",
    "Writer": "writer",
    **dict.fromkeys(["Run", "Step", "follow", "open"], "reader"),
    **dict.fromkeys(["Dataset", "File", "Group"], "trees.objects"),
}

if TYPE_CHECKING:
    from fluxline import spectral
    from fluxline._core import __version__
    from fluxline.reader import Run, Step, follow, open
    from fluxline.trees.objects import Dataset, File, Group
    from fluxline.writer import Writer
else:

    def __getattr__(name: str) -> object:
        if name == "spectral":
            return import_module("fluxline.spectral")
        if name not in _HOMES:
            raise AttributeError(f"module 'fluxline' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"fluxline.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
