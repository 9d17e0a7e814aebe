"""Converts an HDF5 file to a new shot, with a note on each node that lets it be converted back."""

import base64
import itertools
import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  It registers its filters.
import numpy as np
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.mds import descriptors
from fluxline.mds.descriptors import MAX_TEXT, Packable, Reference
from fluxline.mds.forms import Array, encode_type
from fluxline.mds.inventory import Inventory, Item, h5_name
from fluxline.mds.listing import DATA_USAGES, USAGES
from fluxline.mds.records import DIMENSION_NAMES
from fluxline.mds.settings import Shot
from fluxline.mds.writing import NewShot, new_shot
from fluxline.pieces import PIECE_BYTES
from fluxline.reporting import Advance, Say, silent
from fluxline.sources.contents import reading, to_attribute, units_in
from fluxline.sources.hdf5 import open_file
from fluxline.sources.names import indented

NOTE = "hdf5_note"
"""The extended attribute that says, in JSON, what a node was in its file."""

RESERVED = re.compile(
    rf"mds_.*|units|tree|shot|attributenames|{NOTE}|{DIMENSION_NAMES}|CLASS|NAME|DIMENSION_LABELS"
)
"""Attributes that MDSplus, HDF5 or Fluxline gives a meaning. Only the note holds them."""

_ATTRIBUTE_NAME = re.compile(r"[!-~]([ -~]{0,61}[!-~])?")
_TAG = re.compile(r"[A-Za-z]\w{0,23}", re.ASCII)


@dataclass(frozen=True)
class Converted:
    nodes: int
    bytes: int


def hdf5_to_tree(
    path: Path, shot: Shot, *, partial: bool = False, say: Say = silent, advance: Advance = silent
) -> Converted:
    """Unless `partial`, a file with anything that no tree can hold is refused as a whole."""
    with ExitStack() as resources:
        with reading(path):
            path.stat()
            if not h5py.is_hdf5(path):
                raise InvalidError(f"{path} is not an HDF5 or netCDF-4 file")
            file = open_file(path, resources)
            inventory = Inventory(file)
        if inventory.refused and not partial:
            raise InvalidError(
                f"Nothing was written, as a tree cannot hold these parts of {path}:\n"
                f"{indented(inventory.refused)}\nGive --partial to convert the rest."
            )
        for line in inventory.refused:
            say(f"Left out {line}")
        with new_shot(shot) as tree, reading(path):
            return _Conversion(file, inventory, tree, say, advance).run()


