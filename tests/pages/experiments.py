"""docs/experiments.md: the analysis finds the mode's phase, and the comparison a known offset."""

from pathlib import Path

import numpy as np
import pytest
import xarray

import fluxline


def follow(page):
    page.serve()
    time, r = np.linspace(0, 1, 11), np.linspace(0, 1, 9)
    te = ("time", "r"), 3 * time[:, None] - r
    profiles = xarray.Dataset({"te": te}, {"time": time, "r": r})
    profiles.to_netcdf("data/runs/profiles.h5", engine="h5netcdf")
    with fluxline.Writer("data/runs/sim/run42") as out:
        out.put("r", mesh := np.array([0.2, 0.3, 0.7]), dims="r", static=True)
        for moment in 0.15, 0.55:
            out.put("te", 3 * moment - mesh + 0.25, dims="r")
            out.end_step(time=moment)

    page.replace("--speed 0.1", "--speed 1")
    assert float(page.run().split()[-1]) == pytest.approx(0.25)
    page.python("assert coil.shape == (5001,)")
    phase = fluxline.open("data/runs/results/1")["band_phase"][-1, 0, 0]
    assert phase == pytest.approx(np.pi / 8, abs=0.05)
    assert Path("shot.png").read_bytes().startswith(b"\x89PNG")
