"""`fluxline convert`: between an HDF5 file and a shot of an MDSplus tree."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fluxline.cli.display import on_interrupt, printable, progress, say, size
from fluxline.errors import InvalidError
from fluxline.reporting import counted

_SHOT = "mdsplus://HOST:PORT/TREE/SHOT"


@on_interrupt()
def convert(
    source: Annotated[str, Argument(help=f"An HDF5 file, {_SHOT}, or a tree on a hub.")],
    target: Annotated[str, Argument(help=f"A new {_SHOT} for a file, or a file for a shot.")],
    partial: Annotated[
        bool, Option("--partial", help="Leave out what no tree can hold, and convert the rest.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a file that exists. A shot never is.")
    ] = False,
) -> None:
    """Convert an HDF5 file to an MDSplus shot, or a shot to a file.

    Hierarchy, attributes and units are kept. Converting back gives the original names and types.
    """
    from fluxline.mds.from_hdf5 import hdf5_to_tree
    from fluxline.mds.opening import is_shot
    from fluxline.mds.settings import direct_shot
    from fluxline.mds.to_hdf5 import tree_to_hdf5

    with progress("Converting") as advance:
        if is_shot(source) and "://" not in target:
            done = tree_to_hdf5(source, Path(target), overwrite=overwrite, say=say, advance=advance)
        elif (shot := direct_shot(target)) and "://" not in source:
            done = hdf5_to_tree(Path(source), shot, partial=partial, say=say, advance=advance)
        elif is_shot(target) and not shot:
            raise InvalidError(f"a hub only reads trees; write to the server itself, as {_SHOT}")
        else:
            raise InvalidError(f"one side must be a file on this machine, and the other {_SHOT}")
    print(printable(f"Wrote {target}: {counted(done.nodes, 'node')}, {size(done.bytes)}."))
