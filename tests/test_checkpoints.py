"""Keeping only the last steps, borrowed puts, and sparing a shared file system."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray

import fluxline
from fluxline.errors import NotFoundError
from launches import ranks_of
from processes import python, wait_for

SIZE = 300_000


def state(step, size=SIZE):
    return np.arange(size) + 0.5 + step


def checkpoint(ranks, step):
    """Each is large enough for a segment of its own."""
    for rank, out in enumerate(ranks):
        out.put("u", state(step), shape=[SIZE * len(ranks)], start=[SIZE * rank])
        out.end_step(step=step)
    for out in ranks:
        out.flush()


def stored(folder):
    return sorted({path.name.split(".")[0] for path in folder.glob("*/*.h5")})


@pytest.mark.parametrize("count", [1, 3])
def test_only_the_last_steps_and_the_statics_are_kept(place, cli, count):
    target, folder = place
    with ranks_of(target, count, keep=2) as ranks:
        ranks[-1].put("mesh", state(-1), static=True)
        for step in (10, 20, 30, 40):
            checkpoint(ranks, step)
        wait_for(lambda: fluxline.open(target).steps.tolist() == [30, 40])
    with ranks_of(target, 2, launch="b", keep=2) as ranks:
        checkpoint(ranks, 50)
    run = fluxline.open(target)
    assert run.steps.tolist() == [step.number for step in fluxline.follow(target)] == [40, 50]
    np.testing.assert_array_equal(run.step(40)["mesh"][...], state(-1))
    np.testing.assert_array_equal(run["u"][0, :SIZE], state(40))
    names = ["static-0000000010-0000000010", *(f"steps-{n:010}-{n:010}" for n in (40, 50))]
    assert stored(folder) == names
    cli("verify", target)

    with ranks_of(target, 1, launch="c", keep=1) as ranks:
        ranks[0].put("mesh", state(-2), static=True)
        checkpoint(ranks, 60)
    assert stored(folder) == ["steps-0000000060-0000000060"]
    np.testing.assert_array_equal(fluxline.open(target)["mesh"][...], state(-2))


def test_a_step_goes_only_when_a_newer_one_is_whole(tmp_path):
    with ranks_of(tmp_path, 2, keep=1) as (first, second):
        checkpoint([first, second], 0)
        first.put("u", state(1), shape=[2 * SIZE], start=[0])
        first.end_step()
        first.flush()
        time.sleep(0.7)
        np.testing.assert_array_equal(fluxline.open(tmp_path)["u"][-1, SIZE:], state(0))
        old = fluxline.open(tmp_path)
        second.put("u", state(1), shape=[2 * SIZE], start=[SIZE])
        second.end_step()
        wait_for(lambda: stored(tmp_path) == ["steps-0000000001-0000000001"])
        with pytest.raises(NotFoundError, match="step 0"):
            old["u"][0]


def test_superseded_steps_and_other_launches_stay(tmp_path):
    for launch, keep, steps in [("a", None, [0, 1]), ("b", 9, [2, 3, 4]), ("c", 1, [4, 5])]:
        with ranks_of(tmp_path, 1, launch=launch, keep=keep) as ranks:
            ranks[0].put("mesh", launch, static=True)
            for step in steps:
                checkpoint(ranks, step)
    assert fluxline.open(tmp_path).steps.tolist() == [0, 1, 5]
    superseded = fluxline.open(tmp_path, launch="b")
    assert (superseded.steps.tolist(), superseded["mesh"][()]) == ([4], "b")
    np.testing.assert_array_equal(superseded["u"][0], state(4))


def test_stock_xarray_reads_what_is_kept(tmp_path):
    with fluxline.Writer(tmp_path, keep=2) as out:
        out.put("x", np.arange(5.0), static=True)
        out.put("R", np.arange(5.0) * 2, dims="x", static=True)
        for step in range(4):
            out.put("u", state(step).reshape(5, -1), dims=("x", "y"))
            out.end_step()
            out.flush()
    with xarray.open_mfdataset(
        f"{tmp_path}/*/*.h5", engine="h5netcdf", compat="no_conflicts"
    ) as stock:
        assert (stock["step"].values.tolist(), stock["R"].sel(x=3.0).values) == ([2, 3], 6)


def test_a_follower_keeps_up_while_steps_are_deleted(target):
    code = """
        with fluxline.Writer(sys.argv[1], keep=3) as out:
            for step in range(25):
                out.put("u", np.full(300_000, step))
                out.end_step()
                out.flush()
    """
    writer, seen = python(code, target), []
    for step in fluxline.follow(target, timeout=60):
        seen.append(step.number)
    assert writer.wait() == 0
    assert seen == sorted(set(seen)) and seen[-1] == 24


def test_a_borrowed_put_takes_no_memory(target):
    program = python(
        """
        def peak():
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) << 10
        u = np.arange(16_000_001.0)
        with fluxline.Writer(sys.argv[1]) as out:
            before = peak()
            for step in range(2):
                out.put("small", step, borrow=True)
                out.put("u", u[1:], borrow=True)
                out.put("strided", u[::100], borrow=True)
                out.end_step()
                out.flush()
                u += 1
            print(peak() - before, sys.getrefcount(u))
        """,
        target,
    )
    grown, references = map(int, program.communicate()[0].split())
    assert grown < 48e6 and references == 2
    run = fluxline.open(target)
    for step in range(2):
        np.testing.assert_array_equal(run["u"][step], np.arange(1, 16_000_001) + step)
        np.testing.assert_array_equal(run["strided"][step], np.arange(0, 16_000_001, 100) + step)


def test_a_borrowed_array_is_free_after_flush_although_the_hub_is_away(hub, cli):
    hub.kill()
    u = state(0)
    with fluxline.Writer(f"{hub.url}/run") as out:
        out.put("u", u, borrow=True)
        out.flush()
        u[:] = 0
        out.end_step()
        hub.start()
    cli("drain", "--wait")
    np.testing.assert_array_equal(fluxline.open(f"{hub.url}/run")["u"][0], state(0))


@pytest.mark.parametrize(
    ("option", "least"), [({"stagger": 0.8}, 0.8), ({"disk_rate": "4 MB"}, 0.6)]
)
def test_writes_can_be_staggered_or_capped(tmp_path, option, least):
    with ranks_of(tmp_path, 2, **option) as ranks:
        begun = time.monotonic()
        checkpoint(ranks, 0)
        assert time.monotonic() - begun >= least
    np.testing.assert_array_equal(fluxline.open(tmp_path)["u"][0, SIZE:], state(0))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_small_variables_share_large_writes(tmp_path):
    code = f"""if True:
        import fluxline, numpy as np
        with fluxline.Writer({str(tmp_path / "run")!r}) as out:
            for name in range(1000):
                out.put(f"v{{name}}", np.full(1001, name))
            out.end_step()
    """
    trace = [
        "strace",
        "-ff",
        "-y",
        "-e",
        "trace=pwrite64,pwritev,pwritev2",
        "-o",
        tmp_path / "trace",
    ]
    subprocess.run([*trace, sys.executable, "-c", code], check=True)
    lines = [line for path in tmp_path.glob("trace.*") for line in path.read_text().splitlines()]
    sizes = [int(line.rpartition("= ")[2]) for line in lines if ".unfinished" in line]
    assert sum(size for size in sizes if size >= 1 << 20) >= 7_000_000 and len(sizes) < 100
    assert fluxline.open(tmp_path / "run")["v999"][0].tolist() == [999] * 1001
