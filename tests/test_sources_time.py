"""Finding a file's time base and rate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fluxline.errors import InvalidError
from source_files import DATA, TIME, read_all, refusal, write_hdf5

pytest_plugins = ["source_files"]


def rate_of(path, time, units="s"):
    write_hdf5(path, {"time": time, "x": np.zeros(len(time), "i1")}, {"time": {"units": units}})
    return read_all(path)[0].rate


@pytest.mark.parametrize(
    ("name", "attrs", "per_second"),
    [
        ("time", {"units": "ms"}, 1e3),
        ("time", {"Unit": np.bytes_(b"usec ")}, 1e6),
        ("time", {"units": "µs"}, 1e6),
        ("time", {"units": "s", "scale_factor": 0.001}, 1e3),
        ("time_ms", {}, 1e3),
        ("Time (ns)", {}, 1e9),
        ("clock", {"units": "[ms]"}, 1e3),
    ],
)
def test_time_is_converted(path, name, attrs, per_second):
    write_hdf5(path, {name: np.round(TIME * per_second).astype("i8"), "v": DATA}, {name: attrs})
    recording, times, _ = read_all(path)
    assert recording.rate == 1000
    assert_allclose(times, TIME, rtol=1e-15)


@pytest.mark.parametrize(("attrs", "words"), [({"units": "ticks"}, "'ticks'"), ({}, "no unit")])
def test_doubtful_time_unit_is_not_guessed(path, attrs, words):
    write_hdf5(path, {"time": np.arange(2000), "v": DATA}, {"time": attrs})
    assert words in refusal(path)
    assert read_all(path, time_units="us")[0].rate == 1e6
    assert read_all(path, rate=5)[0].rate == 5


def test_rate_and_start_override_the_file(path):
    write_hdf5(path, {"t": TIME, "v": DATA})
    assert_array_equal(read_all(path, rate=10)[1], 2 + np.arange(2000) / 10)
    assert_allclose(read_all(path, start=-1)[1], TIME - 3, atol=1e-15)


@pytest.mark.parametrize(
    "attrs",
    [
        {"sample_rate_hz": 2500},
        {"SampleRate": [2.5], "SampleRateUnits": "kHz"},
        {"fs": "2.5 kHz"},
        {"Sampling Frequency (MHz)": 0.0025},
        {"dt": 400, "dt_units": "us"},
    ],
)
@pytest.mark.parametrize("owner", ["/", "adc", "adc/v"])
def test_stated_rate(path, attrs, owner):
    write_hdf5(path, {"adc/v": DATA, "adc/gain": [1, 2, 3]}, {owner: attrs | {"t0_ms": -100}})
    recording, times, _ = read_all(path)
    assert (recording.rate, times[0]) == (2500, -0.1)


@pytest.mark.parametrize("attrs", [{"SampleRate": 500}, {"fs_hz": 500, "dt_s": 1}])
def test_doubtful_rate_is_shown_but_not_used(path, attrs):
    write_hdf5(path, {"v": DATA}, {"/": attrs})
    message = refusal(path)
    assert "= 500" in message
    assert "--rate HZ" in message


@pytest.mark.parametrize("rate", [31_250, 44_100, 500_000, 2e6, 1e6 / 3, 1_048_000])
@pytest.mark.parametrize("first", [-0.1, 2.43648, 20])
@pytest.mark.parametrize("widen", [False, True])
def test_float32_time_gives_the_exact_rate(path, rate, first, widen):
    true = first + np.arange(20_000) / rate
    stored = true.astype("f4")
    write_hdf5(path, {"t": stored.astype("f8") if widen else stored, "v": np.zeros(20_000, "i1")})
    recording, times, _ = read_all(path)
    assert recording.rate == rate
    assert (np.diff(times) > 0).all()
    assert_allclose(times, true, rtol=0, atol=np.spacing(abs(stored).max()))


def test_rounded_times_are_uniform(path):
    index = np.arange(100_000)
    assert rate_of(path, np.float32(-0.3) + index.astype("f4") * np.float32(2e-6)) == 500_000
    assert rate_of(path, np.round(index / 3000, 6)) == 3000
    assert rate_of(path, index * 1000 // 3, "us") == 3000
    assert rate_of(path, index // 10, "ms") == 10_000


def test_odd_rate_is_not_rounded(path):
    assert rate_of(path, np.arange(50) / 1000.0123456) == pytest.approx(1000.0123456, rel=1e-12)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "u2"])
@pytest.mark.parametrize("lost", [1, 1000, 1998])
def test_lost_sample_is_not_uniform(path, dtype, lost):
    time = np.delete(np.arange(2000), lost).astype(dtype)
    assert rate_of(path, time) is None
    assert_array_equal(read_all(path)[1], time)


@pytest.mark.parametrize("dtype", ["f8", "u4"])
def test_fall_between_two_pieces_of_a_long_axis(path, dtype):
    time = np.arange(70_000).astype(dtype)
    time[65_536] = 0
    with pytest.raises(InvalidError, match="backwards at sample 65536"):
        rate_of(path, time)


@pytest.mark.parametrize(
    ("time", "words"),
    [
        (np.where(np.arange(2000) == 7, np.nan, TIME), "is nan at sample 7"),
        (np.full(2000, np.nan), "is nan at sample 0"),
        (TIME[::-1], "goes backwards at sample 1"),
        (np.zeros(2000), "never advances"),
        ((1e5 + np.arange(2000) / 1e5).astype("f4"), "too coarse"),
    ],
)
def test_broken_time_can_be_replaced(path, time, words):
    write_hdf5(path, {"t": time, "v": DATA})
    message = refusal(path)
    assert words in message
    assert "--rate HZ" in message
    _, times, signals = read_all(path, rate=1000)
    assert np.isfinite(times).all()
    assert list(signals) == ["v"]
