"""Draws pictures with Matplotlib. Axes are slow to draw, so they are kept while they stay alike."""

import io
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter
from numpy.typing import NDArray
from PIL import Image

from fluxline.view import layers
from fluxline.view.pictures import Panel, Picture, Scale, plain, raised

DPI = 100
"""Sizes are in pixels at this resolution, and are multiplied by a screen's pixel ratio."""
INK = "#1c2430"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False, "color": INK}
"""For text that came from a user, which must not be read as TeX."""
_HEADING, _LEFT, _BELOW, _ABOVE, _RIGHT, _BETWEEN = 46, 84, 58, 26, 26, 30
_BAR, _BAR_GAP, _BAR_LABELS = 14, 12, 82
_NARROW = 400
"""A panel of less width than this has its colour bar underneath."""

# A name in a script that the font lacks shows as boxes, which says as much as the warning.
warnings.filterwarnings("ignore", "Glyph .* missing from font")

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class _Frame:
    """What decides how a panel looks without its data."""

    size: tuple[int, int]
    ratio: float
    x: Scale
    y: Scale
    colour: Scale | None
    column: tuple[int, int]
    is_to_scale: bool


def new_figure(size: tuple[int, int], ratio: float) -> tuple[Figure, Any]:
    """With its canvas."""
    # Half a pixel more, because Agg rounds the size down.
    inches = [(round(length * ratio) + 0.5) / (DPI * ratio) for length in size]
    figure = Figure((inches[0], inches[1]), DPI * ratio, facecolor="white")
    figure.set_layout_engine("none")
    return figure, FigureCanvasAgg(figure)


def heading(figure: Figure, picture: Picture) -> None:
    width, height = figure.get_size_inches() * DPI
    level, margin = 1 - 28 / height, 16 / width
    caption = plain(picture.caption, int(width / 13))
    title = plain(picture.title, max(12, int((width - 40 - 8.4 * len(caption)) / 11)))
    figure.text(margin, level, title, size=13.5, weight="bold", **PLAIN)
    figure.text(1 - margin, level, caption, size=11.5, ha="right", **PLAIN)


class _Backdrop:
    """A figure of one panel's cell, with its axes and colour bar drawn and no data."""

    def __init__(self, frame: _Frame) -> None:
        self._size, self._ratio = frame.size, frame.ratio
        self._figure, self._canvas = new_figure(frame.size, frame.ratio)
        self.axes = self._add(frame)
        self._canvas.draw()
        self._empty = self._canvas.copy_from_bbox(self._figure.bbox)

    def filled(self, panel: Panel) -> Pixels:
        axes, before = self.axes, set(self.axes.get_children())
        self._canvas.restore_region(self._empty)
        try:
            layers.add(axes, panel)
            above = 1 + 8 * self._ratio / axes.bbox.height
            title = plain(panel.title, 50)
            axes.text(0.5, above, title, size=11.5, ha="center", transform=axes.transAxes, **PLAIN)
            added = [each for each in axes.get_children() if each not in before]
            for artist in (*added, *axes.spines.values()):
                axes.draw_artist(artist)
        finally:
            for artist in set(axes.get_children()) - before:
                artist.remove()
        return np.asarray(self._canvas.buffer_rgba())

    def _place(self, *box: float) -> Axes:
        left, bottom, width, height = np.round(box) / (2 * self._size)
        return self._figure.add_axes((left, bottom, width, height))

    def _add(self, frame: _Frame) -> Axes:
        (width, height), (place, count) = frame.size, frame.column
        is_narrow = width / count < _NARROW
        bar = 0 if frame.colour is None else _BAR_GAP + _BAR + _BAR_LABELS
        beside, under = (0, bar - 24) if is_narrow and bar else (bar, 0)
        across = (width - _LEFT - (beside or _RIGHT) - _BETWEEN * (count - 1)) / count
        free = np.maximum([across, height - _BELOW - _ABOVE - under], 20)
        sides = np.array([frame.x.high - frame.x.low, frame.y.high - frame.y.low])
        wide, tall = sides * (free / sides).min() if frame.is_to_scale else free
        left = _LEFT + (free[0] - wide) * count / 2 + place * (wide + _BETWEEN)
        bottom = _BELOW + under + (free[1] - tall) / 2

        axes = self._place(left, bottom, wide, tall)
        axes.set_yscale("log" if frame.y.log else "linear")
        axes.set(xlim=(frame.x.low, frame.x.high), ylim=(frame.y.low, frame.y.high))
        _dress(axes.xaxis, frame.x, wide / 55 if count > 1 else wide / 80, wide)
        _dress(axes.yaxis, frame.y, tall / 50, tall)
        if place:
            axes.tick_params(labelleft=False)
            axes.set_ylabel("")
        if frame.colour is None:
            axes.grid(color="#e4e7ec", linewidth=0.8)
        else:
            box = (left + wide + _BAR_GAP, bottom, _BAR, tall)
            if is_narrow:
                box = (left, bottom - _BELOW - _BAR, wide, _BAR)
            colours = ScalarMappable(**layers.colouring(frame.colour))
            way = "horizontal" if is_narrow else "vertical"
            bar_axes = self._figure.colorbar(colours, self._place(*box), orientation=way).ax
            if is_narrow:
                _dress(bar_axes.xaxis, frame.colour, wide / 60, wide + 60)
            else:
                _dress(bar_axes.yaxis, frame.colour, tall / 50, tall)
        return axes


