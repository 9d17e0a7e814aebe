"""`fluxline status` and `fluxline drain`: data that is on its way."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fluxline.cli.display import RESUMABLE, on_interrupt, printable, progress, size, table
from fluxline.cli.options import RateLimit
from fluxline.errors import InvalidError, NotFoundError
from fluxline.reporting import counted

_COLUMNS = ("steps", "rate", "backlog", "spool", "lag", "stalled", "link")


@on_interrupt()
def status(
    target: Annotated[
        str | None, Argument(help="A hub, a relay or a spool. By default, your spool.")
    ] = None,
) -> None:
    """Show the writers of a hub or relay, or what waits in a spool."""
    from fluxline import _core

    if target is None or "://" not in target:
        folder = _spool(target)
        rows = [
            (Path(path).name, to, size(waiting), "running" if in_use else "ended")
            for path, to, waiting, in_use in _core.list_spools(folder)
        ]
        if rows:
            table(("spool", "target", "size", "writer"), rows)
        else:
            print(f"Nothing waits in {folder}")
        return
    report = json.loads(_core.hub_status(target))
    if writers := report["writers"]:
        keys = ("run", "launch", "rank", "peer")
        table((*keys, *_COLUMNS), [(*map(w.get, keys), *_stats_row(w["stats"])) for w in writers])
    else:
        print("No writer is connected.")
    if forwarding := report["forwarding"]:
        print()
        table(("forwarding to", *_COLUMNS), [(to, *_stats_row(stats)) for to, stats in forwarding])


def _stats_row(stats: dict[str, Any]) -> tuple[object, ...]:
    link = f"{stats['connections']} connections, compression {stats['compression']}"
    return (
        stats["steps"],
        f"{size(stats['rate'])}/s",
        size(stats["backlog"]),
        size(stats["spool"]),
        f"{stats['lag']:.1f} s",
        f"{stats['stalled']:.1f} s",
        stats["problem"] or link,
    )


def _spool(given: str | Path | None) -> Path:
    from fluxline import _core

    if given is not None and not os.path.isdir(given):
        raise NotFoundError(f"{given} is not a folder; give a writer's spool")
    folder = given or _core.default_spool()
    if folder is None:
        raise InvalidError("the spool is turned off here; give its folder")
    return Path(folder)


@on_interrupt(RESUMABLE)
def drain(
    spool: Annotated[
        Path | None, Argument(help="A spool, or a run's folder. By default, your spool.")
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="TARGET", help="Send to this run, not the one that the writer named."),
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Keep trying while the hub is away.")] = False,
    rate_limit: RateLimit = None,
) -> None:
    """Send what finished or killed jobs left in a spool.

    In a run's folder, it turns the steps that killed writers left into HDF5 segments.
    """
    from fluxline import _core

    folder = _spool(spool)
    sealed, running = _core.seal_orphans(folder)
    if sealed:
        print(f"Sealed the steps that {counted(sealed, 'killed writer')} left in {folder}.")
    if running:
        print(f"Left the steps of {counted(running, 'writer')} still running.")
    if to is not None and len({left[1] for left in _core.list_spools(folder)}) > 1:
        raise InvalidError(f"{folder} holds several runs; with --to, give one of its subfolders")
    with progress("Draining") as advance:
        options = [] if rate_limit is None else [("rate_limit", rate_limit)]
        results = json.loads(_core.drain(folder, to, options, wait, advance))
    for result in results:
        sent = f"Sent {result['steps']} steps ({size(result['bytes'])}) to {result['target']}."
        problem = result["problem"]
        rest = f" The rest stays in {result['folder']}: {problem['message']}" if problem else ""
        print(printable(sent + rest))
    if not (results or sealed or running):
        print(f"Nothing waits in {folder}")
    raise Exit(int(any(result["problem"] for result in results)))
