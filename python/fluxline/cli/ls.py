"""`fluxline ls`."""

import json
import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import fluxline
from fluxline.cli.display import on_interrupt, printable, size, table
from fluxline.cli.options import LaunchName
from fluxline.errors import DeniedError, InvalidError, NotFoundError

if TYPE_CHECKING:
    from fluxline.reader import Launch
    from fluxline.variables import Variable


@on_interrupt()
def ls(
    target: Annotated[str, Argument(help="A folder, run, file or tree; here or on a hub.")] = ".",
    launch: LaunchName = None,
    name: Annotated[
        str | None, Option(metavar="PATTERN", help="In a file or tree: only these names.")
    ] = None,
    attr: Annotated[
        list[str] | None,
        Option(metavar="NAME[=PATTERN]", help="In a file or tree: only what has this attribute."),
    ] = None,
) -> None:
    """List the runs and files in a folder or on a hub, or what one of them holds."""
    from fluxline import _core
    from fluxline.cli.background import ask

    list_runs: Callable[[], Any] = cache(lambda: json.loads(_core.Source(target, None).runs()))
    list_files: Callable[[], Any] = cache(lambda: _files(target))
    if _core.likely_tree(target) is False:  # A run or a folder on a hub needs both.
        list_runs, list_files = ask(list_runs), ask(list_files)
    try:
        run = fluxline.open(target, launch=launch, salvage=True)
    except NotFoundError:
        if launch is not None or (_core.likely_tree(target) and list_files() is None):
            raise
        run = None
    if isinstance(run, fluxline.File):
        return _show_tree(run, name, attr or [])
    if name is not None or attr:
        raise InvalidError(f"--name and --attr search one file or tree, which {target} is not")
    runs, files = list_runs(), list_files()
    below = [summary for summary in runs if summary["path"]]
    if run is not None:
        _show_run(run)
    elif not below and not files:
        print(f"No runs at {printable(target)}, and no HDF5 files")
    if below:
        rows = [
            (r["path"], r["state"], r["steps"], size(r["bytes"]), r["launches"], _when(r["heard"]))
            for r in below
        ]
        table(("run", "state", "steps", "size", "launches", "last heard"), rows)
    if files:
        print(end="\n" if below or run is not None else "")
        table(
            ("file", "size", "modified"),
            [(f["path"], size(f["bytes"]), _when(f["modified"])) for f in files],
        )
    for summary in runs:
        if summary["problem"]:
            print(printable(f"Damaged: {summary['path']} {summary['problem']}"))


def _files(target: str) -> list[dict[str, Any]] | None:
    from fluxline.reader import list_files

    try:
        return list_files(target)
    except (NotFoundError, DeniedError):
        return None


def _show_tree(file: "fluxline.File", name: str | None, attrs: list[str]) -> None:
    from fluxline.trees import queries
    from fluxline.trees.encoding import is_text, nbytes

    source, rows = file._handle.source, []
    if name is None and not attrs:
        nodes = [node for _, node in queries.walk(source, "/", links=True)]
    else:
        pairs = (text.partition("=") for text in attrs)
        paths = file.search(name, {key: value if sign else None for key, sign, value in pairs})
        nodes = [source.sketch(path) for path in paths]
    for node in nodes:
        kind = node.kind if node.dtype is None else "text" if is_text(node.dtype) else node.dtype
        shape = "" if node.shape is None else " x ".join(map(str, node.shape)) or "scalar"
        link = node.link and "-> " + ":".join(filter(None, node.link))
        note = link or node.error or ("" if node.shape is None else size(nbytes(node)))
        rows.append(
            (
                node.path,
                kind,
                shape,
                ", ".join(filter(None, node.dims)),
                queries.units(node) or "",
                note,
            )
        )
    table(("name", "type", "shape", "dims", "units", "size"), rows)
    if name is None and not attrs:
        _show_attrs(file.node.attrs)


def _show_attrs(attrs: dict[str, Any]) -> None:
    from fluxline.trees import queries

    if attrs:
        print()
        brief = [
            (name, " ".join(queries.as_text(value).split())[:80]) for name, value in attrs.items()
        ]
        table(("attribute", "value"), brief)


def _when(time: int | datetime) -> str:
    moment = time if isinstance(time, datetime) else datetime.fromtimestamp(time / 1e9, UTC)
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _show_run(run: "fluxline.Run") -> None:
    steps, times = run.steps, run.times
    extent = f" ({steps[0]} to {steps[-1]})" if len(steps) else ""
    if len(steps) and not math.isnan(times[0]):
        extent += f", time {times[0]:.9g} to {times[-1]:.9g}"
    print(f"{printable(run.target)}: {run.state}, {len(steps)} steps{extent}\n")
    header = ("variable", "type", "shape", "dims", "units", "in", "size")
    table(header, [_variable_row(variable, len(steps)) for variable in run.values()])
    print()
    table(("launch", "state", "steps", "ranks", "last heard"), _launch_rows(run.launches))
    _show_attrs(run.attrs)


def _launch_rows(launches: list["Launch"]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    restart = math.inf  # The first step of any later launch.
    for launch in reversed(launches):
        first, last, steps = launch.first_step, launch.last_step, "none"
        if first is not None and last is not None:
            steps = f"{first} to {last}"
            steps += f", superseded from {max(first, restart)}" if restart <= last else ""
            restart = min(restart, first)
        rows.append((launch.name, launch.state, steps, launch.ranks, _when(launch.heard)))
    return rows[::-1]


def _variable_row(variable: "Variable", steps: int) -> tuple[object, ...]:
    from fluxline.variables import RunVariable

    shape, dims, where = variable.shape, variable.dims, "static"
    if isinstance(variable, RunVariable):
        shape, dims = shape[1:], dims[1:]
        where = "every step" if len(variable.steps) == steps else f"{len(variable.steps)} steps"
    return (
        variable.name,
        "text" if variable.dtype.kind == "U" else variable.dtype,
        " x ".join("varies" if length is None else str(length) for length in shape) or "scalar",
        ", ".join(dim for dim in dims if not dim.startswith(f"{variable.name}_dim")),
        variable.units or "",
        where,
        size(variable.nbytes),
    )
