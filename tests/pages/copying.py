"""docs/copying.md: a file, a run and a shot are fetched, and the file goes to a tree and back."""

import h5py
import numpy as np

import fluxline
from mds_shots import IP
from pages.mdsplus import publish
from trees import CUBE, write


def follow(page):
    site = publish(page, '[mds.lab]\naddress = "mdsplus.example.org:8000"\ntrees = ["magnetics"]')
    write(page.folder / "data/runs/field.h5", phi=CUBE)
    with fluxline.Writer("data/runs/sim/run42") as out:
        for plane in CUBE:
            out.put("phi", plane)
            out.end_step()
    page.replace("mdsplus.example.org:8000", site.address)
    page.run()
    assert np.array_equal(fluxline.open("run42")["phi"], CUBE)
    assert np.array_equal(np.load("last.npy"), CUBE[-1, :, ::2])
    for path, name, values in (
        ("shot.h5", "MAG/IP", IP),
        ("ip.h5", "IP", IP[500:1501]),
        ("back.h5", "phi", CUBE),
    ):
        with h5py.File(path) as file:
            assert np.array_equal(file[name], values)
