"""MATLAB files of versions 5 to 7, read into memory."""

import warnings
from contextlib import ExitStack
from pathlib import Path

from numpy.exceptions import ComplexWarning
from scipy.io import loadmat

from fluxline.sources.contents import Contents
from fluxline.sources.structures import MATLAB, flatten


def load(path: Path, resources: ExitStack) -> Contents:
    # MATLAB saves doubles that are whole numbers as small integers. `mat_dtype` restores
    # their type, but drops imaginary parts, so a file with any is read without it.
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="error", category=ComplexWarning):
                loaded = loadmat(file, mat_dtype=True)
        except ComplexWarning:
            loaded = loadmat(file)
    variables = {name: value for name, value in loaded.items() if not name.startswith("__")}
    return Contents(path, list(flatten(variables, MATLAB)))
