"""A shot of an MDSplus tree as groups and datasets."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import (
    ConflictError,
    FluxlineError,
    InvalidError,
    NotFoundError,
    UnreachableError,
)
from fluxline.indexing import Pick
from fluxline.mds import blocks, tdi
from fluxline.mds.listing import DATA_USAGES, Entry, Listing
from fluxline.mds.records import (
    DIMENSION_NAMES,
    Part,
    Record,
    may_have_unfilled_rows,
    read_attributes,
    read_record,
)
from fluxline.mds.server import Call, EvaluationError, Server, status_text, succeeded
from fluxline.mds.settings import Shot
from fluxline.trees.source import Node, Slice, Source, join

PART = "@"
"""Begins the name of a node's coordinate or error bars, as in `/IP/@time`. No node's name can."""

_SURVEY_RATE = 2000
"""A tree of up to so many nodes is surveyed for every request, and a larger one at so many a
second, since the server reads each node's state from disk."""

_LISTED_ATTRIBUTES = ("mds_usage", "mds_path", "mds_tags", "mds_state")
_BATCH_BYTES = 64 << 20
_RECOUNTED_BYTES = 256 << 20
_SMALL_BYTES = 1 << 20
"""An array of up to this size comes with its description, which saves evaluating it twice."""


@dataclass
class _Details:
    attrs: dict[str, Any]
    record: Record | None = None
    error: FluxlineError | None = None


