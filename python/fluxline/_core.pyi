"""Types of the extension module."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fluxline._stubs.operations import *  # noqa: F403
from fluxline._stubs.spectral import *  # noqa: F403
from fluxline.values import Path, RawAttrs, Storable, TypeCode

__version__: str

_Options = Sequence[tuple[str, str]]
_Attrs = Sequence[tuple[str, Storable]]
_Names = Sequence[str] | None
_Progress = Callable[[int, int], object]
Placed = tuple[Field, str, int]

def new_launch_name() -> str: ...
def seal_orphans(run: Path) -> tuple[int, int]: ...

class Writer:
    launch: str
    last_step: int | None
    is_inherited: bool
    def __init__(
        self,
        target: str,
        identity: tuple[int, int, str | None, str | None, bool],
        attrs: _Attrs,
        options: _Options,
        invite: Path | None,
        /,
    ) -> None: ...
    def put(
        self,
        name: str,
        value: Storable,
        described: tuple[_Names, str | None, _Names, bool | None, _Attrs | None] | None,
        how: tuple[tuple[Sequence[int], Sequence[int]] | None, bool, bool],
    ) -> None: ...
    def put_plain(self, name: object, value: object) -> bool: ...
    def end_step_after(self, previous: int | None, time: float | None, step: int | None) -> int: ...
    def finish(self, how: str, last_step: int | None, timeout: float | None) -> None: ...
    def end_step(self, time: float | None, step: int | None) -> int: ...
    def flush(self) -> None: ...
    def close(self, how: str, abandon: bool, timeout: float | None) -> None: ...
    def stats(self) -> str: ...

class Agent:
    def __init__(self, socket: Path) -> None: ...
    def stop(self) -> None: ...

class Field:
    name: str
    code: TypeCode
    shape: list[int]
    dims: list[str]
    units: str | None
    coords: list[str]
    is_static: bool
    def attrs(self) -> RawAttrs: ...

class Launch:
    name: str
    facts: str
    def attrs(self) -> RawAttrs: ...

class Source:
    target: str
    def __init__(self, target: str, invite: Path | None) -> None: ...
    @staticmethod
    def patient(target: str, invite: Path | None, timeout: float | None) -> Source: ...
    def read(
        self,
        what: tuple[str, Field, bytes | None],
        steps: NDArray[np.uint64],
        picks: Sequence[tuple[int, int, int] | NDArray[np.uint64]],
        out: NDArray[np.uint8],
        /,
    ) -> None: ...
    def envelope(
        self,
        what: tuple[str, Field, bytes | None],
        steps: NDArray[np.uint64],
        picks: Sequence[tuple[int, int, int] | NDArray[np.uint64]],
        binning: tuple[Sequence[tuple[int, int]], int, Sequence[float]],
        /,
    ) -> bytes: ...
    def blocks(
        self, launch: str, variable: str, steps: Sequence[int]
    ) -> list[tuple[int, int, list[int], list[int], float, float, int]]: ...
    def runs(self) -> str: ...
    def verify(self, progress: _Progress) -> str: ...

class Reader:
    def __init__(self, source: Source, launch: str | None, salvage: bool) -> None: ...
    def refresh(self) -> None: ...
    def steps(
        self,
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]: ...
    def layouts(self) -> list[list[Field]]: ...
    def launches(self) -> tuple[list[Launch], int, str]: ...
    def statics(self) -> list[Placed]: ...
    def fields(self, launch: str, step: int) -> list[Placed]: ...
    def export(self, path: Path, progress: _Progress) -> int: ...

class Follower:
    def __init__(
        self, source: Source, launch: str | None, start: int, timeout: float | None
    ) -> None: ...
    def next_step(self) -> tuple[int, float, Launch, list[Placed]] | None: ...
