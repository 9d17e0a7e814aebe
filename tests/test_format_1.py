"""What format version 1 stored must open, whole, in every later release.

`fixtures/format-1` holds a closed launch in segments (`sealed`), a launch whose writer was killed
with its steps still in the launch's spool (`unsealed`), and a writer's spool that never reached
its hub (`spool`). Each has the same three steps. Never write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fluxline

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize("name", ["sealed", "unsealed", "spool"])
def test_it_opens_whole(name, tmp_path, cli):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "copy")
    cli("verify", folder)
    if name == "spool":
        cli("drain", folder, "--to", tmp_path / "run")
        folder = tmp_path / "run"
    run = fluxline.open(folder)
    assert (run.attrs, run.steps.tolist()) == ({"code": "fixture"}, [0, 10, 20])
    assert run.times.tolist() == [0, 0.5, 1]
    assert run["channel"][...].tolist() == ["a", "ß"]
    assert (run["v"].dims, run["v"].units) == (("step", "channel"), "V")
    np.testing.assert_array_equal(run["v"][:], np.arange(6, dtype="f4").reshape(3, 2), strict=True)
    assert [run["x"][position].tolist() for position in range(3)] == [[], [0], [0, 1]]
