"""What the groups, datasets and named types of a tree share."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fluxline.errors import FluxlineError, NotFoundError
from fluxline.trees.reading import Handle
from fluxline.trees.source import Node, Reference

if TYPE_CHECKING:
    from fluxline.trees.objects import File


class Attributes(Mapping[str, Any]):
    def __init__(self, node: Node) -> None:
        self._node = node

    def __getitem__(self, name: str) -> Any:
        if name not in self._node.attrs:
            raise NotFoundError(
                f"{self._node.path} has no attribute {name!r}; it has {[*self][:20]}"
            )
        if isinstance(value := self._node.attrs[name], FluxlineError):
            raise value
        # Descriptions are kept, and shared.
        return value.copy() if isinstance(value, np.ndarray) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._node.attrs)

    def __len__(self) -> int:
        return len(self._node.attrs)

    def __repr__(self) -> str:
        return repr(self._node.attrs)


class Object:
    """One node of an open tree."""

    classes: ClassVar[dict[str, type["Object"]]] = {}
    """By the kind of node that each stands for."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.classes[kind] = cls

    def __init__(self, handle: Handle, node: Node) -> None:
        self._handle, self._sketch, self._epoch = handle, node, handle.epoch

    @property
    def node(self) -> Node:
        """Its full description."""
        if self._sketch.brief or self._epoch != self._handle.epoch:
            with self._handle.using() as source:
                self._sketch, self._epoch = source.node(self.name), self._handle.epoch
        return self._sketch

    @property
    def name(self) -> str:
        return self._sketch.path

    @property
    def attrs(self) -> Attributes:
        return Attributes(self.node)

    @property
    def file(self) -> "File":
        file: File = _look_up(self._handle, "/")
        return file

    @property
    def parent(self) -> Any:
        return self.file[posixpath.dirname(self.name)]

    @property
    def ref(self) -> Reference:
        return Reference(self.name)

    def _repr_html_(self) -> str:
        from fluxline.view.notebook import as_html

        return as_html(self)

    def _identity(self) -> tuple[str, str]:
        return self._handle.target, self._sketch.identity or self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Object) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __bool__(self) -> bool:
        return not self._handle.closed

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self._handle, self.name)


def wrap(handle: Handle, node: Node, kind: str | None = None) -> Any:
    """The object for a node, as its own kind unless another is given. None if it is broken."""
    if node.kind == "broken":
        return None
    made = object.__new__(Object.classes[kind or node.kind])
    Object.__init__(made, handle, node)
    return made


def _look_up(handle: Handle, path: str) -> Any:
    with handle.using() as source:
        if path == "/":
            return wrap(handle, source.sketch(path), "file")
        return wrap(handle, source.node(path))


class Datatype(Object, kind="type"):
    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.node.dtype)
