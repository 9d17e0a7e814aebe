"""The examples under a real mpiexec: their physics, restarts, and the Slurm script."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy.optimize import curve_fit

import fluxline
from native import ROOT, SOURCES, finish, installed, kill_tree, mpiexec, packaged, run, tool  # noqa: F401
from processes import wait_for

CELLS, STEPS = 16, 24
SIZE = ["-n", CELLS, "-s", STEPS, "-e", 2]


@pytest.fixture(scope="module")
def stencil(installed):  # noqa: F811
    crash = [SOURCES / "crash.c", "-Wl,--wrap=fluxline_end_step", "-lm"]
    return installed.build("mpicc", ROOT / "examples/stencil/stencil.c", *crash)


@pytest.fixture(scope="module")
def unbroken(installed, stencil):  # noqa: F811
    command = [*mpiexec("mpicc", 1), stencil, *SIZE, "-o"]
    return fluxline.open(installed.once("unbroken", lambda path: run(*command, path)))


def wave(time, cells, exact):
    """The pulse at a time, mode by mode: by the wave equation, or by leapfrog's own frequencies."""
    z, y, x = np.meshgrid(*[(np.arange(cells) + 0.5) / cells] * 3, indexing="ij")
    pulse = np.exp(-((z - 0.45) ** 2 + (y - 0.5) ** 2 + (x - 0.55) ** 2) * 32)
    k = np.array(np.meshgrid(*[2 * np.pi * np.fft.fftfreq(cells, 1 / cells)] * 3, indexing="ij"))
    leapfrog = 4 * cells * np.arcsin(np.linalg.norm(np.sin(k / cells / 2), axis=0) / 2)
    frequency = np.linalg.norm(k, axis=0) if exact else leapfrog
    return np.fft.ifftn(np.fft.fftn(pulse) * np.cos(frequency * time)).real


def test_the_stencil_solves_the_wave_equation(unbroken):
    assert unbroken.steps.tolist() == list(range(0, STEPS + 1, 2))
    for time, u in zip(unbroken.times, unbroken["u"][:], strict=True):
        np.testing.assert_allclose(u, wave(time, CELLS, exact=False), atol=1e-13)
        np.testing.assert_allclose(u, wave(time, CELLS, exact=True), atol=0.05)


def test_killed_on_4_ranks_and_restarted_on_3_it_ends_bit_for_bit(stencil, unbroken, tmp_path):
    command = [stencil, *SIZE, "-o", tmp_path / "out", "-c", tmp_path / "checkpoints", "-k", 6]
    crash = {**os.environ, "CRASH_AT": "12"}
    assert run(*mpiexec("mpicc", 4), *command, env=crash, status=None).returncode != 0
    assert fluxline.open(tmp_path / "checkpoints").steps.tolist() == [6]
    assert "restarting from step 6 on 3 ranks" in run(*mpiexec("mpicc", 3), *command).stdout

    out = fluxline.open(tmp_path / "out")
    assert [launch.ranks for launch in out.launches] == [4, 3]
    assert out["u"][:].tobytes() == unbroken["u"][:].tobytes()
    checkpoints = fluxline.open(tmp_path / "checkpoints")
    assert checkpoints.steps.tolist()[-2:] == [18, 24]
    assert checkpoints["u"][-1].tobytes() == unbroken["u"][-1].tobytes()


@pytest.mark.parametrize(("compiler", "language"), [("mpicc", "c"), ("mpifort", "f90")])
def test_an_unfit_communicator_is_refused(installed, tmp_path, compiler, language):  # noqa: F811
    program = installed.build(compiler, f"communicators.{language}")
    null, joined = run(*mpiexec(compiler, 2), program, cwd=tmp_path).stdout.splitlines()
    assert "MPI_COMM_NULL" in null and "MPI_Intercomm_merge" in joined
    assert not (tmp_path / "run").exists()


