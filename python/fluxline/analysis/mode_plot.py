"""Plots the evidence for a rotating mode: its spectrum, its structure and its phase."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation, UniformTriRefiner

from fluxline.analysis.mode import Mode
from fluxline.outputs import saving

_FOUND, _TRUE = "tab:blue", "tab:red"
_SHOWN_HARMONICS = 3
"""The frequency axes reach this multiple of the mode's."""


def save(mode: Mode, path: Path, true_frequency: float, true_wavelength: float) -> None:
    figure = Figure(figsize=(12, 6.8))
    panels = figure.subplot_mosaic(
        [["growth", "growth", "structure"], ["coherence", "phase", "structure"]],
        width_ratios=[1, 1, 0.85],
    )
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    figure.suptitle(
        f"Synthetic shot: a mode at {mode.frequency / 1e3:.2f} kHz "
        f"(true {true_frequency / 1e3:.2f}), "
        f"poloidal wavelength {mode.wavelength * 100:.2f} cm (true {true_wavelength * 100:.2f})",
        fontsize=14,
    )
    _growth(panels["growth"], mode)
    _coherence(panels["coherence"], mode, true_frequency)
    _phase(panels["phase"], mode)
    _structure(panels["structure"], mode)
    with saving(path) as partial:
        figure.savefig(partial, dpi=120)


def _growth(axes: Axes, mode: Mode) -> None:
    # A step's time is that of its first sample.
    middles = mode.times + (mode.times[1] - mode.times[0]) / 2
    shown = (mode.frequencies > 0) & (mode.frequencies < _SHOWN_HARMONICS * mode.frequency)
    power = mode.spectrogram[:, shown].T
    mesh = axes.pcolormesh(
        middles, mode.frequencies[shown] / 1e3, power, norm=LogNorm(), cmap="magma"
    )
    axes.figure.colorbar(mesh, label="cross-power (1/Hz)", pad=0.01)
    axes.set(title="Cross-power with the reference channel", xlabel="time (s)")
    axes.set(ylabel="frequency (kHz)")


def _coherence(axes: Axes, mode: Mode, true_frequency: float) -> None:
    axes.axvline(true_frequency / 1e3, color=_TRUE, linestyle="--", linewidth=1, label="true")
    axes.plot(mode.frequencies / 1e3, mode.coherence, color=_FOUND, label="measured")
    axes.set(title="Coherence in the last chunk", xlabel="frequency (kHz)", ylabel="coherence")
    axes.set(xlim=(0, _SHOWN_HARMONICS * mode.frequency / 1e3), ylim=(0, 1))
    axes.legend(frameon=False)


def _phase(axes: Axes, mode: Mode) -> None:
    angles = mode.positions["theta"][mode.is_clear]
    line = mode.number * (angles - mode.positions["theta"][mode.reference])
    unwrapped = line + np.angle(mode.amplitudes[mode.is_clear] * np.exp(-1j * line))
    axes.plot(angles, unwrapped, "o", color=_FOUND, markersize=3.5, label="channels")
    axes.plot(angles, line, color="black", linewidth=0.8, label=f"fit, $m$ = {mode.number:.2f}")
    axes.set(title="Phase lag behind the reference", ylabel="unwrapped cross-phase (rad)")
    axes.set(xlabel=r"poloidal angle $\theta$ (rad)")
    axes.locator_params(axis="x", nbins=5)
    axes.legend(frameon=False)


def _structure(axes: Axes, mode: Mode) -> None:
    major, height = mode.positions["R"], mode.positions["Z"]
    refiner = UniformTriRefiner(Triangulation(major, height))
    mesh, pattern = refiner.refine_field(mode.amplitudes.real, subdiv=2)
    levels = np.linspace(-1, 1, 22)
    filled = axes.tricontourf(mesh, pattern / abs(pattern).max(), levels=levels, cmap="RdBu_r")
    axes.figure.colorbar(filled, label="in-phase amplitude (normalised)", ticks=[-1, 0, 1])
    axes.plot(major, height, ".", color="black", markersize=2)
    axes.plot(major[mode.reference], height[mode.reference], "*", color="gold", mec="black", ms=14)
    axes.set(title="Structure (★ reference)", xlabel="$R$ (m)", ylabel="$Z$ (m)", aspect="equal")
