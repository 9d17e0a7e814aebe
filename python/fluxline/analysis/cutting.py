"""Cuts a source's steps into chunks, by their lengths and times alone. It reads no samples."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fluxline.reporting import Say

_ON_THE_SAMPLE = 1e-3
"""A time this near to a sample's, in samples, is that sample's."""


class Encoding(NamedTuple):
    """How a step stores the signal. Steps that agree in it can be read together."""

    axis: int
    """That of time."""
    samples: int
    packing: tuple[float, float]
    """A stored value times the first of these, plus the second, is in the signal's units."""
    missing: tuple[float, ...]
    """Stored values that stand for NaN."""


class Part(NamedTuple):
    """What one step of the source holds."""

    step: int
    samples: int
    time: float
    """Of its first sample, or NaN."""
    encoding: Encoding


class Piece(NamedTuple):
    """Samples start:stop of a step."""

    step: int
    start: int
    stop: int
    encoding: Encoding


@dataclass(frozen=True)
class Span:
    """Where a chunk lies in the source. A *stretch* is samples with no pause between them."""

    pieces: tuple[Piece, ...]
    """The chunk, with as much of a margin on each side as its stretch has."""
    before: int
    """The samples in the first margin."""
    samples: int
    index: int
    """Of its first sample, in its stretch."""
    time: float
    steps: tuple[int, int]
    """The first and last that it takes samples from, margins apart."""


class Cutter:
    """Chunks are `length` samples long, or else whole steps. None spans a pause."""

    def __init__(
        self,
        rate: float,
        length: int | None,
        margin: int,
        times: tuple[float, float] | None,
        trusts_times: bool,
        say: Say,
    ) -> None:
        self._rate, self._length, self._margin, self._times = rate, length, margin, times
        self._trusts_times, self._say = trusts_times, say
        self._pauses = 0
        self.extent: tuple[float, float] | None = None
        """The times at which the parts so far begin and end."""

    def cut(self, parts: Iterable[Part]) -> Iterator[Span]:
        """Yields each chunk as soon as its margin has come."""
        for _, stretch in groupby(map(self._timed, parts), key=lambda _: self._pauses):
            yield from self._cut_stretch(stretch)

    def _timed(self, part: Part) -> Part:
        """Gives the part a time, and counts any pause before it."""
        begin, due = self.extent or (None, 0.0)
        if math.isnan(part.time) or (begin is not None and not self._trusts_times):
            part = part._replace(time=due)
        elif begin is not None and self._is_jump(due, part.time):
            self._pauses += 1
            if self._pauses == 1 and (self._length or self._margin):
                self._say(
                    f"Time jumps from {due:.9g} to {part.time:.9g} s at step {part.step}. "
                    "Chunks and filters stop at each such pause."
                )
        self.extent = (part.time if begin is None else begin, part.time + part.samples / self._rate)
        return part

    def _is_jump(self, due: float, time: float) -> bool:
        """Whether they differ by more than half a sample and the rounding of the time's type."""
        if (excess := abs(time - due) - 0.5 / self._rate) <= 0:
            return False
        with np.errstate(over="ignore"):
            single = np.float32(time)
        return excess > 2 * float(abs(np.spacing(single if float(single) == time else time)))

    def _cut_stretch(self, parts: Iterable[Part]) -> Iterator[Span]:
        held: deque[tuple[int, Part]] = deque()
        ready: deque[range] = deque()
        unfinished, end = range(0), 0
        for part in parts:
            held.append((end, part))
            start, stop = (end + index for index in self._wanted(part))
            end += part.samples
            if self._length is None and stop > start:
                ready.append(range(start, stop))
            elif self._length is not None and stop > start:
                unfinished = range(unfinished.start if unfinished else start, stop)
                while len(unfinished) >= self._length or (unfinished and stop < end):
                    ready.append(unfinished[: self._length])
                    unfinished = unfinished[self._length :]
            while ready and ready[0].stop + self._margin <= end:
                yield self._span(ready.popleft(), held, end)
            if not (part.samples or ready or self._length or self._times):
                yield Span((), 0, 0, end, part.time, (part.step, part.step))
            needed = ready[0].start if ready else unfinished.start if unfinished else end
            while held and held[0][0] + held[0][1].samples <= needed - self._margin:
                held.popleft()
        for chunk in filter(None, [*ready, unfinished]):
            yield self._span(chunk, held, end)

    def _wanted(self, part: Part) -> tuple[int, int]:
        """The part's samples in the range of times, which leaves out its end."""
        if self._times is None:
            return 0, part.samples
        places = ((time - part.time) * self._rate - _ON_THE_SAMPLE for time in self._times)
        start, stop = (math.ceil(min(max(place, 0), part.samples)) for place in places)
        return start, stop

    def _span(self, chunk: range, held: Iterable[tuple[int, Part]], end: int) -> Span:
        start, stop = max(0, chunk.start - self._margin), min(end, chunk.stop + self._margin)
        pieces, own = [], []
        for first, part in held:
            last = first + part.samples
            if max(first, start) < min(last, stop):
                within = max(start - first, 0), min(stop, last) - first
                pieces.append(Piece(part.step, *within, part.encoding))
            if max(first, chunk.start) < min(last, chunk.stop):
                own.append((first, part))
        first, part = own[0]
        time = part.time + (chunk.start - first) / self._rate
        steps = (part.step, own[-1][1].step)
        return Span(tuple(pieces), chunk.start - start, len(chunk), chunk.start, time, steps)
