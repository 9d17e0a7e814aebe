"""docs/simulations.md: the programs under a real mpiexec, and a restart on more ranks."""

import shutil
from pathlib import Path

import h5py
import numpy as np

import fluxline
from native import mpiexec, run, tool


def follow(page):
    page.fixture("installed").share_modules(page.setenv)
    # PyPI's MPI is first in the path, and has no Fortran.
    for name in "mpicc", "mpiexec":
        page.stand_in(name, f'exec "{Path(tool("mpifort")).with_name(name)}" "$@"')
    page.not_run("cmake -S", "test_simulations.py builds the examples so, and runs them")
    page.not_run("cmake --build", "the same")
    page.not_run("build/", "the same")
    page.not_run("bench/cluster.py", "needs Slurm")

    page.run(until="! decay.f90")
    with h5py.File("heat.h5") as joined:
        from_fortran = joined["T"][...]
    shutil.rmtree("heat-run")
    page.sh("mpicc heat.c -o heat-c $(fluxline flags); mpiexec -n 2 ./heat-c")
    np.testing.assert_array_equal(fluxline.open("heat-run")["T"][...], from_fortran)
    for program in "heat", "heat-c":
        check_that_one_ranks_failure_reaches_all(Path(program).absolute())

    page.run()
    decay = fluxline.open("decay-run")
    assert [launch.ranks for launch in decay.launches] == [2, 3]
    assert decay.step(21).launch != decay.step(20).launch
    halvings = np.broadcast_to(0.5 ** np.arange(1, 41)[:, None, None], (40, 12, 8))
    np.testing.assert_array_equal(decay["u"][...], halvings)


def check_that_one_ranks_failure_reaches_all(program):
    folder = program.with_suffix(".trial")
    (folder / "other").mkdir(parents=True)
    (folder / "other/heat-run").touch()
    # An abort can cut off what mpiexec forwards, so the ranks' errors go to a file.
    logged = ["sh", "-c", 'exec "$0" 2>> "$1"', program, folder / "errors"]
    apart = [*mpiexec("mpifort", 1), *logged, ":", "-n", 1, "-wdir", folder / "other", *logged]
    assert run(*apart, cwd=folder, status=None).returncode != 0
    assert "rank 1: cannot" in (folder / "errors").read_text()
    assert not fluxline.open(folder / "heat-run").steps.size
