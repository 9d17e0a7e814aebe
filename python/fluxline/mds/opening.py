"""Opens one shot for a command that reads much of it, through a hub or straight from a server."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fluxline.errors import InvalidError, NotFoundError
from fluxline.mds.settings import direct_shot
from fluxline.mds.tree import Tree
from fluxline.trees.queries import describe
from fluxline.trees.remote import RemoteSource
from fluxline.trees.source import Node, Source

_BATCH = 240
_SERVED = re.compile(r"https://[^/]+/mds/[^/]+/[^/]+/-?[0-9]+/?")


class _Snapshot(Tree):
    """A tree that is surveyed once."""

    _version: str | None = None

    def version(self) -> str | None:
        self._version = self._version or super().version()
        return self._version


def is_shot(url: str) -> bool:
    return bool(_SERVED.fullmatch(url.strip()) or direct_shot(url))


def open_shot(url: str) -> tuple[Source, str]:
    """Also returns its URL, where shot 0 has become a number so that the shot cannot change."""
    url = url.strip().rstrip("/")
    shot = direct_shot(url)
    source = RemoteSource(url, None) if shot is None else _Snapshot(shot)
    if source.version() is not None:
        return source, url
    number = int(source.node("/").attrs["shot"])
    source.close()
    url = f"{url.rpartition('/')[0]}/{number}"
    return RemoteSource(url, None) if shot is None else _Snapshot(replace(shot, number=number)), url


def describe_all(source: Source, paths: Sequence[str]) -> list[Node]:
    """In few requests. A node that cannot be read is `broken`, with what its listing says."""
    nodes = []
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        try:
            nodes += source.nodes(batch)
        except (InvalidError, NotFoundError):
            nodes += [describe(source, path, fully=True) for path in batch]
    for index, node in enumerate(nodes):
        if node.kind == "broken" and not node.attrs:
            nodes[index] = replace(node, attrs=describe(source, node.path, fully=False).attrs)
    return nodes
