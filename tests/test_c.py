"""The C library's calls, against Python's writer and reader and NumPy's slicing."""

import ctypes
import itertools
import math

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fluxline
from c_calls import CONSTANTS, Block, Calls, Failure, Slice, Summary, numbers, type_code
from mds_shots import FRAMES, IP, PROFILE, TIMES
from native import installed  # noqa: F401
from trees import served, shared_hub  # noqa: F401

NUMBERS = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
CUBE = np.arange(7 * 6 * 5, dtype=float).reshape(7, 6, 5)


@pytest.fixture(scope="module")
def c(installed):  # noqa: F811
    return Calls(installed.library)


def stored(c, folder, **variables):
    """A reader at the one step of a run that Python wrote."""
    with fluxline.Writer(folder / "run", spool=False) as out:
        for name, value in variables.items():
            out.put(name, value)
        out.end_step()
    return c.handle("restart", str(folder / "run"), None)


def test_python_reads_what_c_wrote(c, target):
    options = 'buffer = "8 MB", attrs.code = "GTC", attrs.version = "1.10", attrs.cells = 3'
    out = c.handle("writer_open", target, options)
    c("describe", out, "cube", " z,y , x", "V", "R, Z")
    c("set_attribute", out, "cube", "gain", type_code("f4"), np.array(1.5, "f4"), None)
    c("set_attribute", out, "cube", "note", CONSTANTS["TEXT"] + 8, np.array(b"ok\0junk!"), None)
    c.put(out, "mesh", CUBE[0], flags=["STATIC"])
    for code in NUMBERS:
        c.put(out, code, np.arange(3).astype(code))
    c.put(out, "cube", CUBE, count=(5, 2, 5), ghosts=(1, 2, 0))
    c.put(out, "turned", CUBE.T[::-1], strides=CUBE.T[::-1].strides)
    c("put", out, "scalar", type_code("i4"), np.array(7, "i4"), None)
    c.put(out, "empty", np.zeros((0, 3)))
    c("end_step", out, 0.5, 10)
    c("describe", out, "cube", None, "mV", None)
    c.put(out, "cube", CUBE, count=(5, 2, 5), ghosts=(1, 2, 0), flags=["BORROW"])
    c("end_step", out, math.nan, CONSTANTS["NEXT_STEP"])
    c("close", out)

    run = fluxline.open(target)
    assert run.steps.tolist() == [10, 11] and run.times[0] == 0.5 and run.state == "closed"
    assert run.attrs == {"code": "GTC", "version": "1.10", "cells": 3}
    first, second = run.step(10), run.step(11)
    for code in NUMBERS:
        np.testing.assert_array_equal(first[code][...], np.arange(3).astype(code), strict=True)
    for cube, units in (first["cube"], "V"), (second["cube"], "mV"):
        np.testing.assert_array_equal(cube[...], CUBE[1:-1, 2:-2])
        assert (cube.dims, cube.units, cube.coords) == (("z", "y", "x"), units, ("R", "Z"))
        assert cube.attrs["gain"] == 1.5 and cube.attrs["note"] == "ok"
    np.testing.assert_array_equal(first["turned"][...], CUBE.T[::-1])
    np.testing.assert_array_equal(second["mesh"][...], CUBE[0])
    assert first["scalar"][()] == 7 and first["empty"].shape == (0, 3)


