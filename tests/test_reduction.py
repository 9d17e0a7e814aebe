"""Reduction, deflate on disk, and a reduced copy for a second target."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import fluxline
from fluxline.errors import DamagedError, InvalidError
from launches import ranks_of

FIELD = np.random.default_rng(3).normal(size=(11, 13, 7))


def reduced(folder, value, **settings):
    with fluxline.Writer(folder, reduce={"u": settings}, spool=False) as out:
        out.put("u", value)
        out.end_step()
    return fluxline.open(folder).step(0)["u"]


@settings(max_examples=25)
@given(
    strides=st.lists(st.integers(1, 5), min_size=3, max_size=3),
    region=st.lists(st.tuples(st.integers(0, 6), st.integers(7, 20)), min_size=3, max_size=3),
    split=st.integers(0, 13),
    order=st.sampled_from("CF"),
)
def test_stride_and_region_go_by_global_indices(tmp_path_factory, strides, region, split, order):
    folder, field = tmp_path_factory.mktemp("run"), np.asarray(FIELD, ">f8", order)
    reduce = {"u": {"stride": strides, "region": region}}
    with ranks_of(folder, 2, reduce=reduce, spool=False) as ranks:
        for out, (start, stop) in zip(ranks, [(0, split), (split, 13)], strict=True):
            out.put("u", field[:, start:stop], shape=field.shape, start=(0, start, 0))
            out.end_step()
    u = fluxline.open(folder).step(0)["u"]
    key = tuple(slice(*ends, stride) for ends, stride in zip(region, strides, strict=True))
    np.testing.assert_array_equal(u[...], FIELD[key])
    assert u.attrs["reduction_stride"].tolist() == strides
    assert u.attrs["reduction_start"].tolist() == [start for start, _ in region]


def test_only_the_variables_that_are_named_are_reduced(target):
    reduce = {
        "phi": {"every": 3, "float32": True},
        "*": {"stride": 2},
        "t": {},
        "x": {"skip": True},
    }
    with fluxline.Writer(target, reduce=reduce) as out:
        for step in range(7):
            for name in ("phi", "n", "t", "x"):
                out.put(name, FIELD + step)
            out.put("energy", float(step))
            out.end_step(step=10 * step)
    run = fluxline.open(target)
    assert (list(run), run["phi"].steps.tolist()) == (["energy", "n", "phi", "t"], [0, 30, 60])
    np.testing.assert_array_equal(run.step(30)["phi"][...], (FIELD + 3).astype("f4"), strict=True)
    np.testing.assert_array_equal(run["n"][6], (FIELD + 6)[::2, ::2, ::2])
    np.testing.assert_array_equal(run["t"][6], FIELD + 6)
    assert run["phi"].attrs == {
        "reduction_every": 3,
        "reduction_dtype": "float64",
        "reduction_relative_error": 2.0**-24,
    }
    assert run["t"].attrs == {}


@pytest.mark.parametrize("code", ["f4", "f8", "c16"])
@pytest.mark.parametrize("bound", [0.5, 1e-2, 1e-6])
def test_rounding_keeps_its_bound_for_every_number(tmp_path, code, bound):
    real = np.finfo(code)
    values = np.random.default_rng(4).integers(0, 256, 2_400_000, "u1").view(real.dtype)
    values[:6] = [real.max, -real.max, real.smallest_subnormal, np.inf, -0.0, np.nan]
    u = reduced(tmp_path / "run", values.view(code), relative_error=bound)
    found, stated = u[...].view(real.dtype), u.attrs["reduction_relative_error"]
    finite = np.isfinite(values)
    assert found[~finite].tobytes() == values[~finite].tobytes()
    exact, found = values[finite].astype(np.longdouble), found[finite].astype(np.longdouble)
    error = abs(found - exact)[exact != 0] / abs(exact[exact != 0])
    assert bound / 2 < stated <= bound and stated / 2 < error.max() <= stated


def test_float32_refuses_what_it_cannot_hold(tmp_path):
    with fluxline.Writer(tmp_path / "run", reduce={"n2": {"float32": True}}) as out:
        with pytest.raises(InvalidError, match=r'"n2".*float32'):
            out.put("n2", [1e40])
        out.put("n2", [1e30, np.inf])
        out.end_step()
    assert fluxline.open(tmp_path / "run")["n2"][0].tolist() == [np.float32(1e30), np.inf]


@pytest.mark.parametrize(
    ("shape", "code", "steps"),
    [((3, 301, 257), "f8", 2), ((700,), "i2", 500), ((150_001,), "c8", 1), ((), "f8", 3)],
)
def test_deflated_data_reads_the_same_everywhere(place, cli, shape, code, steps):
    target, folder = place
    values = np.random.default_rng(5).integers(0, 4, (steps, *shape)).astype(code)
    with fluxline.Writer(target, reduce={"*": {"deflate": True}}) as out:
        out.put("mesh", values[0], static=True)
        for value in values:
            out.put("u", value)
            out.end_step()
    run = fluxline.open(target)
    np.testing.assert_array_equal(run["u"][...], values)
    np.testing.assert_array_equal(run["u"][..., -1], values[..., -1])
    np.testing.assert_array_equal(run["mesh"][...], values[0])
    assert run["u"].blocks()[-1].max == values[-1].real.max()
    paths = sorted(folder.glob("*/*.h5"))
    with xarray.open_mfdataset(paths, engine="h5netcdf", compat="no_conflicts") as stock:
        np.testing.assert_array_equal(stock["u"], values)
    run.export(folder.parent / "all.h5")
    with h5py.File(folder.parent / "all.h5") as file:
        np.testing.assert_array_equal(file["u"], values)
        assert file["u"].compression == ("gzip" if shape else None)
        assert not shape or file["u"].id.get_storage_size() < values.nbytes / 3
    assert fluxline._core.Source(str(folder), None).verify(lambda *_: None).endswith("[]}")


@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs h5dump")
def test_a_deflated_segment_opens_in_h5dump_and_shows_damage(tmp_path):
    values = np.arange(100_000.0)
    reduced(tmp_path / "run", values, deflate=6, relative_error=1e-9)
    (path,) = tmp_path.glob("run/*/*.h5")
    dump = ["h5dump", "-d", "/u", "-s", "0,99999", "-c", "1,1", path]
    assert "99999" in subprocess.check_output(dump, text=True).partition("DATA {")[2].split(":")[1]
    with h5py.File(path) as file:
        offset = file["u"].id.get_chunk_info(1).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 9)
        file.write(b"damage")
    u = fluxline.open(tmp_path / "run")["u"]
    assert u[0, 5] == 5
    with pytest.raises(DamagedError, match="checksum"):
        u[0, -1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"strides": 2}, "unknown field `strides`.*stride"),
        ({"stride": 0}, "1 or more"),
        ({"stride": 1.5}, "whole number"),
        ({"stride": [1, 2]}, "each of 3 axes"),
        ({"region": [[4, 2]] * 3}, "start below stop"),
        ({"relative_error": 2}, "at most 0.5"),
        ({"relative_error": 1e-9, "float32": True}, "drop float32"),
        ({"deflate": 12}, "1 to 9"),
    ],
)
def test_a_mistaken_reduction_is_named(tmp_path, settings, words):
    with pytest.raises(InvalidError, match=f'"u".*{words}'):
        reduced(tmp_path / "run", FIELD, **settings)


def test_a_file_configures_each_target_and_its_copy(tmp_path, hub, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = f"""
        buffer = "64 MB"
        [target."runs"]
        copy = "{hub.url}/views"
        copy_reduce.phi = {{ stride = 4, float32 = true }}
        [target."checkpoints"]
        keep = 1
    """
    (tmp_path / "io.toml").write_text(text, "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("FLUXLINE_CONFIG", "io.toml")
    for target in ("runs/42", "checkpoints", "checkpoints2"):
        with fluxline.Writer(target) as out:
            for step in range(3):
                out.put("phi", FIELD * step)
                out.end_step(time=step / 2)
    np.testing.assert_array_equal(fluxline.open("runs/42")["phi"][2], FIELD * 2)
    view = fluxline.open(f"{hub.url}/views/42")
    assert (view.state, view.times.tolist()) == ("closed", [0, 0.5, 1])
    np.testing.assert_array_equal(view["phi"][2], (FIELD * 2)[::4, ::4, ::4].astype("f4"))
    assert [len(fluxline.open(name).steps) for name in ("checkpoints", "checkpoints2")] == [1, 3]

    (tmp_path / "io.toml").write_text("keep = 1")
    with pytest.raises(InvalidError, match=r"io.toml: put keep under \[target"):
        fluxline.Writer("other")
