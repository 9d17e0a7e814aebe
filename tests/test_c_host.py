"""The C library as it is installed, and inside programs that thread, fork, trap and exit."""

import re
import subprocess

import h5py
import numpy as np
import pytest

import fluxline
from c_calls import CONSTANTS, HEADER
from native import ROOT, installed, run, tool  # noqa: F401


@pytest.fixture(scope="module")
def host(installed):  # noqa: F811
    if run(tool("pkg-config"), "hdf5", status=None).returncode:
        pytest.skip("HDF5's headers (libhdf5-dev) are not installed")
    return installed.build("cc", "host.c", "-fopenmp", "-lm", packages=["hdf5"])


def test_the_header_is_current():
    crate = ROOT / "crates/c"
    made = run(tool("cbindgen"), crate / "src/lib.rs", "--config", crate / "cbindgen.toml")
    assert made.stdout == HEADER, "run `make header`"


def test_fortran_has_the_same_constants():
    source = (ROOT / "crates/c/fortran/fluxline_bindings.f90").read_text()
    fortran = {name: int(value) for name, value in re.findall(r"FLUXLINE_(\w+) = (-?\d+)", source)}
    assert fortran == {name: CONSTANTS[name] for name in CONSTANTS.keys() - {"NEXT_STEP"}} | {
        "FOREVER": -1
    }


def test_the_library_exports_its_header_and_needs_only_the_c_library(installed):  # noqa: F811
    symbols = run(tool("nm"), "--dynamic", "--defined-only", "-j", installed.library).stdout
    declared = re.findall(r"^\w[\w *]*?(fluxline_\w+)\(", HEADER, re.M)
    assert set(symbols.split()) == {*declared, "fluxline_idl"}
    dynamic = run(tool("readelf"), "--dynamic", installed.library).stdout
    needed = set(re.findall(r"NEEDED.*\[(lib\w+)", dynamic))
    assert needed <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s"}
    assert re.search(r"SONAME.*\[libfluxline\.so\.1\]", dynamic)


def test_cxx_can_use_both_headers(installed):  # noqa: F811
    check = [tool("mpicxx"), "-fsyntax-only", "-Wall", "-Werror", "-x", "c++", "-"]
    run(*check, f"-I{installed.prefix}/include", input="#include <fluxline_mpi.h>")


def test_openmp_threads_put_at_once_and_have_their_own_messages(host, tmp_path):
    run(host, "threads", tmp_path / "run")
    rows = fluxline.open(tmp_path / "run")["rows"][:]
    np.testing.assert_array_equal(rows, np.arange(60000).reshape(3, 200, 100))


def test_forked_children_write_their_own_runs_and_leave_the_parents_alone(host, target):
    run(host, "forks", target)
    parent = fluxline.open(target)
    assert parent["x"][:].tolist() == [0, 1, 2, 3] and parent.state == "closed"
    assert [fluxline.open(f"{target}-child-{n}")["x"][0] for n in range(4)] == [0, -1, -2, -3]


def test_a_program_keeps_its_own_hdf5(host, tmp_path):
    run(host, "hdf5", tmp_path / "run", cwd=tmp_path)
    assert fluxline.open(tmp_path / "run")["x"][:].tolist() == [0, 42]
    with h5py.File(tmp_path / "own.h5") as file:
        assert file["x"][()] == 42


def test_signals_go_to_the_program_and_interrupt_nothing(host, target):
    run(host, "signals", target)
    assert fluxline.open(target)["x"][:].tolist() == [0, 1, 2, 3]


def test_a_program_that_traps_on_nan_can_still_store_it(host, tmp_path):
    run(host, "traps", tmp_path / "run")
    values = fluxline.open(tmp_path / "run")["x"][0, :4]
    np.testing.assert_array_equal(values, [np.nan, 1e300, 1e-310, np.inf])


def test_a_program_that_flushes_to_zero_reads_the_smallest_floats(host, tmp_path):
    run(host, "flushing", tmp_path / "run")


@pytest.mark.parametrize(("status", "state"), [(0, "closed"), (3, "failed")])
def test_exit_without_close_keeps_the_ended_steps(host, target, status, state, tmp_path):
    assert run(host, f"exit{status}", target, status=status).stderr == ""
    stored = fluxline.open(target)
    assert stored["x"][:].tolist() == [0, 1, 2, 3] and stored.state == state
    assert not list(tmp_path.rglob("*.spool")), "the steps should be sealed"


def test_a_lost_hub_raises_no_signal(host, hub, cli):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([host, "lost-hub", f"{hub.url}/run"], **pipes) as program:
        assert program.stdout.readline() == "connected\n"
        hub.kill()
        program.communicate("\n", timeout=100)
    assert program.returncode == 0
    hub.start()
    cli("drain")
    assert fluxline.open(f"{hub.url}/run")["x"][:].tolist() == [0, 1, 2, 3]
