"""What the tests of `send` and `analyze` share: real shots, stock readers and refusals."""

import shutil
import subprocess
from pathlib import Path

import h5py
import pytest
import xarray
from numpy.testing import assert_array_equal

import fluxline
from fluxline.analysis import analyze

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


def write_signal(target, data, chunk, rate=1000.0, start=0.0, **description):
    """A run of `data`, shaped (channels, samples), in steps of `chunk` samples."""
    with fluxline.Writer(target, spool=False) as out:
        for first in range(0, data.shape[1], chunk):
            piece, attrs = data[:, first : first + chunk], {"sample_rate": rate}
            out.put("v", piece, dims=("channel", "time"), attrs=attrs, **description)
            out.end_step(time=start + first / rate)


def analysed(source, name="results", **settings):
    """The run that a pipeline makes beside its source, which is a folder."""
    analyze(source, source.with_name(name), **settings)
    return fluxline.open(source.with_name(name))


def assert_same_results(found, expected):
    assert (found.state, list(found)) == ("closed", list(expected))
    assert_array_equal(found.steps, expected.steps)
    for name in expected:
        assert_array_equal(found[name][...], expected[name][...], err_msg=name)
