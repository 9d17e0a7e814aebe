# ruff: noqa: F401, F811
"""HDF5 files read as h5py reads them, on a hub and locally."""

import itertools
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fluxline
from fluxline.errors import InvalidError, NotFoundError
from fluxline.trees.hdf5 import Hdf5Source
from fluxline.trees.remote import RawFile
from trees import (
    CUBE,
    STORAGE,
    assert_same,
    assert_same_tree,
    requests,
    served,
    shared_hub,
    write,
    zoo,
)

PUBLIC = Path(__file__).resolve().parents[2] / "shared" / "data" / "hdf5"


def test_every_object_type_and_attribute_is_as_in_h5py(zoo):
    assert_same_tree(*zoo)


def test_public_files_read_right_or_are_refused_for_their_reason(served):
    if not PUBLIC.exists():
        pytest.skip("../shared/data/hdf5 is absent")
    folder, url = served
    paths = [Path(shutil.copy(p, folder)) for p in PUBLIC.iterdir() if p.suffix not in ("", ".md")]
    assert len(paths) > 10
    for path in paths:
        if not h5py.is_hdf5(path):
            with pytest.raises(InvalidError, match="netCDF-3"):
                fluxline.open(f"{url}/{path.name}")
            continue
        with fluxline.open(f"{url}/{path.name}") as ours, h5py.File(path) as theirs:
            assert_same_tree(ours, theirs)


def index(length):
    bound = st.none() | st.integers(-length - 2, length + 2)
    slices = st.builds(slice, bound, bound, st.none() | st.integers(1, 20))
    return st.integers(-length, length - 1) | slices


@settings(max_examples=60)
@given(
    st.tuples(*map(index, CUBE.shape)), st.integers(0, 5), st.sets(st.integers(0, 12), min_size=1)
)
def test_slices_and_index_lists_agree_in_every_storage(zoo, key, listed, indices):
    ours, theirs = zoo
    key = tuple(sorted(indices) if axis == listed else item for axis, item in enumerate(key))
    # h5py itself fails on a list beside an empty slice.
    expected = (
        np.s_[:]
        if any(
            isinstance(k, slice) and not range(n)[k] for k, n in zip(key, CUBE.shape, strict=True)
        )
        else None
    )
    for name in theirs["stored"]:
        got = ours["stored"][name][key]
        if expected is None:
            assert_same(got, theirs["stored"][name][key])
        else:
            assert got.size == 0


@pytest.mark.parametrize("name", ["contiguous", "gzip", "lzf"])
def test_indices_that_only_numpy_takes(zoo, name):
    dataset = zoo[0]["stored"][name]
    for key in (
        np.s_[::-2, 3],
        np.s_[[5, 0, 5]],
        np.s_[:, [0, 39], [36, 1]],
        CUBE > 47,
        np.s_[None, 2],
    ):
        assert_same(dataset[key], CUBE[key])
    with pytest.raises(IndexError, match="out of bounds"):
        dataset[13]


def test_fields_and_views(zoo):
    (ours, theirs) = (file["types"] for file in zoo)
    for key in "a", ("b", slice(2, 5)), ("c", "a"), (3, "b"):
        assert_same(ours["records"][key], theirs["records"][key])
    assert_same(ours["records"].fields(["a"])[::2], theirs["records"].fields(["a"])[::2])
    assert_same(ours["ragged"]["list", 1:], theirs["ragged"]["list", 1:])
    assert_same(ours["arrays"][..., [0, 3]], theirs["arrays"][..., [0, 3]])
    assert_same(ours["big"].astype("f4")[1], theirs["big"].astype("f4")[1])
    assert ours["word"].asstr()[()] == "wörd"
    assert ours["texts"].asstr()[1].tolist() == theirs["texts"].asstr()[1].tolist()
    with pytest.raises(InvalidError, match=r"no field 'z'; it has \['a', 'b', 'c'\]"):
        ours["records"]["z"]


