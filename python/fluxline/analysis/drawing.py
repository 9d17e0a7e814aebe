"""The page that a pipeline's pictures are drawn on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from fluxline.outputs import saving

LINE = "#0072B2"
_STYLE = {
    "font.size": 12,
    "figure.titlesize": 18,
    "figure.titleweight": "bold",
    "axes.titlesize": 13,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "figure.constrained_layout.w_pad": 0.1,
    "figure.constrained_layout.h_pad": 0.08,
    # Names and units are the user's text.
    "text.parse_math": False,
}
_ONE_AT_A_TIME = threading.Lock()
"""Matplotlib's settings are shared by all threads."""


@contextmanager
def drawing(path: Path) -> Iterator[Figure]:
    """A slide's worth."""
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(14.4, 8.1), layout="constrained")
        yield figure
        with saving(path) as partial:
            figure.savefig(partial, dpi=120)
