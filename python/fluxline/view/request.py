"""One picture in the making: settles what the view leaves open, and notes the page's controls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fluxline.errors import InvalidError
from fluxline.view.fields import Axis, Field
from fluxline.view.pictures import WHOLE, Cell, Floats, Scale, bounds, rounded
from fluxline.view.scenes import Scene
from fluxline.view.settings import AT, COLOURS, View

MOST_EXACT = 1 << 24
"""Values in a download, which is not reduced."""
_MOST_BYTES = 2_500_000
"""Of one image, from the hub."""
_BYTES_PER_BIN = 16
_LOG_RANGE = 1e-12
_LARGEST = 1e300
"""Beyond it, the length of a scale could overflow."""


@dataclass
class Request:
    scene: Scene
    view: View
    size: tuple[int, int] | None
    """In pixels. None asks for every value."""
    controls: list[dict[str, Any]] = field(default_factory=list)
    cuts: list[str] = field(default_factory=list)
    """Where the other dimensions were cut, for the caption."""
    notes: list[str] = field(default_factory=list)

    def choose(self, key: str, options: Sequence[str], default: str, label: str = "") -> str:
        """The view's value for `key`, which must be one of the options."""
        value = getattr(self.view, key)
        if value is not None and value not in options:
            raise InvalidError(f"Here {key} cannot be {value!r}. Choose from {', '.join(options)}.")
        value = default if value is None else value
        if len(options) > 1:
            control = {"key": key, "label": label or key, "options": list(options), "value": value}
            self.controls.append(control)
        return str(value)

    def cut(self, axis: Axis, default: int | None = None) -> int:
        """The index at which a dimension that is not drawn is held: by default, its middle."""
        index = self.view.at.get(axis.name, axis.length // 2 if default is None else default)
        if not -axis.length <= index < axis.length:
            raise InvalidError(f"{axis.name} has indices 0 to {axis.length - 1}, not {index}.")
        index %= axis.length
        if axis.length > 1:
            self.cuts.append(axis.describe(index))
            slider = {"label": axis.name, "last": axis.length - 1, "value": index}
            self.controls.append({"key": AT + axis.name, **slider})
        return index

    def key(self, field: Field, spans: dict[str, range]) -> list[int | range]:
        return [spans[axis.name] if axis.name in spans else self.cut(axis) for axis in field.axes]

    def bins(self, lengths: Sequence[int], itemsize: int = 8, cell: Cell = WHOLE) -> list[int]:
        """How many bins to fetch across, and up if there are two lengths."""
        count = math.prod(lengths)
        if self.size is None:
            if count > MOST_EXACT:
                raise InvalidError(
                    f"That is {count:,} values, and a download holds {MOST_EXACT:,}. Zoom in, "
                    "or read them with fluxline.open."
                )
            return list(lengths)
        room = [
            max(1, int(pixels * part)) for pixels, part in zip(self.size, cell[2:], strict=True)
        ]
        if len(lengths) == 1:
            return [min(lengths[0], room[0])]
        if count * itemsize <= _MOST_BYTES and all(map(int.__le__, lengths, room)):
            return list(lengths)
        # Two pixels to a bin, so that one can be seen.
        most = [
            min(length, max(1, pixels // 2)) for length, pixels in zip(lengths, room, strict=True)
        ]
        shrink = min(1, math.sqrt(_MOST_BYTES / _BYTES_PER_BIN / math.prod(most)))
        widths = [math.ceil(n / max(1, m * shrink)) for n, m in zip(lengths, most, strict=True)]
        return [math.ceil(n / width) for n, width in zip(lengths, widths, strict=True)]

    def scale(
        self, label: str, *values: Floats, is_spectrum: bool = False, colours: bool = True
    ) -> Scale:
        """The scale of the values, which the view's `low`, `high`, `log` and `colours` steer."""
        view = self.view
        log = is_spectrum if view.log is None else view.log
        found = bounds(*values, positive=log)
        if found is None:
            wanted = "positive number for a log scale" if log and bounds(*values) else "number"
            self.notes.append(f"There is no {wanted} here: nothing but NaN, infinity or holes.")
        low, high = np.clip(found or (1, 10), -_LARGEST, _LARGEST).tolist()
        if found and log and is_spectrum:
            # The deepest dips of the noise would take up most of the colours.
            low = min(float(np.percentile(values[0][values[0] > 0], 10)), high)
        is_signed = colours and min(-low, high) > max(-low, high) / 10
        if is_signed:
            low, high = -max(-low, high), max(-low, high)
        if not (colours or log):
            # A trace on the frame could not be told from it.
            low, high = low - (high - low) / 50, high + (high - low) / 50
        low, high = rounded(max(low, high * _LOG_RANGE) if log else low, high, log)
        low, high = (
            low if view.low is None else view.low,
            high if view.high is None else view.high,
        )
        if view.low is not None and view.high is None and high <= low:
            high = low + (abs(low) or 1)
        if view.high is not None and view.low is None and high <= low:
            low = high / 10 if log else high - (abs(high) or 1)
        if low >= high or (log and low <= 0):
            raise InvalidError("The scale's low must be below its high, and above 0 if it is log.")
        name = "RdBu_r" if is_signed else "viridis"
        name = self.choose("colours", COLOURS, name) if colours else name
        self.controls += [
            {"key": "log", "label": "log", "checked": log},
            {"key": "low", "label": "from", "hint": f"{low:.4g}"},
            {"key": "high", "label": "to", "hint": f"{high:.4g}"},
        ]
        return Scale(label, low, high, log, name)


def extent(label: str, places: Floats, limits: tuple[float, float] | None, snug: bool) -> Scale:
    """An axis that holds the places, unless the view is zoomed."""
    low, high = bounds(places) or (0, 1)
    return Scale(label, *(limits or ((low, high) if snug and low < high else rounded(low, high))))


def reach(label: str, places: Floats, limits: tuple[float, float] | None, grows: bool) -> Scale:
    """A snug axis. One that `grows` with a live run has room to spare, so that it seldom moves."""
    scale = extent(label, places, limits, True)
    if limits or not grows:
        return scale
    return Scale(label, scale.low, scale.low + rounded(0, scale.high - scale.low, parts=5)[1])
