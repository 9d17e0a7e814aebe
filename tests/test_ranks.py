"""Many ranks: their blocks, appended particles, holes, disagreements and summaries."""

import itertools
import resource
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fluxline
from fluxline.errors import ConflictError, InvalidError, NotFoundError
from launches import ranks_of
from processes import python


def cut(array, cuts):
    """The blocks of an array that is cut at these places along each axis."""
    edges = [[0, *sorted(at), length] for at, length in zip(cuts, array.shape, strict=True)]
    for box in itertools.product(*map(itertools.pairwise, edges)):
        yield [start for start, _ in box], array[tuple(slice(*ends) for ends in box)]


@settings(max_examples=25)
@given(
    cuts=st.tuples(*[st.lists(st.integers(0, n), max_size=2) for n in (5, 6, 7)]),
    seed=st.integers(0, 99),
)
def test_any_blocks_on_any_ranks_make_the_array(tmp_path_factory, cuts, seed):
    chance, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("run")
    whole, expected = chance.normal(size=(5, 6, 7)), []
    with ranks_of(folder, 3, spool=False) as ranks:
        for start, block in cut(whole, cuts):
            rank, with_ghosts = int(chance.integers(3)), np.pad(block, 1, constant_values=np.nan)
            ranks[rank].put("u", with_ghosts[1:-1, 1:-1, 1:-1], shape=whole.shape, start=start)
            if block.size:
                expected.append((rank, tuple(start), block.shape, block.min(), block.max()))
        for out in ranks:
            out.end_step()
    u = fluxline.open(folder).step(0)["u"]
    np.testing.assert_array_equal(u[...], whole)
    np.testing.assert_array_equal(u[1::2, 4, [0, 5]], whole[1::2, 4, [0, 5]])
    assert [(b.rank, b.start, b.count, b.min, b.max) for b in u.blocks()] == sorted(expected)


def test_particles_are_ordered_by_rank_and_then_by_put(place):
    target, folder = place
    chance, expected = np.random.default_rng(1), []
    with ranks_of(target, 3) as ranks:
        for counts in ([[4, 4], [0], [3]], [[1], [], [2, 0, 5]], [[0], [0], [0]]):
            parts = [[chance.normal(size=(n, 3)) for n in lengths] for lengths in counts]
            expected.append(np.concatenate([*itertools.chain(*parts)]))
            for out, blocks in reversed(list(zip(ranks, parts, strict=True))):
                for block in blocks:
                    out.put("x", block, dims=("particle", "axis"), append=True)
                out.end_step()
                out.flush()
        live = fluxline.open(target)
        np.testing.assert_array_equal(live.step(0)["x"][...], expected[0])
    run = fluxline.open(target)
    assert run["x"].shape == (3, None, 3)
    for step, particles in enumerate(expected):
        np.testing.assert_array_equal(run.step(step)["x"][...], particles)
    blocks = [(b.rank, b.start, b.count) for b in run.step(0)["x"].blocks()]
    assert blocks == [(0, (0, 0), (4, 3)), (0, (4, 0), (4, 3)), (2, (8, 0), (3, 3))]
    run.export(folder.parent / "all.h5")
    with h5py.File(folder.parent / "all.h5") as file:
        np.testing.assert_array_equal(file["from_step_0/x"][0], expected[0])


def test_a_hole_is_an_error_unless_a_fill_is_given(place):
    target, folder = place
    expected = np.full((8, 8), np.nan)
    with ranks_of(target, 2) as ranks:
        for out, (row, column) in zip([*ranks, ranks[1]], [(0, 0), (0, 2), (5, 5)], strict=True):
            expected[row : row + 2, column : column + 2] = row + column
            out.put(
                "level1", np.full((2, 2), row + column, float), shape=(8, 8), start=(row, column)
            )
            out.put("flag", np.ones((2, 2), "i1"), shape=(8, 8), start=(row, column))
        for out in ranks:
            out.end_step()
    run = fluxline.open(target)
    with pytest.raises(NotFoundError, match=r"blocks.*fill"):
        run["level1"][0, 1]
    np.testing.assert_array_equal(run["level1"].filled(np.nan)[0], expected)
    assert run.step(0)["flag"].filled(-1)[0].tolist() == [1] * 4 + [-1] * 4
    with pytest.raises(InvalidError, match=r"int8.*cannot fill"):
        run["flag"].filled(np.nan)[0]
    blocks = run["level1"].blocks()
    assert [(b.rank, b.start) for b in blocks] == [(0, (0, 0)), (1, (0, 2)), (1, (5, 5))]
    for block in blocks:
        np.testing.assert_array_equal(run["level1"][(0, *block.slices)], expected[block.slices])

    run.export(folder.parent / "all.h5")
    rebuilt = np.full((8, 8), np.nan)
    with h5py.File(folder.parent / "all.h5") as file:
        for group in (file[name] for name in file if name.startswith("from_step")):
            if "level1" in group:
                row, column = group["level1"].attrs["fluxline_start"]
                rebuilt[row : row + 2, column : column + 2] = group["level1"][0]
    np.testing.assert_array_equal(rebuilt, expected)


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ({"value": np.ones(3), "shape": [9], "start": [5]}, "ranks 1 and 2 overlap"),
        ({"value": np.ones(3, "f4"), "shape": [9], "start": [6]}, "rank 0.*rank 2.*float32"),
        ({"value": np.ones(3), "shape": [10], "start": [6]}, r"rank 0.*\[9\].*rank 2.*\[10\]"),
        ({"value": np.ones(3), "append": True}, "rank 0 put.*rank 2 appended"),
    ],
)
def test_blocks_that_disagree_are_an_error_that_names_the_ranks(target, last, words):
    with ranks_of(target, 3) as ranks:
        for rank in (0, 1):
            ranks[rank].put("u", np.ones(3), shape=[9], start=[3 * rank])
        ranks[2].put("u", **last)
        ranks[2].put("sound", 7)
        for out in ranks:
            out.end_step()
    step = fluxline.open(target).step(0)
    with pytest.raises(ConflictError, match=words):
        step["u"][:2]
    assert step["sound"][()] == 7
    assert step["sound"].blocks()[0].rank == 2


