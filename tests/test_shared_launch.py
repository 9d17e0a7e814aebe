"""Workers that write whole steps of one launch, in any order."""

import numpy as np
import pytest
import xarray

import fluxline
from fluxline.errors import ConflictError, DamagedError, InvalidError, RunFailedError


def worker(target, **options):
    return fluxline.Writer(target, launch="results", resume="work", shared=True, **options)


def write(target, steps, size, mark=0):
    with worker(target) as out:
        for step in steps:
            out.put("x", np.full(size, step + mark), dims="n")
            out.end_step(step=step, previous=step - 10 if step else None)


@pytest.mark.parametrize("size", [3, 300_000])
def test_steps_come_in_any_order_and_are_followed_in_order(place, size):
    target, folder = place
    with worker(target, attrs={"nfft": 512}) as coordinator:
        write(target, [30, 40], size)
        write(target, [10, 0], size)
        run = fluxline.open(target)
        assert (run.steps.tolist(), run.state, run.attrs) == (
            [0, 10, 30, 40],
            "open",
            {"nfft": 512},
        )
        write(target, [20], size)
        coordinator.finish(40)
    assert [step["x"][0] for step in fluxline.follow(target)] == [0, 10, 20, 30, 40]
    with xarray.open_mfdataset(f"{folder}/*/*.h5", engine="h5netcdf") as stock:
        assert stock["x"][:, 0].values.tolist() == [0, 10, 20, 30, 40]


def test_a_step_that_is_written_twice_counts_once(target):
    write(target, [0, 10], 3)
    write(target, [10, 20], 3, mark=1)
    worker(target).finish(20)
    assert fluxline.open(target)["x"][:, 0].tolist() == [0, 10, 21]


def test_failed_work_can_be_taken_up_again(target):
    write(target, [0], 3)
    worker(target).finish(0, "failed")
    with pytest.raises(RunFailedError):
        list(fluxline.follow(target))
    with worker(target) as coordinator:
        assert fluxline.open(target).state == "open"
        coordinator.finish(10)
    with pytest.raises(DamagedError, match="missing"):
        fluxline.open(target)
    write(target, [10], 3)
    assert (fluxline.open(target).state, len(fluxline.open(target).steps)) == ("closed", 2)


def test_misuse_is_refused(hub, tmp_path):
    with pytest.raises(InvalidError, match="resume="):
        fluxline.Writer(tmp_path, launch="a", shared=True)
    with fluxline.Writer(tmp_path) as out, pytest.raises(InvalidError, match="shared"):
        out.end_step(step=5, previous=4)
    write(f"{hub.url}/run", [0], 3)
    with pytest.raises(ConflictError):
        fluxline.Writer(
            f"{hub.url}/run", launch="results", resume="other", shared=True, spool=False
        )
