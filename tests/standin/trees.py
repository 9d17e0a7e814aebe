"""The trees of the stand-in, and TDI's functions for them, under their names in lower case."""

import itertools
import re
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from standin.language import Failure
from standin.values import SIGNAL, WITH_UNITS, Deferred, Node, Record, data, stored_bytes, vector

USAGES = [
    "ANY",
    "STRUCTURE",
    "ACTION",
    "DEVICE",
    "DISPATCH",
    "NUMERIC",
    "SIGNAL",
    "TASK",
    "TEXT",
    "WINDOW",
    "AXIS",
    "SUBTREE",
]
CLOCK = itertools.count(1)


@dataclass
class Shot:
    key: tuple
    nodes: list = field(default_factory=lambda: [Node("TOP", 0, 11)])
    tags: dict = field(default_factory=lambda: {"TOP": 0})

    def path(self, nid):
        node = self.nodes[nid]
        if nid == 0:
            return f"\\{self.key[0].upper()}::TOP"
        return f"{self.path(node.parent)}{'.' if node.usage in (1, 11) else ':'}{node.name}"


def text(value):
    return value.item().decode().strip()


def status(name):
    return Failure(name).status


class Trees:
    SETTERS: ClassVar = {"treeaddnode": (1, 1), "treefindtagwild": (1, 2), "getsegmentinfo": (2, 4)}
    """How many arguments come before the ones that a function sets, and how many it sets."""

    def __init__(self, server):
        self.server, self.opened, self.time_context = server, [], None

    @property
    def shot(self):
        if not self.opened:
            raise Failure("TreeNOT_OPEN")
        return self.opened[-1]

    def key(self, tree, number):
        return text(tree).lower(), int(number) or self.treegetcurrentshot(tree)

    def treegetcurrentshot(self, tree):
        return self.server.current.get(text(tree).lower(), 0)

    def treesetcurrentshot(self, tree, number):
        self.server.current[text(tree).lower()] = int(number)
        return 1

    def treeopen(self, tree, number, read_only=None):
        key = self.key(tree, number)
        shot = next((each for each in self.opened if each.key == key), self.server.shots.get(key))
        if shot is None:
            return status("TreeFOPENR")
        self.opened = [*(each for each in self.opened if each is not shot), shot]
        return 1

    treeopenedit = treeopen

    def treeopennew(self, tree, number):
        """Like the real one, it destroys a shot that exists."""
        shot = Shot(self.key(tree, number))
        self.server.shots[shot.key] = shot
        self.opened.append(shot)
        return 1

    def treeclose(self, tree=None, number=None):
        key = self.shot.key if tree is None else self.key(tree, number)
        self.opened = [each for each in self.opened if each.key != key]
        return 1

    treequit = treeclose

    def treewrite(self):
        return 1

    def treedeletepulsefile(self, number):
        del self.server.shots[self.shot.key[0], int(number)]
        return 1

    def find(self, path):
        if not isinstance(path, str) and path.dtype.kind != "S":
            return int(path)
        path = path if isinstance(path, str) else text(path)
        names = [name for name in re.split("[.:]", path.upper().rpartition("::")[2]) if name]
        nid = self.shot.tags.get(names.pop(0).lstrip("\\")) if path[0] == "\\" else 0
        for name in names:
            matches = (
                i for i, n in enumerate(self.shot.nodes) if (n.parent, n.name) == (nid, name)
            )
            nid = next((i for i in matches if i), None)
        if nid is None:
            raise Failure("TreeNNF")
        return nid

    def node(self, path):
        return self.shot.nodes[self.find(path)]

    def treeaddnode(self, path, usage, _):
        parent, name = re.fullmatch(r"(.*)[.:](.*)", text(path).upper()).groups()
        if not re.fullmatch(r"[\w-]+", name):
            return status("TreeINVPATH"), 0
        parent = self.find(parent)
        if any((node.parent, node.name) == (parent, name) for node in self.shot.nodes[1:]):
            return status("TreeALREADY_THERE"), 0
        self.shot.nodes.append(Node(name[:12], parent, USAGES.index(text(usage).upper())))
        return 1, len(self.shot.nodes) - 1

    def treeaddtag(self, node, tag):
        if not re.fullmatch(r"[A-Z]\w{0,23}", tag := text(tag).upper()):
            return status("TreeINVTAG")
        nid = self.find(node)
        return 1 if self.shot.tags.setdefault(tag, nid) == nid else status("TreeDUPTAG")

    def treefindtagwild(self, pattern, old):
        tags, at = list(self.shot.tags.items()), int(old[1])
        if at == len(tags):
            return b"", 0, 0
        return f"\\{self.shot.key[0].upper()}::{tags[at][0]}".encode(), tags[at][1], at + 1

    def treeturnoff(self, node):
        self.node(node).is_off = True
        return 1

    def getnci(self, nodes, item):
        if nodes.dtype.kind == "S" and text(nodes).endswith("***"):
            if len(self.shot.nodes) == 1:
                raise Failure("TreeNNF")
            nodes = np.arange(len(self.shot.nodes) - 1, 0, -1)
        found = [self.fact(self.find(each), text(item)) for each in nodes.flat]
        return vector(*map(np.asarray, found)) if nodes.ndim else found[0]

    def fact(self, nid, item):
        node = self.shot.nodes[nid]
        if item == "RECORD":
            return self.reference(nid).evaluate()
        if item == "FULLPATH":
            return self.shot.path(nid).encode()
        length = stored_bytes(node.record) + sum(rows.nbytes for rows, _ in node.segments)
        facts = {"NID_NUMBER": nid, "PARENT": node.parent, "USAGE": node.usage, "LENGTH": length}
        facts |= {"TIME_INSERTED": node.inserted, "RFA": length + len(node.attributes)}
        return np.int32((facts | {"GET_FLAGS": 32 * bool(node.segments) + node.is_off})[item])

    def reference(self, nid):
        node = self.shot.nodes[nid]

        def record():
            if not node.segments:
                if node.record is None:
                    raise Failure("TreeNODATA")
                return node.record
            rows = np.concatenate([rows for rows, _ in node.segments])
            times = np.concatenate([data(times) for _, times in node.segments])
            first, last = self.time_context or (-np.inf, np.inf)
            inside = (times >= first) & (times <= last)
            return Record(SIGNAL, [rows[inside], None, times[inside]])

        return Deferred(record)

    def store(self, node, record):
        node = self.node(node)
        if node.usage in (1, 11):
            return status("TreeINVDTPUSG")
        node.record, node.segments, node.inserted = record, [], next(CLOCK)
        return 1

    def settimecontext(self, first=None, last=None):
        self.time_context = None if first is None else (first, last)
        return 1

    def getextendedattribute(self, node, name=None):
        attributes = self.node(node).attributes
        if name is not None:
            return attributes.get(text(name).lower(), (None, None))[1]
        return vector(*(name for name, _ in attributes.values())) if attributes else None

    def setextendedattribute(self, node, name, value):
        self.node(node).attributes[text(name).lower()[:63]] = name, value
        return 1

    def makesegment(self, node, first, last, times, rows, index, count):
        node = self.node(node)
        node.segments.append((rows[: int(count)], times))
        node.inserted = next(CLOCK)
        return 1

    def setsegmentscale(self, node, scale):
        self.node(node).segment_units = scale.parts[1]
        return 1

    def getnumsegments(self, node):
        return len(self.node(node).segments)

    def getsegmentinfo(self, node, index, old):
        """Like the real one, it counts the filled rows of the last segment only."""
        if int(index) == self.server.unreadable_segment:
            return None, *(0 if value is None else value for value in old)
        node = self.node(node)
        rows, times = node.segments[int(index)]
        room = len(rows) + (self.server.spare_rows if data(times).dtype == "i8" else 0)
        is_last = int(index) == len(node.segments) - 1
        return 0, 0, rows.ndim, np.array([*rows.shape[:0:-1], room]), len(rows) if is_last else room

    def getsegmentlimits(self, node, index):
        return data(self.node(node).segments[int(index)][1])[[0, -1]]

    def getsegment(self, node, index):
        node = self.node(node)
        rows, times = node.segments[int(index)]
        if node.segment_units is not None:
            rows = Record(WITH_UNITS, [rows, node.segment_units])
        return Record(SIGNAL, [rows, None, times])
