"""The readers behind `fluxline send`, on files that the tests write and on real shots."""

import os
import shlex
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import psutil
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fluxline.sources
from fluxline.errors import FluxlineError, InvalidError, NotFoundError, StorageError
from fluxline.sources import open_recording, windows

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "signals"

TIME = 2 + np.arange(2000) / 1000
DATA = np.random.default_rng(0).standard_normal((3, 2000)).astype("f4")


@pytest.fixture
def path(tmp_path):
    """It has no extension: formats are told by content."""
    return tmp_path / "shot"


def write_hdf5(path, datasets, attrs=None):
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file[name] = value
        for name, values in (attrs or {}).items():
            file[name].attrs.update(values)


def write_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def write_npz(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def write_matlab5(path, variables, **options):
    with path.open("wb") as file:
        scipy.io.savemat(file, variables, **options)


def write_matlab73(path, variables):
    """A dict is a struct, a list a cell array and a tuple of dicts a struct array."""

    def references(group, name, values):
        refs = group.file.require_group("#refs#")
        cells = [
            [put(refs, f"{group.name}.{name}{i}".replace("/", ""), value).ref]
            for i, value in enumerate(values)
        ]
        return group.create_dataset(name, data=cells, dtype=h5py.ref_dtype)

    def put(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for key, member in value.items():
                put(node, key, member)
        elif isinstance(value, tuple):
            node, kind = group.create_group(name), "struct"
            for key in value[0]:
                references(node, key, [element[key] for element in value])
        elif isinstance(value, list):
            node, kind = references(group, name, value), "cell"
        elif isinstance(value, str):
            codes = np.frombuffer(value.encode("utf-16-le"), "<u2")
            node, kind = group.create_dataset(name, data=codes[:, None]), "char"
        else:
            matrix = np.ascontiguousarray(np.atleast_2d(value).T)
            part = matrix.real.dtype
            if matrix.dtype.kind == "c":
                matrix = matrix.view([("real", part), ("imag", part)])
            node = group.create_dataset(name, data=matrix, compression="gzip")
            kind = "single" if part == "f4" else "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_idl(path, variables, compress=False):
    """Arrays of floats or doubles, and dicts of them as structures."""

    def longs(*values):
        return struct.pack(f">{len(values)}l", *values)

    def text(name):
        return longs(len(name)) + name.upper().encode() + bytes(-len(name) % 4)

    def code(array):
        return {4: 4, 8: 5}[array.itemsize]

    def layout(array):
        dims = (*array.shape[::-1], *[1] * (8 - array.ndim))
        return longs(8, 0, array.nbytes, array.size, array.ndim, 0, 0, 8, *dims)

    def values(array):
        return array.astype(array.dtype.newbyteorder(">")).tobytes()

    out = b"SR\x00\x06" if compress else b"SR\x00\x04"
    for name, value in variables.items():
        if isinstance(value, dict):
            arrays = list(value.values())
            kind = longs(8, 36) + layout(np.zeros(1)) + longs(9, 0, 0, len(arrays), 0)
            kind += b"".join(longs(0, code(array), 4) for array in arrays)
            kind += b"".join([*map(text, value), *map(layout, arrays)])
        else:
            arrays, kind = [value], longs(code(value), 4) + layout(value)
        body = text(name) + kind + longs(7) + b"".join(map(values, arrays))
        body = zlib.compress(body) if compress else body
        out += longs(2, len(out) + 16 + len(body), 0, 0) + body
    path.write_bytes(out + longs(6, 0, 0, 0))


WRITERS = [write_hdf5, write_npz, write_matlab5, write_matlab73, write_idl]


def read_all(path, **options):
    """The recording, its times and its signals by name, read in uneven chunks."""
    with open_recording(path, **options) as recording:
        chunks = [(a, a + 700) for a in range(0, recording.samples, 700)]
        times = np.concatenate([recording.times(*chunk) for chunk in chunks])
        signals = {}
        for signal in recording.signals:
            pieces = [signal.read(*chunk) for chunk in chunks]
            assert all(piece.dtype == signal.dtype for piece in pieces)
            signals[signal.name] = np.concatenate(pieces, axis=-1)
            assert signals[signal.name].shape == (*signal.channel_shape, recording.samples)
    assert times.dtype == np.float64
    return recording, times, signals


def refusal(path, error=InvalidError, **options):
    with pytest.raises(error) as caught:
        read_all(path, **options)
    return str(caught.value)


def rate_of(path, time, units="s"):
    write_hdf5(path, {"time": time, "x": np.zeros(len(time), "i1")}, {"time": {"units": units}})
    return read_all(path)[0].rate


# Real shots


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
    path = REAL_DATA / name
    if not path.exists():
        pytest.skip(f"../shared/data/signals/{name} is absent")
    time, data = load((scipy.io.loadmat if name.endswith("mat") else scipy.io.readsav)(path))
    recording, times, signals = read_all(path)
    assert recording.rate == rate
    assert list(signals) == [signal]
    assert_array_equal(signals[signal], data)
    assert_array_equal(times, time)


# Formats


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


@pytest.mark.parametrize("write", [write_npy, lambda path, rows: write_hdf5(path, {"log": rows})])
def test_fields_of_a_table(path, write):
    rows = np.zeros(2000, [("time", "f8"), ("current", "f4"), ("field", "f4", 3)])
    rows["time"], rows["current"], rows["field"] = TIME, DATA[1], DATA.T
    write(path, rows)
    _, times, signals = read_all(path)
    assert_array_equal(times, TIME)
    assert_array_equal(signals["current"], DATA[1])
    assert_array_equal(signals["field"], DATA)


def test_datetimes_keep_their_rate(path):
    time = np.datetime64("2024-05-01", "ns") + np.arange(2000) * np.timedelta64(50, "ns")
    write_npz(path, {"time": time, "v": DATA})
    recording, times, _ = read_all(path)
    assert (recording.rate, recording.attrs["time_origin"]) == (20e6, "1970-01-01")
    assert times[0] == pytest.approx(1714521600, abs=1e-6)
    assert_allclose(read_all(path, start=0)[1], np.arange(2000) * 50e-9, rtol=1e-15)


@pytest.mark.parametrize("write", [write_matlab5, write_matlab73])
def test_matlab_structs_text_and_complex_numbers(path, write):
    names = ["A", "Bé", "C"] if write is write_matlab73 else np.array(["A", "Bé", "C"], object)
    data = DATA + 1j * DATA[::-1]
    probe = {"t": TIME[:, None] * 1e3, "t_units": "ms", "iq": data, "names": names}
    write(path, {"shot": {"number": 7.0, "Probe": probe}, "machine": "AUG"})
    recording, times, signals = read_all(path)
    assert_allclose(times, TIME, rtol=1e-15)
    assert_array_equal(signals["iq"], data, strict=True)
    assert recording.signals[0].channel_names == ["A", "Bé", "C"]
    assert (recording.attrs["machine"], recording.attrs["shot.number"]) == ("AUG", 7)
    assert list(read_all(path, signals=["shot.Probe.iq"])[2]) == ["iq"]


@pytest.mark.parametrize("write", [write_matlab5, write_matlab73])
def test_matlab_struct_array_of_channels(path, write):
    if write is write_matlab73:
        coils = tuple({"t": TIME, "b": row} for row in DATA)
    else:
        coils = np.array([(TIME, row) for row in DATA], [("t", object), ("b", object)])
    write(path, {"coil": coils})
    recording, _, signals = read_all(path)
    assert_array_equal(signals["b"], DATA)
    assert recording.signals[0].channel_names == ["coil(1)", "coil(2)", "coil(3)"]


@pytest.mark.parametrize("write", [write_matlab5, write_matlab73])
def test_matlab_movie_keeps_its_axis_order(path, write):
    movie = DATA.ravel().reshape(4, 5, 300)
    write(path, {"t": TIME[:300], "movie": movie})
    assert_array_equal(read_all(path)[2]["movie"], movie)


def test_matlab_doubles_saved_as_bytes_are_doubles(path):
    write_matlab5(path, {"t": np.arange(50, dtype="u1"), "v": DATA[0, :50]})
    content = bytearray(path.read_bytes())
    assert content[144] == 9  # The first variable's class: uint8, which becomes double.
    content[144] = 6
    path.write_bytes(content)
    assert read_all(path)[0].rate == 1


@pytest.mark.parametrize("compress", [False, True])
def test_idl_structure_and_its_copy(path, compress):
    ece = {"time": TIME, "data": DATA}
    write_idl(path, {"ece": ece, "backup": ece}, compress)
    for options in ({}, {"signals": ["BACKUP.DATA"], "time": "Backup.Time"}):
        signals = read_all(path, **options)[2]
        assert list(signals) == ["data"]
        assert_array_equal(signals["data"], DATA)


def test_netcdf_dimensions_settle_a_square_array(path):
    square = DATA[:, :3]
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"epoch": 3, "coil": 3, "side": 2}
        file.attrs.update(title="pulse", shot=7)
        epoch = file.create_variable("epoch", ("epoch",), data=[0, 2, 4])
        epoch.attrs.update(units="milliseconds since 2024-05-01", bounds="edges")
        file.create_variable("edges", ("epoch", "side"), data=np.ones((3, 2)))
        file.create_variable("coil", ("coil",), h5py.string_dtype())[:] = ["x", "y", "z"]
        file.create_variable("radius", ("coil",), data=[1.0, 2.0, 3.0])
        file.create_group("raw").create_variable("b", ("epoch", "coil"), data=square).attrs.update(
            units="T", long_name="field"
        )
    recording, times, signals = read_all(path)
    (signal,) = recording.signals
    assert_array_equal(signals["b"], square.T)
    assert_array_equal(times, [0, 0.002, 0.004])
    assert (signal.units, signal.attrs) == ("T", {"long_name": "field"})
    assert signal.channel_names == ["x", "y", "z"]
    assert recording.attrs == {"title": "pulse", "shot": 7, "time_origin": "2024-05-01"}


def test_hdf5_attributes(path):
    attrs = {"a": np.bytes_(b"x\xff"), "b": ["p", "q"], "c": [1.5, 2.5], "d": h5py.Empty("f")}
    datasets = {"ece/t": TIME, "ece/v": DATA, "none": h5py.Empty("f"), "type": np.dtype("f")}
    write_hdf5(path, datasets, {"/": attrs, "ece": {"mode": "X"}})
    found = read_all(path)[0].attrs
    assert_array_equal(found.pop("c"), [1.5, 2.5])
    assert found == {"a": "x\ufffd", "b": ["p", "q"], "ece.mode": "X"}


def test_hdf5_links(path):
    write_hdf5(path.with_name("other"), {"v": DATA})
    links = {
        "v": h5py.ExternalLink("other", "/v"),
        "view": h5py.SoftLink("/v"),
        "gone": h5py.ExternalLink("absent.h5", "/v"),
        "nowhere": h5py.SoftLink("/absent"),
        "group/loop": h5py.SoftLink("/"),
        "self": h5py.SoftLink("/self"),
    }
    write_hdf5(path, {"t": TIME, **links})
    recording, _, signals = read_all(path)
    assert list(signals) == ["v"]
    assert_array_equal(signals["v"], DATA)
    assert any("absent.h5" in line for line in recording.left_out)
    assert "absent.h5" in refusal(path, signals=["gone"])


@pytest.mark.parametrize("signals", [[], ["ch*/v"]])
def test_dangling_channel_is_not_dropped(path, signals):
    gone = h5py.ExternalLink("absent.h5", "/")
    write_hdf5(path, {"t": TIME, "ch1/v": DATA[0], "ch2": gone, "ch3/v": DATA[2]})
    assert "Cannot read /ch2" in refusal(path, signals=signals)


def test_virtual_dataset_without_its_source_is_not_zeros(path):
    source = path.with_name("source")
    write_hdf5(source, {"v": DATA})
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    layout[:] = h5py.VirtualSource("source", "v", DATA.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("v", layout)
    assert_array_equal(read_all(path, rate=1)[2]["v"], DATA)
    source.unlink()
    assert "virtual dataset over source" in refusal(path, rate=1)


def test_missing_filter_is_named(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", (99,), "f4", compression=32001, allow_unknown_filter=True)
    assert "filter 32001" in refusal(path, rate=1)


def test_hdf5_is_read_despite_a_lock(path):
    fcntl = pytest.importorskip("fcntl")
    other = path.with_name("other")
    write_hdf5(other, {"v": DATA})
    write_hdf5(path, {"t": TIME, "v": h5py.ExternalLink("other", "/v")})
    with path.open() as first, other.open() as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        fcntl.flock(second, fcntl.LOCK_EX)
        assert_array_equal(read_all(path)[2]["v"], DATA)


def test_hdf5_after_a_user_block(path):
    with h5py.File(path, "w", userblock_size=2048) as file:
        file["v"] = DATA
    assert_array_equal(read_all(path, rate=1)[2]["v"], DATA)


# Choosing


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


# Time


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


# Bad files


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "is empty"), (b"t,v\n0,1\n", "no format"), (zlib.compress(b"", wbits=31), "gunzip")],
)
def test_foreign_content(tmp_path, content, words):
    (tmp_path / "shot.h5").write_bytes(content)
    assert words in refusal(tmp_path / "shot.h5")


