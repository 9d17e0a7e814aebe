"""`fluxline get`: copies a file, a tree, a run or a slice to this machine."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fluxline.cli.display import RESUMABLE, on_interrupt, printable, progress, say, size
from fluxline.cli.options import LaunchName


@on_interrupt(RESUMABLE)
def get(
    source: Annotated[str, Argument(help="The address of a file, an MDSplus tree or a run.")],
    to: Annotated[
        Path | None,
        Argument(
            help="The file to make; for a run, a folder or FILE.h5. By default, its own name."
        ),
    ] = None,
    name: Annotated[
        str | None,
        Option(metavar="NAME", help="Only this variable, dataset or node, to FILE.h5 or FILE.npy."),
    ] = None,
    index: Annotated[
        str | None,
        Option(metavar="SLICE", help="Only this slice of it, as in NumPy: '-1,:,0:100:2'."),
    ] = None,
    sel: Annotated[
        list[str] | None,
        Option(metavar="DIM=LABELS", help="Or by label, as time=2.1:2.3; may be repeated."),
    ] = None,
    step: Annotated[
        int | None, Option(metavar="NUMBER", help="Take the variable from this step of a run.")
    ] = None,
    launch: LaunchName = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that exists.")] = False,
) -> None:
    """Fetch a file, a tree, a run or a slice.

    After an interruption, the same command goes on where it stopped.
    """
    from fluxline.fetching.fetch import Part, fetch

    part = Part(name, index, sel or [], step)
    try:
        with progress("Fetching") as advance:
            path = fetch(source, to, part, launch, overwrite=overwrite, say=say, advance=advance)
    except ConnectionError:
        say(f"The connection failed. {RESUMABLE}")
        raise
    files = path.rglob("*") if path.is_dir() else [path]
    print(printable(f"Wrote {path} ({size(sum(file.stat().st_size for file in files))})."))
