"""What holds for every format that `send` reads, and for real shots."""

import os
import zlib

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from fluxline.errors import NotFoundError, StorageError
from shots import real_shot
from source_files import (
    DATA,
    TIME,
    WRITERS,
    read_all,
    refusal,
    write_hdf5,
    write_matlab73,
    write_npy,
)

pytest_plugins = ["source_files"]


@pytest.mark.parametrize(
    ("name", "rate", "signal", "load"),
    [
        ("SXR_30951.mat", 500_000, "sxr", lambda v: (v["t"][:, 0], v["sxr"].T)),
        ("AUG_23418_mirnov.sav", 2_000_000, "data", lambda v: (v["timeax"], v["data"])),
        (
            "AUG_25091_all_ECE.sav",
            31_250,
            "data",
            lambda v: (v["ece_data"]["time"][0], v["ece_data"]["data"][0]),
        ),
    ],
)
def test_real_shots_need_no_option(name, rate, signal, load):
    path = real_shot(name)
    time, data = load((scipy.io.loadmat if name.endswith("mat") else scipy.io.readsav)(path))
    recording, times, signals = read_all(path)
    assert recording.rate == rate
    assert list(signals) == [signal]
    assert_array_equal(signals[signal], data)
    assert_array_equal(times, time)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("time_first", [False, True])
def test_every_format_in_either_layout(path, write, time_first):
    angles = np.array([0.1, 0.5, 0.2])
    write(path, {"t": TIME, "v": DATA.T if time_first else DATA, "angles": angles})
    recording, times, signals = read_all(path)
    assert recording.rate == 1000
    assert_array_equal(times, TIME)
    assert list(signals) == ["v"]
    assert_array_equal(signals["v"], DATA, strict=True)
    assert_array_equal(recording.attrs["angles"], angles)
    assert recording.left_out == []


@pytest.mark.parametrize("write", WRITERS)
def test_square_array_asks_for_the_axis(path, write):
    square = DATA.ravel()[:2500].reshape(50, 50)
    write(path, {"t": TIME[:50], "v": square})
    assert "--time-axis 0 or --time-axis 1" in refusal(path)
    assert_array_equal(read_all(path, time_axis=0)[2]["v"], square.T)
    assert_array_equal(read_all(path, time_axis=-1)[2]["v"], square)
    assert "from 0 to 1" in refusal(path, time_axis=2)


@pytest.mark.parametrize("write", [write_npy, lambda path, rows: write_hdf5(path, {"log": rows})])
def test_fields_of_a_table(path, write):
    rows = np.zeros(2000, [("time", "f8"), ("current", "f4"), ("field", "f4", 3)])
    rows["time"], rows["current"], rows["field"] = TIME, DATA[1], DATA.T
    write(path, rows)
    _, times, signals = read_all(path)
    assert_array_equal(times, TIME)
    assert_array_equal(signals["current"], DATA[1])
    assert_array_equal(signals["field"], DATA)


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "is empty"), (b"\x7fELF\0", "no format"), (zlib.compress(b"", wbits=31), "gunzip")],
)
def test_foreign_content(tmp_path, content, words):
    (tmp_path / "shot.h5").write_bytes(content)
    assert words in refusal(tmp_path / "shot.h5")


def test_paths_that_are_not_files(path):
    assert "is a folder" in refusal(path.parent)
    assert "no file" in refusal(path, NotFoundError)
    os.mkfifo(path)
    assert "pipe" in refusal(path)
    assert "Not a directory" in refusal(path / "inner", StorageError)


@pytest.mark.parametrize("write", WRITERS[:4])
def test_no_samples(path, write):
    write(path, {"t": np.zeros(0), "v": np.zeros((3, 0))} if write is not write_matlab73 else {})
    assert "no signal" in refusal(path, rate=1)


@pytest.mark.parametrize("write", [*WRITERS, lambda path, arrays: write_npy(path, arrays["v"])])
def test_truncated_files(path, write):
    write(path, {"t": TIME, "v": DATA})
    whole = path.read_bytes()
    for size in (1, 7, 100, 130, 600, len(whole) // 2, len(whole) - 9):
        path.write_bytes(whole[:size])
        message = refusal(path, rate=1)
        assert "truncated" in message or size < 128