def test_netcdf3(path):
    with scipy.io.netcdf_file(path, "w") as file:
        file.createDimension("time", 3)
    assert "nccopy" in refusal(path)


def test_zip_of_something_else(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("shot.txt", "text")
    assert "not a .npz" in refusal(path)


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


def test_damage_met_while_reading(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", data=DATA, chunks=(3, 500), compression="gzip")
        offset = dataset.id.get_chunk_info(2).byte_offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(50))
    assert "damaged" in refusal(path, FluxlineError, rate=1)


# Reading


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    path = tmp_path_factory.mktemp("layouts") / "shot"
    with h5py.File(path, "w") as file:
        file["plain"] = DATA
        file.create_dataset("packed", data=DATA.T, chunks=(130, 2), compression="gzip")
        file.create_dataset("narrow", data=DATA.T, chunks=(130, 2))
        for index, row in enumerate(DATA):
            file.create_dataset(f"ch{index}", data=row, chunks=(900,), compression="gzip")
    return path


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(-50, 2100), st.integers(-5, 700)), max_size=12))
def test_any_order_of_reads_agrees_with_numpy(layouts, reads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "_WINDOW_BYTES", 3000)
        patch.setattr(windows, "_MAX_WINDOW_BYTES", 6000)
        with open_recording(layouts, ["plain", "packed", "narrow", "ch*"], rate=1) as recording:
            for signal in recording.signals:
                pieces = [signal.read(start, start + count) for start, count in reads]
                for piece, (start, count) in zip(pieces, reads, strict=True):
                    assert_array_equal(piece, DATA[:, start : start + count], strict=True)


