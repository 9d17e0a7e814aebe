"""The results of an analysis: maps against a chosen channel, beside its spectrogram."""

import math
from dataclasses import replace

import numpy as np

from fluxline.trees.queries import as_text
from fluxline.view.channels import MOST_CHANNELS, ChannelGrid, fitted, row_width
from fluxline.view.fields import Axis, Field
from fluxline.view.grids import raster_panel
from fluxline.view.pictures import WHOLE, Floats, Marks, Panel, Scale, Trace, labelled
from fluxline.view.request import Request, extent
from fluxline.view.scenes import STEP, RunScene, Scene

_KINDS = ("", "band_", "map_")
"""What comes before a quantity's name: at each frequency, in bands, or against the reference."""
_MOST_SEARCHED = 250_000
_MAP_WIDTH = 0.18


def is_of_spectra(scene: Scene, field: Field) -> bool:
    names = {kind + name for kind in _KINDS for name in ("power", "coherence", "phase")}
    return _has_grid(scene) and field.name in {*names, "spectrogram"}


def is_of_channels(scene: Scene, field: Field) -> bool:
    return _has_grid(scene) and "channel" in field.dims


def _has_grid(scene: Scene) -> bool:
    return (
        isinstance(scene, RunScene)
        and scene.is_spectra
        and len(scene.step["channel"]) <= MOST_CHANNELS
    )


def _grid(scene: RunScene) -> ChannelGrid:
    labels = [as_text(label) for label in scene.field("channel").stored()]
    coordinates = {
        name.removeprefix("channel_"): scene.field(name)
        for name in scene.step
        if name.startswith("channel_")
    }
    grid = ChannelGrid(labels, coordinates, row_width(len(labels)))
    if "bad" in scene.step:
        grid.bad[:] = scene.field("bad").stored().reshape(-1, len(labels)).any(axis=0)
    return grid


def channels(request: Request, field: Field) -> list[Panel]:
    """Any quantity that has a value for each channel, on the channels' grid."""
    assert isinstance(request.scene, RunScene)
    grid = _grid(request.scene)
    chosen = grid.chosen(request, grid.central(~grid.bad))
    values = field.values(request.key(field, {"channel": range(len(grid.labels))}))
    request.cuts.append(f"{grid.legend(chosen)}    value {values[chosen]:.5g}")
    colour = request.scale(field.label, values[~grid.bad])
    return [grid.panel(values, colour, "", WHOLE, chosen)]


class _Against:
    """The stored spectra of one channel with the others."""

    def __init__(self, request: Request, scene: RunScene) -> None:
        self._request, self._scene, self.grid = request, scene, _grid(scene)
        labels, step = self.grid.labels, scene.step
        self._pairs = scene.field("pairs").stored() if "pairs" in step else np.empty((0, 2), int)
        reference = as_text(scene.attrs.get("reference", ""))
        self._reference = labels.index(reference) if reference in labels else None
        partners = np.bincount(self._pairs.ravel(), minlength=len(labels))
        usual = self.grid.central(partners == partners.max())
        self.chosen = self.grid.chosen(
            request, usual if self._reference is None else self._reference
        )

        self.rows = np.flatnonzero((self._pairs == self.chosen).any(axis=1))
        self._leads = self._pairs[self.rows, 0] == self.chosen
        self.partners = self._pairs[self.rows, self._leads.astype(int)]
        kinds = [kind for kind in _KINDS if {f"{kind}coherence", f"{kind}phase"} & set(step)]
        is_reference = self.chosen == self._reference and "map_" in kinds
        self.kind = "map_" if is_reference and "" not in kinds else next(iter(kinds), "")
        self.origin = self._reference if self.kind == "map_" else self.chosen
        """The channel that the maps are against."""
        if self.origin != self.chosen:
            request.notes.append(f"Maps were stored against {reference} only.")
        elif self.kind != "map_" and kinds and len(self.rows) < partners.max() / 2:
            request.notes.append(
                f"{labels[self.chosen]} is in {len(self.rows)} of the analysed pairs. Analyse "
                "every pair to map against any channel."
            )

    def has(self, quantity: str) -> bool:
        return self.kind + quantity in self._scene.step

    def map(self, quantity: str, column: int) -> Floats:
        variable = self._scene.step[self.kind + quantity]
        if self.kind == "map_":
            return np.asarray(variable[:, column], np.float64)
        values = np.full(len(self.grid.labels), np.nan)
        if quantity != "power":
            values[self.chosen] = quantity == "coherence"
        # A pair's phase is positive where its first channel leads.
        signs = np.where(self._leads | (quantity != "phase"), 1, -1)
        values[self.partners] = signs * variable[self.rows, column]
        return values

    def clearest_band(self) -> int:
        """The one in which the other channels cohere most with this."""
        if not self.has("coherence"):
            return 0
        variable = self._scene.step[self.kind + "coherence"]
        values = variable[...] if self.kind == "map_" else variable[self.rows]
        sums = np.nansum(values, axis=0)
        # Among bands of mere noise the first stays, so that a live picture does not flicker.
        return int(np.argmax(sums >= 0.9 * sums.max()))

    def mean_coherence(self) -> Floats | None:
        """Over the good partners, at each frequency."""
        rows = self.rows[(self.partners != self.chosen) & ~self.grid.bad[self.partners]]
        if self.kind or not self.has("coherence") or not len(rows):
            return None
        variable = self._scene.step["coherence"]
        values = variable[rows[:: math.ceil(len(rows) * variable.shape[1] / _MOST_SEARCHED)]]
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0))


