"""docs/viewing.md: a small run is watched, drawn and exported."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import scenery


def follow(page):
    pytest.importorskip("skimage")
    pytest.importorskip("av")
    scenery.write_zoo("run42", steps=2)
    page.not_run("demo --watch", "test_watch.py runs it, and opens its page")
    page.run()
    with Image.open("surface.gif") as movie:
        assert (movie.n_frames, movie.size) == (2, (1280, 720))
        assert (np.ptp(np.asarray(movie.convert("RGB")), axis=2) > 60).sum() > 5000
    assert len(list(Path("planes").iterdir())) == 2
    assert Path("planes.mp4").exists() and Path("run42.xdmf").exists()
