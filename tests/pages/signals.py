"""docs/signals.md: a shot is sent, and the page and csv.md name every option of `send`."""

import re

import h5py
import numpy as np

import fluxline


def follow(page):
    with h5py.File("shot.h5", "w") as file:
        file["time"], file["ip"] = np.arange(100) / 1e3, np.arange(100.0) ** 2
    page.run()
    assert fluxline.open(f"{page.url}/shot")["ip"].sel(time=0.099) == 99**2

    text = page.path.read_text() + page.path.with_name("csv.md").read_text()
    named, offered = (
        set(re.findall(r"--\w[\w-]*", t)) for t in (text, page.sh("fluxline send -h"))
    )
    assert named == offered - {"--help"}
