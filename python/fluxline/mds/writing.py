"""Makes a new shot on an MDSplus server."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import ConflictError, FluxlineError, InvalidError, StorageError
from fluxline.mds import tdi
from fluxline.mds.descriptors import Packable, pack, with_units
from fluxline.mds.server import Argument, Call, Server, status_text, succeeded
from fluxline.mds.settings import Shot

_BATCH_BYTES = 16 << 20
_BATCH_CALLS = 500
_NO_FILE = ("-FOPENR", "-FILE_NOT_FOUND")


class NewShot:
    """Puts wait until a batch is full. `subject` is what to call a node in an error."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._waiting: list[tuple[str, Call]] = []
        self._bytes = 0

    def add_nodes(self, nodes: Sequence[tuple[str, str]]) -> list[int]:
        """Takes a path and a usage for each, parents first, and returns their numbers."""
        replies = self._server.ask([_change(tdi.ADD_NODE, node) for node in nodes])
        for (path, _), (status, _) in zip(nodes, replies, strict=True):
            self._check(status, f"add the node {path}")
        return [int(nid) for _, nid in replies]

    def add_tags(self, tags: Sequence[tuple[int, str]]) -> list[bool]:
        """Tells which were added: a tree has each tag once."""
        return [*map(succeeded, self._server.ask([_change(tdi.ADD_TAG, tag) for tag in tags]))]

    def put(self, subject: str, nid: int, record: Packable) -> None:
        self._queue(subject, tdi.PUT, nid, tdi.STORED, pack(record))

    def put_attribute(self, subject: str, nid: int, name: str, value: NDArray[Any]) -> None:
        self._queue(subject, tdi.PUT_ATTRIBUTE, nid, name, pack(value))

    def put_segment(
        self,
        subject: str,
        nid: int,
        rows: NDArray[Any],
        times: NDArray[Any] | range,
        time_units: NDArray[Any] | None,
    ) -> None:
        """Times that only count the rows are stored as a range, which takes no room."""
        limits = [np.asarray(times[end])[()] for end in (0, -1)]
        if isinstance(times, range):
            self._queue(subject, tdi.PUT_ROWS, nid, *limits, *limits, pack(rows), len(rows))
        else:
            labels = pack(times if time_units is None else with_units(times, time_units))
            self._queue(subject, tdi.PUT_SEGMENT, nid, *limits, labels, pack(rows), len(rows))

    def put_segment_units(self, subject: str, nid: int, units: NDArray[Any]) -> None:
        self._queue(subject, tdi.PUT_SEGMENT_UNITS, nid, pack(units))

    def _queue(self, subject: str, expression: str, *arguments: Argument) -> None:
        self._waiting.append((subject, _change(expression, arguments)))
        self._bytes += sum(len(each) for each in arguments if isinstance(each, bytes))
        if self._bytes >= _BATCH_BYTES or len(self._waiting) >= _BATCH_CALLS:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        replies = self._server.ask([call for _, call in waiting])
        for (subject, _), status in zip(waiting, replies, strict=True):
            self._check(status, f"store {subject}")

    def do(self, doing: str, expression: str, *arguments: Argument) -> None:
        self._check(self._server.ask_one(expression, *arguments), doing)

    def _check(self, status: Any, doing: str) -> None:
        if not succeeded(status):
            raise StorageError(
                f"MDSplus could not {doing} in {self._server.shot} ({status_text(status)}); check "
                "that the server has a folder for this tree, with room, that you may write to"
            )


def _change(expression: str, arguments: Sequence[Argument]) -> Call:
    return Call(tdi.in_new_tree(expression), arguments)


@contextmanager
def new_shot(shot: Shot) -> Iterator[NewShot]:
    """The shot must not exist. It is deleted again if writing it fails."""
    if shot.number == 0:
        raise InvalidError("shot 0 stands for the current one: give the new shot's own number")
    where = shot.tree, shot.number
    with closing(Server(shot)) as server:
        # MDSplus itself would wipe the shot without a word.
        status = server.ask_one(tdi.OPEN, *where)
        if succeeded(status):
            raise ConflictError(f"{shot} exists, and is never overwritten; give another number")
        new = NewShot(server)
        if not any(cause in status_text(status) for cause in _NO_FILE):
            new.do("look for its files", tdi.OPEN, *where)
        new.do("make its files", tdi.CREATE, *where)
        try:
            new.do("write its structure", tdi.in_new_tree(tdi.WRITE))
            yield new
            new.flush()
            new.do("write its structure", tdi.in_new_tree(tdi.WRITE))
            new.do("close its files", tdi.CLOSE, *where)
        except BaseException:
            with suppress(FluxlineError):
                server.ask_one(tdi.QUIT, *where)
                if succeeded(server.ask_one(tdi.OPEN_TO_WRITE, *where)):
                    server.ask([_change(tdi.DELETE, [shot.number]), Call(tdi.CLOSE, where)])
            raise
