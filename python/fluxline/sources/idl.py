"""IDL save files, read into memory."""

import warnings
from contextlib import ExitStack
from pathlib import Path

from scipy.io import readsav

from fluxline.sources.contents import Contents
from fluxline.sources.structures import IDL, flatten


def load(path: Path, resources: ExitStack) -> Contents:
    # SciPy warns of the records that it skips, such as system variables. None is a signal.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        variables = readsav(path, python_dict=True)
    return Contents(path, list(flatten(variables, IDL)), ignores_case=True)
