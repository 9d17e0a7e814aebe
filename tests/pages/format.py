"""docs/format.md: stock readers on a segment."""

import numpy as np

import fluxline
from native import tool


def follow(page):
    page.not_run("launch.roster", "a diagram")
    page.not_run("/_fluxline/", "a diagram")
    with fluxline.Writer("RUN", launch="LAUNCH") as out:
        for n in range(120):
            out.put("phi", np.full((4, 4), n), dims=("r", "theta"))
            out.end_step()
    tool("h5dump")
    h5dump, *expressions = page.take("h5dump").splitlines()
    assert "(0,3,0): 0, 0, 0, 0" in page.sh(h5dump)
    plane, joined = expressions
    page.python(f"import h5py, xarray\nassert {plane}.max() == {joined}.phi.max() == 119")
