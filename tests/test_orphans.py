"""What a killed writer leaves in a folder's spools becomes plain HDF5."""

import h5py
import numpy as np
import pytest

import fluxline
from fluxline import _core
from processes import python

KILLED = """
import os, sys, numpy as np, fluxline
target, ranks, keep = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]) or None
writers = [
    fluxline.Writer(target, rank=rank, ranks=ranks, launch="killed", keep=keep)
    for rank in range(ranks)
]
writers[0].put("grid", np.arange(4.0), static=True)
for step in range(5):
    for rank, out in enumerate(writers):
        out.put("x", [step * 10 + rank], shape=[ranks], start=[rank])
        out.end_step()
        out.flush()
os._exit(0)
"""


def kill_a_launch(run, ranks, keep=0):
    assert python(KILLED, run, ranks, keep).wait() == 0
    assert list(run.glob("killed/*.spool")) and not list(run.glob("killed/*.h5"))


def by_h5py(launch):
    """The values of `x` in a launch's segments, wherever they lie."""
    values = []
    for path in launch.glob("steps-*.h5"):
        with h5py.File(path) as file:
            file.visititems(
                lambda name, node: values.extend(node[...].flat) if name[-1:] == "x" else None
            )
    return sorted(values)


def restart(run, **options):
    with fluxline.Writer(run, **options) as out:
        for step in range(5, 8):
            out.put("x", [step * 10])
            out.end_step(step=step)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_next_launch_seals_them(tmp_path, ranks):
    kill_a_launch(run := tmp_path / "run", ranks)
    restart(run)
    assert not list(run.glob("*/*.spool"))
    expected = {step * 10 + rank for step in range(5) for rank in range(ranks)}
    assert expected <= set(by_h5py(run / "killed"))
    assert fluxline.open(run).steps.tolist() == list(range(8))


def test_a_live_writer_is_left_alone(tmp_path):
    with fluxline.Writer(tmp_path / "run") as out:
        out.put("x", 1)
        out.end_step()
        out.flush()
        spools = list(tmp_path.glob("run/*/*.spool"))
        assert _core.seal_orphans(tmp_path / "run") == (0, 1)
        assert list(tmp_path.glob("run/*/*.spool")) == spools


def test_a_writer_whose_spool_is_taken_over_loses_nothing(tmp_path):
    """As on a cluster whose locks do not reach from node to node."""
    with fluxline.Writer(tmp_path / "run", launch="live", spool=False) as out:
        for step in range(3):
            out.put("x", step)
            out.end_step()
            out.flush()
            if step == 0:
                (spool,) = tmp_path.glob("run/live/*.spool")
                spool.rename(spool.with_name("launch.0123456789abcdef.spool"))
    assert fluxline.open(tmp_path / "run")["x"][...].tolist() == [0, 1, 2]


def test_statics_outlive_spooled_steps_that_retention_has_deleted(tmp_path):
    kill_a_launch(run := tmp_path / "run", 1, keep=2)
    (run / "killed" / "deleted-0000000000-0000000002").touch()
    assert _core.seal_orphans(run) == (1, 0)
    restart(run, keep=2)
    opened = fluxline.open(run)
    assert opened.steps.tolist() == [6, 7] and not list(run.glob("killed/steps-*"))
    np.testing.assert_array_equal(opened["grid"][...], np.arange(4.0))
