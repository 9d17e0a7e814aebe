"""`fluxline render`: PNG frames and a movie, without a display."""

import math
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fluxline.cli.display import on_interrupt, printable, progress
from fluxline.cli.watch import Link
from fluxline.errors import ConflictError, InvalidError, NotFoundError
from fluxline.reporting import counted

_SIDES = range(320, 8193, 2)


@on_interrupt()
def render(
    target: Annotated[str, Argument(help="A run, or a file; here or on a hub.")],
    folder: Annotated[Path, Argument(help="Where to put the frames.")],
    variable: Annotated[str | None, Option(metavar="NAME", help="What to draw.")] = None,
    view: Link = "",
    at: Annotated[
        list[str] | None,
        Option(metavar="DIM=INDEX", help="Cut a dimension here, and draw the others."),
    ] = None,
    level: Annotated[
        list[float] | None, Option(help="Draw the isosurface at this value; may be repeated.")
    ] = None,
    movie: Annotated[Path | None, Option(metavar="FILE", help="Also make an MP4 or GIF.")] = None,
    fps: Annotated[float, Option(min=0.1, max=100, help="The movie's frames a second.")] = 12,
    size: Annotated[str, Option(metavar="WIDTHxHEIGHT", help="In pixels.")] = "1280x720",
    first: Annotated[int, Option(min=0, metavar="STEP", help="The first step's number.")] = 0,
    last: Annotated[int | None, Option(min=0, metavar="STEP", help="The last's.")] = None,
    every: Annotated[int, Option(min=1, metavar="N", help="Draw every Nth step.")] = 1,
    rescale: Annotated[bool, Option("--rescale", help="Give each frame its own scales.")] = False,
    follow: Annotated[bool, Option(help="Go on until an open run is closed.")] = True,
    timeout: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="The longest wait for a step.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace frames and movie.")] = False,
) -> None:
    """Draw a PNG frame for each step, live or afterwards, and join them into a movie."""
    from fluxline.outputs import prepare, saving
    from fluxline.view import movies
    from fluxline.view.frames import Frames, Steps
    from fluxline.view.settings import AT, View, link_keys

    keys = link_keys(view) | ({} if variable is None else {"variable": variable})
    for cut in at or []:
        dim, sign, index = cut.rpartition("=")
        if not sign:
            raise InvalidError(f"--at takes a dimension and an index, as in z=10, not {cut!r}.")
        keys[AT + dim.strip()] = index
    if not all(map(math.isfinite, [*(level or []), fps])):
        raise InvalidError("--level and --fps take finite numbers.")
    settings, pixels = View.of(keys), _pixels(size)
    if movie:
        movies.check_path(movie)
    earlier = [
        path for path in folder.glob("frame*.png") if re.fullmatch(r"frame(-\d+)?", path.stem)
    ]
    if not overwrite and (found := [*earlier, *([movie] if movie and movie.exists() else [])]):
        raise ConflictError(f"{found[0]} exists. Choose another place, or give --overwrite.")
    frames = Frames(target, settings, pixels, level or (), rescale, timeout)
    for path in filter(None, [movie, folder / "frame.png"]):
        prepare(path)

    made: list[tuple[int, Path]] = []
    try:
        with progress("Drawing frames", in_bytes=False) as advance:
            for number, png in frames.of(Steps(first, last, every, follow)):
                while made and made[-1][0] >= (number or 0):
                    earlier.append(made.pop()[1])
                while earlier:
                    earlier.pop().unlink()
                path = folder / ("frame.png" if number is None else f"frame-{number:010}.png")
                with saving(path) as partial:
                    partial.write_bytes(png)
                made.append((number or 0, path))
                advance(len(made), None)
    finally:
        # However a live run ends, the movie of what was drawn is worth having.
        if made:
            print(f"Wrote {counted(len(made), 'frame')} to {printable(folder)}.")
        if made and movie:
            movies.save([path for _, path in made], movie, fps)
            print(f"Wrote {printable(movie)}.")
    if not made:
        raise NotFoundError(f"No step of {target} in that range has {variable or 'the variable'}.")


def _pixels(size: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,5})\s*[xX×]\s*(\d{1,5})\s*", size)
    if not found or not all(int(side) in _SIDES for side in found.groups()):
        raise InvalidError(
            f"--size takes two even numbers from {_SIDES[0]} to {_SIDES[-1]}, as in 1280x720."
        )
    return int(found[1]), int(found[2])
