"""NumPy's .npz archives, read into memory."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from fluxline.errors import InvalidError
from fluxline.sources.contents import Contents
from fluxline.sources.npy import PICKLE_REFUSAL, array_variables


def load(path: Path, resources: ExitStack) -> Contents:
    contents = Contents(path)
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        for name in archive:
            try:
                member = archive[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                contents.unreadable[(name,)] = PICKLE_REFUSAL
                continue
            if not isinstance(member, np.ndarray):
                raise InvalidError(
                    f"{path} is a zip archive but not a .npz file. "
                    "Unpack it or, if it is a spreadsheet, save the sheet as CSV."
                )
            contents.variables += array_variables((name,), member)
    return contents
