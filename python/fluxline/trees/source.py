"""What a tree must offer to be read: descriptions of its nodes, and slices of its datasets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import FluxlineError
from fluxline.indexing import Pick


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
    error: FluxlineError | None = None
    """Why it is broken."""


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

    def close(self) -> None:  # noqa: B027
        """Releases files and connections."""


def join(group: str, name: str) -> str:
    """The path of `name`, which is taken from the root if it begins with a slash."""
    parts = (name if name.startswith("/") else f"{group}/{name}").split("/")
    return "/" + "/".join(part for part in parts if part not in ("", "."))
