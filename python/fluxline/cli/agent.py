"""`fluxline agent`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fluxline.cli.display import wait_for_interrupt
from fluxline.errors import InvalidError


def agent(
    socket: Annotated[
        Path,
        Argument(envvar="FLUXLINE_AGENT", help="Where to listen: a new name on this node."),
    ],
    core: Annotated[
        int | None,
        Option(
            metavar="NUMBER",
            help="The core to run on. By default, the last that this process may use.",
        ),
    ] = None,
) -> None:
    """Write and send for all the ranks of this node, on a core of its own."""
    from fluxline import _core

    where = ""
    # macOS cannot tie a process to a core.
    if hasattr(os, "sched_setaffinity"):
        allowed = sorted(os.sched_getaffinity(0))
        core = allowed[-1] if core is None else core
        if core not in allowed:
            raise InvalidError(f"--core {core}: this process may use only the cores {allowed}")
        os.sched_setaffinity(0, {core})
        where = f" on core {core}"
    socket = Path(str(socket).strip()).absolute()
    running = _core.Agent(socket)
    try:
        print(f"Agent{where}. To use it: export FLUXLINE_AGENT={shlex.quote(str(socket))}")
        wait_for_interrupt()
    finally:
        running.stop()
