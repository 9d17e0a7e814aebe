"""What is put comes back, from a folder and from a hub."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fluxline
from fluxline.errors import ConflictError, InvalidError, NotFoundError
from processes import python
from samples import VALUES, assert_same


@pytest.mark.parametrize("closed", [False, True], ids=["spooled", "sealed"])
def test_every_kind_of_value_comes_back(target, closed):
    with fluxline.Writer(target) as out:
        for _ in range(3):
            for name, value in VALUES.items():
                out.put(name, value)
            out.end_step()
        out.close() if closed else out.flush()
        run = fluxline.open(target)
        assert sorted(run) == sorted(VALUES)
        for name, value in VALUES.items():
            assert_same(run[name][1, ...], value)
            assert_same(run.step(2)[name][...], value)
            assert run[name].shape == (3, *np.shape(value))


def test_descriptions_and_attributes_come_back(target):
    attrs = {"code": "GTC ü", "cells": 12, "nan": np.nan, "on": True, "z": 1j, "NAME": ""}
    with fluxline.Writer(target, attrs=attrs | {"list": ["a", "bc"], "grid": np.eye(2)}) as out:
        out.put("R", np.ones((2, 3)), dims=("r", "theta"), units="m", static=True)
        out.put("phi", np.ones((2, 3)), dims=("r", "theta"), coords=("R",), attrs={"n": 3})
        out.end_step(time=0.5, step=10)
        out.put("phi", np.ones((2, 3)), units="V")
        assert out.end_step() == 11
    run = fluxline.open(target)
    np.testing.assert_equal(run.attrs, attrs | {"list": ["a", "bc"], "grid": np.eye(2)})
    np.testing.assert_equal([run.steps, run.times], [[10, 11], [0.5, np.nan]])
    phi = run["phi"]
    assert (phi.dims, phi.coords, phi.attrs) == (
        ("step", "r", "theta"),
        ("R",),
        {"n": 3, "units": "V"},
    )
    assert (run["R"].shape, run["R"].static, run.step(11)["R"].units) == ((2, 3), True, "m")
    assert phi.sel(step=11)["R"].attrs == {"units": "m"}


def test_slicing_agrees_with_numpy(target):
    data = np.arange(6 * 7 * 30 * 101, dtype="f4").reshape(6, 7, 30, 101)
    with fluxline.Writer(target) as out:
        for step, values in enumerate(data):
            out.put("a", values)
            out.end_step()
            if step == 2:
                out.close(final=False)
                break
    with fluxline.Writer(target) as out:
        for step in range(3, 6):
            out.put("a", data[step])
            out.end_step(step=step)
        out.flush()
        variable = fluxline.open(target)["a"]

        def per_axis(length):
            index = st.integers(-length, length - 1)
            masks = arrays.arrays(bool, length)
            return st.one_of(index, st.slices(length), st.lists(index, max_size=3), masks)

        basic = arrays.basic_indices(data.shape, allow_newaxis=True)
        mixed = st.tuples(*map(per_axis, data.shape))

        @settings(max_examples=400)
        @given(st.one_of(basic, mixed, arrays.integer_array_indices(data.shape)))
        def agrees(key):
            try:
                expected = data[key]
            except IndexError:
                with pytest.raises(IndexError):
                    variable[key]
            else:
                np.testing.assert_array_equal(variable[key], expected, strict=True)

        agrees()


@settings(max_examples=60)
@given(st.data())
def test_any_view_is_stored_in_its_logical_order(tmp_path_factory, data):
    dtype = data.draw(st.sampled_from(["u1", ">i2", "<f4", ">f8", ">c16", "S3", np.clongdouble]))
    shape = data.draw(st.sampled_from([(5, 4, 3), (70, 90, 61), (3, 200_001), (300_001, 2)]))
    base = (np.arange(np.prod(shape)) % 251).astype(dtype).reshape(shape)
    steps = [slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1, -3]))) for _ in shape]
    view = base[tuple(steps)].transpose(data.draw(st.permutations(range(len(shape)))))
    if data.draw(st.booleans()):
        view = np.broadcast_to(view[:1], view.shape)
    folder = tmp_path_factory.mktemp("views")
    with fluxline.Writer(folder) as out:
        out.put("pad", np.zeros(3, "u1"))
        out.put("view", view)
        out.end_step()
    assert_same(fluxline.open(folder)["view"][0], view)


def test_changing_shapes_types_and_absent_steps(target):
    with fluxline.Writer(target) as out:
        for step in range(5):
            out.put("x", np.arange(step * 2.0))
            out.put("energy", 0 if step == 0 else step + 0.5)
            out.put("note", "é" * (step * 20))
            if step % 2:
                out.put("odd", step)
            out.end_step(time=step / 10)
    run = fluxline.open(target)
    assert run["x"].shape == (5, None)
    assert run["x"][3].tolist() == run.step(3)["x"][...].tolist() == [0, 1, 2, 3, 4, 5]
    assert run["x"][-1, -1] == 7
    assert run["energy"][:].tolist() == [0, 1.5, 2.5, 3.5, 4.5]
    assert run["note"][:].tolist() == ["é" * (step * 20) for step in range(5)]
    assert run["odd"].steps.tolist() == run["odd"][1::2].tolist() == [1, 3]
    assert run["odd"].sel(time=slice(0.2, None)).values.tolist() == [3]
    with pytest.raises(InvalidError, match=r"shape \(0,\) at step 0 but \(2,\) at step 1"):
        run["x"][:]
    with pytest.raises(NotFoundError, match="step 2 has no 'odd'"):
        run["odd"][1:]


def test_a_signal_in_chunks_is_one_series(target):
    times, signal = 2 + np.arange(1050) / 1000, np.arange(3 * 1050).reshape(3, 1050)
    with fluxline.Writer(target) as out:
        out.put("channel", ["a", "b", "c"], dims=("channel",), static=True)
        for start in range(0, 1050, 100):
            out.put("v", signal[:, start : start + 100], dims=("channel", "time"))
            out.put("time", times[start : start + 100], dims=("time",), units="s")
            out.end_step(time=times[start])
    import xarray

    whole = xarray.DataArray(signal, {"channel": ["a", "b", "c"], "time": times})
    for labels in (
        {},
        {"time": slice(2.25, 2.71), "channel": "b"},
        {"time": slice(2.99, None), "channel": ["c", "a"]},
        {"time": slice(5, 6)},
        {"time": slice(2.5, 2.1, -3)},
        {"time": [3.0201, 2.0999], "method": "nearest"},
        {"time": times[700]},
    ):
        xarray.testing.assert_equal(fluxline.open(target)["v"].sel(**labels), whole.sel(**labels))
    with pytest.raises(NotFoundError, match="labels run from a to c"):
        fluxline.open(target)["v"].sel(channel="d")


def test_ranks_blocks_make_one_array(target):
    data = np.arange(600 * 500.0).reshape(600, 500)
    boxes = [np.s_[:100, :500], np.s_[100:, :7], np.s_[100:, 7:]]
    writers = [fluxline.Writer(target, rank=rank, ranks=3, launch="job") for rank in range(3)]
    for rank, (out, box) in enumerate(zip(writers, boxes, strict=True)):
        start = [part.start or 0 for part in box]
        for step in range(3 if rank else 2):
            out.put("a", data[box] + step, shape=data.shape, start=start)
            out.put("holed", [rank], shape=(4,), start=(rank,))
            out.put("twice", rank)
            out.end_step()
        out.flush()
    assert fluxline.open(target).steps.tolist() == [0, 1]
    for out in writers:
        out.close()
    run = fluxline.open(target, salvage=True)
    np.testing.assert_array_equal(run["a"][1], data + 1)
    np.testing.assert_array_equal(run["a"][0, 95:105:3, [3, 9]], data[95:105:3, [3, 9]].T)
    assert run["holed"][0, :3].tolist() == [0, 1, 2]
    with pytest.raises(NotFoundError, match="no rank put part"):
        run["holed"][0]
    with pytest.raises(ConflictError, match="ranks 0 and 1 overlap"):
        run["twice"][0]


def test_a_step_and_an_array_over_4_gib(target, monkeypatch):
    monkeypatch.setenv("FLUXLINE_SPOOL", "off")
    row = np.arange(1 << 20, dtype="u4")
    with fluxline.Writer(target, buffer="64 MiB") as out:
        out.put("huge", np.broadcast_to(row, (1030, len(row))))
        out.put("after", 7)
        out.end_step()
    run = fluxline.open(target)
    np.testing.assert_array_equal(run["huge"][0, 1029], row)
    assert run["huge"][0, ::103, -1].tolist() == [row[-1]] * 10
    assert run["after"][0] == 7


@pytest.mark.parametrize(
    ("value", "described", "message"),
    [
        (np.ma.masked_less([1, 2], 2), {}, "mask would be lost"),
        (np.datetime64("2020"), {}, "as numbers"),
        (np.zeros(2, "i4,f4"), {}, "each field"),
        ([[1], [1, 2]], {}, "rectangular"),
        (None, {}, "give numbers"),
        (np.zeros((2, 2)), {"dims": ("a",)}, "name every axis"),
        (np.zeros((2, 2)), {"dims": ("a", "a")}, "twice"),
        (np.zeros(2), {"dims": (3,)}, "must be text"),
        (np.zeros(2), {"shape": (3,), "start": (2,)}, "does not fit"),
        (np.zeros(2), {"attrs": {"big": np.zeros(1 << 18)}}, "1 MiB"),
        (np.zeros((1,) * 32), {}, "limit of 31"),
    ],
)
def test_a_bad_put_is_refused_and_spoils_nothing(tmp_path, value, described, message):
    with fluxline.Writer(tmp_path / "run") as out:
        out.put("good", 1)
        with pytest.raises(InvalidError, match=message):
            out.put("bad", value, **described)
        out.end_step()
    assert list(fluxline.open(tmp_path / "run")) == ["good"]


def test_misuse_is_named(tmp_path):
    with fluxline.Writer(tmp_path / "run") as out:
        out.put("a", 1)
        with pytest.raises(InvalidError, match="end_step"):
            out.put("a", 2)
        out.end_step(step=5)
        with pytest.raises(InvalidError, match="give 6 or more"):
            out.end_step(step=5)
    with pytest.raises(InvalidError, match="closed"):
        out.put("a", 1)
    with pytest.raises(NotFoundError, match="no run at"):
        fluxline.open(tmp_path / "other")
    for mistyped in ("http://home:7433/run", "https:/home:7433/run", "home:7433/run"):
        with pytest.raises(InvalidError, match="https://"):
            fluxline.Writer(mistyped)


def test_puts_after_the_last_step_are_kept(target):
    with fluxline.Writer(target) as out:
        out.put("a", 1)
        out.end_step()
        out.put("summary", 2.5, static=True)
    run = fluxline.open(target)
    assert (run.steps.tolist(), run["summary"][()]) == ([0], 2.5)
    with fluxline.Writer(target) as out:
        out.put("a", 9)
    assert fluxline.open(target)["a"][:].tolist() == [9]


def test_options_come_from_a_file_and_the_environment(tmp_path, monkeypatch):
    config = tmp_path / "options.toml"
    config.write_bytes(b'\xef\xbb\xbfbuffer = " 3 kB "\r\n')
    monkeypatch.setenv("FLUXLINE_CONFIG", str(config))
    with pytest.raises(InvalidError, match=r"options\.toml: buffer"):
        fluxline.Writer(tmp_path / "run")
    config.write_bytes(b'\xef\xbb\xbfbuffer = " 30 MB "\r\n')
    monkeypatch.setenv("FLUXLINE_RATE_LIMIT", "100 Mb/s")
    with pytest.raises(InvalidError, match="FLUXLINE_RATE_LIMIT"):
        fluxline.Writer(tmp_path / "run")


def test_a_data_array_brings_its_dims_and_units(tmp_path):
    import xarray

    labelled = xarray.DataArray(np.eye(2), dims=("r", "z"), attrs={"units": "V"})
    with fluxline.Writer(tmp_path / "run") as out:
        out.put("own", labelled)
        out.put("given", labelled, dims="a, b", units="mV")
        out.end_step()
        out.put("given", labelled)
        out.end_step()
    run = fluxline.open(tmp_path / "run")
    assert (run["own"].dims, run["own"].units) == (("step", "r", "z"), "V")
    assert (run["given"].dims, run["given"].units) == (("step", "a", "b"), "mV")


def test_settings_for_the_programs_own_hdf5_stay_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("HDF5_DRIVER", "split")
    monkeypatch.setenv("HDF5_VOL_CONNECTOR", "async under_vol=0")
    program = """
        import os
        with fluxline.Writer(sys.argv[1]) as out:
            out.put("x", 7)
            out.end_step()
        sys.exit(os.system('test "$HDF5_DRIVER" = split'))
    """
    assert python(program, tmp_path / "run").wait(60) == 0
    assert list(tmp_path.glob("run/*/*.h5")) and fluxline.open(tmp_path / "run")["x"][0] == 7
