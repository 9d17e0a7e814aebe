"""A picture as numbers and words, before it is drawn."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Cell = tuple[float, float, float, float]
"""A part of the picture, in fractions: left, bottom, width, height."""
WHOLE: Cell = (0, 0, 1, 1)
PLACES = (("R", "Z"), ("R", "row"), ("column", "row"), ("x", "y"))
"""The coordinates of channels to draw across and up, in order of preference."""


@dataclass(frozen=True)
class Scale:
    """An axis or a colour bar."""

    label: str
    low: float
    high: float
    log: bool = False
    colours: str = "viridis"


@dataclass
class Trace:
    """The least and greatest value at each x. They are one array if nothing was reduced."""

    x: Floats
    low: Floats
    high: Floats


@dataclass
class Raster:
    """`values[j, i]` fills the rectangle around `(x[i], y[j])`."""

    x: Floats
    y: Floats
    values: Floats


@dataclass
class Mesh:
    """Values at the nodes of a curvilinear mesh. The three arrays have one shape."""

    x: Floats
    y: Floats
    values: Floats


@dataclass
class Triangles:
    """Values at each node, or else in each cell."""

    x: Floats
    y: Floats
    cells: NDArray[np.integer[Any]]
    values: Floats


@dataclass
class Dots:
    x: Floats
    y: Floats
    values: Floats | None = None


@dataclass
class Marks:
    """Symbols at points, or a line across the panel at `x[0]` or `y[0]`."""

    style: Literal["bad", "chosen", "vertical", "horizontal"]
    x: Any = ()
    y: Any = ()


Layer = Trace | Raster | Mesh | Triangles | Dots


@dataclass
class Panel:
    data: Layer
    x: Scale
    y: Scale
    colour: Scale | None = None
    title: str = ""
    marks: list[Marks] = field(default_factory=list)
    cell: Cell = WHOLE
    column: tuple[int, int] = (0, 1)
    """Its place, and the count, among panels that share the cell and its y axis."""
    is_to_scale: bool = False
    """Whether a unit is as long across as up."""
    zooms: bool = True
    click: dict[str, Any] | None = None
    """For the page: the view's `key` that a click sets. With the points `x` and `y` it is set to
    the nearest one's index, and otherwise to the coordinate `along` times `factor`."""


@dataclass
class Picture:
    title: str
    caption: str
    panels: list[Panel]


def extremes(low: Floats, high: Floats) -> Floats:
    """Of each bin's two ends, the one farther from what is usual, so that no spike is lost."""
    if low is high:
        return low
    with np.errstate(all="ignore"):
        middles = (low / 2 + high / 2).ravel()[:: low.size // 4096 | 1]
        finite = middles[np.isfinite(middles)]
        usual = np.median(finite) if finite.size else 0
        return np.where(high - usual >= usual - low, high, low)


def bounds(*arrays: Floats, positive: bool = False) -> tuple[float, float] | None:
    """The least and greatest finite number, if there is one."""
    kept = [each[np.isfinite(each) & (each > 0 if positive else True)] for each in arrays]
    ends = [float(end) for each in kept if each.size for end in (each.min(), each.max())]
    return (min(ends), max(ends)) if ends else None


def rounded(low: float, high: float, log: bool = False, parts: int = 20) -> tuple[float, float]:
    """Widened to round numbers, which also keeps a live picture's axes still."""
    if log:
        first, last = math.floor(3 * math.log10(low)), math.ceil(3 * math.log10(high))
        # Thirds of a decade. A whole one has at least one tick with a label.
        first = max(min(first, last - 3), -920)
        return 10.0 ** (first / 3), 10.0 ** (min(max(last, first + 3), 924) / 3)
    if high - low <= max(1e-12 * abs(high), 1e-300):
        margin = abs(high) / 10 if abs(high) > 1e-280 else 1
        low, high = low - margin, high + margin
    rough = high / parts - low / parts
    decade = 10.0 ** math.floor(math.log10(rough))
    unit = decade * next(factor for factor in (1, 2, 5, 10, 20) if decade * factor >= rough)
    return math.floor(low / unit) * unit, math.ceil(high / unit) * unit


def edges(centres: Floats) -> Floats:
    """The borders of cells, halfway between their centres."""
    if len(centres) == 1:
        return np.array([centres[0] - 0.5, centres[0] + 0.5])
    inner = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - inner[0]], inner, [2 * centres[-1] - inner[-1]]])


def labelled(name: str, units: str | None) -> str:
    if not units or units == "1":
        return name
    units = re.sub(r"(?:\^|\*\*)(-?[0-9]+)(?![./]?[0-9])", lambda found: raised(found[1]), units)
    return f"{name} ({units})" if name else units


def plain(text: str, most: int = 90) -> str:
    text = "".join(c if c.isprintable() else " " for c in text[: most + 1])
    return text if len(text) <= most else text[: most - 1] + "…"


def raised(number: str) -> str:
    return number.translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
