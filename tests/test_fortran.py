"""The Fortran module: a program checks what it reads back, and Python checks what it stored."""

import numpy as np
import pytest

import fluxline
from native import installed, run, tool  # noqa: F401
from trees import shared_hub  # noqa: F401


def test_every_kind_and_rank_is_stored_with_its_axes_reversed(installed, target):  # noqa: F811
    program = installed.build("gfortran", "arrays.f90", "-ffpe-trap=invalid,zero,overflow")
    [complaint] = run(program, target).stderr.splitlines()
    assert complaint.startswith('fluxline: cannot put "unchecked"')

    step, a = fluxline.open(target).step(10), np.arange(120.0).reshape(4, 5, 6)
    expected = {
        "a": a,
        "section": a[::2, 1, 4:0:-1],
        "interior": a[:, 2:-2, 1:-1],
        "lent": a[1:-1, 1:-1, 1:-1],
        "deep": np.arange(1, 13, dtype="i1").reshape(3, *[1] * 6, 2, *[1] * 6, 2)[::-2],
        "transposed": a[0].T,
        "ids": np.array([1, 2, 3, 4], "i4"),
        "nothing": np.zeros((0, 3)),
        "extended": np.longdouble(0.25),
        "flags": np.array([True, False, True]),
        **{name: np.array([1 + 2j], name) for name in ("complex64", "complex128")},
        **{name: np.array(-1, name) for name in ("int8", "int16", "int32", "int64", "float32")},
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(step[name][...], values, name, strict=True)
    assert (step["a"].dims, step["a"].coords) == (("z", "y", "x"), ("R", "Z"))
    assert step["a"].attrs["note"] == "a note" and step["float64"].static and step.time == 0.5
    assert step["words"][:].tolist() == ["ion", "electron"] and step["blank"][()] == ""
    assert step["level"][2, 1:3].tolist() == [7, 8]
    assert step["placed"].shape == (3, 2) and step["placed"][1, 0] == 5


def test_served_files_and_trees(installed, shared_hub, mds_hub, experiment):  # noqa: F811
    file = [f"{shared_hub.url}/zoo.h5", f"invite = '{shared_hub.invite}'"]
    done = run(installed.build("gfortran", "served.f90"), *file, f"{mds_hub.trees}/{experiment}")
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "10000 3 time 1 s",
        "-1 10 11 -1 -1 -1 -1 -1 -1 20010 20011 -1",
        "keV",
        "10 11 12 13 14 15 16 17 18 19 20 30",
        "A good shot",
    ]


def compile_call(installed, folder, call, *flags):  # noqa: F811
    source = f"""subroutine output(out, a)
      use fluxline
      type(fluxline_writer) :: out
      real, target :: a(9, 9)
      call {call}
    end"""
    (folder / "call.f90").write_text(source)
    command = [tool("gfortran"), "-c", "call.f90", *flags, *installed.flags("fluxline-fortran")]
    return run(*command, cwd=folder, status=None)


def test_a_section_needs_no_temporary(installed, tmp_path):  # noqa: F811
    call = 'fluxline_put(out, "a", a(2:8, ::3))'
    done = compile_call(installed, tmp_path, call, "-Werror=array-temporaries")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("values", ["2 * a", "a(2:8, :)"])
def test_what_could_be_a_temporary_cannot_be_lent(installed, tmp_path, values):  # noqa: F811
    done = compile_call(installed, tmp_path, f'fluxline_lend(out, "a", {values})')
    assert done.returncode != 0 and "Error" in done.stderr