def test_the_writer_hears_of_an_overlap(tmp_path, capfd):
    with fluxline.Writer(tmp_path / "run") as out:
        for start in (0, 2):
            out.put("u", np.ones(3), shape=[5], start=[start])
        out.end_step()
    assert '"u" is stored but cannot be read' in capfd.readouterr().err


@pytest.mark.parametrize("code", ["?", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8", "c8"])
def test_summaries_agree_with_numpy(tmp_path, code):
    chance = np.random.default_rng(2)
    values = chance.integers(0, 256, 700_003 * np.dtype(code).itemsize, "u1").view(code)
    values = values.view("u1") > 9 if code == "?" else values
    with fluxline.Writer(tmp_path / "run") as out:
        out.put("large", values)
        out.put("tiny", values[:3])
        out.end_step()
    for name, put in [("large", values), ("tiny", values[:3])]:
        (block,) = fluxline.open(tmp_path / "run")[name].blocks()
        numbers = put.view("f4") if code == "c8" else put
        low, high = (
            np.fmin.reduce(numbers[numbers == numbers]),
            np.fmax.reduce(numbers[numbers == numbers]),
        )
        assert block.nans == np.isnan(numbers).sum()
        # Python compares an integer with a float exactly.
        assert block.min <= low.item() and high.item() <= block.max
        assert (block.min, block.max) == pytest.approx((float(low), float(high)), rel=1e-15)


def test_a_value_is_found_without_reading_data(place, cli):
    target, folder = place
    with ranks_of(target, 2) as ranks:
        for step, (rank, out) in itertools.product(range(4), enumerate(ranks)):
            block = np.full(10_000, np.nan if step == 0 else 1.0)
            block[77] = 9 if (step, rank) == (2, 1) else block[77]
            out.put("T", block, shape=[20_000], start=[rank * 10_000])
            out.end_step()
    for path in folder.glob("*/*.h5"):
        data = path.read_bytes()
        path.write_bytes(data.replace(np.ones(8).tobytes(), bytes(64)))
    variable = fluxline.open(target)["T"]
    assert [(b.step, b.rank, b.start) for b in variable.blocks(above=5)] == [(2, 1, (10_000,))]
    assert variable.blocks(below=0.5) == []
    assert [b.nans for b in variable.blocks() if np.isnan(b.min)] == [10_000] * 2
    assert "checksum" in cli("verify", target, check=False).stdout


def test_more_ranks_than_a_reader_may_open_files(tmp_path):
    for rank in range(150):
        with fluxline.Writer(tmp_path / "run", rank=rank, ranks=150, launch="a") as out:
            out.put("n", [rank], append=True)
            out.end_step()
    reader = python(
        "print(fluxline.open(sys.argv[1])['n'][0].tolist())",
        tmp_path / "run",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)),
    )
    assert reader.communicate()[0] == f"{list(range(150))}\n"


def test_a_child_can_write_while_its_parent_does(tmp_path):
    program = python(
        """
        import os
        with fluxline.Writer(sys.argv[1] + "/parent") as out:
            for step in range(12):
                for name in range(200):
                    out.put(f"v{name}", np.full(2000, step))
                out.end_step()
                time.sleep(0.004 * step)
                if not (child := os.fork()):
                    try:
                        out.put("v0", 0.0)
                    except fluxline.FluxlineError:
                        with fluxline.Writer(f"{sys.argv[1]}/child{step}") as own:
                            own.put("n", step)
                            own.end_step()
                    sys.exit()
                assert os.waitpid(child, 0)[1] == 0
        """,
        tmp_path,
    )
    assert program.wait(120) == 0
    assert fluxline.open(tmp_path / "parent")["v199"][:, 0].tolist() == list(range(12))
    assert [fluxline.open(tmp_path / f"child{n}")["n"][0] for n in range(12)] == list(range(12))


def test_opening_fails_on_every_rank_or_none(tmp_path):
    if not (mpiexec := Path(sys.executable).with_name("mpiexec")).exists():
        pytest.skip("mpiexec, from the package mpich, is absent")
    program = """if True:
        import sys, fluxline
        from mpi4py.MPI import COMM_NULL, COMM_SELF, COMM_WORLD as comm
        for each in comm, COMM_NULL, COMM_SELF.Create_intercomm(0, comm, 1 - comm.rank), 7:
            try:
                fluxline.Writer(sys.argv[1], comm=each, buffer="lots" if comm.rank else "1 MB")
            except fluxline.errors.InvalidError as error:
                sys.stdout.write(f"{error}\\n")
        with fluxline.Writer(sys.argv[1], comm=comm) as out:
            out.put("x", [comm.rank], append=True)
            out.end_step()
    """
    command = [mpiexec, "-n", "2", sys.executable, "-c", program, tmp_path / "run"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=100, check=True).stdout
    for words in 'rank 1: buffer = "lots"', "COMM_NULL", "two groups", "not 7":
        assert said.count(words) == 2
    assert fluxline.open(tmp_path / "run")["x"][...].tolist() == [[0, 1]]
