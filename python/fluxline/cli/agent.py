"""`fluxline agent`."""

import os
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fluxline import _core
from fluxline.errors import InvalidError


def agent(
    socket: Annotated[
        Path,
        Argument(envvar="FLUXLINE_AGENT", help="Where to listen: a new name on this node."),
    ],
    core: Annotated[
        int | None,
        Option(help="The core to run on. By default, the last that this process may use."),
    ] = None,
) -> None:
    """Write and send for all the ranks of this node, on a core of its own."""
    where = ""
    # macOS cannot tie a process to a core.
    if hasattr(os, "sched_setaffinity"):
        allowed = sorted(os.sched_getaffinity(0))
        core = allowed[-1] if core is None else core
        if core not in allowed:
            raise InvalidError(f"--core {core}: this process may use only the cores {allowed}")
        os.sched_setaffinity(0, {core})
        where = f" on core {core}"
    running = _core.Agent(socket.absolute())
    try:
        print(f"Agent{where}. To use it: export FLUXLINE_AGENT={socket.absolute()}", flush=True)
        while True:
            time.sleep(0.2)
    except KeyboardInterrupt:
        pass
    finally:
        running.stop()
