"""The names, channel names and attributes that travel with the chosen signals."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from fluxline.sources.choice import Choice, Pick
from fluxline.sources.contents import (
    SMALL_SIZE,
    Attribute,
    Contents,
    Location,
    Variable,
    to_attribute,
)
from fluxline.sources.names import describe_all, shared_start
from fluxline.sources.units import words

_CHANNEL_NAME_KEYS = {
    *("channel", "channels", "channelname", "channelnames", "channellabels"),
    *("name", "names", "label", "labels"),
}


def signal_names(picks: Sequence[Pick]) -> list[str]:
    """Each signal's own name, with the groups around it where two would be the same."""
    paths = [_common_path(pick.members) for pick in picks]
    leaves = Counter(path[-1] for path in paths)
    names: dict[str, None] = {}
    for path in paths:
        name = path[-1] if leaves[path[-1]] == 1 else ".".join(path)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _common_path(members: Sequence[Variable]) -> list[str]:
    """What a stack's names share: `ch` for ch1 and ch2."""
    groups = zip(*(member.group for member in members), strict=False)
    levels = [*groups, tuple(member.leaf for member in members)]
    return list(filter(None, map(_common_stem, levels))) or ["signal"]


def _common_stem(names: Sequence[str]) -> str:
    if len(set(names)) == 1:
        return names[0]
    return "".join(shared_start(map(tuple, names))).rstrip("0123456789_-({ ")


def channel_names(contents: Contents, pick: Pick, axis: int) -> list[str] | None:
    """One distinct name a channel, where the channels lie along one axis."""
    first = pick.members[0]
    if pick.is_stack:
        return _distinguishing_parts(contents, pick.members) if first.is_vector else None
    if len(first.shape) != 2:
        return None
    count = first.shape[1 - axis]
    vectors = [each for each in contents.variables if each.shape == (count,)]
    scale = first.dims.get(1 - axis)
    scales = [each for each in vectors if contents.name(each.location) == scale]
    nearby = [
        each
        for each in vectors
        if _names_channels(each.leaf)
        and each.group in (first.group, first.group[:-1], (*first.group, *each.group[-1:]))
    ]
    nearby.sort(key=lambda each: (each.group != first.group, -len(each.group)))
    candidates = [
        *(each.as_attribute() for each in scales),
        *(value for key, value in first.attrs.items() if _names_channels(key)),
        *(each.as_attribute() for each in nearby),
        *(v for key, v in next(contents.notes_around(first)).items() if _names_channels(key)),
    ]
    # Text is preferred to channel numbers.
    for kind in ("U", "iu"):
        for candidate in (np.asarray(each) for each in candidates):
            if candidate.dtype.kind in kind and candidate.size == len(set(candidate.flat)) == count:
                return [str(name) for name in candidate.flat]
    return None


def _names_channels(key: str) -> bool:
    return "".join(words(key)) in _CHANNEL_NAME_KEYS


def _distinguishing_parts(contents: Contents, members: Sequence[Variable]) -> list[str]:
    """`ECEI_GT0101` for /ECEI/ECEI_GT0101/Voltage among its like."""
    if len(members) == 1:
        return [contents.name(members[0].location)]
    start = len(shared_start(member.location for member in members))
    rests = [member.location[start:] for member in members]
    end = len(shared_start(rest[:0:-1] for rest in rests))
    return [contents.separator.join(rest[: len(rest) - end]) for rest in rests]


def signal_attrs(contents: Contents, pick: Pick, choice: Choice) -> dict[str, Attribute]:
    """Its attributes and those of its own groups. Where channels differ, one value for each."""
    depth = len(choice.home)
    each_member = []
    for member in pick.members:
        attrs: dict[str, Attribute] = {}
        for end in range(depth + 1, len(member.location)):
            attrs |= contents.group_attrs.get(member.location[:end], {})
        each_member.append(attrs | member.attrs)
    merged: dict[str, Attribute] = {}
    for key, first in each_member[0].items():
        values = [attrs[key] for attrs in each_member if key in attrs]
        if len(values) < len(each_member) or key.lower() in ("unit", "units"):
            continue
        # Bytes are compared so that NaN equals itself.
        arrays = [np.asarray(value) for value in values]
        if len({array.tobytes() for array in arrays}) == 1:
            merged[key] = first
        elif len({array.shape for array in arrays}) == 1 and (
            (per_channel := to_attribute(values)) is not None
        ):
            merged[key] = per_channel
    return merged


def recording_attrs(contents: Contents, choice: Choice) -> dict[str, Attribute]:
    """The attributes of the groups around all signals, and the small variables near them.

    MATLAB, IDL and NumPy have no attributes: a shot number there is a variable.
    """
    home = choice.home
    around = [home[:depth] for depth in range(len(home) + 1)]
    attrs = {
        _attribute_key((*group, key)): value
        for group in around
        for key, value in contents.group_attrs.get(group, {}).items()
    }
    for variable in contents.variables:
        is_near = variable.group in around or variable.group[: len(home)] == home
        is_small = variable.size <= SMALL_SIZE and choice.samples not in variable.shape
        if is_near and is_small and (value := variable.as_attribute()) is not None:
            attrs.setdefault(_attribute_key(variable.location), value)
    return attrs


def left_out(contents: Contents, choice: Choice, attrs: Collection[str]) -> list[str]:
    """A line on each array that is neither signal, time axis nor attribute."""
    used = {choice.time, *(member for pick in choice.picks for member in pick.members)}
    others = [
        each
        for each in contents.variables
        if each not in used and each.is_numeric and _attribute_key(each.location) not in attrs
    ]
    return describe_all(contents, others)


def _attribute_key(location: Location) -> str:
    return ".".join(location)