def test_the_particle_code_rings_at_the_sound_frequency(tmp_path):
    tool("gfortran"), tool("mpifort")
    # CMake would otherwise take C's MPI and Fortran's from different places.
    compilers = Path(tool("mpifort")).parent
    found = [f"-DCMAKE_PREFIX_PATH={packaged()}", f"-DMPI_HOME={compilers.parent}"]
    run(tool("cmake"), "-S", ROOT / "examples", "-B", tmp_path / "build", *found)
    run("cmake", "--build", tmp_path / "build")
    for ranks, steps in (2, 20), (1, 40):
        places = [tmp_path / "out", steps, tmp_path / "checkpoints"]
        done = run(*mpiexec("mpifort", ranks), tmp_path / "build/pic", *places)
        assert "cannot put" not in done.stderr

    out = fluxline.open(tmp_path / "out")
    assert out.steps.tolist() == list(range(0, 41, 2))
    assert out["phi"].dims == ("step", "zeta", "r", "theta") and out["phi"].coords == ("R", "Z")
    np.testing.assert_allclose(np.hypot(out["R"][:] - 1, out["Z"][:])[:, 5], out["r"][:])
    mode = 0.001 * np.sin(2 * out["theta"][:] - out["zeta"][:][:, None])

    def ringing(times, frequency):
        return np.multiply.outer(np.sin(frequency * times), mode).ravel()

    for surface, theory in enumerate(2 / out["q"][:] - 1):
        phi = out["phi"][:, :, surface].ravel()
        [frequency], _ = curve_fit(ringing, out.times, phi, theory)
        assert frequency == pytest.approx(theory, rel=0.05)
        np.testing.assert_allclose(phi, ringing(out.times, frequency), atol=0.0001)
    kinetic, field = out["kinetic_energy"][:], out["field_energy"][:]
    np.testing.assert_allclose(kinetic + field, 0.001**2 / 4, rtol=0.03)
    assert field.max() > 0.5 * kinetic[0]
    ions = fluxline.open(tmp_path / "checkpoints").step(20)["ions"][...]
    fast = ions[abs(ions[:, 3]) > 0.0005]
    assert len(ions) == 8192 and 0 < len(fast) < len(ions)
    np.testing.assert_array_equal(out.step(20)["fast_ions"][...], fast)


class Job:
    """The Slurm script, with stand-ins for srun and scontrol."""

    def __init__(self, folder, stencil, home):
        self.folder, self.home = folder, home
        launcher = " ".join(map(str, mpiexec("mpicc", 2)))
        for name, text in ("srun", f'exec {launcher} "$@"'), ("scontrol", 'echo "$@" >> asked'):
            (folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (folder / name).chmod(0o755)
        shutil.copy(stencil, folder / "stencil")

    def start(self, steps):
        path = os.pathsep.join([str(self.folder), str(Path(sys.executable).parent), os.defpath])
        script = [ROOT / "examples/stencil/job.slurm", self.home, "-n", "8", "-e", "5", "-k", "50"]
        self.script = subprocess.Popen(
            [*script, "-s", str(steps)],
            cwd=self.folder,
            env={**os.environ, "PATH": path, "SLURM_JOB_ID": "77"},
            stdout=subprocess.PIPE,
            text=True,
        )

    def end(self, script_too):
        """Sends SIGTERM as Slurm does, and returns the step that the code reached."""
        if script_too:
            self.script.terminate()
        processes = psutil.Process(self.script.pid).children(recursive=True)
        for rank in [process for process in processes if process.name() == "stencil"]:
            rank.send_signal(signal.SIGTERM)
        output = finish(self.script, 30)[0]
        return int(re.search(r"reached step (\d+)", output)[1])


def test_a_requeued_job_closes_in_time_and_leaves_no_gap_at_home(stencil, hub, tmp_path, request):
    home = f"{hub.url}/waves"
    job = Job(tmp_path, stencil, home)
    request.addfinalizer(lambda: kill_tree(job.script))
    job.start(10**9)
    next(fluxline.follow(home, timeout=100))
    # The hub hangs, so the end of this slot can reach it only through the spool.
    hub.process.send_signal(signal.SIGSTOP)
    first = job.end(script_too=False)
    assert (tmp_path / "asked").read_text() == "requeue 77\n"
    assert list((tmp_path / "job-77/spool").rglob("*.spool"))
    hub.process.send_signal(signal.SIGCONT)

    job.start(10**9)
    wait_for(lambda: fluxline.open(home).steps.max() > first, 100)
    second = job.end(script_too=True)
    assert (tmp_path / "asked").read_text() == "requeue 77\n", "a cancelled job must not return"
    assert fluxline.open(home).state == "open"

    job.start(second + 10)
    finish(job.script, 100)
    assert job.script.returncode == 0
    landed = fluxline.open(home)
    assert landed.steps.tolist() == list(range(0, second + 11, 5)) and landed.state == "closed"
    np.testing.assert_allclose(landed["u"][-1], wave(landed.times[-1], 8, exact=False), atol=1e-9)
