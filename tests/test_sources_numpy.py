"""Reading signals from .npy and .npz files."""

import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from source_files import DATA, TIME, read_all, refusal, write_npy, write_npz

pytest_plugins = ["source_files"]


@pytest.mark.parametrize("dtype", [">i2", "<u8", ">f8", "f2", "c8", "?"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("time_first", [False, True])
def test_npy_keeps_its_type(path, dtype, order, time_first):
    data = abs(DATA * 9).astype(dtype)
    write_npy(path, np.asarray(data.T if time_first else data, order=order))
    recording, times, signals = read_all(path, rate=1000, start=2)
    assert recording.signals[0].dtype == np.dtype(dtype)
    assert_array_equal(signals["signal"], data)
    assert_array_equal(times, TIME)


def test_npy_needs_a_rate(path):
    write_npy(path, DATA)
    message = refusal(path)
    assert "--rate HZ" in message
    assert "(3, 2000) float32" in message


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def test_pickles_are_never_loaded(path):
    write_npy(path, np.array([Trap()]))
    assert "pickled" in refusal(path, rate=1)
    write_npz(path, {"t": TIME, "v": DATA, "meta": np.array([Trap()])})
    assert "pickled" in read_all(path)[0].left_out[0]
    assert "pickled" in refusal(path, signals=["meta"])


def test_datetimes_keep_their_rate(path):
    time = np.datetime64("2024-05-01", "ns") + np.arange(2000) * np.timedelta64(50, "ns")
    write_npz(path, {"time": time, "v": DATA})
    recording, times, _ = read_all(path)
    assert (recording.rate, recording.attrs["time_origin"]) == (20e6, "1970-01-01")
    assert times[0] == pytest.approx(1714521600, abs=1e-6)
    assert_allclose(read_all(path, start=0)[1], np.arange(2000) * 50e-9, rtol=1e-15)


def test_zip_of_something_else(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("shot.txt", "text")
    assert "not a .npz" in refusal(path)
