"""Turns a user's list of channels or pairs into rows of channel positions."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.reporting import Say

Channel = int | str
"""A position from 0, or text: a position, a range such as 0-7, a label or a glob of labels."""
Channels = str | Sequence[Channel]
Pairs = str | Sequence[Sequence[Channel]]

_POSITIONS = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def check_lists(channels: Channels | None, pairs: Pairs | None) -> None:
    """Refuses what is wrong whatever the signal, before any wait for it."""
    if channels is not None and pairs is not None:
        raise InvalidError("Give --channels or --pairs, not both.")
    if pairs is not None:
        _sides(pairs)


def choose_pairs(
    labels: Sequence[str], channels: Channels | None, pairs: Pairs | None, say: Say
) -> NDArray[np.intp] | None:
    """The (i, j) of each row, or None for every pair. A lone channel is paired with itself."""
    finder = _Finder(labels, say)
    if pairs is not None:
        rows = [row for sides in _sides(pairs) for row in product(*map(finder.find, sides))]
        return np.array(list(dict.fromkeys(rows)), np.intp)
    if channels is None:
        return None if len(labels) > 1 else np.zeros((1, 2), np.intp)
    found = [position for item in _items(channels) for position in finder.find(item)]
    if not found:
        raise InvalidError("--channels is empty. List some, as in 0-7,12.")
    chosen = np.array(list(dict.fromkeys(found)), np.intp)
    return chosen[np.column_stack(np.triu_indices(len(chosen), int(len(chosen) > 1)))]


def _items(listed: Channels) -> Sequence[Channel]:
    if isinstance(listed, str):
        return [item.strip() for item in listed.split(",") if item.strip()]
    return listed


def _sides(pairs: Pairs) -> Sequence[Sequence[Channel]]:
    sides = [str(item).split(":") for item in _items(pairs)] if isinstance(pairs, str) else pairs
    if len(sides) == 0 or any(np.shape(pair) != (2,) for pair in sides):
        raise InvalidError(
            f"--pairs is {pairs!r}. Write each pair as I:J, as in 18:20,18:33 or '18:*'."
        )
    return sides


class _Finder:
    def __init__(self, labels: Sequence[str], say: Say) -> None:
        self._labels, self._say = labels, say
        self._positions = {label: position for position, label in enumerate(labels)}
        self._has_warned = False

    def find(self, channel: Channel) -> Sequence[int]:
        text = str(channel).strip()
        if numbers := _POSITIONS.fullmatch(text):
            return self._range(int(numbers[1]), int(numbers[2] or numbers[1]))
        label = text if text in self._positions else text.removeprefix("@")
        if label in self._positions:
            return [self._positions[label]]
        found = [at for at, each in enumerate(self._labels) if fnmatchcase(each, label)]
        if not found:
            raise self._unknown(repr(text))
        return found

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