def test_c_reads_what_python_wrote(c, target):
    with fluxline.Writer(target, attrs={"code": "GTC"}) as out:
        out.put("r", [0.0, 0.5], dims="r", units="m", static=True)
        for n in range(4):
            out.put("cube", CUBE + n, dims=("z", "y", "x"), units="V", attrs={"gains": [1, 2]})
            out.put("ions", np.zeros(n))
            if n != 2:
                out.put("rare", n)
            out.end_step(time=n / 2, step=10 * n)

    run = c.handle("open", target, None)
    assert c.listing("variables", run) == ["cube", "ions", "r", "rare"]
    types = [ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_double)]
    count, steps, times = c.outputs("steps", run, types=types)
    assert (steps[:count], times[:count]) == ([0, 10, 20, 30], [0, 0.5, 1, 1.5])
    info = c.inquire(run, "cube")
    assert (info.type, info.shape[: info.ndim]) == (type_code("f8"), [4, 7, 6, 5])
    assert (info.dims[:4], info.units, info.time_axis) == ([b"step", b"z", b"y", b"x"], b"V", 0)
    assert c.inquire(run, "r").is_static and c.read(run, "r", "f8").tolist() == [0, 0.5]
    assert c.listing("attributes", run, "cube") == ["gains"]
    assert c.attribute(run, "cube", "gains", "f4") == [1, 2]
    assert c.attribute(run, None, "code", "S4") == b"GTC"
    assert c.times(run, "cube", 0.5, 1.2) == (1, [0.5, 1.0])
    probe = c.read(run, "cube", "f8", (2, 1, 1, 1), start=(1, 2, 3, 4), every=(2, 1, 1, 1))
    assert probe.ravel().tolist() == [CUBE[2, 3, 4] + 1, CUBE[2, 3, 4] + 3]
    np.testing.assert_array_equal(c.read(run, "rare", "f8", fill=np.nan), [0, 1, np.nan, 3])
    with pytest.raises(Failure, match=r"NOT_FOUND.*lack it"):
        c.read(run, "rare", "i8")
    with pytest.raises(Failure, match=r"INVALID.*select a step"):
        c.inquire(run, "ions")

    c("select_step", run, 20)
    assert c.listing("variables", run) == ["cube", "ions", "r"]
    assert c.read(run, "ions", "f8").shape == (2,)
    c("select_step", run, CONSTANTS["LAST_STEP"])
    assert c.outputs("step", run, types=[ctypes.c_int64, ctypes.c_double]) == [30, 1.5]
    np.testing.assert_array_equal(c.read(run, "cube", "f8"), CUBE + 3)
    with pytest.raises(Failure, match=r"NOT_FOUND.*no complete step 25"):
        c("select_step", run, 25)
    c("reader_close", run)


@pytest.fixture(scope="module")
def cube(c, tmp_path_factory):
    return stored(c, tmp_path_factory.mktemp("cube"), cube=CUBE)


@settings(max_examples=60)
@given(
    picks=st.tuples(*(st.slices(length) for length in CUBE.shape)),
    ghosts=st.tuples(*[st.integers(0, 2)] * 3),
    dtype=st.sampled_from(["f8", "f4", "u2", "c16"]),
    order=st.sampled_from("CF"),
)
def test_a_slice_lands_between_ghosts_that_stay_untouched(c, cube, picks, ghosts, dtype, order):
    ranges = [range(n)[pick] for n, pick in zip(CUBE.shape, picks, strict=True)]
    ranges = [each if each.step > 0 else each[::-1] for each in ranges]
    wanted = CUBE[np.ix_(*ranges)].astype(dtype)
    expected = np.pad(wanted, [(n, n) for n in ghosts], constant_values=999)
    into = np.full(expected.shape, 999, dtype, order)
    axes = {"start": [r.start if r else 0 for r in ranges], "every": [r.step for r in ranges]}
    if order == "F":
        axes["strides"] = into.strides
    c.read(cube, "cube", dtype, wanted.shape, into, ghosts=ghosts, **axes)
    np.testing.assert_array_equal(into, expected)


def test_an_array_of_several_slabs_is_converted_and_spread_out(c, tmp_path):
    values = (np.arange(3 * 1500 * 1001) % 251).astype("u1").reshape(3, 1500, 1001)
    into = np.zeros((3, 1502, 1003))
    c.read(stored(c, tmp_path, x=values), "x", "f8", values.shape, into, ghosts=(0, 1, 1))
    assert np.array_equal(into, np.pad(values, [(0, 0), (1, 1), (1, 1)]))


def test_numbers_convert_between_all_types(c, tmp_path):
    values = {code: np.array([0, 1, 100]).astype(code) for code in NUMBERS}
    run = stored(c, tmp_path, **values)
    for code, value in values.items():
        for wanted in NUMBERS[1:]:
            if code[0] != "c" or wanted[0] == "c":
                np.testing.assert_array_equal(c.read(run, code, wanted), value.astype(wanted))


