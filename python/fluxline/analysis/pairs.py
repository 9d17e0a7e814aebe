"""Turns a user's list of channels or pairs into channel positions."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.diagnostics import Diagnostic
from fluxline.errors import InvalidError
from fluxline.reporting import Say
from fluxline.spectral import available_memory
from fluxline.typed import as_seen

Channel = str
"""A position from 0, a range such as 0-7, a label, a glob of labels or a diagnostic's notation."""

_POSITIONS = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_BYTES_TO_PLAN_A_PAIR = 256


def check_channels(listed: Any) -> tuple[Channel, ...]:
    """From text with commas, a list, or one position."""
    if isinstance(listed, str):
        return tuple(item.strip() for item in as_seen(listed).split(",") if item.strip())
    return tuple(map(_channel, listed if isinstance(listed, Iterable) else [listed]))


def check_pairs(listed: Any) -> tuple[tuple[Channel, Channel], ...]:
    items = check_channels(listed) if isinstance(listed, str) else listed
    pairs = [
        item.split(":") if isinstance(item, str) else item
        for item in (items if isinstance(items, Iterable) else ())
    ]
    if not pairs or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise InvalidError("Write each pair as I:J, as in 18:20,18:33 or '18:*'.")
    return tuple((_channel(first), _channel(second)) for first, second in pairs)


def _channel(item: object) -> Channel:
    if isinstance(item, bool) or not isinstance(item, str | int | np.integer):
        raise InvalidError(f"{item!r} is no channel. Give a position from 0, or a label.")
    return str(item).strip()


class Finder:
    """Finds channels among a signal's labels."""

    def __init__(self, labels: Sequence[str], diagnostic: Diagnostic, say: Say) -> None:
        self._labels, self._diagnostic, self._say = labels, diagnostic, say
        self._positions = {label: position for position, label in enumerate(labels)}
        self._has_warned = False

    def channels(self, key: str, listed: Sequence[Channel], *, lenient: bool = False) -> list[int]:
        """Their distinct positions, in order. `lenient` passes over another device's names."""
        try:
            found = [position for item in listed for position in self._find(item, lenient)]
        except InvalidError as error:
            raise InvalidError(f"{key}: {error}") from None
        return list(dict.fromkeys(found))

    def pairs(self, listed: Sequence[tuple[Channel, Channel]]) -> NDArray[np.intp]:
        sides = [[self.channels("pairs", [side]) for side in pair] for pair in listed]
        _check_count(sum(len(first) * len(second) for first, second in sides))
        rows = (row for first, second in sides for row in product(first, second))
        return np.array(list(dict.fromkeys(rows)), np.intp)

    def _find(self, text: Channel, lenient: bool) -> Sequence[int]:
        if numbers := _POSITIONS.fullmatch(text):
            return self._range(int(numbers[1]), int(numbers[2] or numbers[1]))
        label = text if text in self._positions else text.removeprefix("@")
        if label in self._positions:
            return [self._positions[label]]
        found = self._diagnostic.find_channels(label, self._labels)
        if found or (lenient and found is not None):
            return found
        for fold in (str, str.casefold):
            labels = enumerate(self._labels)
            if found := [at for at, each in labels if fnmatchcase(fold(each), fold(label))]:
                return found
        close = difflib.get_close_matches(label, self._labels, n=1)
        raise self._unknown(f"{text!r} (the closest is {close[0]})" if close else repr(text))

    def _range(self, first: int, last: int) -> range:
        if max(first, last) >= len(self._labels):
            raise self._unknown(f"at position {max(first, last)}")
        if self._positions.get(str(first), first) != first and not self._has_warned:
            self._has_warned = True
            self._say(
                f"Numbers are positions: {first} is the channel labelled {self._labels[first]}. "
                f"For the one labelled {first}, write @{first}."
            )
        return range(first, last + 1) if first <= last else range(first, last - 1, -1)

    def _unknown(self, channel: str) -> InvalidError:
        labels = self._labels
        shown = ", ".join(labels if len(labels) <= 8 else [*labels[:4], "...", *labels[-2:]])
        return InvalidError(
            f"There is no channel {channel}. Give a position from 0 to {len(labels) - 1}, a range "
            f"such as 0-{len(labels) - 1}, or a label (@ before one that is a number): {shown}."
        )


def every_pair(channels: Sequence[int]) -> NDArray[np.intp]:
    """A lone channel is paired with itself."""
    _check_count(math.comb(len(channels), 2))
    rows = np.column_stack(np.triu_indices(len(channels), int(len(channels) > 1)))
    return np.array(channels, np.intp)[rows]


def _check_count(pairs: int) -> None:
    if pairs * _BYTES_TO_PLAN_A_PAIR > available_memory():
        raise InvalidError(
            f"{pairs:,} pairs do not fit in memory. Choose fewer with channels or pairs, or check "
            "that time is the signal's axis named time, or else its last."
        )
