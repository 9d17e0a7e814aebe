"""One page on a run of results: its spectrogram, its history, and where the fluctuation is."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from fluxline.analysis.channel_maps import ChannelMaps
from fluxline.analysis.chunk import Floats
from fluxline.analysis.drawing import LINE, drawing
from fluxline.reader import Run
from fluxline.reporting import counted

_MOST_COLUMNS = 1000
_READ_BYTES = 16_000_000
_MARK, _ABSENT = "#00C2C7", "0.88"
_MOST_DECADES = 6
_LEAST_EXCESS = 0.05
"""Of coherence over chance, for a map to be drawn as clear."""


def save_summary(results: Run, path: Path) -> None:
    """The results need `statistics` and `spectrogram`. Maps and triage are shown if they are in."""
    # Channels and chunks that are NaN throughout are everyday data.
    with drawing(path) as figure, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        _Page(results).draw(figure)


class _Page:
    def __init__(self, run: Run) -> None:
        self._run, self._attrs = run, run.attrs
        self._labels = run["channel"][...].tolist()
        name = self._attrs.get("reference")
        self._reference = self._labels.index(name) if name in self._labels else None
        is_fast = run["frequency"][-1] > 2e3
        self._hertz, self._hertz_name = (1e3, "kHz") if is_fast else (1.0, "Hz")
        # An earlier launch may have had other channels.
        self._positions = np.flatnonzero(run.steps >= (run.launches[-1].first_step or 0))
        times = run.times[self._positions]
        self._is_timed = bool(np.isfinite(times).all() and (np.diff(times) > 0).all())
        self._starts = times if self._is_timed else run.steps[self._positions].astype(float)
        gaps = np.diff(self._starts)
        length = run["samples"][-1] / self._attrs["sample_rate"] if self._is_timed else 1
        width = np.median(gaps) if gaps.size else length or 1
        # The record may end within the last chunk.
        last = min(width, length) if self._is_timed and length else width
        self._ends = self._starts + np.append(np.where(gaps < 1.5 * width, gaps, width), last)

    def draw(self, figure: Figure) -> None:
        run = self._run
        halves = figure.add_gridspec(1, 2, width_ratios=[1.45, 1])
        history, space = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
        rms = self._series("std", lambda std: np.sqrt(np.nanmean(std**2, axis=-1)))
        traces = {"rms": rms}
        if "level" in run:
            traces["level"] = self._series("level", lambda level: np.nanmedian(level, axis=-1))
        if "score" in run:
            traces["score"] = self._series("score", lambda score: score)
        panels = history.subplots(
            1 + len(traces), 1, sharex=True, height_ratios=[3.2, *[1] * len(traces)]
        )
        self._spectrogram(panels[0])
        for axes, (name, values) in zip(panels[1:], traces.items(), strict=True):
            self._trace(axes, name, values)
        panels[-1].set(xlabel="time (s)" if self._is_timed else "step")
        panels[-1].set_xlim(self._starts[0], self._ends[-1])
        history.align_ylabels()

        moment, band = self._strongest(rms)
        middle = (self._starts[moment] + self._ends[moment]) / 2
        for axes in panels[1:]:
            axes.axvline(middle, color=_MARK, linewidth=1.2)
        if band is not None:
            edges = run["band_edges"][band] / self._hertz
            panels[0].plot([middle] * 2, edges, "_-", color=_MARK, markersize=12, mew=2, lw=2)
        self._maps(space, moment, band, middle)
        figure.suptitle(self._title())

    def _series(self, name: str, reduce: Callable[[Floats], Floats]) -> Floats:
        """A variable, reduced at each step and over a step's chunks. NaN where it is absent."""
        variable, run = self._run[name], self._run
        steps = getattr(variable, "steps", ())
        held = np.flatnonzero(np.isin(run.steps[self._positions], steps))
        parts = []
        for batch in np.array_split(held, min(held.size, variable.nbytes // _READ_BYTES) or 1):
            part = reduce(variable[self._positions[batch]].astype(np.float64))
            parts.append(np.nanmean(part, axis=1) if "chunk" in variable.dims else part)
        series = np.full((len(self._positions), *parts[0].shape[1:]), np.nan)
        series[held] = np.concatenate(parts)
        return series

    def _spectrogram(self, axes: Axes) -> None:
        run, unit = self._run, self._hertz
        frequencies = run["frequency"][...]
        axes.set(ylabel=f"frequency ({self._hertz_name})", facecolor=_ABSENT)
        power, whose = np.full((1, 1), np.nan), "no chunk"
        if "spectrogram" in run and self._reference is not None:
            power = self._series("spectrogram", lambda each: each[:, self._reference])
            whose = f"channel {self._labels[self._reference]}"
        if "spectrogram" in run and not (power > 0).any():
            power = self._series("spectrogram", lambda each: np.nanmean(each, axis=1))
            whose = "the good channels, averaged"
        axes.set_title(f"Spectrogram of {whose}")
        if not (power[:, 1:] > 0).any():
            return

        firsts = np.arange(0, len(power), math.ceil(len(power) / _MOST_COLUMNS))
        decibels = 10 * np.log10(np.fmax.reduceat(power[:, 1:], firsts))
        edges = np.column_stack([self._starts[firsts], np.maximum.reduceat(self._ends, firsts)])
        # A blank column after each one covers any pause.
        columns = np.full((2 * len(firsts) - 1, decibels.shape[1]), np.nan)
        columns[::2] = decibels
        low, high = np.percentile(decibels[np.isfinite(decibels)], [2, 99.95])
        mesh = axes.pcolormesh(
            edges.ravel(),
            (frequencies + frequencies[1] / 2) / unit,
            columns.T,
            vmin=max(low, high - 10 * _MOST_DECADES),
            vmax=high,
            cmap="magma",
            rasterized=True,
        )
        axes.set_ylim(0, frequencies[-1] / unit)
        label = f"power (dB re {run['spectrogram'].units})"
        axes.figure.colorbar(mesh, ax=axes, label=label, pad=0.01, aspect=25)

    def _trace(self, axes: Axes, name: str, values: Floats) -> None:
        scale, label = self._rms_axis() if name == "rms" else (1, "triage score")
        if name == "level":
            label = f"mean ({units})" if (units := self._run["level"].units) else "mean"
        edges = np.column_stack([self._starts, self._ends]).ravel()
        axes.plot(edges, np.repeat(values * scale, 2), color=LINE, linewidth=1.3)
        axes.set_ylabel(label)
        if name == "rms" and 0 < (top := 1.4 * scale * np.nanpercentile(values, 99)) < math.inf:
            axes.set_ylim(0, top)
        axes.spines[["top", "right"]].set_visible(False)
        if name == "score":
            skipped = self._series("skipped", lambda each: each) > 0
            shade: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "color": _ABSENT}
            axes.fill_between(edges, 0, 1, where=np.repeat(skipped, 2).tolist(), lw=0, **shade)

    def _strongest(self, rms: Floats) -> tuple[int, int | None]:
        """The step and band that cohere most with the reference, or else the step of most rms."""
        if "map_coherence" in self._run:
            coherence = self._series("map_coherence", lambda maps: np.nanmean(maps, axis=1))
            windows = self._series("windows", lambda count: count)
            excess = _lasting(coherence - _chance_coherence(windows)[:, None])
            if np.isfinite(excess).any():
                moment, band = np.unravel_index(np.nanargmax(excess), excess.shape)
                return int(moment), int(band)
        return int(np.nan_to_num(_lasting(rms)).argmax()), None

    def _maps(self, figure: SubFigure, moment: int, band: int | None, middle: float) -> None:
        step = self._run.step(self._run.steps[self._positions[moment]])
        is_bad = np.logical_or.reduce(np.atleast_2d(step["bad"][...])) if "bad" in step else None
        maps = ChannelMaps(self._run, self._reference, is_bad)
        first, second = maps.panels(figure, 2)
        if band is None:
            std, kurtosis = (
                np.nanmean(np.atleast_2d(step[name][...]), axis=0) for name in ("std", "kurtosis")
            )
            scale, label = self._rms_axis()
            maps.draw(first, scale * std, label, "magma")
            maps.draw(second, kurtosis, "excess kurtosis", "viridis")
            title = "Each channel"
        else:
            coherence, phase = step["map_coherence"][:, band], step["map_phase"][:, band]
            chance = float(_chance_coherence(step["windows"][()]))
            others = np.delete(coherence, [] if self._reference is None else self._reference)
            best = float(np.fmax.reduce(others, initial=chance + _LEAST_EXCESS))
            maps.draw(first, coherence, "coherence", "viridis", (0, min(1, best)))
            # A phase means little where the coherence is no more than chance gives.
            opacity = np.interp(np.nan_to_num(coherence), [chance, (chance + best) / 2], [0.1, 1])
            maps.draw(second, phase, "phase lag (rad)", "twilight", (-math.pi, math.pi), opacity)
            low, high = step["band_edges"][band] / self._hertz
            title = f"Band “{step['band'][band]}”, {low:.3g}–{high:.3g} {self._hertz_name},"
        when = f"{middle:.4g} s" if self._is_timed else f"step {step.number}"
        figure.suptitle(f"{title} at {when}\n{maps.key}".strip(), fontsize=13, fontweight="normal")

    def _rms_axis(self) -> tuple[float, str]:
        """A normalised signal is shown in per cent."""
        scale, units = (100, "%") if "level" in self._run else (1, self._run["std"].units)
        return scale, f"rms ({units})" if units else "rms"

    def _title(self) -> str:
        run, attrs = self._run, self._attrs
        name = f"{attrs['signal']} in {'/'.join(attrs['source'].split('/')[-2:])}"
        if "shot" in attrs and "diagnostic" in attrs:
            name = f"{attrs['diagnostic']} {attrs.get('device', '')}, shot {attrs['shot']}"
        chunks = counted(len(self._positions), "step" if "chunk" in run["std"].dims else "chunk")
        if "skipped" in run:
            share = np.mean(self._series("skipped", lambda each: each))
            chunks += f", {share:.0%} skipped by triage"
        return f"{name}: {counted(len(self._labels), 'channel')}, {chunks}"


def _chance_coherence(windows: Floats) -> Floats:
    """What unrelated noises show."""
    return np.asarray(np.sqrt(np.pi / 4 / windows))


def _lasting(series: Floats) -> Floats:
    """No value is above the greater of its neighbours', so a lone crash or ramp is passed over."""
    padded = np.pad(series, [(1, 1), *[(0, 0)] * (series.ndim - 1)], constant_values=np.nan)
    neighbours = np.fmax(padded[:-2], padded[2:])
    return np.where(neighbours < series, neighbours, series)
