"""docs/checkpoints.md: a job goes on with fewer ranks, and another finds no checkpoint."""

import shutil

import numpy as np

import fluxline


def follow(page):
    page.run()
    run = fluxline.open("checkpoints")
    assert run.steps.tolist() == [6, 7] and [each.ranks for each in run.launches] == [3, 2]
    np.testing.assert_array_equal(run["u"][-1], 8 * np.arange(12))
    assert fluxline.open("large")["u"][0].max() == 1

    shutil.rmtree("checkpoints")
    fluxline.Writer("checkpoints").close(final=False)
    page.sh("python job.py 1")
    assert fluxline.open("checkpoints").steps.tolist() == [0]
