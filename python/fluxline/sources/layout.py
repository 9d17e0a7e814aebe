"""How a recording's signals, channels and attributes are named in a run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.reporting import Say
from fluxline.sources.contents import Attribute
from fluxline.sources.recording import Recording
from fluxline.sources.signals import Signal

TIME = "time"
SAMPLE_RATE = "sample_rate"
TOTAL_SAMPLES = "total_samples"
"""Lets a follower tell how long the run will be."""

# Both leave room within a writer's limits for what is added to them.
_NAME_CHARACTERS = 240
_ATTRIBUTE_BYTES = 900_000
_BYTES_PER_ATTRIBUTE = 64


@dataclass(frozen=True)
class Stream:
    """A signal, and how its chunks are put."""

    signal: Signal
    name: str
    dims: tuple[str, ...]
    units: str | None
    attrs: dict[str, Attribute]


@dataclass(frozen=True)
class Layout:
    streams: list[Stream]
    labels: dict[str, NDArray[Any]]
    """The coordinate of each channel dimension."""


def lay_out(recording: Recording, say: Say) -> Layout:
    """Signals with the same channels share their dimensions."""
    labels: dict[str, NDArray[Any]] = {}

    def dimension(name: str, owner: str, values: NDArray[Any]) -> str:
        while not np.array_equal(labels.setdefault(name, values), values):
            name = _name(f"{owner[:32]}_") + name
        return name

    dims = [
        (*(dimension(name, signal.name, values) for name, values in _channel_axes(signal)), TIME)
        for signal in recording.signals
    ]
    taken = {TIME, "step", *labels}
    streams = []
    for signal, its_dims in zip(recording.signals, dims, strict=True):
        name = _name(signal.name)
        while name in taken:
            name += "_signal"
        taken.add(name)
        attrs = storable(_without_stated_rate(signal.attrs), say)
        if recording.rate is not None:
            attrs[SAMPLE_RATE] = recording.rate
        attrs[TOTAL_SAMPLES] = recording.samples
        streams.append(Stream(signal, name, its_dims, signal.units and _name(signal.units), attrs))
    return Layout(streams, labels)


def storable(attrs: Mapping[str, Attribute], say: Say) -> dict[str, Attribute]:
    """As many of the attributes as a writer takes, the small ones first."""
    sizes = {
        key: len(key.encode(errors="replace")) + np.asarray(value).nbytes + _BYTES_PER_ATTRIBUTE
        for key, value in attrs.items()
    }
    room, too_large = _ATTRIBUTE_BYTES, set()
    for key in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[key]
        if room < 0:
            too_large.add(key)
            say(f"The attribute {key} is not sent: attributes are limited to 1 MiB in all.")
    return {_name(key): value for key, value in attrs.items() if key not in too_large}


def _channel_axes(signal: Signal) -> list[tuple[str, NDArray[Any]]]:
    # Unnamed channels are numbered, or the labels of an earlier launch would hold for them.
    if signal.channel_names is not None:
        return [("channel", np.array(signal.channel_names))]
    shape = signal.channel_shape
    names = ["channel"] if len(shape) == 1 else [f"channel_{axis}" for axis in range(len(shape))]
    return [(name, np.arange(length)) for name, length in zip(names, shape, strict=True)]


def _without_stated_rate(attrs: Mapping[str, Attribute]) -> dict[str, Attribute]:
    """The file's own `sample_rate` may be in another unit, or overridden."""
    stated = (SAMPLE_RATE, f"{SAMPLE_RATE}_units")
    return {f"file_{key}" if key in stated else key: value for key, value in attrs.items()}


def _name(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "_", text[:_NAME_CHARACTERS]) or "_"
