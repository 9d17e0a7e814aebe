"""A hub's worker: a process that reads trees, one task at a time, and may be killed at any moment.

Its standard input is a socket. A task is JSON: the place, and a method of `Tasks` with its
arguments. The reply is JSON and a payload. Each has its 64-bit length before it.
"""

import base64
import json
import math
import os
import resource
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from fluxline.errors import (
    ConflictError,
    DamagedError,
    DeniedError,
    FluxlineError,
    InvalidError,
    NotFoundError,
)
from fluxline.indexing import Pick
from fluxline.serving.runs import RunSource
from fluxline.trees import plain
from fluxline.trees.encoding import (
    dump,
    encode_error,
    encode_layout,
    encode_node,
    form,
    nbytes,
    pack,
)
from fluxline.trees.files import Bounds, Files
from fluxline.trees.hdf5 import Hdf5Source
from fluxline.trees.queries import describe
from fluxline.trees.source import Node, Slice, Source, join

PAGE_BYTES = 8 << 20
PAGE_SECONDS = 10
INLINE_BYTES = 256 << 10
"""Values up to this size come with a description, if they are wanted."""
MEMORY_BYTES = 8 << 30
MOST_BINS = 1 << 23
KEPT_MOUNTS = 8
IDLE_SECONDS = 30