class Tree(Source):
    """It shows the tree as `version` last found it."""

    def __init__(self, shot: Shot) -> None:
        self.shot = shot
        self._server = Server(shot)
        self._listing: Listing | None = None
        self._digest = ""
        self._next_survey = 0.0
        self._details: dict[Entry, _Details] = {}

    def version(self) -> str | None:
        was_connected = self._server.is_connected
        try:
            self._refresh()
        except UnreachableError:
            if not was_connected:
                raise
            # Servers and firewalls drop idle connections.
            self._refresh()
        return self._digest if self.shot.number else None

    @property
    def listing(self) -> Listing:
        if self._listing is None:
            self._refresh()
        assert self._listing is not None
        return self._listing

    def _refresh(self) -> None:
        server, tree = self._server, self.shot.tree
        stale = [Call(tdi.CLOSE, [tree, server.shot.number])] * (self._listing is not None)
        if self.shot.number == 0:
            self._details.clear()
            if (number := int(server.ask_one(tdi.CURRENT_SHOT, tree))) == 0:
                raise NotFoundError(f"tree {tree} on {self.shot.server} has no current shot")
            if number != server.shot.number:
                server.shot, self._listing = replace(self.shot, number=number), None
        # An expression may depend on anything, so that its value lasts for one request.
        for entry in self._listing.root.members.values() if self._listing else ():
            if entry.usage == "expression":
                self._details.pop(entry, None)
        if self._listing is None or self.shot.number == 0 or time.monotonic() >= self._next_survey:
            self._survey(stale)

    def _survey(self, closing: list[Call]) -> None:
        """Opens the tree afresh, as an open one does not show the nodes that were added to it."""
        shot = self._server.shot
        calls = [Call(tdi.or_zero(tdi.in_tree(each))) for each in (tdi.STATE, tdi.TAGS)]
        opening = Call(tdi.OPEN, [shot.tree, shot.number])
        status, state, tags = self._server.ask([*closing, opening, *calls])[-3:]
        if not succeeded(status):
            self._listing = None
            raise NotFoundError(f"{shot} does not exist or cannot be read ({status_text(status)})")
        if not isinstance(state, list) or not isinstance(tags, list):
            with self._about("the list of nodes"):
                state, tags = self._server.ask([Call(tdi.STATE), Call(tdi.TAGS)])
        digest = hashlib.sha256(repr(shot.expressions).encode())
        for array in [*state, *tags]:
            digest.update(array.tobytes())
        if self._listing is None or digest.hexdigest()[:32] != self._digest:
            self._listing = Listing(state, tags, shot.expressions)
            self._digest = digest.hexdigest()[:32]
            self._details.clear()
        count = state[0].size
        self._next_survey = time.monotonic() + count / _SURVEY_RATE * (count > _SURVEY_RATE)

    def expect(self, paths: Sequence[str]) -> None:
        entries = []
        for path in paths:
            with suppress(NotFoundError):
                entries.append(self._find(path)[0])
        self.describe(entries)

    def describe(self, entries: Sequence[Entry]) -> None:
        """Evaluates, in few round trips, those that are not yet described."""
        wanted = [entry for entry in dict.fromkeys(entries) if entry not in self._details]
        limit = min(_SMALL_BYTES, blocks.KEPT_BYTES // 4 // max(len(wanted), 1))
        batch: list[Entry] = []
        stored = 0
        for entry in wanted:
            batch.append(entry)
            stored += entry.stored_bytes
            if stored >= _BATCH_BYTES or entry is wanted[-1]:
                self._describe(batch, limit)
                batch, stored = [], 0

    def _describe(self, entries: list[Entry], limit: int) -> None:
        calls = {}
        for entry in entries:
            if entry.may_have_attributes:
                calls[entry, "attrs"] = Call(tdi.in_tree(tdi.ATTRIBUTES), [entry.source])
            if entry.has_data:
                calls[entry, "record"] = Call(tdi.in_tree(tdi.DESCRIBE), [entry.source])
        forgiving = [Call(tdi.or_zero(call.expression), call.arguments) for call in calls.values()]
        replies = dict(zip(calls, self._server.ask(forgiving, limit), strict=True))
        segmented: list[Part] = []
        for entry in entries:
            details = self._details[entry] = _Details(
                read_attributes(replies.get((entry, "attrs")))
            )
            if isinstance(reply := replies.get((entry, "record")), list):
                segmented += self._take_record(entry, details, reply, limit)
        blocks.fetch_small(self._server, segmented)

    def _take_record(self, entry: Entry, details: _Details, reply: Any, limit: int) -> list[Part]:
        """Returns the small parts of which only the first segment came."""
        names = np.ravel(details.attrs.pop(DIMENSION_NAMES, [])).astype(str).tolist()
        try:
            with self._about(entry.path):
                if may_have_unfilled_rows(reply) and entry.stored_bytes <= _RECOUNTED_BYTES:
                    reply[3] = self._count_rows(entry, len(reply[3]) - 1)
                record = details.record = read_record(entry.source, reply, names)
        except InvalidError as error:
            details.error = error
            return []
        arrived, record.arrived = record.arrived, {}
        for part, values in arrived.items():
            if part.segment_rows is None or values.shape[:1] == (part.segment_rows[0],):
                blocks.kept.keep(part, 0, values)
        return [
            part
            for part in arrived
            if part.segment_rows is not None
            and part.nbytes <= limit
            and len(part.segment_rows) < 64
        ]

    def _count_rows(self, entry: Entry, segments: int) -> NDArray[np.int64]:
        """As a description lists them: after a 0. The server reads every segment for this."""
        calls = [Call(tdi.in_tree(tdi.SEGMENT_ROWS), [entry.source, n]) for n in range(segments)]
        return np.array([0, *self._server.ask(calls)], np.int64)

    def details(self, entry: Entry) -> _Details:
        self.describe([entry])
        details = self._details[entry]
        if entry.has_data and details.record is None and details.error is None:
            # A batch tells only that a node failed. Asked alone, the server says why.
            try:
                with self._about(entry.path):
                    reply = self._server.ask_one(tdi.in_tree(tdi.DESCRIBE), entry.source)
                self._take_record(entry, details, reply, 0)
            except (InvalidError, NotFoundError) as error:
                details.error = error
        return details

    @contextmanager
    def _about(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (InvalidError, ConflictError) as error:
            kind = InvalidError if isinstance(error, EvaluationError) else type(error)
            cause = "MDSplus says " * isinstance(error, EvaluationError) + str(error)
            raise (NotFoundError if "-NODATA" in cause else kind)(
                f"{subject} in {self._server.shot} cannot be read: {cause}"
            ) from None

    def _find(self, path: str) -> tuple[Entry, str | None]:
        """The node, and the name of its part if one is meant."""
        path, mark, part = path.partition(PART)
        try:
            return self.listing.find(path), part.strip("/ ") if mark else None
        except NotFoundError as error:
            raise NotFoundError(f"{self._server.shot}: {error}") from None

    def sketch(self, path: str) -> Node:
        entry, part = self._find(path)
        return self._outline(entry) if part is None else self.node(path)

    def _outline(self, entry: Entry) -> Node:
        attrs: dict[str, Any] = {"mds_usage": entry.usage}
        if entry.full_path:
            attrs["mds_path"] = entry.full_path
        if entry.tags:
            attrs["mds_tags"] = " ".join(entry.tags)
        if not entry.is_on:
            attrs["mds_state"] = "off"
        if entry.path == "/":
            attrs |= {"tree": self.shot.tree, "shot": np.int32(self._server.shot.number)}
        members = [member.name for member in entry.members.values()]
        node = Node(entry.path, "dataset" if entry.has_data else "group", attrs, members)
        node.brief = entry.has_data or entry.may_have_attributes
        node.volatile = entry.usage == "expression"
        if entry.usage in DATA_USAGES and not entry.has_data and not members:
            node.kind = "broken"
            node.error = NotFoundError(f"{entry.path} holds no data in {self._server.shot}")
        return node

    def node(self, path: str) -> Node:
        entry, name = self._find(path)
        node, details = self._outline(entry), self.details(entry)
        if name is not None:
            name, part = self._part(entry, name)
            node = Node(join(entry.path, PART + name), "dataset", volatile=node.volatile)
            node.dims = [name] if len(part.shape) == 1 and name != "error" else ()
            if part.fingerprint:
                node.attrs["mds_digest"] = part.fingerprint
            return _holding(node, part)
        node.attrs, node.brief = details.attrs | node.attrs, False
        if details.error is not None:
            node.kind, node.error = "broken", details.error
            if node.members:
                node.kind, node.error, node.attrs["mds_error"] = "group", None, str(details.error)
        if (record := details.record) is None:
            return node
        node.dims = record.dims
        node.scales = [[join(entry.path, PART + dim)] if dim else [] for dim in record.dims]
        if record.help:
            node.attrs["mds_help"] = record.help
        if failed := record.failed_dimensions:
            node.attrs["mds_error"] = f"MDSplus cannot evaluate its dimension {failed[0]}"
        if loose := [PART + name for name in record.parts if name not in record.dims]:
            node.attrs["mds_parts"] = " ".join(loose)
        return _holding(node, record.values)

    def _part(self, entry: Entry, name: str | None) -> tuple[str, Part]:
        details = self.details(entry)
        if (record := details.record) is None:
            raise details.error or NotFoundError(
                f"{entry.path} holds no data in {self._server.shot}"
            )
        if name is None:
            return "", record.values
        for known, part in record.parts.items():
            if known.lower() == name.lower():
                return known, part
        others = ", ".join(PART + known for known in record.parts) or "nothing beside its values"
        raise NotFoundError(f"{entry.path} has no {PART}{name}; it has {others}")

    def part(self, path: str) -> Part:
        return self._part(*self._find(path))[1]

    def read(self, node: Node, picks: Sequence[Pick]) -> NDArray[Any]:
        part = self.part(node.path)
        with self._about(node.path):
            if (part.shape, part.dtype) != (node.shape, node.dtype):
                raise ConflictError("it has changed since it was opened; open it again")
            return blocks.read(self._server, part, picks)

    def read_many(
        self, slices: Sequence[Slice], *, any_version: bool = False
    ) -> list[NDArray[Any]]:
        if len(slices) > 1:
            self.expect([each.node.path for each in slices])
            blocks.fetch_small(self._server, [self.part(each.node.path) for each in slices])
        return super().read_many(slices, any_version=any_version)

    def search(
        self, path: str, name: str | None, attrs: Sequence[tuple[str, str | None]]
    ) -> list[str]:
        """Only a search by an attribute that no listing has evaluates nodes, and those together."""
        if any(key.lower() not in _LISTED_ATTRIBUTES for key, _ in attrs):
            self.expect(super().search(path, name, []))
            return super().search(path, name, attrs)
        return _Outlines(self).search(path, name, attrs)

    def close(self) -> None:
        self._server.close()


class _Outlines(Source):
    """A tree as its listing shows it."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def version(self) -> None:
        return None

    def node(self, path: str) -> Node:
        return replace(self._tree.sketch(path), brief=False)

    def read(self, node: Node, picks: Sequence[Pick]) -> NDArray[Any]:
        return self._tree.read(node, picks)


def _holding(node: Node, part: Part) -> Node:
    node.dtype, node.shape, node.memo = part.dtype, part.shape, part.memo
    if part.units:
        node.attrs["units"] = part.units
    return node
