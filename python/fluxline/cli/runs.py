"""`fluxline ls`, `export` and `verify`."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import fluxline
from fluxline import _core
from fluxline.cli.display import printable, progress, size, table
from fluxline.errors import DeniedError, InvalidError, NotFoundError
from fluxline.reader import list_files, open_run
from fluxline.trees import queries
from fluxline.trees.encoding import is_text, nbytes
from fluxline.variables import RunVariable, Variable

Target = Annotated[str, Argument(help="A folder, or https://host:port/run.")]
LaunchName = Annotated[str | None, Option(help="One launch alone, superseded or not.")]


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
    try:
        run = fluxline.open(target, launch=launch, salvage=True)
    except NotFoundError:
        if launch is not None or (_core.likely_tree(target) and _files(target) is None):
            raise
        run = None
    if isinstance(run, fluxline.File):
        return _show_tree(run, name, attr or [])
    if name is not None or attr:
        raise InvalidError(f"--name and --attr search one file or tree, which {target} is not")
    runs, files = json.loads(_core.Source(target, None).runs()), _files(target)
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
    try:
        return list_files(target)
    except (NotFoundError, DeniedError):
        return None


def _show_tree(file: fluxline.File, name: str | None, attrs: list[str]) -> None:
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
    if attrs:
        print()
        brief = [
            (name, " ".join(queries.as_text(value).split())[:80]) for name, value in attrs.items()
        ]
        table(("attribute", "value"), brief)


def _when(time: int | datetime) -> str:
    local = time.astimezone() if isinstance(time, datetime) else datetime.fromtimestamp(time / 1e9)
    return f"{local:%Y-%m-%d %H:%M:%S}"


def _show_run(run: fluxline.Run) -> None:
    steps, times = run.steps, run.times
    extent = f" ({steps[0]} to {steps[-1]})" if len(steps) else ""
    if len(steps) and times[0] == times[0]:
        extent += f", time {times[0]:.9g} to {times[-1]:.9g}"
    print(f"{printable(run.target)}: {run.state}, {len(steps)} steps{extent}\n")
    header = ("variable", "type", "shape", "dims", "units", "in", "size")
    table(header, [_variable_row(variable, len(steps)) for variable in run.values()])
    print()
    rows = [
        (
            launch.name,
            launch.state,
            "none" if launch.first_step is None else f"{launch.first_step} to {launch.last_step}",
            launch.ranks,
            _when(launch.heard),
        )
        for launch in run.launches
    ]
    table(("launch", "state", "steps", "ranks", "last heard"), rows)
    _show_attrs(run.attrs)


def _variable_row(variable: Variable, steps: int) -> tuple[object, ...]:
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


def export(
    target: Target,
    file: Annotated[Path, Argument(help="The HDF5 file to make.")],
    launch: LaunchName = None,
    salvage: Annotated[bool, Option("--salvage", help="Go on if steps are missing.")] = False,
    xdmf: Annotated[
        bool, Option("--xdmf", help="Also describe it for ParaView and VisIt.")
    ] = False,
) -> None:
    """Write a run as one self-contained HDF5 file."""
    from fluxline.view.xdmf import paths_beside, write_xdmf

    if xdmf:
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


def verify(
    target: Annotated[str, Argument(help="A run, a folder of runs or a spool.")],
) -> None:
    """Check every stored byte against its checksum, and name what is damaged."""
    with progress("Verifying") as advance:
        reports = {target: json.loads(_core.verify_spool(target, advance))}
        if reports[target] is None:
            paths = [run["path"] for run in json.loads(_core.Source(target, None).runs())]
            runs = [f"{target.rstrip('/')}/{path}" if path else target for path in paths or [""]]
            reports = {run: json.loads(_core.Source(run, None).verify(advance)) for run in runs}
    for name, report in reports.items():
        problems = report["problems"]
        verdict = f"{len(problems)} problems" if problems else "all sound"
        print(f"{printable(name)}: {report['steps']} steps, {size(report['bytes'])}, {verdict}")
        for problem in problems:
            print(f"  {printable(problem)}")
    raise Exit(int(any(report["problems"] for report in reports.values())))