def spectra(request: Request, _: Field) -> list[Panel]:
    scene = request.scene
    assert isinstance(scene, RunScene)
    against = _Against(request, scene)
    grid, chosen = against.grid, against.chosen
    hertz = scene.field("frequency").values()
    factor, units = (1e3, "kHz") if hertz[-1] >= 5e3 else (1.0, "Hz")
    frequency = Axis("frequency", len(hertz), (hertz / factor).__getitem__, units=units)
    mean = against.mean_coherence()
    own = scene.field("spectrogram") if "spectrogram" in scene.step else None

    if against.kind:
        column = request.cut(scene.field("band_edges").axis("band"), against.clearest_band())
        first, last = np.searchsorted(hertz, scene.field("band_edges").values()[column])
        band = range(first, min(last + 1, len(hertz)))
        request.cuts.append(
            f"{hertz[first] / factor:.4g} to {hertz[band[-1]] / factor:.4g} {units}"
        )
    else:
        guide = own.values([chosen, range(len(hertz))]) if mean is None and own else mean
        column = _column(request.view.frequency, hertz, guide)
        band = range(column, column + 1)
        request.cuts.append(f"{hertz[column] / factor:.4g} {units}")
        request.controls.append({"key": "frequency", "label": "Hz", "hint": f"{hertz[column]:.6g}"})
    request.cuts.append(grid.legend(chosen))

    maps: list[tuple[str, Floats, Scale]] = []
    if own is not None:
        power = own.values([range(len(grid.labels)), band]).mean(axis=1)
        maps.append(
            ("power", power, fitted(labelled("", own.source.units), power[~grid.bad], "magma"))
        )
    elif against.has("power"):
        power, unit = against.map("power", column), scene.step[against.kind + "power"].units
        others = np.delete(np.where(grid.bad, np.nan, power), chosen)
        maps.append(("cross-power", power, fitted(labelled("", unit), others, "magma")))
    if against.has("coherence"):
        maps.append(("coherence", against.map("coherence", column), Scale("", 0, 1)))
    if against.has("phase"):
        cyclic = Scale("rad; + if ★ leads", -math.pi, math.pi, colours="twilight")
        maps.append(("phase", against.map("phase", column), cyclic))

    left = _MAP_WIDTH * len(maps)
    lower = 0 if mean is None else 0.4
    side = _spectrogram(request, scene, against, frequency, (left, lower, 1 - left, 1 - lower))
    for panel in side:
        panel.marks += [Marks("horizontal", y=[hertz[at] / factor]) for at in {band[0], band[-1]}]
        panel.click = None if against.kind else {"key": "frequency", "along": "y", "factor": factor}
    if mean is not None:
        span = frequency.within(request.view.ylim)
        shown = hertz[span.start : span.stop] / factor
        part = mean[span.start : span.stop]
        side.append(
            Panel(
                Trace(shown, part, part),
                extent(frequency.label, shown, request.view.ylim, True),
                Scale("coherence", 0, 1),
                title="mean coherence with ★",
                marks=[Marks("vertical", x=[hertz[column] / factor])],
                cell=(left, 0, 1 - left, lower if side else 1),
                zooms=False,
                click={"key": "frequency", "along": "x", "factor": factor},
            )
        )
    cell = (0, 0, left if side else 1, 1)
    origin = chosen if against.origin is None else against.origin
    return [
        replace(grid.panel(values, colour, title, cell, origin), column=(place, len(maps)))
        for place, (title, values, colour) in enumerate(maps)
    ] + side


def _column(wanted: float | None, hertz: Floats, guide: Floats | None) -> int:
    """The bin of the frequency that was asked for, or else the guide's peak."""
    if wanted is not None:
        return int(np.abs(hertz - wanted).argmin())
    # Removing each window's mean disturbs the first two bins.
    first = min(2, len(hertz) - 1)
    return first + (0 if guide is None else int(np.nan_to_num(guide[first:]).argmax()))


def _at_middles(steps: Axis, scene: RunScene) -> Axis:
    """A step's time is that of its first sample, but its spectrum is of all of them."""
    gaps = np.diff(scene.run.times)
    if steps.title != "time" or not (gaps.size and (half := np.median(gaps) / 2) > 0):
        return steps
    return replace(steps, scale=lambda indices: steps.places(indices) + half)


def _spectrogram(
    request: Request,
    scene: RunScene,
    against: _Against,
    frequency: Axis,
    cell: tuple[float, float, float, float],
) -> list[Panel]:
    """The channel's own if it was stored, and else its spectrum with the nearest partner."""
    name = next((n for n in ("spectrogram", "power", "coherence") if n in scene.step), None)
    row, title = against.chosen, "spectrogram of ★"
    if name is None or (name != "spectrogram" and not len(against.rows)):
        return []
    if name != "spectrogram":
        distance = np.abs(against.partners - row) + 1e6 * against.grid.bad[against.partners]
        partner = against.partners[nearest := distance.argmin()]
        if partner != row or name != "power":
            title = (
                f"{name.replace('power', 'cross-power')} of ★ and {against.grid.labels[partner]}"
            )
        row = int(against.rows[nearest])
    history = scene.history(name)
    assert history is not None
    history.axes[0], history.axes[2] = _at_middles(history.axes[0], scene), frequency
    key = [history.axes[0].within(request.view.xlim), row, frequency.within(request.view.ylim)]
    panel = raster_panel(request, history, key, (STEP, "frequency"), cell, name != "coherence")  # type: ignore[arg-type]
    assert panel.colour is not None
    colour = replace(panel.colour, label=labelled("", history.source.units))
    return [replace(panel, title=title, colour=colour)]