def _dress(axis: Any, scale: Scale, ticks: float, length: float) -> None:
    label = scale.label
    if scale.log:
        axis.set_minor_formatter(NullFormatter())
    else:
        bins = int(np.clip(ticks, 2, 8))
        axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10]))
        # The power of ten goes in the label, where nothing can cover it.
        power = int(np.floor(np.log10(max(abs(scale.low), abs(scale.high)))))
        if -3 < power < 6 or scale.high - scale.low < 10.0 ** (power - 3):
            axis.set_major_formatter(ScalarFormatter(useMathText=False))
        else:
            unit = 10.0**power
            axis.set_major_formatter(lambda at, _: f"{round(at / unit, 9) + 0:g}".replace("-", "−"))
            label = f"{plain(label, int(length / 8))}  ×10{raised(str(power))}".strip()
    axis.set_label_text(plain(label, int(length / 8) + 12), size=11, **PLAIN)
    axis.set_tick_params(labelsize=10, colors=INK)


_backdrop = lru_cache(maxsize=16)(_Backdrop)


def draw(
    picture: Picture, size: tuple[int, int], ratio: float = 1, notes: Sequence[str] = ()
) -> tuple[Pixels, list[Any]]:
    """Its RGBA pixels, and where its panels are. Only one thread may draw at a time."""
    figure, canvas = new_figure(size, ratio)
    heading(figure, picture)
    figure.text(0.012, 0.008, plain(" ".join(notes), size[0] // 8), size=9.5, **PLAIN)
    canvas.draw()
    image, places = np.array(canvas.buffer_rgba()), []
    whole = np.array(image.shape[1::-1] * 2)
    for panel in picture.panels:
        left, bottom, width, height = np.multiply(panel.cell, [size[0], size[1] - _HEADING] * 2)
        cell = (int(width), int(height))
        backdrop = _backdrop(
            _Frame(cell, ratio, panel.x, panel.y, panel.colour, panel.column, panel.is_to_scale)
        )
        drawn, x, y = backdrop.filled(panel), int(left * ratio), int(bottom * ratio)
        # Panels may share a cell. Each is ink on white, so the darker pixel is the one to keep.
        part = image[::-1][y : y + len(drawn), x : x + drawn.shape[1]]
        np.minimum(part, drawn[::-1][: len(part), : part.shape[1]], out=part)
        across, up, wide, tall = (np.add(backdrop.axes.bbox.bounds, [x, y, 0, 0]) / whole).tolist()
        scales = {"x": vars(panel.x), "y": vars(panel.y)}
        box = [across, 1 - up - tall, wide, tall]
        places.append({"box": box, **scales, "zooms": panel.zooms, "click": panel.click})
    return image, places


def png(image: Pixels, *, quickly: bool = False) -> bytes:
    haste = {"compress_level": 1, "compress_type": zlib.Z_RLE} if quickly else {}
    Image.fromarray(image).convert("RGB").save(file := io.BytesIO(), "PNG", **haste)
    return file.getvalue()