def test_compressed_chunks_are_decoded_once(layouts, monkeypatch):
    monkeypatch.setattr(windows, "_WINDOW_BYTES", 1000)
    ranges = []
    read = h5py.Dataset.__getitem__

    def spy(dataset, box):
        ranges.append((box[0].start, box[0].stop))
        return read(dataset, box)

    with open_recording(layouts, ["ch0"], rate=1) as recording:
        monkeypatch.setattr(h5py.Dataset, "__getitem__", spy)
        for start in range(0, 2000, 70):
            recording.signals[0].read(start, start + 70)
    assert ranges == [(0, 900), (900, 1800), (1800, 2000)]


def test_narrow_chunks_are_not_read_row_by_row(layouts):
    process = psutil.Process()
    if not hasattr(process, "io_counters"):
        pytest.skip("this system does not count reads")
    with open_recording(layouts, ["narrow"], rate=1) as recording:
        before = process.io_counters().read_count
        recording.signals[0].read(0, 2000)
        assert process.io_counters().read_count - before < 100


def in_new_process(script, *arguments):
    package_folder = Path(fluxline.sources.__file__).parents[2]
    environment = os.environ | {"PYTHONPATH": str(package_folder)}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


READ_AND_REPORT_GROWTH = """
import sys, psutil
from fluxline.sources import open_recording
process = psutil.Process()
before = peak = process.memory_info().rss
with open_recording(sys.argv[1], rate=1) as recording:
    for start in range(0, recording.samples, 100_000):
        recording.signals[0].read(start, start + 100_000).max()
        peak = max(peak, process.memory_info().rss)
print(peak - before)
"""


@pytest.mark.parametrize("kind", ["npy", "hdf5"])
def test_memory_does_not_grow_with_the_file(path, kind):
    shape = (4, 10_000_000)
    if kind == "npy":
        np.lib.format.open_memmap(path, "w+", "f8", shape)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("v", shape, "f8")
    assert int(in_new_process(READ_AND_REPORT_GROWTH, path)) < 150e6


def test_npy_imports_neither_scipy_nor_h5py(path):
    write_npy(path, DATA)
    script = READ_AND_REPORT_GROWTH + "assert not {'scipy', 'h5py'} & set(sys.modules)"
    in_new_process(script, path)
