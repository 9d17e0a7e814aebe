"""Picks the variable and the plot that suit a scene, and composes the picture."""

import math
from collections.abc import Callable

from fluxline.errors import NotFoundError
from fluxline.trees.queries import as_text
from fluxline.view import channels, grids, meshes, spectra
from fluxline.view.fields import Field
from fluxline.view.pictures import Panel, Picture
from fluxline.view.request import Request
from fluxline.view.scenes import Entry, RunScene, Scene

_MOST_LISTED = 200


def _values(request: Request, field: Field) -> list[Panel]:
    """What cannot be plotted is listed, as far as its first few rows."""
    key, room = [], _MOST_LISTED
    for length in reversed(field.shape):
        key.append(range(min(length, room)))
        room = max(1, room // max(length, 1))
    values = field.stored(key[::-1]).ravel()
    listed = ", ".join(as_text(value)[:1000] for value in values)
    more = ", …" if values.size < math.prod(field.shape) else ""
    request.notes.append(f"{field.label} = {listed}{more}" if values.size else "It is empty here.")
    return []


_PLOTS: dict[str, Callable[[Request, Field], list[Panel]]] = {
    "spectra": spectra.spectra,
    "channels": spectra.channels,
    "signal": channels.signal,
    "mesh": meshes.mesh,
    "particles": meshes.particles,
    "image": grids.image,
    "trace": grids.trace,
    "values": _values,
}


def _suitable(scene: Scene, field: Field) -> tuple[list[str], str]:
    """The plots that can show it, and the best of them."""
    if not field.is_numeric:
        return ["values"], "values"
    own = len(grids.long_dims(field))
    dims = own + (isinstance(scene, RunScene) and not field.source.static)
    is_table = meshes.is_table(field)
    possible = {
        "spectra": spectra.is_of_spectra(scene, field),
        "channels": spectra.is_of_channels(scene, field),
        "signal": channels.is_signal(scene, field),
        "mesh": bool(meshes.positions(scene, field)),
        "particles": is_table,
        "image": dims > 1,
        "trace": dims > 0,
        "values": True,
    }
    unlikely = {"particles": is_table and not meshes.are_particles(scene, field), "image": own < 2}
    options = [name for name, fits in possible.items() if fits]
    return options, next(name for name in options if not unlikely.get(name))


def default_variable(scene: Scene) -> str:
    """The richest: numbers that change, on the most dimensions."""

    def interest(entry: Entry) -> tuple[object, ...]:
        sizes = [length for length in entry.shape or () if length is not None and length > 1]
        is_main = entry.name.endswith("coherence") and isinstance(scene, RunScene)
        return entry.is_numeric, not entry.is_auxiliary, is_main, len(sizes), math.prod(sizes)

    if not (entries := scene.entries()):
        raise NotFoundError("There are no variables here.")
    return max(entries, key=interest).name


def compose(request: Request, name: str, where: str) -> Picture:
    """The picture of the variable `name`. `where` names its run or file."""
    scene = request.scene
    if isinstance(scene, RunScene):
        scene.settle_on(name)
    field = scene.field(name)
    if unknown := request.view.at.keys() - {*field.dims, "band"}:
        dims = ", ".join(field.dims) or "none"
        raise NotFoundError(f"{name} has no dimension {min(unknown)!r}. It has {dims}.")
    # Particles may all be gone for a while, which is no fault of the view.
    plot = "values" if 0 in field.shape else request.choose("plot", *_suitable(scene, field))
    panels = _PLOTS[plot](request, field)
    return titled(request, None if plot == "spectra" else field, where, panels)


def titled(request: Request, field: Field | None, where: str, panels: list[Panel]) -> Picture:
    title = as_text(field.attrs.get("long_name", field.name)) if field else ""
    caption = "    ".join(filter(None, [*request.cuts, request.scene.caption]))
    return Picture(": ".join(filter(None, [where, title])), caption, panels)
