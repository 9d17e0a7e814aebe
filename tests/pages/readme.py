"""README.md: the first program, and a shot through a hub that the page starts."""

import h5py
import numpy as np

import fluxline


def follow(page):
    page.not_run("make demo", "builds and installs the project, as .ci/run does")
    page.not_run("make test", "runs these tests")
    page.not_run("pip install", "needs a registry")
    with h5py.File("shot.h5", "w") as file:
        file["time"] = np.arange(2000) / 1e5
        file["voltage"] = np.random.default_rng(0).normal(size=(3, 2000))
    assert "http://127.0.0.1:" in page.run()
    assert len(fluxline.open("run42").steps) == 100
    assert fluxline.open("spectra")["coherence"].shape == (1, 3, 257)
