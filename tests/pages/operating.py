"""docs/operating.md: a hub with two more invites takes a shot, moves house, and is cleared."""

import shutil

import h5py
import numpy as np
import pytest

import fluxline
from fluxline.errors import DeniedError, NotFoundError
from processes import wait_for


def follow(page):
    with h5py.File("shot.h5", "w") as file:
        file["time"], file["ip"] = np.arange(100) / 1e3, np.arange(100.0) ** 2
    printed = page.run()
    assert "digitiser" in printed and "all sound" in printed
    shot = f"{page.url}/shots/1"
    with pytest.raises(DeniedError):
        fluxline.open(shot, invite="digitiser.toml")

    shutil.copytree("data/runs", "data/moved")
    page.sh("fluxline serve /data/moved")
    assert fluxline.open(shot, invite="ada.toml")["ip"].sel().max() == 99**2

    def is_gone():
        try:
            return not fluxline.open(shot).steps.size
        except NotFoundError:
            return True

    shutil.rmtree("data/moved/shots/1")
    wait_for(is_gone)