def test_a_number_converts_exactly_when_it_fits(c, tmp_path):
    """At each type's limits, and in the middle of a long array."""
    edges = {
        sign * 2**bits + by
        for bits in (0, 7, 8, 16, 31, 32, 63, 64)
        for by in (-1, 0)
        for sign in (1, -1)
    }
    values = {
        f"{code} {edge}": np.where(np.arange(700) == 600, np.array(edge, code), 0).astype(code)
        for code in ("i4", "i8", "u8", "f8")
        for edge in edges
        if code == "f8" or np.iinfo(code).min <= edge <= np.iinfo(code).max
    }
    run = stored(c, tmp_path, **values)
    for (name, value), wanted in itertools.product(values.items(), NUMBERS[1:9]):
        if np.iinfo(wanted).min <= int(value[600]) <= np.iinfo(wanted).max:
            assert c.read(run, name, wanted).tolist() == value.tolist()
        else:
            with pytest.raises(Failure, match=r"INVALID.*it holds -?[1-9]"):
                c.read(run, name, wanted)


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_logicals_of_every_width_are_bools(c, tmp_path, size):
    logicals = np.random.default_rng(0).integers(-1, 2, 5000).astype(f"i{size}")
    code, count = CONSTANTS["LOGICAL"] + size, numbers({"count": [2500]})
    out = c.handle("writer_open", str(tmp_path / "run"), None)
    block = Block(1, **count, **numbers({"strides": [2 * size]}))
    c("put", out, "x", code, logicals, ctypes.byref(block))
    c("end_step", out, 0.0, 0)
    c("close", out)
    np.testing.assert_array_equal(fluxline.open(tmp_path / "run")["x"][0], logicals[::2] != 0)
    run, back = c.handle("restart", str(tmp_path / "run"), None), np.full(2500, 7, f"i{size}")
    c("read", run, "x", code, ctypes.byref(Slice(1, **count)), back)
    np.testing.assert_array_equal(back, abs(logicals[::2]))


@pytest.mark.parametrize(
    ("value", "wanted", "message"),
    [
        (2.5, "i4", "holds 2.5"),
        (np.nan, "i8", "holds NaN"),
        (-1, "u8", "holds -1"),
        (np.uint64(2**63), "i8", f"holds {2**63}"),
        (2.0**63, "i8", "which int64 cannot"),
        (1e39, "f4", "which float32 cannot"),
        (7e4, "f2", "which float16 cannot"),
        (1e39j, "c8", "which complex64 cannot"),
        (np.inf, "u8", "holds inf"),
        (2, "?", "which bool cannot"),
        (1j, "f8", "does not convert"),
        (np.longdouble(1), "f8", "does not convert"),
        ("12", "i2", "does not convert"),
        ("abc", "S3", "needs 4 bytes"),
    ],
)
def test_a_value_that_would_change_is_refused(c, tmp_path, value, wanted, message):
    with pytest.raises(Failure, match=f'INVALID: cannot read "x".*{message}'):
        c.read(stored(c, tmp_path, x=value), "x", wanted)


def test_ranks_leave_holes_append_and_are_summarised(c, target):
    writers = [c.handle("writer_open_rank", target, None, k, 2, "job") for k in range(2)]
    for k, out in enumerate(writers):
        c.put(out, "level", np.array([[0, 5 + k]], "i4"), shape=(3, 2), start=(2 * k, 0))
        c.put(out, "ions", np.full((k + 1, 2), [np.nan, k]), flags=["APPEND"])
        c("end_step", out, 0.0, 0)
    for out in writers:
        c("close", out)

    run = c.handle("restart", target, None)
    with pytest.raises(Failure, match="NOT_FOUND"):
        c.read(run, "level", "i4")
    assert c.read(run, "level", "i4", fill=-1).tolist() == [[0, 5], [-1, -1], [0, 6]]
    assert c.read(run, "level", "f8", fill=0.5).tolist() == [[0, 5], [0.5, 0.5], [0, 6]]
    assert c.read(run, "ions", "f8")[:, 1].tolist() == [0, 1, 1]
    blocks = c.listing("blocks", run, "ions", of=Summary)
    facts = [(b.rank, b.start[:2], b.count[:2], b.min, b.max, b.nans) for b in blocks]
    assert facts == [(0, [0, 0], [1, 2], 0, 0, 1), (1, [1, 0], [2, 2], 1, 1, 2)]


def test_a_signal_in_chunks_is_one_series(c, tmp_path):
    time = np.arange(23) / 10
    signal = np.stack([time, -time])
    with fluxline.Writer(tmp_path / "shot") as out:
        for part in np.split(np.arange(23), [5, 10, 10, 15, 22]):
            out.put("time", time[part], dims="time", units="s")
            out.put("v", signal[:, part], dims=("channel", "time"))
            out.end_step()
    run = c.handle("open", str(tmp_path / "shot"), None)
    info = c.inquire(run, "v")
    assert (info.shape[: info.ndim], info.time_axis, info.time_units) == ([2, 23], 1, b"s")
    np.testing.assert_array_equal(c.read(run, "v", "f8"), signal)
    some = c.read(run, "v", "f8", (2, 7), start=(0, 3), every=(1, 3))
    np.testing.assert_array_equal(some, signal[:, 3::3])
    for low, high in (0.5, 1.0), (-1.0, 0.05), (0.95, 9.0), (0.41, 0.42), (5.0, 6.0):
        inside = time[(time >= low) & (time <= high)]
        assert c.times(run, "v", low, high) == (np.sum(time < low), inside.tolist())
    c("select_step", run, 1)
    assert c.times(run, "v", 0.6) == (1, time[6:10].tolist())