class _Conversion:
    def __init__(
        self, file: h5py.File, inventory: Inventory, tree: NewShot, say: Say, advance: Advance
    ) -> None:
        self._file, self._inventory, self._tree = file, inventory, tree
        self._say, self._advance = say, advance
        self._items = list(inventory.items.values())
        self._total = sum(item.array.nbytes for item in self._items if item.array)
        self._done = 0

    def run(self) -> Converted:
        self._add_nodes()
        for item in self._items:
            self._put_attributes(item)
            if item.array:
                self._put_values(item, item.array)
            elif (target := self._inventory.target(item)) and _is_usable(target):
                self._tree.put(item.path, item.nid, Reference(target.nid))
        changed = [
            f"{item.path} as {'bytes' if item.array.form == 'bytes' else 'one axis'}"
            for item in self._items
            if item.array and item.array.form in ("bytes", "flat")
        ]
        if changed:
            self._say(f"Stored in another form, which converts back:\n{indented(changed)}")
        return Converted(len(self._items) - 1, self._done)

    def _add_nodes(self) -> None:
        paths, nodes = {self._items[0]: "\\TOP"}, []
        for item in self._items[1:]:
            assert item.parent is not None
            usage = self._usage(item)
            paths[item] = f"{paths[item.parent]}{'.' if usage == 'structure' else ':'}{item.node}"
            nodes.append((paths[item], usage))
        for item, nid in zip(self._items[1:], self._tree.add_nodes(nodes), strict=True):
            item.nid = nid
        tags = [
            (item.nid, tag)
            for item in self._items
            for tag in self._stated(item, "mds_tags").split()
            if _TAG.fullmatch(tag)
        ]
        for (_, tag), is_added in zip(tags, self._tree.add_tags(tags), strict=True):
            if not is_added:
                self._say(f"Several nodes had the tag \\{tag}. The first one keeps it.")

    def _usage(self, item: Item) -> str:
        stated = self._stated(item, "mds_usage")
        if item.kind == "group":
            is_own = stated in USAGES and stated not in {*DATA_USAGES, "subtree"}
            return stated if is_own else "structure"
        if item.array is None or item.array.form == "none":
            # A node that could hold data and has none shows only as an error, without its note.
            target = self._inventory.target(item)
            is_link = target is not None and _is_usable(target)
            return (
                "any" if is_link else stated if stated in DATA_USAGES & {*USAGES} else "structure"
            )
        if item.array.form == "text":
            return "any" if item.scales else "text"
        is_signal = stated == "signal" or item.array.nbytes > PIECE_BYTES or item.array.varies
        return "signal" if is_signal or self._dimensions(item) else "numeric"

    def _open(self, item: Item) -> Any:
        return self._file[h5_name(item.path)]

    def _value(self, item: Item, name: str) -> Any:
        """An attribute that is text."""
        is_text = name in item.attrs and item.attrs[name].type.get_class() == h5py.h5t.STRING
        return to_attribute(self._open(item).attrs[h5_name(name)]) if is_text else None

    def _stated(self, item: Item, name: str) -> str:
        return value if isinstance(value := self._value(item, name), str) else ""

    def _units(self, item: Item) -> NDArray[Any] | None:
        names = [name for name in item.attrs if name.lower() in ("unit", "units")]
        return _line(units_in({name: self._stated(item, name) for name in names}) or "")

    def _put_attributes(self, item: Item) -> None:
        note: dict[str, Any] = {"name": _name_in_group(item), "kind": item.kind, "attrs": []}
        if item.link:
            note["link"] = item.link
        else:
            member = self._open(item)
            note["attrs"] = list(self._attribute_notes(item, member))
        if item.kind == "type":
            note["type"] = encode_type(member.id)
        if item.array:
            note |= item.array.to_note() | {"scales": item.scales}
            if member.maxshape != member.shape and member.chunks:
                note |= {"maxshape": member.maxshape, "chunks": member.chunks}
            if (names := self._dimension_names(item)) is not None:
                self._tree.put_attribute(item.path, item.nid, DIMENSION_NAMES, names)
        text = json.dumps(note, separators=(",", ":")).encode()
        value = np.array(text) if len(text) <= MAX_TEXT else np.frombuffer(text, np.uint8)
        self._tree.put_attribute(item.path, item.nid, NOTE, value)

    def _attribute_notes(self, item: Item, member: Any) -> Iterator[dict[str, Any]]:
        """Stores as extended attributes those that can be. MDSplus ignores their names' case."""
        taken: set[str] = set()
        for name, array in item.attrs.items():
            holder = h5py.h5a.open(member.id, h5_name(name))
            is_free = not (RESERVED.fullmatch(name) or RESERVED.fullmatch(name.lower()))
            is_free = (
                is_free and name.lower() not in taken and bool(_ATTRIBUTE_NAME.fullmatch(name))
            )
            note = {"name": name}
            if is_free and array.form in ("numbers", "text"):
                taken.add(name.lower())
                self._tree.put_attribute(item.path, item.nid, name, next(array.stored(holder)))
            elif array.form != "none":
                array = Array(array.type, array.shape, "bytes")
                raw = b"".join(piece.tobytes() for piece in array.stored(holder))
                note["bytes"] = base64.b64encode(raw).decode()
            yield note | array.to_note()

    def _scale(self, item: Item, axis: int) -> Item | None:
        """The first that a tree can use."""
        assert item.array is not None and item.array.shape is not None
        for path in item.scales[axis] if item.scales else ():
            scale = self._inventory.items.get(path)
            if scale and scale is not item and scale.array and _is_usable(scale):
                is_placeholder = "not a netCDF variable" in self._stated(scale, "NAME")
                if scale.array.shape == item.array.shape[axis : axis + 1] and not is_placeholder:
                    return scale
        return None

    def _dimensions(self, item: Item) -> list[Item | None]:
        """Fastest first, as MDSplus has them, with those that fit no axis."""
        if not (item.array and item.array.shape and _is_usable(item)):
            return []
        axes = enumerate(reversed(range(len(item.array.shape))))
        found = [self._scale(item, axis) or self._part(item, f"dim{index}") for index, axis in axes]
        return found if any(found) else []

    def _part(self, item: Item, name: str) -> Item | None:
        part = self._inventory.items.get(f"{item.path}@{name}")
        return part if part and _is_usable(part) else None

    def _dimension_names(self, item: Item) -> NDArray[Any] | None:
        paths = [each.path if each else "" for each in reversed(self._dimensions(item))]
        names = [re.split("[/@]", path)[-1] for path in paths]
        names = [name if name.isascii() and len(name) <= 64 else "" for name in names]
        return np.array([name.ljust(64).encode() for name in names]) if any(names) else None

    def _put_values(self, item: Item, array: Array) -> None:
        stored = array.stored(self._open(item).id)
        first = list(itertools.islice(stored, 2))
        if len(first) == 1:
            self._tree.put(item.path, item.nid, self._record(item, first[0]))
            self._count(first[0])
        elif first:
            self._put_segments(item, itertools.chain(first, stored))

    def _record(self, item: Item, values: Packable) -> Packable:
        if not _is_usable(item):
            return values
        if (units := self._units(item)) is not None:
            values = descriptors.with_units(values, units)
        if bars := self._part(item, "error"):
            values = descriptors.with_error(values, Reference(bars.nid))
        if (text := _line(self._stated(item, "mds_help"))) is not None:
            values = descriptors.with_help(values, text)
        if dimensions := self._dimensions(item):
            references = [Reference(each.nid) if each else None for each in dimensions]
            values = descriptors.signal(values, *references)
        return values

    def _put_segments(self, item: Item, stored: Iterator[NDArray[Any]]) -> None:
        """Segments keep every message far below the size at which puts fail."""
        scale = self._scale(item, 0) if _is_usable(item) else None
        clock = scale.array if scale and scale.array and scale.array.form == "numbers" else None
        start = 0
        for rows in stored:
            times: NDArray[Any] | range = range(start, start + len(rows))
            units = None
            if scale and clock and clock.number is not None and clock.number.kind != "c":
                box = (slice(start, start + len(rows)),)
                times = clock.read(self._open(scale).id, box).astype(clock.number)
                units = self._units(scale)
            self._tree.put_segment(item.path, item.nid, rows, times, units)
            self._count(rows)
            start += len(rows)
        if _is_usable(item) and (units := self._units(item)) is not None:
            self._tree.put_segment_units(item.path, item.nid, units)

    def _count(self, values: NDArray[Any]) -> None:
        self._done += values.nbytes
        self._advance(self._done, max(self._done, self._total))


def _is_usable(item: Item) -> bool:
    """Whether its node holds what MDSplus's own users would expect."""
    return item.array is not None and item.array.form in ("numbers", "text")


def _line(text: str) -> NDArray[Any] | None:
    """Units and help are only copies, so what other clients could not read is spelled out."""
    plain = text.replace("µ", "u").replace("μ", "u").encode("ascii", "backslashreplace")
    return np.array(plain) if 0 < len(plain) <= MAX_TEXT else None


def _name_in_group(item: Item) -> str:
    """From the nearest node above it that is a group."""
    group = item.parent
    while group and group.kind != "group":
        group = group.parent
    return item.path.removeprefix(posixpath.join(group.path, "")) if group else "/"
