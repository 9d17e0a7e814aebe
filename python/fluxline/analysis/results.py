"""The variables of a run of results: their axes, units and sizes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.analysis.chunk import STATISTICS
from fluxline.analysis.recipe import Recipe
from fluxline.writer import Writer

ANALYSIS = "cross_spectra"
"""The attribute `analysis` of every such run."""

BANDED = {
    "power": ("band_power", "mean over the band of the "),
    "coherence": ("band_coherence", "mean over the band of the "),
    "phase": ("band_phase", "summed over the band: the "),
    "correlation": ("peak_correlation", "greatest value of the "),
    "phase_locking": ("band_phase_locking", "mean over the band of the "),
}
"""What each spectrum of a pair is stored as when there are bands."""

_LONG_NAMES = {
    "power": "magnitude of the one-sided cross-spectral density",
    "coherence": "coherence, not squared",
    "phase": "cross-phase, positive where the pair's first channel leads",
    "correlation": "cross-covariance, peaking at a negative lag where the first channel leads",
    "phase_locking": "phase-locking value",
}
_BYTES_PER_VALUE = 4


@dataclass(frozen=True)
class Form:
    dims: tuple[str, ...] | None
    units: str | None = None
    long_name: str | None = None


class Layout:
    """What a recipe stores."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._units = "1" if recipe.normalizes else recipe.signal.units
        self._lengths = {
            "pair": len(recipe.pairs),
            "frequency": len(recipe.frequencies),
            "lag": recipe.settings.nfft,
            "band": len(recipe.bins),
            "channel": len(recipe.signal.labels),
        }
        self.spectral = dict(self._spectral())
        """One for each step."""
        self.per_chunk = dict(self._per_chunk())
        """With an axis `chunk` in front, where a step is the average of several."""
        self._statics = dict(self._static())
        self.names = {*self.spectral, *self.per_chunk, *self._statics, *_BOOKKEEPING}

    def shape(self, form: Form) -> tuple[int, ...]:
        return tuple(self._lengths[dim] for dim in form.dims or ())

    @property
    def step_bytes(self) -> int:
        """Without what users' functions return."""
        spectral, per_chunk = (
            sum(math.prod(self.shape(form)) for form in forms.values())
            for forms in (self.spectral, self.per_chunk)
        )
        return _BYTES_PER_VALUE * (spectral + 2 * per_chunk * self._recipe.settings.average)

    def put_statics(self, out: Writer) -> None:
        for name, (values, form) in self._statics.items():
            out.put(name, values, dims=form.dims, units=form.units, static=True)

    def over_all_channels(self, values: NDArray[Any], form: Form) -> NDArray[Any]:
        """From the channels that are read. The others are NaN, or False."""
        dims, channels = form.dims or (), self._recipe.channels
        if "channel" not in dims or values.shape[dims.index("channel")] == self._lengths["channel"]:
            return values
        read = np.moveaxis(values, dims.index("channel"), 0)
        every = blank((self._lengths["channel"], *read.shape[1:]), values.dtype).copy()
        every[channels] = read
        return np.moveaxis(every, 0, dims.index("channel"))

    def _spectral(self) -> Iterator[tuple[str, Form]]:
        recipe, base = self._recipe, self._units
        squared = base and (
            "1" if base == "1" else f"{base}^2" if base.isalpha() else f"({base})^2"
        )
        density = f"{squared or 1}/Hz"
        units = {"power": density, "phase": "rad", "correlation": squared}
        for name in recipe.of_pairs:
            is_lagged, unit = name == "correlation", units.get(name, "1")
            if not recipe.stores_bands:
                dims = ("pair", "lag" if is_lagged else "frequency")
                yield name, Form(dims, unit, _LONG_NAMES[name])
                continue
            stored, meaning = BANDED[name]
            long_name = meaning + _LONG_NAMES[name]
            yield stored, Form(("pair",) if is_lagged else ("pair", "band"), unit, long_name)
            if is_lagged:
                yield "peak_lag", Form(("pair",), "s", "lag of the greatest cross-covariance")
        if "maps" in recipe.settings.wanted:
            for name in ("power", "coherence", "phase"):
                long_name = f"the reference against each channel, {BANDED[name][1]}{name}"
                yield f"map_{name}", Form(("channel", "band"), units.get(name, "1"), long_name)
        if "spectrogram" in recipe.settings.wanted:
            yield "spectrogram", Form(("channel", "frequency"), density, "one-sided power density")

    def _per_chunk(self) -> Iterator[tuple[str, Form]]:
        recipe = self._recipe
        if "statistics" in recipe.settings.wanted:
            for name, long_name in STATISTICS.items():
                units = "1" if name in ("skewness", "kurtosis") else self._units
                yield name, Form(("channel",), units, long_name)
            if recipe.normalizes:
                yield "level", Form(("channel",), recipe.signal.units, "mean before normalising")
        if recipe.finds_bad_channels:
            yield "bad", Form(("channel",), None, "whether the channel is bad")
        if recipe.settings.triage:
            yield "score", Form((), None, "triage score")
            yield "skipped", Form((), None, "whether triage left out the costly analyses")

    def _static(self) -> Iterator[tuple[str, tuple[Any, Form]]]:
        recipe, settings = self._recipe, self._recipe.settings
        if recipe.has_spectra:
            lags = (np.arange(settings.nfft) - settings.nfft // 2) / recipe.rate
            yield "frequency", (recipe.frequencies, Form(("frequency",), "Hz"))
            yield "lag", (lags, Form(("lag",), "s"))
        if recipe.of_pairs:
            yield "pairs", (recipe.pairs.astype(np.int32), Form(("pair", "member")))
        if settings.bands:
            edges = recipe.frequencies[np.array(recipe.bins) - [0, 1]]
            yield "band", (np.array(list(settings.bands)), Form(("band",)))
            yield "band_edges", (edges, Form(("band", "edge"), "Hz"))
        yield "channel", (np.array(recipe.signal.labels), Form(("channel",)))
        for name, (values, units) in recipe.signal.coordinates.items():
            yield f"channel_{name}", (values, Form(("channel",), units))


_BOOKKEEPING = ("samples", "windows", "source_steps", "step", "time")


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A read-only array of NaN or False, in a type that holds `dtype` too."""
    if dtype.kind == "b":
        return np.zeros(shape, bool)
    return np.broadcast_to(np.array(np.nan, np.result_type(dtype, np.float32)), shape)
