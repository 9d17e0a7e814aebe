"""The variables of a run of spectra."""

from typing import Any

import numpy as np

from fluxline import __version__
from fluxline.analysis.chunks import Chunks
from fluxline.spectral import Spectra
from fluxline.writer import Writer

ANALYSIS = "cross_spectra"
"""The attribute `analysis` of every such run."""

_AXES = {"power": "frequency", "coherence": "frequency", "phase": "frequency", "correlation": "lag"}
_LONG_NAMES = {
    "power": "magnitude of the one-sided cross-spectral density",
    "coherence": "coherence, not squared",
    "phase": "cross-phase, positive where the pair's first channel leads",
    "correlation": "cross-covariance, peaking at a negative lag where the first channel leads",
}


def run_attrs(**settings: str | float) -> dict[str, Any]:
    return {
        "analysis": ANALYSIS,
        **settings,
        "window": "periodic Hann, mean removed",
        "fluxline_version": __version__,
    }


def step_bytes(spectra: Spectra) -> int:
    return sum(getattr(spectra, name).nbytes for name in _AXES)


def put_axes(out: Writer, spectra: Spectra, chunks: Chunks) -> None:
    out.put("frequency", spectra.frequency, dims=("frequency",), units="Hz", static=True)
    out.put("lag", spectra.lag, dims=("lag",), units="s", static=True)
    out.put("pairs", spectra.pairs, dims=("pair", "member"), static=True)
    out.put("channel", np.array(chunks.labels), dims=("channel",), static=True)
    for name, (values, units) in chunks.coordinates.items():
        out.put(f"channel_{name}", values, dims=("channel",), units=units, static=True)


def put_spectra(
    out: Writer, spectra: Spectra, units: str | None, samples: int, is_blank: bool
) -> None:
    """A blank step has the form of the others, so that stock readers can join them."""
    squared = units and (f"{units}^2" if units.isalpha() else f"({units})^2")
    all_units = {
        "power": f"{squared or 1}/Hz",
        "coherence": "1",
        "phase": "rad",
        "correlation": squared,
    }
    for name, axis in _AXES.items():
        values = getattr(spectra, name)
        if is_blank:
            values = np.broadcast_to(values.dtype.type(np.nan), values.shape)
        attrs = {"long_name": _LONG_NAMES[name]}
        out.put(name, values, dims=("pair", axis), units=all_units[name], attrs=attrs)
    out.put("windows", 0 if is_blank else spectra.windows)
    out.put("samples", samples)
