"""What each format version stored must open, whole, in every later release.

Each `fixtures/format-N` holds a closed launch in segments (`sealed`), a launch whose writer was
killed with its steps still in the launch's spool (`unsealed`), and a writer's spool that never
reached its hub (`spool`), all with the same three steps. Never write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fluxline

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["sealed", "unsealed", "spool"])
def test_it_opens_whole(version, name, tmp_path, cli):
    folder = shutil.copytree(FIXTURES / f"format-{version}" / name, tmp_path / "copy")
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


def test_what_version_2_added_opens_whole(cli):
    cli("verify", FIXTURES / "format-2" / "nodes")
    run = fluxline.open(FIXTURES / "format-2" / "nodes")
    assert (run.steps.tolist(), run["mesh"][...].tolist()) == ([1, 2], [0, 1, 2])
    assert run["u"][:, :, -1].tolist() == [[10, 11, 12], [20, 21, 22]]
    assert run["ids"][:].tolist() == [[1, 1, 1], [2, 2, 2]]
    assert [(block.step, block.rank) for block in run["u"].blocks(above=21)] == [(2, 1), (2, 2)]
    shared = fluxline.open(FIXTURES / "format-2" / "shared")
    assert (shared.state, shared["n"][:].tolist()) == ("closed", [0, 1])