def test_a_served_file_reads_as_h5py_reads_it(c, shared_hub):  # noqa: F811
    zoo = c.handle("open", f"{shared_hub.url}/zoo.h5", f"invite = '{shared_hub.invite}'")
    assert {"/shot/signal", "/types/texts"} <= set(c.listing("variables", zoo))
    with h5py.File(shared_hub.root / "zoo.h5") as file:
        for path in "stored/gzip", "/stored/sparse", "types/big", "types/scalar", "types/empty":
            np.testing.assert_array_equal(c.read(zoo, path, "f8"), file[path][...])
        for path in "types/texts", "types/fixed":
            assert c.read(zoo, path, "S201").tolist() == file[path][...].tolist()
        part = c.read(zoo, "shot/signal", "f4", (2, 3), start=(1, 5), every=(1, 100))
        np.testing.assert_array_equal(part, file["shot/signal"][1:, 5:300:100])
        assert c.times(zoo, "shot/signal", 0.0095, 0.0125) == (10, [*file["shot/time"][10:13]])
    info = c.inquire(zoo, "shot/signal")
    assert (info.dims[:2], info.units) == ([b"channel", b"time"], b"keV")
    assert (info.time_axis, info.time_units) == (1, b"s")
    assert c.times(zoo, "bare/probe/ip", 4.75) == (48, [4.8, 4.9])
    assert c.inquire(zoo, "stored/gzip").time_axis == -1
    assert c.attribute(zoo, None, "words", "S9") == [b"a", "bé".encode()]
    assert c.attribute(zoo, "/", "shot", "f8") == 7
    for path, why in ("no", "NOT_FOUND"), ("shot", "not a dataset"), ("types/records", "neither"):
        with pytest.raises(Failure, match=why):
            c.inquire(zoo, path)
    with pytest.raises(Failure, match="only a run has steps"):
        c("select_step", zoo, 0)
    c("reader_close", zoo)


def test_an_mdsplus_shot_reads_as_it_was_put(c, mds_hub, experiment):
    shot = c.handle("open", f"{mds_hub.trees}/{experiment}", None)
    assert {"/MAG/IP", "/CAMERA"} <= set(c.listing("variables", shot))
    info = c.inquire(shot, "\\ip")
    assert (info.type, info.units, info.time_units) == (type_code("f4"), b"A", b"s")
    assert c.times(shot, "\\ip", 0.5, 0.502) == (500, TIMES[500:503].tolist())
    part = c.read(shot, "mag/ip", "f8", (3,), start=(500,), every=(7,))
    np.testing.assert_array_equal(part, IP[500:515:7])
    np.testing.assert_array_equal(c.read(shot, "te", "i4"), PROFILE)
    segments = c.read(shot, "camera", "f4", (5, 1, 2), start=(2, 1, 0))
    np.testing.assert_array_equal(segments, FRAMES[2:7, 1:2])
    assert c.read(shot, "modes", "c16").tolist() == [1 + 3j, 2 + 4j]
    assert c.read(shot, "names", "S4").tolist() == [b"a", b"bcd"]
    assert c.attribute(shot, "mag/ip", "coils", "i8") == [3, 4]
    for path, why in ("nothing", "NOT_FOUND"), ("empty", "holds no data"):
        with pytest.raises(Failure, match=why):
            c.inquire(shot, path)
    c("reader_close", shot)


def test_a_name_does_not_decide_between_run_and_file_nor_a_cache_the_values(c, served):  # noqa: F811
    folder, url = served
    with fluxline.Writer(f"{url}/run.h5") as out:
        out.put("x", 1)
        out.end_step()
    assert c.read(c.handle("open", f"{url}/run.h5", None), "x", "i8").tolist() == [1]
    for values in [2], [3, 4]:
        with h5py.File(folder / "new", "w") as file:
            file["x"] = values
        (folder / "new").replace(folder / "file")
        if values == [2]:
            reader = c.handle("open", f"{url}/file", None)
        assert c.read(reader, "x", "i8", (1,), start=(0,)) == values[0]
    with pytest.raises(Failure, match="NOT_FOUND"):
        c.handle("open", f"{url}/absent.h5", None)


