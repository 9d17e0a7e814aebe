"""What a tree must offer to be read: descriptions of its nodes, and slices of its datasets."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import FluxlineError
from fluxline.indexing import Pick

KEPT_NODES = 256
"""How many descriptions an open file keeps at hand. That of a large group is costly."""


@dataclass
class Node:
    """A group, a dataset or a named type. A node that is listed but unreadable is `broken`."""

    path: str
    """From the root, as in "/a/b". The root is "/"."""
    kind: Literal["group", "dataset", "type", "broken"]
    attrs: dict[str, Any] = field(default_factory=dict)
    """Text, numbers and arrays. `units` is the dataset's unit."""
    members: Sequence[str] = ()
    """The names in a group, in order."""
    dtype: np.dtype[Any] | None = None
    """Text of any length is `h5py.string_dtype()`."""
    shape: tuple[int, ...] | None = None
    """None for a dataset without values."""
    dims: Sequence[str] = ()
    """A name for each axis, or "" where it has none. A time base's is "time"."""
    scales: Sequence[Sequence[str]] = ()
    """For each axis, the paths of the vectors that label it. No group needs to list them."""
    brief: bool = False
    """Whether costly facts are left out, as `Source.sketch` may do."""
    volatile: bool = False
    """Whether it can change while the tree's version does not. It is then never cached."""
    link: tuple[str | None, str] | None = None
    """The file, if it is another, and the path that a soft or external link names."""
    identity: str | None = None
    """The same for every path to one object."""
    storage: dict[str, Any] = field(default_factory=dict)
    """HDF5's `chunks`, `filters`, `maxshape` and `fillvalue`, where they are set."""
    offset: int | None = None
    """Where in its file the values lie, if they do so in one piece and just as they are read."""
    error: FluxlineError | None = None
    """Why it is broken."""
    memo: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What queries have learnt of its values. A source shares it while those stay the same."""


class Slice(NamedTuple):
    node: Node
    picks: Sequence[Pick]
    fields: Sequence[str] = ()
    """Of a compound type; none for all."""

    @property
    def dtype(self) -> np.dtype[Any]:
        whole: np.dtype[Any] = np.dtype(self.node.dtype)
        return np.dtype([(name, whole[name]) for name in self.fields]) if self.fields else whole

    def empty(self) -> NDArray[Any]:
        return np.empty([len(pick) for pick in self.picks], self.dtype)


class Span(NamedTuple):
    """The indices along an axis whose labels, in the vector at `scale`, lie in a range."""

    axis: int
    scale: str
    start: int
    length: int


@dataclass(frozen=True)
class Reference:
    """An HDF5 reference. `file[reference]` is its object, and `dataset[reference]` its region."""

    path: str | None
    region: dict[str, Any] | None = field(default=None, hash=False, repr=False)
    """The selection's `shape`, and its `points` or the corners of its `blocks`."""

    def __bool__(self) -> bool:
        return self.path is not None


class Source(ABC):
    """A tree. Its methods raise Fluxline's errors, whose kind and message reach the client."""

    literal = False
    """Whether only the paths that groups list exist, which spares clients asking for others."""

    @abstractmethod
    def version(self) -> str | None:
        """Changes whenever the contents do. None means that nothing may be cached."""

    @abstractmethod
    def node(self, path: str) -> Node:
        """Describes a node fully, or raises `NotFoundError`.

        `path` is what the user typed, after a "/" and the path of the group that was asked. It
        may be a tag or in another letter case; the node that is returned has the true path.
        """

    def expect(self, paths: Sequence[str]) -> None:  # noqa: B027
        """Says that `node` or `read` is about to be called for each, so they can share a trip."""

    def sketch(self, path: str) -> Node:
        """Describes a listed member, for listings and searches. It may be `brief`."""
        return self.node(path)

    @abstractmethod
    def read(self, node: Node, picks: Sequence[Pick]) -> NDArray[Any]:
        """Every combination of the picks, which are in bounds and not empty, as `node.dtype`."""

    # The rest follows from the above. A hub's client has quicker ways.

    def nodes(self, paths: Sequence[str], *, values: bool = False) -> list[Node]:
        """`values` says that they are about to be read whole."""
        self.expect(paths)
        return [self.node(path) for path in paths]

    def read_many(
        self, slices: Sequence[Slice], *, any_version: bool = False
    ) -> list[NDArray[Any]]:
        """Raises `ConflictError` if the nodes are out of date, and describes them anew after."""
        self.expect([wanted.node.path for wanted in slices])
        blocks = []
        for wanted in slices:
            block = self.read(wanted.node, wanted.picks) if all(map(len, wanted.picks)) else None
            if block is not None and wanted.fields:
                block = block[list(wanted.fields)].astype(wanted.dtype)
            blocks.append(wanted.empty() if block is None else block)
        return blocks

    def prefetch(self, slices: Sequence[Slice]) -> None:  # noqa: B027
        """Says that these will be read."""

    def has_changed(self) -> bool:
        """Whether nodes may be out of date, though `version` has not shown it."""
        return False

    def refresh(self) -> None:  # noqa: B027
        """Forgets what is known of the tree."""

    def below(self, path: str) -> Iterable[str]:
        """The paths of all objects under a group, as `queries.walk` gives them."""
        from fluxline.trees.queries import walk

        return (found for found, _ in walk(self, path))

    def search(
        self, path: str, name: str | None, attrs: Sequence[tuple[str, str | None]]
    ) -> list[str]:
        from fluxline.trees.queries import search

        return search(self, path, name, attrs)

    def span(self, path: str, dim: str, low: float, high: float) -> Span:
        from fluxline.trees.queries import span

        return span(self, path, dim, low, high)

    def envelope(self, wanted: Slice, bins: Sequence[int]) -> Sequence[NDArray[np.float64]]:
        """The least and the greatest number in so many bins along each axis."""
        from fluxline.envelopes import _by_reading

        node = wanted.node
        dataset = SimpleNamespace(read=partial(self.read, node), attrs=node.attrs, dtype=node.dtype)
        return _by_reading(dataset, wanted.picks, bins)

    def close(self) -> None:  # noqa: B027
        """Releases files and connections."""


def join(group: str, name: str) -> str:
    """The path of `name`, which is taken from the root if it begins with a slash."""
    parts = (name if name.startswith("/") else f"{group}/{name}").split("/")
    return "/" + "/".join(part for part in parts if part not in ("", "."))


def is_bare_dimension(attrs: dict[str, Any]) -> bool:
    """netCDF-4 stands a dataset without values in for a dimension that has no coordinate."""
    name = attrs.get("NAME")
    return isinstance(name, bytes) and name.startswith(b"This is a netCDF dimension but not")
