"""Streams a recording to a target, a chunk of samples to a step."""

import hashlib
import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from fluxline.errors import InvalidError
from fluxline.reporting import Advance, Say, counted, silent
from fluxline.sources.contents import Attribute
from fluxline.sources.layout import TIME, Stream, lay_out, storable
from fluxline.sources.recording import Recording
from fluxline.writer import Writer

_CHUNK_SAMPLES = 10_000
_CHUNK_BYTES = 64_000_000
_BYTES_PER_TIME = 8
_REPORT_INTERVAL = 0.02


@dataclass(frozen=True)
class Sent:
    """What one call sent, without the steps that an interrupted one had."""

    signals: list[str]
    steps: int
    bytes: int


def stream(
    recording: Recording,
    target: str | os.PathLike[str],
    *,
    chunk: int | None = None,
    speed: float | None = None,
    identity: str | None = None,
    attrs: Mapping[str, Attribute] | None = None,
    say: Say = silent,
    advance: Advance = silent,
    **writer_options: Any,
) -> Sent:
    """Write a recording as a run. It waits for the target, and spools nothing.

    Args:
        chunk: Samples in a step.
        speed: Send at this multiple of the instrument's speed; by default as fast as possible.
        identity: Tells this recording from any other. An unfinished launch with the same
            identity and chunk is continued.
        attrs: Attributes of the run, beside the recording's own.
    """
    if chunk is not None and chunk < 1:
        raise InvalidError(f"--chunk must be 1 sample or more, not {chunk}.")
    if speed is not None and not 0 < speed < math.inf:
        raise InvalidError(f"--speed must be a positive factor, such as 0.1, not {speed}.")
    sample_bytes = _BYTES_PER_TIME + sum(
        math.prod(signal.channel_shape) * signal.dtype.itemsize for signal in recording.signals
    )
    chunk = chunk or max(1, min(_CHUNK_SAMPLES, _CHUNK_BYTES // sample_bytes))
    stretches = list(pairwise([0, *recording.gaps, recording.samples]))
    steps = sum(len(range(start, stop, chunk)) for start, stop in stretches)
    spans = (
        (start, min(start + chunk, stop))
        for begin, stop in stretches
        for start in range(begin, stop, chunk)
    )
    for line in recording.remarks:
        say(line)
    if recording.left_out:
        say("Not sent from the file:")
    for line in recording.left_out:
        say(f"  {line}")
    layout = lay_out(recording, say)
    work = identity and hashlib.sha256(ascii((identity, chunk)).encode()).hexdigest()
    run_attrs = storable({**recording.attrs, **(attrs or {})}, say)

    with Writer(target, attrs=run_attrs, resume=work, spool=False, **writer_options) as out:
        first = 0 if out.last_step is None else out.last_step + 1
        if first:
            say(f"Resuming: {first:,} of {counted(steps, 'step')} had arrived.")
        else:
            for dim, labels in layout.labels.items():
                out.put(dim, labels, dims=(dim,), static=True)
            for each in layout.streams:
                for name, (values, units) in each.signal.coordinates.items():
                    out.put(name, values, dims=each.dims[:-1], units=units, static=True)
        pacer = _Pacer(speed)
        samples = 0

        def report(ended: int) -> bool:
            """Shows what has arrived, and tells whether more is on its way."""
            stats = out.stats
            arrived = min((ended - stats.steps_waiting) * chunk, recording.samples)
            advance(arrived * sample_bytes, recording.samples * sample_bytes)
            return stats.steps_waiting > 0 and stats.problem is None

        for number, (start, stop) in islice(enumerate(spans), first, None):
            samples += stop - start
            times = recording.times(start, stop)
            pacer.wait_for(times[0], times[-1])
            for each in layout.streams:
                description = _description(each) if number == first else {}
                out.put(each.name, each.signal.read(start, stop), **description)
            out.put(TIME, times, dims=(TIME,), units="s")
            out.end_step(time=times[0], step=number)
            report(number + 1)
        # Closing would wait too, but in silence. It still deals with any problem.
        while report(steps):
            time.sleep(_REPORT_INTERVAL)

    signals = [_summary(each, recording) for each in layout.streams]
    return Sent(signals, steps - first, samples * sample_bytes)


def _description(stream: Stream) -> dict[str, Any]:
    coords = tuple(stream.signal.coordinates)
    return {"dims": stream.dims, "units": stream.units, "attrs": stream.attrs, "coords": coords}


def _summary(stream: Stream, recording: Recording) -> str:
    channels = counted(math.prod(stream.signal.channel_shape), "channel")
    rate = "at uneven times" if recording.rate is None else f"at {recording.rate:,.10g} Hz"
    return f"{stream.name} ({channels}, {counted(recording.samples, 'sample')} {rate})"


class _Pacer:
    """Holds each chunk back until the instrument would have taken its last sample."""

    def __init__(self, speed: float | None) -> None:
        self._speed = speed
        self._begun = time.monotonic()
        self._origin: float | None = None

    def wait_for(self, first: float, last: float) -> None:
        if self._speed is None:
            return
        if self._origin is None:
            self._origin = first
        due = self._begun + float(last - self._origin) / self._speed
        while (left := due - time.monotonic()) > 0:
            time.sleep(min(left, 60))  # A longer sleep may overflow.