def test_following_waits_times_out_and_ends(c, target):
    follower = c.handle("follow", target, None, 1, 0.1)
    with pytest.raises(Failure, match="SILENCE"):
        c("next_step", follower)
    patient = c.handle("follow", target, None, 1, 60.0)
    with fluxline.Writer(target) as out:
        for n in range(3):
            out.put("n", n)
            out.end_step()
            if n > 0:
                c("next_step", patient)
                assert c.read(patient, "n", "i8") == n
    with pytest.raises(Failure, match="END"):
        c("next_step", patient)


def test_restart_takes_the_last_step_that_every_rank_ended(c, tmp_path):
    target = str(tmp_path / "run")
    with pytest.raises(Failure, match="NOT_FOUND"):
        c.handle("restart", target, None)
    writers = [c.handle("writer_open_rank", target, None, k, 2, "job") for k in range(2)]
    with pytest.raises(Failure, match=r"NOT_FOUND.*no complete step"):
        c.handle("restart", target, None)
    for k, out in enumerate(writers):
        for n in range(3 - k):
            c.put(out, "x", np.full(1, n), shape=(2,), start=(k,))
            c("end_step", out, 0.0, n)
        c("close_as", out, CONSTANTS["FAILED"], 60.0)
    assert c.read(c.handle("restart", target, None), "x", "i8").tolist() == [1, 1]
    with pytest.raises(Failure, match=r"INVALID.*no launch"):
        c.handle("restart", target, 'launch = "jbo"')

    for segment in (tmp_path / "run").rglob("*.h5"):
        segment.write_bytes(b"purged")
    with pytest.raises(Failure, match="DAMAGED"):
        c.handle("restart", target, None)


def test_mistakes_are_explained_and_harmless(c, cube, tmp_path):
    target, x = str(tmp_path / "run"), np.zeros(2)
    out = c.handle("writer_open", target, None)
    mistakes = {
        "target is NULL": lambda: c.handle("writer_open", None, None),
        "handle is NULL": lambda: c("writer_open", target, None, None),
        "not an option": lambda: c.handle("writer_open", target, "bufer = 1"),
        "not an option of this call": lambda: c.handle("open", target, "keep = 1"),
        "rank -1 of 2": lambda: c.handle("writer_open_rank", target, None, -1, 2, "job"),
        "name of a launch": lambda: c.handle("writer_open_rank", target, None, 0, 2, None),
        "writer is NULL": lambda: c.put(None, "x", x),
        "reader is NULL": lambda: c.inquire(None, "x"),
        "name is NULL": lambda: c.put(out, None, x),
        "not UTF-8": lambda: c.put(out, b"\xff", x),
        "data is NULL": lambda: c("put", out, "x", type_code("f8"), None, None),
        "0 is not a type": lambda: c("put", out, "x", 0, x, None),
        "negative": lambda: c.put(out, "x", x, count=(-2,)),
        "int64_t": lambda: c.put(out, "x", x, count=(2**40, 2**40)),
        "ndim is 0 to 32": lambda: c.put(out, "x", x, count=(1,) * 33),
        "both shape and start": lambda: c.put(out, "x", x, shape=(2,)),
        "does not fit shape": lambda: c.put(out, "x", x, shape=(2,), start=(1,)),
        "no shape or start": lambda: c.put(out, "x", x, ["APPEND"], start=(0,)),
        "twice": lambda: c("describe", out, "x", "a, a", None, None),
        "not -5": lambda: c("end_step", out, 0.0, -5),
        "not an outcome": lambda: c("close_as", out, 7, 0.0),
        "a timeout is": lambda: c("close_as", out, 0, math.nan),
        r"shape is \[7, 6, 5\], not \[2\]": lambda: c.read(cube, "cube", "f8", (2,)),
        "does not fit": lambda: c.read(cube, "cube", "f8", (1, 1, 2), start=(0, 0, 4)),
        "does not follow": lambda: c("next_step", cube),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(Failure, match=f"INVALID: .*{message}"):
            mistake()
    with pytest.raises(Failure, match=r'NOT_FOUND.*"cub".*\["cube"\]'):
        c.inquire(cube, "cub")
    c.put(out, "x", x)
    c("end_step", out, 0.0, 0)
    c("close", out)
    assert list(fluxline.open(target)) == ["x"]
