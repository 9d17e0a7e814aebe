"""The nodes and tags of a tree, and finding a node by any of its spellings."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fluxline.errors import NotFoundError
from fluxline.mds.descriptors import texts_of
from fluxline.trees.source import join

USAGES = (
    *("any", "structure", "action", "device", "dispatch", "numeric", "signal"),
    *("task", "text", "window", "axis", "subtree", "compound_data"),
)
DATA_USAGES = frozenset({"any", "numeric", "signal", "text", "axis", "compound_data", "expression"})
"""No other node is ever evaluated."""

_OFF = 0b11
"""The flags for a node that is turned off, and for one below such a node."""


@dataclass(eq=False)
class Entry:
    """What is known of a node without evaluating it."""

    source: int | str
    """The node's number, or the operator's expression."""
    path: str
    usage: str
    full_path: str = ""
    """As MDSplus spells it."""
    is_on: bool = True
    stored_bytes: int = 0
    may_have_attributes: bool = False
    tags: list[str] = field(default_factory=list)
    members: dict[str, "Entry"] = field(default_factory=dict)
    """By name in upper case."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def has_data(self) -> bool:
        return self.usage in DATA_USAGES and self.stored_bytes > 0


class Listing:
    """Made from the replies to `tdi.STATE` and `tdi.TAGS`."""

    def __init__(self, state: list[Any], tags: list[Any], expressions: Mapping[str, str]) -> None:
        nids, paths, usages, flags, lengths, _, addresses, _, parents = state
        columns = (each.tolist() for each in (nids, usages, flags, lengths, addresses))
        by_nid = {
            nid: Entry(nid, "/", _usage(usage), path, not flag & _OFF, length, address != 0)
            for path, nid, usage, flag, length, address in zip(
                texts_of(paths), *columns, strict=True
            )
        }
        self.root = by_nid[0]
        self.root.usage = "structure"
        self._adopt(by_nid, dict(zip(nids[1:].tolist(), parents.ravel().tolist(), strict=False)))
        for name, text in expressions.items():
            _add_member(self.root, name, Entry(text, "", "expression", stored_bytes=1))

        self._tree = self.root.full_path.removeprefix("\\").partition("::")[0]
        self._tags: dict[str, dict[str, Entry]] = defaultdict(dict)
        """By tag, then by the tree or subtree that defines it."""
        for names, numbers in zip(tags[::2], tags[1::2], strict=True):
            for name, nid in zip(texts_of(names), numbers.tolist(), strict=True):
                tree, _, tag = name.removeprefix("\\").partition("::")
                if entry := by_nid.get(nid):
                    self._tags[tag][tree] = entry
                    entry.tags += [tag] * (tag != "TOP")

    def _adopt(self, by_nid: dict[int, Entry], parents: dict[int, int]) -> None:
        """Puts members in the order in which they were made, so that a twin keeps its name."""
        below = defaultdict(list)
        for nid in sorted(parents):
            below[parents[nid]].append(nid)
        queue = [0]
        for parent in queue:
            for nid in below[parent]:
                _add_member(
                    by_nid[parent], re.split("[.:]", by_nid[nid].full_path)[-1], by_nid[nid]
                )
                queue.append(nid)

    def entries(self) -> list[Entry]:
        """All of them, parents first."""
        found = [self.root]
        for entry in found:
            found.extend(entry.members.values())
        return found

    def find(self, path: str) -> Entry:
        """Takes `/`, `.` and `:` alike, in any letter case. A tag starts the path afresh."""
        _, backslash, text = path.upper().rpartition("\\")
        tree, _, text = text.rpartition("::")
        names = [name for part in re.split("[/.:]", text) if (name := part.strip())]
        entry, tree = self.root, tree.strip("/ ")
        first = names[0] if names else ""
        if backslash or tree or (first in self._tags and first not in entry.members):
            entry, names = self._tagged(tree, first), names[1:]
        for name in names:
            if name not in entry.members:
                near = _closest(name, entry.members)
                raise NotFoundError(f"{entry.path} has no node {name!r}{near}")
            entry = entry.members[name]
        return entry

    def _tagged(self, tree: str, tag: str) -> Entry:
        owners = self._tags.get(tag, {})
        if not tree and len(owners) > 1 and self._tree not in owners:
            choices = " or ".join(f"\\{owner}::{tag}" for owner in owners)
            raise NotFoundError(f"several subtrees have the tag \\{tag}; write {choices}")
        owner = tree or (self._tree if self._tree in owners else next(iter(owners), ""))
        if owner not in owners:
            raise NotFoundError(
                f"{tree or self._tree} has no tag \\{tag}{_closest(tag, self._tags)}"
            )
        return owners[owner]


def _usage(code: int) -> str:
    # The codes beyond the table are those of subtrees while a tree is open.
    return USAGES[code] if code < len(USAGES) else "subtree"


def _add_member(parent: Entry, name: str, entry: Entry) -> None:
    """MDSplus cuts names to 12 characters, which can give siblings the same one."""
    unique, count = name, 1
    while unique.upper() in parent.members:
        count += 1
        unique = f"{name}~{count}"
    entry.path = join(parent.path, unique)
    parent.members[unique.upper()] = entry


def _closest(name: str, names: Mapping[str, object]) -> str:
    near = difflib.get_close_matches(name[:64], names, n=5, cutoff=0.3)
    return f"; the closest are {', '.join(near)}" if near else ""
