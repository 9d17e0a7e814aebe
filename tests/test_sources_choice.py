"""Choosing the signals among a file's arrays."""

import shlex

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fluxline.errors import InvalidError, NotFoundError
from source_files import DATA, TIME, read_all, refusal, write_hdf5

pytest_plugins = ["source_files"]


@pytest.mark.parametrize("signals", [[], ["/ECEI/*/Voltage"], ["ECEI/ch*/Voltage"]])
def test_one_dataset_a_channel(path, signals):
    numbers = [1, 2, 10]
    datasets = {f"ECEI/ch{n}/Voltage": row for n, row in zip(numbers, DATA, strict=True)}
    attrs = {name: {"units": "V", "maker": "UCD"} for name in datasets}
    attrs |= {f"ECEI/ch{n}": {"gain": n} for n in numbers}
    write_hdf5(path, datasets | {f"ECEI/ch{n}/time": TIME for n in numbers}, attrs)
    recording, _, found = read_all(path, signals=signals)
    (signal,) = recording.signals
    assert_array_equal(found["Voltage"], DATA)
    assert signal.channel_names == ["ch1", "ch2", "ch10"]
    assert (signal.units, signal.attrs["maker"]) == ("V", "UCD")
    assert_array_equal(signal.attrs["gain"], numbers)


def test_dead_channels_are_not_copies(path):
    zeros = np.zeros(2000)
    write_hdf5(path, {"t": TIME, "ch1": zeros, "ch2": zeros, "in/v": zeros, "out/v": zeros})
    shapes = {name: values.shape for name, values in read_all(path)[2].items()}
    assert shapes == {"ch": (2, 2000), "in.v": (2000,), "out.v": (2000,)}


def test_unlike_arrays_are_not_stacked(path):
    write_hdf5(path, {"t": TIME, "ch1": DATA[0], "ch2": DATA[1].astype("i2"), "ch3": DATA[2, :9]})
    assert "cannot stack /ch1" in refusal(path, signals=["ch*"])
    assert list(read_all(path)[2]) == ["ch1", "ch2"]


def test_all_signals_of_one_time_base_are_sent(path):
    rising = np.linspace(1, 2, 2000)
    write_hdf5(path, {"time": TIME, "ip": DATA[0], "T": rising, "t_e": rising, "v": DATA})
    assert set(read_all(path)[2]) == {"ip", "T", "t_e", "v"}
    assert list(read_all(path, signals=["v", "/ip"])[2]) == ["v", "ip"]


@pytest.mark.parametrize(
    "names",
    [("a/t", "a/x", "b/t", "b/y"), ("x_time", "x", "time_y", "y"), ("t", "x", "b/t", "b/y")],
)
@pytest.mark.parametrize("samples", [2000, 500])
def test_several_time_bases_offer_options_that_work(path, names, samples):
    values = (TIME, DATA, TIME[:samples] / 2, DATA[0, :samples])
    write_hdf5(path, dict(zip(names, values, strict=True)))
    offers = [shlex.split(line) for line in refusal(path).splitlines() if "--signal" in line]
    found = set()
    for _, signal, _, time in offers:
        for options in ({"signals": [signal], "time": time}, {"signals": [signal]}, {"time": time}):
            recording, _, signals = read_all(path, **options)
            found.add((*signals, recording.rate))
    assert found == {("x", 1000), ("y", 2000)}
    assert "2 time bases" in refusal(path, signals=[names[1], names[3]])


def test_numbered_channels_on_two_time_bases(path):
    slow = {"t_slow": TIME[:500], "ch3": DATA[0, :500], "ch4": DATA[1, :500]}
    write_hdf5(path, {"t_fast": TIME, "ch1": DATA[0], "ch2": DATA[1], **slow})
    assert "--time /t_fast\n  --time /t_slow" in refusal(path)
    assert_array_equal(read_all(path, time="/t_slow")[2]["ch"], DATA[:2, :500])


def test_two_time_axes_for_one_signal(path):
    write_hdf5(path, {"t": TIME, "time": TIME * 2, "v": DATA})
    assert "--time /t\n  --time /time" in refusal(path)
    assert list(read_all(path, time="t")[2]) == ["v"]


def test_bulk_of_the_file_is_not_passed_over(path):
    write_hdf5(path, {"time": TIME[:100], "slow": DATA[0, :100], "raw": DATA})
    assert "--signal /raw --rate HZ" in refusal(path)
    assert list(read_all(path, signals=["raw"], rate=5)[2]) == ["raw"]


def test_short_record_of_many_channels(path):
    write_hdf5(path, {"time": TIME[:3], "v": DATA[:, :99], "radius": DATA[0, :99]})
    assert_array_equal(read_all(path)[2]["v"], DATA[:, :99].T)


def test_unrecognised_time_axis_is_suggested(path):
    write_hdf5(path, {"zeit": TIME, "v": DATA})
    assert "--rate HZ or --time /zeit" in refusal(path)
    assert list(read_all(path, time="zeit")[2]) == ["v"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"signals": ["w"]}, NotFoundError, "/v  (3, 2000) float32"),
        ({"time": "w"}, NotFoundError, "--time w names no array"),
        ({"time": "v"}, InvalidError, "vector of real numbers"),
        ({"signals": ["note"]}, InvalidError, "array of numbers"),
        ({"signals": ["v"], "time": "short"}, InvalidError, "does not fit"),
        ({"time": "short"}, InvalidError, "No signal has the length"),
        ({"time_axis": 0}, InvalidError, "--time-axis"),
        ({"rate": 0}, InvalidError, "--rate must"),
        ({"rate": np.nan}, InvalidError, "--rate must"),
        ({"start": np.inf}, InvalidError, "--start must"),
        ({"time_units": "kHz"}, InvalidError, "--time-units must"),
    ],
)
def test_wrong_options(path, options, error, words):
    write_hdf5(path, {"t": TIME, "v": DATA, "note": "text", "short": TIME[:9]})
    message = refusal(path, error, **options)
    assert words in message
