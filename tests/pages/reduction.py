"""docs/reduction.md: a program's output is reduced and copied by a file of options alone."""

import fluxline

PROGRAM = """
import os
os.environ["FLUXLINE_CONFIG"] = "options.toml"
for target in "checkpoints", "/scratch/ada/runs/42":
    with fluxline.Writer(target) as out:
        for step in range(11):
            out.put("phi", np.ones((8, 8)))
            out.put("energy", 1.0)
            out.end_step()
"""


def follow(page):
    page.save('[target."checkpoints"]', "options.toml")
    page.run()
    page.python(PROGRAM)
    assert fluxline.open("checkpoints").steps.tolist() == [9, 10]
    assert fluxline.open("scratch/ada/runs/42")["phi"].shape == (11, 8, 8)
    copy = fluxline.open(f"{page.url}/views/42")
    assert list(copy) == ["phi"] and copy["phi"].sel().shape == (2, 2, 2)