def test_groups_links_and_scales(zoo):
    ours, theirs = zoo
    visited, expected = [], []
    ours.visit(visited.append)
    theirs.visit(expected.append)
    assert visited == [n if isinstance(n, str) else "latin\\xe9" for n in expected]
    assert ours["links"].get("soft", getlink=True).path == "/stored"
    assert isinstance(ours.get("links/hard", getlink=True), h5py.HardLink)
    assert ours["links/hard"] == ours["stored/gzip"] != ours["stored/lzf"]
    assert ours["links/root/links/soft/./gzip"].parent.name == "/links/root/links/soft"
    assert "stored/gzip" in ours and "stored/none" not in ours and "shot/time/x" not in ours
    assert dict(ours["links"].items())["dangling"] is None
    signal = ours["shot/signal"]
    assert signal.dims == ("channel", "time") and signal.units == "keV"
    assert signal.dims[1][0].name == signal.dims[1]["time"].name == "/shot/time"
    assert ours["stored/sparse"].fillvalue == -7
    with pytest.raises(NotFoundError, match=r"closest names are \['stored'"):
        ours["storde"]


def test_search_by_name_and_attribute(zoo):
    file = zoo[0]
    assert file.search("TIM*") == ["/bare/time", "/shot/time"]
    assert file.search("/shot/*", {"units": None}) == ["/shot/signal", "/shot/time"]
    assert file["shot"].search(attrs={"Units": "ke?"}) == ["/shot/signal"]
    assert len(file.search(attrs={"units": "V"})) == len(STORAGE)
    assert file.search("nothing") == []


def test_selecting_by_label(zoo):
    file, times = zoo[0], np.arange(10_000) * 1e-3
    part = file["shot/signal"].sel(time=slice(2.1, 2.3), channel="b")
    (inside,) = np.nonzero((times >= 2.1) & (times <= 2.3))
    np.testing.assert_array_equal(part, 10_000 + inside)
    np.testing.assert_array_equal(part.time, times[inside])
    assert (part.dims, part.attrs, part.time.units) == (("time",), {"units": "keV"}, "s")
    nearest = file["shot/signal"].sel(time=[9.5004, -1], method="nearest")
    np.testing.assert_array_equal(nearest[0], [9500, 0])
    backwards = file["shot/signal"].sel(time=slice(0.0095, 0.0015, -3), channel="a")
    assert backwards.values.tolist() == [9, 6, 3] and np.array_equal(backwards.time, times[9:1:-3])
    assert file["shot/signal"].sel(time=slice(20, 30)).shape == (3, 0)
    np.testing.assert_array_equal(
        file["bare/probe/ip"].sel(time=slice(1, 1.1)), [[10, 11], [60, 61]]
    )
    with pytest.raises(InvalidError, match=r"no 'radius'; it has \['channel', 'time'\]"):
        file["shot/signal"].sel(radius=1)


def test_envelopes_are_made_where_the_file_is(zoo):
    low, high = zoo[0]["stored/gzip"].envelope(np.s_[2, :, :36], (4, 6))
    blocks = CUBE[2, :, :36].reshape(4, 10, 6, 6)
    assert np.array_equal(low, blocks.min((1, 3))) and np.array_equal(high, blocks.max((1, 3)))


def test_many_slices_at_once(zoo):
    ours, theirs = zoo
    wanted = [
        ("stored/gzip", np.s_[1, ::3]),
        ("types/texts", 0),
        ("types/null", ()),
        ("shot/time", -1),
    ]
    for got, (name, key) in zip(ours.read_many(wanted), wanted, strict=True):
        assert_same(got, theirs[name][key])
    assert ours["types"].read_many(["scalar", "word"]) == [2.5, "wörd".encode()]


def test_objects_can_be_sent_to_other_processes_and_not_used_once_closed(zoo):
    dataset = zoo[0]["stored/zstd"]
    copy = pickle.loads(pickle.dumps(dataset))
    zoo[0].close()
    assert_same(copy[3], CUBE[3])
    copy.file.close()
    with pytest.raises(InvalidError, match="has been closed"):
        dataset[3]


