"""Reading signals from HDF5 and netCDF files."""

import h5netcdf
import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from fluxline.errors import FluxlineError
from source_files import DATA, TIME, read_all, refusal, write_hdf5

pytest_plugins = ["source_files"]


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
        file.create_dataset("v", (99,), "f4", compression=511, allow_unknown_filter=True)
    assert "filter 511" in refusal(path, rate=1)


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


def test_netcdf3(path):
    with scipy.io.netcdf_file(path, "w") as file:
        file.createDimension("time", 3)
    assert "nccopy" in refusal(path)


def test_damage_met_while_reading(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", data=DATA, chunks=(3, 500), compression="gzip")
        offset = dataset.id.get_chunk_info(2).byte_offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(50))
    assert "damaged" in refusal(path, FluxlineError, rate=1)


@pytest.mark.parametrize(
    ("file", "name", "words"),
    [
        ("parts.h5", "whole", None),
        (".", "own", None),
        ("parts.h5", "renamed", "parts.h5 (renamed)"),
        (".", "gone", ". (gone)"),
        ("parts.h5", "short", "parts.h5 (short)"),
        ("parts.h5", "nested", "lost.h5 (x)"),
        (".", "v", "among its own sources"),
    ],
)
def test_a_virtual_dataset_is_never_filled_in(path, file, name, words):
    def define(group, name, *source):
        layout = h5py.VirtualLayout((100,), "f4")
        layout[:] = h5py.VirtualSource(*source, shape=(2000,))[:100]
        group.create_virtual_dataset(name, layout)

    with h5py.File(path.with_name("parts.h5"), "w") as parts:
        parts["whole"], parts["short"] = DATA[0], DATA[0, :50]
        define(parts, "nested", "lost.h5", "x")
    with h5py.File(path, "w") as shot:
        shot["own"] = DATA[0]
        define(shot, "v", file, name)
    if words:
        assert words in refusal(path, signals=["v"], rate=1)
    else:
        assert_array_equal(read_all(path, signals=["v"], rate=1)[2]["v"], DATA[0, :100])


def test_raw_values_must_be_whole(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with h5py.File(path, "w") as file:
        file.create_dataset("v", (2000,), "f4", external=[("v.raw", 0, h5py.h5f.UNLIMITED)])
    DATA[0].tofile(path.with_name("v.raw"))
    assert_array_equal(read_all(path, rate=1)[2]["v"], DATA[0])
    DATA[0, :-1].tofile(path.with_name("v.raw"))
    assert "v.raw, which is missing or short" in refusal(path, rate=1)
