"""Stream arrays from a running program, land them as plain HDF5, and analyse them live."""

from fluxline import errors, spectral
from fluxline._core import __version__
from fluxline.errors import FluxlineError
from fluxline.reader import Run, Step, follow, open
from fluxline.trees.objects import Dataset, File, Group
from fluxline.writer import Writer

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