class Tasks:
    """Each returns the payload, and may add to the reply."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.reply: dict[str, Any] = {"version": source.version(), "literal": source.literal}

    def version(self) -> bytes:
        return dump(None)

    def nodes(self, paths: list[str], ahead: list[str], most: int, values: bool) -> bytes:
        """The result has the layouts that cost nothing more, which spares first reads a task."""
        self.source.expect(paths)
        self.reply["result"] = layouts = {}
        waiting = deque([(path, True) for path in paths] + [(path, False) for path in ahead])
        lines: list[bytes] = []
        size, seen, deadline = 0, set(), time.monotonic() + PAGE_SECONDS
        while waiting:
            path, fully = waiting.popleft()
            is_full = len(lines) >= len(paths) + most or size > PAGE_BYTES
            if lines and not fully and (is_full or time.monotonic() > deadline):
                break
            node = describe(self.source, path, fully=fully)
            line = encode_node(node, path)
            if node.offset is not None and not node.volatile:
                layouts[node.path] = encode_layout(node)
            if values and fully and size < 8 * PAGE_BYTES:
                self._add_values(node, line)
            lines.append(dump(line))
            size += len(lines[-1])
            self.reply["volatile"] = self.reply.get("volatile") or node.volatile
            if (fully or not node.link) and node.identity not in seen:
                seen |= {node.identity} - {None}
                room = max(len(paths) + most - len(lines) - len(waiting), 0)
                waiting += [(join(path, name), False) for name in node.members[:room]]
        return b"\n".join(lines)

    def _add_values(self, node: Node, line: dict[str, Any]) -> None:
        if 0 < nbytes(node) <= INLINE_BYTES:
            wanted = Slice(node, [range(length) for length in node.shape or ()])
            (block,) = self.source.read_many([wanted])
            line["values"] = base64.b64encode(pack(block, wanted.dtype)).decode()

    def search(self, path: str, name: str | None, attrs: list[Any]) -> bytes:
        self.reply["volatile"] = True
        return dump(self.source.search(path, name, attrs))

    def span(self, path: str, dim: str, low: float | None, high: float | None) -> bytes:
        self.reply["volatile"] = True
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        axis, scale, start, count = self.source.span(path, dim, *bounds)
        return dump({"axis": axis, "scale": scale, "start": start, "count": count})

    def layouts(self, paths: list[str]) -> bytes:
        assert isinstance(self.source, Hdf5Source)
        self.reply["result"], indexes = [], bytearray()
        for path in paths:
            where, index = self.source.layout(path)
            self.reply["result"].append(where)
            indexes += index
            if len(indexes) > PAGE_BYTES:
                break
        return bytes(indexes)

    def read(self, slices: list[Any]) -> bytes:
        paths = list(dict.fromkeys(path for path, *_ in slices))
        nodes = dict(zip(paths, self.source.nodes(paths), strict=True))
        wanted = [_checked(nodes[path], *rest) for path, *rest in slices]
        blocks = self.source.read_many(wanted)
        packed = [pack(block, one.dtype) for block, one in zip(blocks, wanted, strict=True)]
        self.reply["result"] = [len(part) for part in packed]
        if sum(self.reply["result"]) >= 2 << 30:
            raise InvalidError(f"these elements of {paths[0]} are over 2 GiB; read fewer at once")
        return b"".join(packed)

    def envelope(self, path: str, form: str, axes: list[Any], bins: list[int]) -> bytes:
        self.reply["volatile"] = True
        wanted = _checked(self.source.node(path), form, axes, [])
        fits = len(bins) == len(axes) and all(
            0 < n <= len(p) for n, p in zip(bins, wanted.picks, strict=True)
        )
        if not fits or math.prod(bins) > MOST_BINS:
            raise InvalidError(
                f"an envelope has 1 to {MOST_BINS:,} bins, and no more than elements"
            )
        return base64.b64encode(np.array(self.source.envelope(wanted, bins), "<f8").tobytes())

    def plain(self, route: str, query: str, part: int) -> bytes:
        self.reply["result"], payload = plain.answer(self.source, route, query, part)
        return payload


def _pick(axis: dict[str, Any]) -> Pick:
    if "list" in axis:
        return np.array(axis["list"], np.int64)
    start, count, step = (axis["range"][key] for key in ("start", "count", "step"))
    return range(start, start + (count - 1) * step + 1, step)


def _checked(node: Node, expected: str, axes: list[Any], fields: list[str]) -> Slice:
    if form(node) != expected:
        raise ConflictError(f"{node.path} has changed; read it again")
    picks = [_pick(axis) for axis in axes]
    fits = node.shape is not None and len(picks) == len(node.shape)
    if not fits or any(p[-1] >= n for p, n in zip(picks, node.shape or (), strict=True)):
        raise InvalidError(f"the slice does not fit {node.path}, of shape {node.shape}")
    if not set(fields) <= set(np.dtype(node.dtype).names or ()):
        raise InvalidError(f"{node.path} has no fields {fields}")
    return Slice(node, picks, fields)


class Worker:
    def __init__(self, config: dict[str, Any]) -> None:
        self.config, self.files = config, Files()
        self.mounted: dict[str, Source] = {}

    def open(self, place: dict[str, Any], since: str | None) -> Source:
        name = place["name"]
        if place["is"] == "file":
            return Hdf5Source(place["path"], name, Bounds(**place["bounds"]), self.files)
        if place["is"] == "folder":
            return RunSource(place["path"], name, Bounds(**place["bounds"]), since)
        from fluxline import mds

        known = self.mounted.pop(name, None)
        self.mounted[name] = known or mds.open_tree(self.config["mds"], name.split("/")[2:])
        self.release(list(self.mounted)[:-KEPT_MOUNTS])
        return self.mounted[name]

    def release(self, names: list[str]) -> None:
        for name in self.mounted.keys() & names:
            with suppress(FluxlineError, OSError):
                self.mounted.pop(name).close()

    def answer(self, place: dict[str, Any], task: dict[str, Any]) -> tuple[bytes, bytes]:
        ((name, arguments),) = task.items()
        try:
            tasks = Tasks(self.open(place, arguments.pop("since", None)))
            payload = getattr(tasks, name)(**arguments)
            return dump({"done": tasks.reply}), payload
        except Exception as error:
            if not isinstance(error, NotFoundError | InvalidError | DeniedError):
                self.release([place["name"]])
            if not isinstance(error, FluxlineError):
                error = DamagedError(f"cannot read {place['name']}: {type(error).__name__} {error}")
            return dump({"error": encode_error(error)}), b""

    def serve(self, hub: socket.socket) -> None:
        tasks = hub.makefile("rb")
        while True:
            # An open file that has been deleted keeps its space.
            if not select.select([hub], [], [], IDLE_SECONDS)[0]:
                self.files.trim(0)
                self.release(list(self.mounted))
            if not (length := tasks.read(8)):
                return
            place, task = json.loads(tasks.read(int.from_bytes(length, "little")))
            # A hub that was killed cannot end a worker that hangs.
            signal.alarm(math.ceil(self.config["files"]["timeout"]) + 5)
            header, payload = self.answer(place, task)
            signal.alarm(0)
            lengths = [len(part).to_bytes(8, "little") for part in (header, payload)]
            hub.sendall(lengths[0] + header + lengths[1])
            hub.sendall(payload)
            del payload


if __name__ == "__main__":
    # A damaged file can ask for any amount of memory.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    with suppress(ConnectionError):
        Worker(json.loads(os.environ["FLUXLINE_WORKER"])).serve(socket.socket(fileno=0))
