"""Shows where each chunk's time went: as a picture, or as a table."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fluxline.analysis.drawing import drawing
from fluxline.analysis.worker import Report
from fluxline.outputs import saving
from fluxline.reporting import counted

_COLOURS = {
    "read": "#56B4E9",
    "prepare": "#009E73",
    "triage": "#F0E442",
    "spectra": "#0072B2",
    "functions": "#CC79A7",
    "write": "#E69F00",
}
_MOST_NAMED_WORKERS = 24


def save_timeline(reports: Sequence[Report], path: Path) -> None:
    """Times count from the first chunk's start, on the workers' own clocks."""
    reports = sorted(reports, key=lambda report: report.step)
    origin = min(report.stages[0].start for report in reports)
    if path.suffix.lower() == ".csv":
        return _save_table(reports, origin, path)
    with drawing(path) as figure:
        _draw(figure, reports, origin)


def _save_table(reports: Sequence[Report], origin: float, path: Path) -> None:
    with saving(path) as partial, partial.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["step", "worker", "stage", "start_s", "duration_s"])
        for report in reports:
            for name, start, end in report.stages:
                times = f"{start - origin:.6f}", f"{end - start:.6f}"
                table.writerow([report.step, report.worker, name, *times])


def _draw(figure: Figure, reports: Sequence[Report], origin: float) -> None:
    workers = list(dict.fromkeys(report.worker for report in reports))
    elapsed = max(report.stages[-1].end for report in reports) - origin
    figure.suptitle(
        f"{counted(len(reports), 'chunk')} in {elapsed:.3g} s on {counted(len(workers), 'worker')}"
    )
    lanes, costs = figure.subplots(2, 1)
    _lanes(lanes, reports, workers, origin)
    lanes.set_xlim(0, elapsed)
    _costs(costs, reports)


def _lanes(axes: Axes, reports: Sequence[Report], workers: list[str], origin: float) -> None:
    bars = defaultdict(list)
    for report in reports:
        for name, start, end in report.stages:
            bars[report.worker, name].append((start - origin, end - start))
    for (worker, name), spans in bars.items():
        lane = (workers.index(worker) + 0.6, 0.8)
        axes.broken_barh(spans, lane, facecolor=_COLOURS[name], linewidth=0)
    if len(workers) <= _MOST_NAMED_WORKERS:
        axes.set_yticks(range(1, len(workers) + 1))
    axes.set(title="What each worker did (white: waiting)", xlabel="time (s)", ylabel="worker")
    axes.set_ylim(len(workers) + 0.5, 0.5)


def _costs(axes: Axes, reports: Sequence[Report]) -> None:
    below = [0.0] * len(reports)
    edges = [*(report.step - 0.5 for report in reports), reports[-1].step + 0.5]
    for stage, colour in _COLOURS.items():
        costs = [
            1e3 * sum(end - start for name, start, end in report.stages if name == stage)
            for report in reports
        ]
        if any(costs):
            above = [low + cost for low, cost in zip(below, costs, strict=True)]
            label = f"{stage}: {sum(costs) / len(costs):.1f} ms"
            axes.stairs(above, edges, baseline=below, fill=True, color=colour, label=label, lw=0)
            below = above
    axes.set(title="What each chunk took", xlabel="chunk", ylabel="time (ms)")
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, None))
    axes.figure.legend(loc="outside lower center", ncols=len(_COLOURS), title="mean for a chunk")
