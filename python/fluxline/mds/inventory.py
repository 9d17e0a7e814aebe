"""Everything in an HDF5 file, each with the node that will hold it."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import h5py

from fluxline.errors import InvalidError
from fluxline.mds.forms import Array
from fluxline.sources.obstacles import obstacle

MEMBERS = "@members"
"""A dataset has no members, so a file holds those of the node IP in the group `IP@members`."""

_NAME_LENGTH = 12
_MAX_DEPTH = 64
_SCALE_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
"""These attributes are references, and are made again by attaching the scales."""


@dataclass(eq=False)
class Item:
    """A group, a dataset, a named type, or a hard, soft or external link."""

    path: str
    kind: str
    parent: "Item | None"
    array: Array | None = None
    attrs: dict[str, Array] = field(default_factory=dict)
    link: tuple[str, ...] = ()
    scales: list[list[str]] = field(default_factory=list)
    node: str = ""
    """Its name in the tree."""
    nid: int = 0


def h5_name(name: str) -> bytes:
    """Names are bytes to HDF5, and need not be UTF-8."""
    return name.encode(errors="surrogateescape")


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="surrogateescape")


class Inventory:
    def __init__(self, file: h5py.File) -> None:
        self.items: dict[str, Item] = {}
        """By path, parents first."""
        self.refused: list[str] = []
        """What no tree can hold, and why."""
        self._first_paths: dict[Any, str] = {}
        groups = [self._add("/", None, file["/"])]
        for group in groups:
            groups += self._add_members(group, file[h5_name(group.path)])
        self._name_nodes()

    def _add_members(self, parent: Item, group: h5py.Group) -> list[Item]:
        """Returns the groups among them. Owners come before their coordinates and members."""
        found = []
        for name in sorted(map(_text, group), key=lambda name: "@" in name):
            path = posixpath.join(parent.path, name)
            owner = self.items.get(path.rpartition("@")[0]) if "@" in name[1:] else None
            owner = owner if owner and owner.kind == "dataset" else parent
            try:
                if path.count("/") > _MAX_DEPTH:
                    raise InvalidError(f"it is more than {_MAX_DEPTH} groups deep")
                found.append(self._add_link(path, owner, group, h5_name(name)))
            except (InvalidError, OSError, KeyError, TypeError, RuntimeError) as error:
                self.refused.append(f"{path}: {error}")
        return [item for item in found if item.kind == "group"]

    def _add_link(self, path: str, parent: Item, group: h5py.Group, name: bytes) -> Item:
        kind = group.id.links.get_info(name).type
        if kind == h5py.h5l.TYPE_SOFT:
            item = Item(path, "soft", parent, link=(_text(group.id.links.get_val(name)),))
        elif kind == h5py.h5l.TYPE_EXTERNAL:
            item = Item(path, "external", parent, link=(*map(_text, group.id.links.get_val(name)),))
        elif kind != h5py.h5l.TYPE_HARD:
            raise InvalidError("it is a link of a kind that only its own program knows")
        elif first := self._first_paths.get(_address(member := group[name])):
            item = Item(path, "hard", parent, link=(first,))
        else:
            return self._add(path, parent, member)
        self.items[path] = item
        return item

    def _add(self, path: str, parent: Item | None, member: h5py.HLObject) -> Item:
        item = Item(path, "type" if isinstance(member, h5py.Datatype) else "group", parent)
        if isinstance(member, h5py.Dataset):
            if problem := obstacle(member):
                raise InvalidError(problem)
            item.kind, item.array = "dataset", Array.of(member.id)
            item.scales = self._scales(path, member)
        for name in map(_text, member.attrs):
            try:
                if not (name in _SCALE_LINKS and item.array):
                    item.attrs[name] = Array.of(h5py.h5a.open(member.id, h5_name(name)))
            except (InvalidError, OSError) as error:
                self.refused.append(f"the attribute {name} of {path}: {error}")
        self.items[path], self._first_paths[_address(member)] = item, path
        return item

    def _scales(self, path: str, dataset: h5py.Dataset) -> list[list[str]]:
        if _SCALE_LINKS[0] not in dataset.attrs:
            return []
        try:
            return [[_text(scale.name) for scale in axis.values()] for axis in dataset.dims]
        except (OSError, KeyError, RuntimeError, AttributeError):
            self.refused.append(f"the dimension scales of {path}: they are no longer in the file")
            return []

    def _name_nodes(self) -> None:
        """Names that MDSplus takes as they are have first choice."""
        for item in list(self.items.values()):
            if item.parent and item.parent.kind == "dataset" and item.path.endswith(MEMBERS):
                self._dissolve(item)
        named = [(item, _own_name(item)) for item in self.items.values() if item.parent]
        taken: set[tuple[Item | None, str]] = set()
        counts: Counter[tuple[Item | None, str]] = Counter()
        for item, name in sorted(named, key=lambda each: _legal(each[1]) != each[1].upper()):
            item.node = legal = _legal(name)
            while (item.parent, item.node) in taken:
                counts[item.parent, legal] += 1
                suffix = f"_{counts[item.parent, legal] + 1}"
                item.node = legal[: _NAME_LENGTH - len(suffix)] + suffix
            taken.add((item.parent, item.node))

    def _dissolve(self, group: Item) -> None:
        members = [item for item in self.items.values() if item.parent is group]
        if members and not group.attrs:
            del self.items[group.path]
            for member in members:
                member.parent = group.parent

    def target(self, link: Item) -> Item | None:
        """The dataset in this file that a link names."""
        if link.kind not in ("soft", "hard"):
            return None
        path = posixpath.normpath(posixpath.join(posixpath.dirname(link.path), link.link[0]))
        return found if (found := self.items.get(path)) and found.array else None


def _address(member: h5py.HLObject) -> int:
    return int(h5py.h5o.get_info(member.id).addr)


def _own_name(item: Item) -> str:
    name = posixpath.basename(item.path)
    is_part = item.parent and posixpath.dirname(item.parent.path) == posixpath.dirname(item.path)
    return name.rpartition("@")[2] if is_part and item.parent and item.parent.array else name


def _legal(name: str) -> str:
    """A letter, then letters, digits and underscores, so that an expression can name it."""
    legal = re.sub(r"[^A-Za-z0-9_]+", "_", name).upper()
    return (legal if legal[:1].isalpha() else f"N{legal}")[:_NAME_LENGTH]
