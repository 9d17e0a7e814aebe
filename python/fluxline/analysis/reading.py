"""Reads a task's chunks from the source: many at a time, and each sample about once."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.analysis.cutting import Encoding, Piece, Span
from fluxline.analysis.recipe import Setup
from fluxline.errors import NotFoundError, UnreachableError
from fluxline.indexing import Pick, distinct
from fluxline.packing import without
from fluxline.reader import Run, open_run
from fluxline.spectral import kernel_ready

_RETRY_SECONDS = 0.2
_LISTING_SECONDS = 90.0
"""How long a shared file system may take to show a worker a file that the coordinator has seen."""
_LEAST_BATCH, _MOST_BATCH = 2_000_000, 8_000_000
"""Values in a batch: few enough for the cache, or as many as repay a far hub's round trip."""
_SLOW_SECONDS = 0.1
_SMALL_STEP = 100_000
"""Values. Such a step is read whole, since a part of it would need a request of its own."""

_Held = dict[int, tuple[Piece, NDArray[Any]]]
"""For some steps, what has been read of them."""


class ChunkReader:
    """One worker's. It gives some channels, in rising order, with the signal's own `packing`."""

    def __init__(self, setup: Setup, channels: NDArray[np.intp]) -> None:
        self._setup, self._signal, self._channels = setup, setup.signal, channels
        self._source: Run | None = None
        self._batch = _LEAST_BATCH
        # Channels on several axes are read whole, and chosen afterwards.
        is_listed = len(self._signal.shape) == 1
        self._width = len(channels) if is_listed else len(self._signal.labels)
        self._picks: list[Pick] = list(map(range, self._signal.shape))
        if is_listed:
            self._picks = [distinct(channels, 0, len(self._signal.labels))[0]]

    def read(self, spans: Sequence[Span]) -> Iterator[NDArray[Any]]:
        """Each span with its margins, shaped (channels, samples)."""
        upcoming = deque(piece for span in spans for piece in span.pieces)
        held: _Held = {}
        for span in spans:
            parts = []
            for piece in span.pieces:
                if not _covers(held, piece):
                    first = span.pieces[0].step
                    held = {step: each for step, each in held.items() if step >= first}
                    held |= self._fetch(self._next_batch(upcoming, held))
                whole, values = held[upcoming.popleft().step]
                parts.append(values[:, piece.start - whole.start : piece.stop - whole.start])
            if not parts:
                parts.append(np.empty((len(self._channels), 0)))
            yield parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _next_batch(self, upcoming: Iterable[Piece], held: _Held) -> list[Piece]:
        """The first pieces that are lacking, as one for each step."""
        batch: dict[int, Piece] = {}
        most, taken = self._batch // self._width, 0
        for piece in (piece for piece in upcoming if not _covers(held, piece)):
            samples = piece.encoding.samples
            if samples * self._width <= _SMALL_STEP:
                piece = piece._replace(start=0, stop=samples)
            if known := batch.get(piece.step):
                start, stop = min(known.start, piece.start), max(known.stop, piece.stop)
                if stop - start > max(most, _length(piece)):
                    break
                batch[piece.step] = piece._replace(start=start, stop=stop)
                continue
            # All of a step counts, since the pieces that follow will want its rest.
            taken += samples
            if batch and taken > most:
                break
            batch[piece.step] = piece
        return sorted(batch.values())

    def _fetch(self, pieces: Sequence[Piece]) -> _Held:
        """Waits for a hub that is away, as the coordinator's follower does."""
        timeout, begun, is_late = self._setup.settings.timeout, time.monotonic(), False
        while True:
            try:
                found = dict(self._read_pieces(self._run_with(pieces[-1].step, is_late), pieces))
                break
            except (UnreachableError, NotFoundError) as error:
                is_late = isinstance(error, NotFoundError)
                patience = _LISTING_SECONDS * bool(self._source) if is_late else timeout
                is_ending = not threading.main_thread().is_alive()
                if is_ending or (patience is not None and time.monotonic() - begun >= patience):
                    raise
            time.sleep(_RETRY_SECONDS)
        self._batch = _MOST_BATCH if time.monotonic() - begun > _SLOW_SECONDS else _LEAST_BATCH
        return {piece.step: (piece, values) for piece, values in found.items()}

    def _run_with(self, step: int, is_late: bool) -> Run:
        if self._source is None:
            settings, launch = self._setup.settings, self._setup.source_launch
            self._source = open_run(
                settings.source, launch=launch, salvage=True, invite=settings.invite
            )
        elif is_late or not len(self._source.steps) or self._source.steps[-1] < step:
            self._source.refresh()
        return self._source

    def _read_pieces(
        self, run: Run, pieces: Sequence[Piece]
    ) -> Iterator[tuple[Piece, NDArray[Any]]]:
        """Neighbours that differ only in their step come in one request."""
        for (start, stop, encoding), group in groupby(pieces, lambda piece: piece[1:]):
            alike, picks = list(group), self._picks.copy()
            picks.insert(encoding.axis, range(start, stop))
            block = _at_steps(run, self._signal.name, [piece.step for piece in alike], picks)
            block = np.moveaxis(block, encoding.axis + 1, -1).reshape(len(alike), -1, stop - start)
            if self._width > len(self._channels):
                block = block[:, self._channels]
            yield from zip(alike, self._decoded(block, encoding), strict=True)

    def _decoded(self, values: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
        values = without(values, encoding.missing)
        if encoding.packing != (usual := self._signal.packing):
            unpacked = values.astype(np.float64) * encoding.packing[0] + encoding.packing[1]
            values = (unpacked - usual[1]) / usual[0]
        return kernel_ready(values)


def _length(piece: Piece) -> int:
    return piece.stop - piece.start


def _covers(held: _Held, piece: Piece) -> bool:
    whole, _ = held.get(piece.step, (None, None))
    return whole is not None and whole.start <= piece.start and piece.stop <= whole.stop


def _at_steps(run: Run, name: str, steps: list[int], picks: Sequence[Pick]) -> NDArray[Any]:
    """With the steps as the first axis."""
    if len(steps) == 1:
        return run.step(steps[0])[name].read(picks)[None]
    positions = np.searchsorted(run.steps, steps)
    if not np.isin(steps, run.steps[positions[0] : positions[-1] + 1]).all():
        raise NotFoundError(f"{run.target} lacks a step from {steps[0]} to {steps[-1]}.")
    return run[name].read([positions, *picks])
