"""docs/adios2.md: the two programs agree, and a BP file of every kind of variable converts."""

import numpy as np
import pytest

import fluxline
from manual import ROOT

EVERY_KIND = """
with adios2.Stream("zoo.bp", "w") as out:
    joined = out.io.define_variable("ions", np.ones(1), [adios2.JoinedDim, 2], [], [1, 2])
    local = out.io.define_variable("own", np.ones(1), [adios2.LocalValueDim], [], [])
    out.write_attribute("code", "gtc")
    for n in range(2):
        out.begin_step()
        for kind in "i1", "u8", "f4", "c8", "c16":
            out.write(kind, np.arange(6, dtype=kind).reshape(2, 3) + n)
        out.write_attribute("gains", [1.5, 2.5], "f4")
        out.write("label", f"step {n}")
        out.write("none", np.ones(0), [0], [0], [0])
        for block in range(2):
            out.write("holed", np.ones(2), [6], [4 * block], [2])
            out.write("twice", np.ones(2), [2], [0], [2])
            out.write("local", np.full(3 + block, n), [], [], [3 + block])
            out.write(joined, np.full((1, 2), 1.0 * block))
        out.write(local, np.array([5.0]))
        if n:
            out.write("late", 7)
        out.end_step()
"""


def follow(page):
    pytest.importorskip("adios2")
    (page.folder / "examples").symlink_to(ROOT / "examples")
    printed = page.run(until="from_bp.py").splitlines()
    assert len(printed) == 6 and printed[:3] == printed[3:]
    page.run()
    written, converted = fluxline.open("waves"), fluxline.open("converted")
    np.testing.assert_array_equal(converted["u"][...], written["u"][...])
    assert converted["u"].units == "m" and converted.times.tolist() == written.times.tolist()

    page.python(EVERY_KIND)
    page.sh("python examples/from_bp.py zoo.bp zoo")
    zoo = fluxline.open("zoo")
    last = zoo.step(1)
    for kind in "i1", "u8", "f4", "c8", "c16":
        expected = np.arange(1, 7, dtype=kind).reshape(2, 3)
        np.testing.assert_array_equal(last[kind][...], expected, strict=True)
    assert dict(zoo.attrs) == {"code": "gtc"} and list(last["f4"].attrs["gains"]) == [1.5, 2.5]
    assert last["label"][()] == "step 1" and zoo["late"].steps.tolist() == [1]
    assert last["none"].shape == (0,) and last["twice"][:].tolist() == [1, 1]
    assert last["holed"].filled(9)[:].tolist() == [1, 1, 9, 9, 1, 1]
    assert last["local/1"][:].tolist() == [1] * 4 and last["own"][:].tolist() == [5]
    assert last["ions"][...].tolist() == [[0, 0], [1, 1]]