def test_large_reads_are_put_together_from_their_parts(served):
    folder, url = served
    values = np.random.default_rng(1).integers(0, 9, (3, 700, 1000)).astype("f4")
    with h5py.File(folder / "large", "w") as file:
        file["plain"], file["words"] = values, np.array(["x", "yy"] * 9000, h5py.string_dtype())
        file.create_dataset("gzip", data=values, chunks=(3, 100, 128), compression=1, shuffle=True)
        file.create_dataset("lzf", data=values, chunks=(2, 700, 300), compression="lzf")
    file = fluxline.open(f"{url}/large")
    for name in ("plain", "gzip", "lzf"):
        for key in (
            np.s_[...],
            np.s_[:, :, 7],
            np.s_[1:, ::2, 1::3],
            np.s_[::2, 5:690, [1, 500, 999]],
        ):
            assert_same(file[name][key], values[key])
    assert file["words"][:].tolist() == [b"x", b"yy"] * 9000
    raw = RawFile(f"{url}/large")
    raw.read_into(5, buffer := bytearray(raw.size - 5))
    assert buffer == (folder / "large").read_bytes()[5:]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_datasets_that_can_grow_are_read_whichever_axes_are_unlimited(served, libver):
    folder, url = served
    values = np.arange(1, 4 * 6 * 10 + 1).reshape(4, 6, 10)
    limits = itertools.product((4, 9, None), (6, None), (10, 25, None))
    with h5py.File(folder / "f.h5", "w", libver=libver) as file:
        for most, chunks in itertools.product(limits, [(1, 6, 10), (2, 4, 3), (4, 2, 10)]):
            file.create_dataset(f"{most} {chunks}", data=values, chunks=chunks, maxshape=most)
    for name, dataset in fluxline.open(f"{url}/f.h5").items():
        assert np.array_equal(dataset, values), name


def test_rows_are_iterated_in_batches(zoo):
    for name in "stored/gzip", "types/texts", "types/records", "types/empty", "shot/signal":
        for ours, theirs in zip(zoo[0][name], zoo[1][name], strict=True):
            assert_same(ours, theirs)


def test_a_range_of_a_long_scale_is_found_at_any_place(tmp_path):
    times = np.arange(3 << 14) // 3
    file = fluxline.open(write(tmp_path / "f.h5", time=times, x=np.arange(len(times))))
    for low, high in (-5, -1), (0, 0), (5461, 5461), (5460.5, 10922), (16383, 1e9), (1e6, 2e6):
        found = file["x"].sel(time=slice(low, high))
        assert np.array_equal(found, np.flatnonzero((times >= low) & (times <= high)))


def test_a_huge_tree_comes_in_pages(served, shared_hub):
    folder, url = served
    with h5py.File(folder / "wide.h5", "w") as file:
        for number in range(2000):
            group = h5py.h5g.create(file.id, b"g%04d" % number)
            h5py.h5g.create(h5py.h5g.create(group, b"a"), b"b")
        file["g1999/a/b/x"] = 3
    visited, before = [], requests(shared_hub)
    fluxline.open(f"{url}/wide.h5").visit(visited.append)
    assert len(visited) == 6001 and visited[-1] == "g1999/a/b/x"
    file = fluxline.open(f"{url}/wide.h5")
    assert sum(len(file[f"{name}/a/b"]) for name in file) == 1
    assert 4 <= requests(shared_hub) - before < 12


def test_ls_shows_files_and_what_they_hold(served, shared_hub, cli):
    folder, url = served
    shutil.copy(shared_hub.root / "zoo.h5", folder / "copy")
    (folder / "notes.h5").write_text("not HDF5")
    with fluxline.Writer(folder / "run.a") as out:
        out.put("x", 1)
        out.end_step()
    listing = cli("ls", url).stdout
    assert "copy" in listing and "run.a" in listing and ".h5" not in listing
    rows = [line.split() for line in cli("ls", f"{url}/copy").stdout.splitlines()]
    assert [
        "/shot/signal",
        "float64",
        "3",
        "x",
        "10000",
        "channel,",
        "time",
        "keV",
        "240.0",
        "kB",
    ] in rows
    assert ["/links/soft", "group", "->", "/stored"] in rows
    assert len(cli("ls", folder / "copy", "--attr", "units=s").stdout.splitlines()) == 2
    assert isinstance(fluxline.open(f"{url}/run.a"), fluxline.Run)


def test_the_hub_sends_plain_and_common_layouts_without_a_worker(shared_hub):
    source = Hdf5Source(str(shared_hub.root / "zoo.h5"), "zoo")
    assert source.layout("/stored/contiguous")[0]["offset"] > 512
    for name, filters in ("gzip", [2, 1, 3]), ("zstd", [32015]), ("lz4", [32004]), ("sparse", []):
        assert source.layout(f"/stored/{name}")[0]["filters"] == filters
    source.close()
