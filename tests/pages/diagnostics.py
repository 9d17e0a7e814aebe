"""docs/diagnostics.md: a site's own diagnostic is installed, and reads and calibrates its file."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pytest

import fluxline
from fluxline.analysis import analyze


def follow(page):
    ((group, entries),) = tomllib.loads(page.take("[project."))["project"]["entry-points"].items()
    Path("coils.py").write_text(page.take("class Coils"))
    (about := Path("coils-1.dist-info")).mkdir()
    (about / "METADATA").write_text("Name: coils\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[{group}]\ncoils = {entries['coils']}\n")
    page.setenv("PYTHONPATH", str(page.folder), prepend=os.pathsep)
    np.savez("shot.npz", coil_counts=np.full((2, 10), 5))
    Path("mean.toml").write_text("analyses = 'statistics'")
    page.sh("fluxline send shot.npz source\nfluxline analyze mean.toml source results\n")
    assert fluxline.open("results")["mean"][0].tolist() == [8, -12]
    with pytest.raises(KeyError, match="'coils', which is not installed"):
        analyze("source", "other", analyses="statistics")
