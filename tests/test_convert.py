"""`fluxline convert`, checked with h5py on one side and plain mdsthin on the other."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

from fluxline import pieces
from fluxline.cli.convert import convert
from fluxline.errors import ConflictError, FluxlineError, InvalidError
from fluxline.mds import forms, from_hdf5, writing
from fluxline.mds.from_hdf5 import hdf5_to_tree
from fluxline.mds.settings import direct_shot
from fluxline.mds.to_hdf5 import tree_to_hdf5
from mds_shots import FRAMES, IP, PROFILE, RADII, TIMES, TREE

PUBLIC = Path(__file__).resolve().parents[2] / "shared" / "data" / "hdf5"
TABLE = np.dtype([("n", ">i2"), ("xy", "f4", (2,)), ("tag", "S3")])
RAGGED = np.dtype([("name", h5py.string_dtype()), ("values", h5py.vlen_dtype("i4"))])
AWKWARD = {
    "big_endian": np.arange(6, dtype=">f8").reshape(2, 3),
    "flags": np.array([True, False]),
    "half": np.array([0.1, np.nan, -np.inf], "f2"),
    "complex": np.array([1 + 2j, complex(np.inf, -0.0)], "c8"),
    "long_double": np.array([1], np.longdouble) / 3,
    "no_elements": np.zeros((0, 3), "i2"),
    "null": h5py.Empty("f8"),
    "nine_axes": np.arange(512, dtype="u2").reshape((2,) * 9),
    "scalar": np.uint64(2**64 - 1),
    "long_text": "x" * 70_000,
    "température": "10⁻³ µs",
    "no_text": "",
    "words": np.array(["a", "", "bcd"], h5py.string_dtype()),
    "blanks": np.array([b"a ", b"b"]),
    "table": np.array([(1, [2, 3], b"abc")] * 2, TABLE),
    "ragged": np.array([("é", np.arange(3, dtype="i4")), ("", np.zeros(0, "i4"))], RAGGED),
    "colour": np.array([0, 42], h5py.enum_dtype({"red": 0, "blue": 42}, "i1")),
    **{name: np.float32(i) for i, name in enumerate(["temperature_e", "temperature_i", "T", "t"])},
    **{name: np.int8(1) for name in ["1st", "a.b:c", 'spawn("id")', "units", "shot", "hdf5_note"]},
}


def same_values(a, b):
    if isinstance(a, h5py.Empty | str | bytes):
        return a == b
    a, b = np.asarray(a), np.asarray(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.dtype.names:
        return all(same_values(a[name], b[name]) for name in a.dtype.names)
    if a.dtype.hasobject:
        return all(map(same_values, a.flat, b.flat))
    return (
        np.array_equal(a, b, equal_nan=True)
        if a.itemsize > 8 and a.dtype.kind == "f"
        else a.tobytes() == b.tobytes()
    )


def assert_same(ours, theirs):
    names = set(theirs.attrs) - {"DIMENSION_LIST", "REFERENCE_LIST"}
    assert set(ours.attrs) == set(theirs.attrs), theirs.name
    for name in names:
        assert ours.attrs.get_id(name).get_type() == theirs.attrs.get_id(name).get_type()
        assert same_values(ours.attrs[name], theirs.attrs[name]), (theirs.name, name)
    if isinstance(theirs, h5py.Dataset):
        assert (ours.id.get_type(), ours.maxshape) == (theirs.id.get_type(), theirs.maxshape)
        assert same_values(ours[()], theirs[()]), theirs.name
        for a, b in zip(ours.dims, theirs.dims, strict=True) if theirs.shape else ():
            assert [each.name for each in a.values()] == [each.name for each in b.values()]
    elif isinstance(theirs, h5py.Group):
        assert set(ours) == set(theirs)
        for name in theirs:
            link = theirs.get(name, getlink=True)
            assert vars(ours.get(name, getlink=True)) == vars(link)
            if isinstance(link, h5py.HardLink) and theirs[name] != theirs.file["/"]:
                assert_same(ours[name], theirs[name])


def to_tree(site, path, **options):
    number = site.fresh_number()
    hdf5_to_tree(path, direct_shot(site.url(number)), **options)
    return number


def assert_comes_back(url, original):
    back = original.with_name("back.h5")
    tree_to_hdf5(url, back, overwrite=True)
    with h5py.File(back) as ours, h5py.File(original) as theirs:
        assert_same(ours, theirs)
    return back


def test_what_mdsplus_cannot_hold_comes_back_exactly(mds, mds_hub, tmp_path):
    with h5py.File(path := tmp_path / "awkward.h5", "w", track_order=True) as file:
        for name, value in AWKWARD.items():
            file[f"deep/er/{name}"] = file.attrs[name] = file["deep/er"].attrs[name] = value
        file["deep/er/half"].attrs.update(AWKWARD | {"long_text": "x"})
        file.attrs["large"] = np.arange(20_000.0)
        file.create_dataset("growing", data=[1, 2], maxshape=(None,))
        file["a type"] = TABLE
        file["soft"], file["dangling"] = h5py.SoftLink("deep/er/half"), h5py.SoftLink("/nothing")
        file["outside"] = h5py.ExternalLink("other.h5", "/x")
        file["twin"], file["deep/loop"] = file["deep/er/flags"], file["/"]
    number = to_tree(mds, path)
    assert_comes_back(f"{mds_hub.trees}/{number}", path)
    with h5py.File(assert_comes_back(mds.url(number), path)) as back:
        assert back["twin"] == back["deep/er/flags"]
    assert not (mds.standin and mds.standin.spawned)


def test_the_tree_is_an_ordinary_one_to_mdsplus_users(mds, tmp_path, cli):
    coords = {"time": ("time", np.arange(7.0), {"units": "ms"}), "radius": ("radius", RADII)}
    attrs = {"units": "keV", "gain": 2.5}
    profiles = xarray.Dataset(
        {"electron_temperature": (("time", "radius"), PROFILE, attrs)}, coords
    )
    profiles.to_netcdf(path := tmp_path / "profiles.nc", group="core", engine="h5netcdf")
    number = mds.fresh_number()
    assert "4 nodes" in cli("convert", path, mds.url(number)).stdout
    with mds.opened(number):
        node = "\\TOP.CORE:ELECTRON_TEM"
        assert np.array_equal(mds.get(node), PROFILE) and mds.get(f"units_of({node})") == "keV"
        assert np.array_equal(mds.get(f"dim_of({node}, 0)"), RADII)
        assert mds.get(f"units_of(dim_of({node}, 1))") == "ms"
        assert mds.get('GetExtendedAttribute($, "gain")', node) == 2.5
    cli("convert", mds.url(number), back := tmp_path / "back.nc")
    with xarray.open_dataset(back, group="core", engine="h5netcdf") as again:
        xarray.testing.assert_identical(again, profiles)


def test_a_tree_becomes_a_plain_file_and_then_the_same_tree(mds, experiment, tmp_path):
    said = []
    tree_to_hdf5(mds.url(experiment), path := tmp_path / "shot.h5", say=said.append)
    assert "/BROKEN" in said[0] and "EMPTY" not in said[0]
    with h5py.File(path) as file:
        current = file["MAG/IP"]
        assert np.array_equal(current, IP) and current.attrs["units"] == "A"
        assert np.array_equal(current.dims[0][0], TIMES) and current.dims[0].label == "time"
        assert file["MAG/IP@members/GAIN"][()] == 2.5 and file["MAG"].attrs["owner"]
        assert file["MAG/FIELD@error"][...].tolist() == [0.1, 0.2]
        assert np.array_equal(file["CAMERA"], FRAMES) and file["EMPTY"].shape is None
        assert file["LATIN"].asstr()[()] == "µ" and file.attrs["shot"] == experiment
    with mds.opened(to_tree(mds, path)):
        assert np.array_equal(mds.get("\\PLASMA_CURRENT"), IP) and mds.get("\\IP:GAIN") == 2.5
        assert np.array_equal(mds.get("dim_of(\\IP)"), TIMES)
        assert (mds.get("units_of(\\IP)"), mds.get("units_of(dim_of(TE, 1))")) == ("A", "ms")
        assert mds.get("error_of(\\TOP.MAG:FIELD)").tolist() == [0.1, 0.2]
        assert mds.get("help_of(\\TOP.MAG:FIELD)") == "On the axis"
        assert mds.get("dim_of(EDGES)").tolist() == [0, 1, 2, 3, 4]
        assert mds.get('getnci("STORE", "USAGE")') == 2


def test_large_arrays_go_in_segments_and_small_messages(mds, tmp_path, monkeypatch):
    for module in (pieces, forms, from_hdf5):
        monkeypatch.setattr(module, "PIECE_BYTES", 10_000)
    monkeypatch.setattr(forms, "_MAX_ROW_BYTES", 20_000)
    monkeypatch.setattr(writing, "_BATCH_BYTES", 10_000)
    values = np.arange(12_000.0)
    with h5py.File(path := tmp_path / "large.h5", "w") as file:
        file["movie"], file["t"] = values.reshape(3000, 2, 2), np.arange(3000) / 10
        file["movie"].dims[0].attach_scale(file["t"])
        file["movie"].attrs["units"], file["t"].attrs["units"] = "V", "s"
        file["wide"], file["table"] = values.reshape(2, 6000), np.zeros(3000, TABLE)
        file["lines"] = np.array(["é" * n for n in range(200)], h5py.string_dtype())
    if mds.standin:
        mds.standin.largest_message = 0
    number = to_tree(mds, path)
    assert not mds.standin or mds.standin.largest_message < 11_000
    with mds.opened(number):
        assert mds.get('GetNumSegments("MOVIE")') == 10
        assert np.array_equal(mds.get("MOVIE"), values.reshape(3000, 2, 2))
        assert np.array_equal(mds.get("dim_of(MOVIE)"), np.arange(3000) / 10)
        assert mds.get('units_of(GetSegment("MOVIE", 0))') == "V"
    assert_comes_back(mds.url(number), path)


def test_data_that_was_put_in_the_tree_later_is_not_forced_into_the_old_type(mds, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["count"], file["word"] = np.int8(1), np.bytes_("ab")
    number = to_tree(mds, path)
    with mds.opened(number):
        mds.put("COUNT", "$", np.array([1000.5, 2.0]))
        mds.put("WORD", "$", "much longer")
    tree_to_hdf5(mds.url(number), back := tmp_path / "back.h5")
    with h5py.File(back) as file:
        assert (file["count"][0], file["word"][()]) == (1000.5, b"much longer")


def test_references_are_refused_by_name_before_anything_is_written(mds, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["x"] = 1
        file["pointer"] = file["x"].attrs["self"] = file["x"].ref
    with pytest.raises(InvalidError, match=r"(?s)/pointer: it holds ref.*attribute self of /x"):
        to_tree(mds, path)
    assert not mds.get("TreeOpen($, $)", TREE, mds.numbers[-1]) & 1
    said = []
    with mds.opened(to_tree(mds, path, partial=True, say=said.append)):
        assert mds.get("X") == 1 and len(said) == 2


def test_nothing_is_overwritten_and_a_failed_shot_is_removed(mds, experiment, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["x"] = 1
    with pytest.raises(ConflictError, match="never overwritten"):
        hdf5_to_tree(path, direct_shot(mds.url(experiment)))
    with pytest.raises(ConflictError, match="--overwrite"):
        tree_to_hdf5(mds.url(experiment), path)
    with pytest.raises(InvalidError, match="shot 0"):
        hdf5_to_tree(path, direct_shot(mds.url(0)))
    with mds.opened(experiment):
        assert np.array_equal(mds.get("\\IP"), IP)

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        to_tree(mds, path, advance=interrupt)
    assert not mds.get("TreeOpen($, $)", TREE, mds.numbers[-1]) & 1


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("a.h5", "b.h5", "one side must be a file"),
        ("a.h5", "https://127.0.0.1/mds/lab/tree/1", "a hub only reads trees"),
        ("a.h5", "mdsplus://127.0.0.1/tree", "write mdsplus://HOST:PORT/TREE/SHOT"),
        ("a.h5", "mdsplus://127.0.0.1/tree/1", "no file a.h5"),
        (__file__, "mdsplus://127.0.0.1/tree/1", "not an HDF5"),
    ],
)
def test_wrong_arguments_name_the_remedy(source, target, message):
    with pytest.raises(FluxlineError, match=message):
        convert(source, target)


@pytest.mark.parametrize(
    "name",
    [
        *("BOUT.restart.0.nc", "compound_datasets_latest.hdf5", "dim_scale.h5", "test_file.hdf5"),
        *("test_enum_datasets_latest.hdf5", "test_scalar_empty_datasets_latest.hdf5"),
        *("float_special_values_latest.hdf5", "vlen_string_s390x.h5", "example-femm-thetaMode.h5"),
    ],
)
def test_public_files_come_back_exactly(mds, name, tmp_path):
    if not (PUBLIC / name).exists():
        pytest.skip(f"../shared/data/hdf5/{name} is absent")
    (path := tmp_path / name).symlink_to(PUBLIC / name)
    assert_comes_back(mds.url(to_tree(mds, path)), path)
