"""`fluxline export` and `fluxline verify`."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fluxline.cli.display import on_interrupt, printable, progress, size
from fluxline.cli.options import LaunchName
from fluxline.errors import InvalidError
from fluxline.places import below
from fluxline.reporting import Advance, silent


@on_interrupt()
def export(
    target: Annotated[str, Argument(help="A folder, or https://host:port/run.")],
    file: Annotated[Path, Argument(help="The HDF5 file to make.")],
    launch: LaunchName = None,
    salvage: Annotated[bool, Option("--salvage", help="Go on if steps are missing.")] = False,
    xdmf: Annotated[
        bool, Option("--xdmf", help="Also describe it for ParaView and VisIt.")
    ] = False,
) -> None:
    """Write a run as one self-contained HDF5 file."""
    from fluxline.reader import open_run

    if xdmf:
        from fluxline.view.xdmf import paths_beside, write_xdmf

        paths_beside(file)
    run = open_run(target, launch=launch, salvage=salvage)
    with progress("Exporting") as advance:
        steps = run.export(file, advance)
    unfinished = "" if run.state == "closed" else f" The run is {run.state}."
    print(f"Wrote {steps} steps to {file} ({size(file.stat().st_size)}).{unfinished}")
    if xdmf:
        path, left_out = write_xdmf(run, file)
        print(f"Wrote {path}, for ParaView and VisIt.")
        if left_out:
            print(printable(f"XDMF cannot describe {', '.join(left_out)}."))


@on_interrupt()
def verify(
    target: Annotated[str, Argument(help="A run, a folder of runs or a spool.")],
) -> None:
    """Check every stored byte against its checksum, and name what is damaged."""
    if os.path.isfile(target):
        raise InvalidError(f"{target} is a file; give the folder of its run, or of a spool")
    is_damaged = False
    for name, report in _reports(target):
        problems = report["problems"]
        is_damaged |= bool(problems)
        verdict = f"{len(problems)} problems" if problems else "all sound"
        print(f"{printable(name)}: {report['steps']} steps, {size(report['bytes'])}, {verdict}")
        for problem in problems:
            print(f"  {printable(problem)}")
    raise Exit(int(is_damaged))


def _reports(target: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """On a spool or on each run, as soon as it is ready."""
    from fluxline import _core
    from fluxline.cli.background import ask_all

    def verified(run: str, advance: Advance = silent) -> tuple[str, dict[str, Any]]:
        return run, json.loads(_core.Source(run, None).verify(advance))

    with progress("Verifying") as advance:
        spool = json.loads(_core.verify_spool(target, advance))
    if spool is not None:
        yield target, spool
        return
    paths = [run["path"] for run in json.loads(_core.Source(target, None).runs())]
    runs = [below(target.rstrip("/"), path) if path else target for path in paths or [""]]
    if len(runs) > 1:
        yield from ask_all(partial(verified, run) for run in runs)
        return
    with progress("Verifying") as advance:
        only = verified(runs[0], advance)
    yield only
