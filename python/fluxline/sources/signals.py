"""One signal of a recording."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fluxline.sources.contents import Attribute, reading
from fluxline.sources.windows import ReadAhead


class Coordinate(NamedTuple):
    """A value for each channel."""

    values: NDArray[Any]
    units: str | None = None


@dataclass(frozen=True, eq=False)
class Signal:
    """One quantity sampled over time, on any number of channels."""

    name: str
    units: str | None
    attrs: dict[str, Attribute]
    dtype: np.dtype[Any]
    channel_shape: tuple[int, ...]
    channel_names: list[str] | None
    origin: Path | str = field(repr=False)
    """The file or address to name in errors."""
    reader: ReadAhead = field(repr=False)
    coordinates: dict[str, Coordinate] = field(default_factory=dict)
    """What is known of each channel, such as its position."""

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Samples start:stop, clipped like a slice, with time last and the stored type.

        The result may be a strided, read-only view. Later reads do not change it.
        """
        start, stop = clip(start, stop, self.reader.samples)
        with reading(self.origin):
            return self.reader.read(start, stop).reshape(*self.channel_shape, stop - start)


def clip(start: int, stop: int, samples: int) -> tuple[int, int]:
    start, stop, _ = slice(start, stop).indices(samples)
    return start, max(start, stop)
