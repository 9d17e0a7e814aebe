"""docs/agent.md: two ranks write through an agent."""

import sys
from pathlib import Path

import fluxline

SIMULATION = f"""#!{sys.executable}
import fluxline
from mpi4py.MPI import COMM_WORLD as world

with fluxline.Writer("run", comm=world) as out:
    out.put("rank", [world.rank], append=True)
    out.end_step()
"""


def follow(page):
    Path("simulation").write_text(SIMULATION)
    Path("simulation").chmod(0o755)
    page.replace("-n 63", "-n 2")
    page.replace("agent &", "agent")  # The shell here waits until it listens.
    page.run()
    assert fluxline.open("run")["rank"][0].tolist() == [0, 1]
    assert not list(Path("run").glob("*/rank-*")), "the ranks wrote for themselves"
