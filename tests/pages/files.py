"""docs/files.md: one netCDF file and a run beside it, through Python, xarray and curl."""

import filecmp
import shutil

import numpy as np

import fluxline

R = np.linspace(0, 1, 32)


def follow(page):
    page.serve()
    with fluxline.Writer(folder := page.folder / "data/runs/gtc/run42") as out:
        out.put("r", R, dims=("r",), static=True)
        for time in 0.5, 1.0:
            out.put("phi", np.sin(time) * R + 1, dims=("r",))
            out.end_step(time=time)
    page.run(until="fluxline.open(")
    shutil.copy("field.nc", folder.parent)
    assert "(100, 32) ('time', 'r') V" in page.run()
    page.python("assert gap.shape == (2, 32) and np.allclose(gap, 1) and len(later) == 50")
    assert np.allclose(np.load("phi.npy"), np.sin(4.95) * R) and filecmp.cmp("copy.nc", "field.nc")
