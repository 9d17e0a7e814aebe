"""What the tests of `send` and `analyze` share: real shots, stock readers and refusals."""

import shutil
import subprocess
from pathlib import Path

import h5py
import pytest
import xarray

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "signals"


def real_shot(name):
    if not (REAL_DATA / name).exists():
        pytest.skip(f"../shared/data/signals/{name} is absent")
    return REAL_DATA / name


def read_with_stock_tools(launch_folder):
    """The launch as xarray joins it, once h5py and h5dump have each read every segment."""
    segments = sorted(Path(launch_folder).glob("*.h5"))
    assert segments
    for segment in segments:
        with h5py.File(segment, "r") as file:
            names = []
            file.visit(names.append)
            for name in names:
                if isinstance(file[name], h5py.Dataset):
                    file[name][()]
        if shutil.which("h5dump"):
            subprocess.run(["h5dump", segment], check=True, stdout=subprocess.DEVNULL)
    with xarray.open_mfdataset(segments, engine="h5netcdf") as dataset:
        return dataset.load()


def refusal(cli, *args):
    """The message of a command that must fail cleanly."""
    done = cli(*args, check=False)
    assert done.returncode != 0
    return done.stderr
