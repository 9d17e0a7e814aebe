"""Users' own functions: declaring, finding and calling them."""

import functools
import hashlib
import importlib
import inspect
import marshal
import numbers
import sys
import traceback
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from fluxline.analysis.chunk import Chunk
from fluxline.errors import FluxlineError, InvalidError

Reference = str | Callable[[Chunk], Any]
"""A callable, or where it is: `file.py:name` or `module:name`."""

_F = TypeVar("_F", bound=Callable[[Chunk], Any])
_DECLARATION = "fluxline_result"


class FunctionError(FluxlineError):
    """A user's function failed on a chunk."""


@overload
def function(callable_: _F, /) -> _F: ...
@overload
def function(
    *, name: str | None = None, dims: Sequence[str] | None = None, units: str | None = None
) -> Callable[[_F], _F]: ...
def function(
    callable_: Any = None,
    /,
    *,
    name: str | None = None,
    dims: Sequence[str] | None = None,
    units: str | None = None,
) -> Any:
    """Declares an analysis: it takes a `Chunk`, and returns an array or a dictionary of arrays.

    Args:
        name: Of the variable that it makes; by default its own.
        dims: The names of the result's axes. `channel` has an entry for each of the chunk's.
        units: Of the result.
    """

    def declare(callable_: _F) -> _F:
        setattr(callable_, _DECLARATION, (name, (dims,) if isinstance(dims, str) else dims, units))
        return callable_

    return declare if callable_ is None else declare(callable_)


@dataclass(frozen=True)
class Function:
    call: Callable[[Chunk], Any]
    name: str
    dims: Sequence[str] | None
    units: str | None

    def __call__(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        """The variables that it makes of the chunk."""
        try:
            returned = self.call(chunk)
        except (Exception, SystemExit) as error:
            raise self.failure(chunk, _cause(error)) from error
        if returned is None:
            return {}
        named = returned if isinstance(returned, Mapping) else {self.name: returned}
        return {str(name): self._checked(chunk, value) for name, value in named.items()}

    def _checked(self, chunk: Chunk, value: object) -> NDArray[Any]:
        try:
            array = np.array(value)
        except (TypeError, ValueError) as error:
            raise self.failure(chunk, f"it returned no array ({error})") from None
        if array.dtype.kind not in "biufc":
            raise self.failure(chunk, f"it returned {value!r:.60}, not numbers")
        if self.dims is not None:
            lengths = dict(zip(self.dims, array.shape, strict=False))
            channels = len(chunk.labels)
            if array.ndim != len(self.dims) or lengths.get("channel", channels) != channels:
                wanted = f"{tuple(self.dims)} with {channels} channels"
                raise self.failure(chunk, f"it returned the shape {array.shape} for dims {wanted}")
        return array

    def failure(self, chunk: Chunk, cause: str) -> FunctionError:
        return FunctionError(
            f"The function {self.name} failed on chunk {chunk.step}, at {chunk.time:.9g} s: "
            f"{cause}. Correct it and run again."
        )

    def fingerprint(self) -> str:
        """Changes with its code, its file and the values that it has captured."""
        if not (inspect.isfunction(self.call) or inspect.ismethod(self.call)):
            return f"{self.name} {self.call!r}"
        code = self.call.__code__
        try:
            source = Path(code.co_filename).read_bytes()
        except OSError:  # It was typed at a prompt.
            source = marshal.dumps(code)
        described = repr(
            (code.co_firstlineno, _captured(self.call), self.dims, self.units)
        ).encode()
        return f"{self.name} {hashlib.sha256(source + described).hexdigest()[:16]}"


def _captured(call: Callable[..., Any]) -> list[object]:
    """An object that cannot show its value shows its address, so that nothing is resumed with it.
    Such a global, as a model may be, is left out instead."""
    around = inspect.getclosurevars(call)
    plain = (numbers.Number, str, tuple, list, dict, np.ndarray)
    values = [
        getattr(call, "__self__", None),
        *(getattr(call, "__defaults__", None) or ()),
        *around.nonlocals.values(),
        *(value for _, value in sorted(around.globals.items()) if isinstance(value, plain)),
    ]
    return [zlib.crc32(each.tobytes()) if isinstance(each, np.ndarray) else each for each in values]


def resolve(reference: Reference) -> Function:
    call = _find(reference) if isinstance(reference, str) else reference
    name, dims, units = getattr(call, _DECLARATION, (None, None, None))
    return Function(call, name or getattr(call, "__name__", type(call).__name__), dims, units)


def _find(reference: str) -> Callable[[Chunk], Any]:
    place, _, name = (part.strip() for part in reference.rpartition(":"))
    if not (place and name):
        raise InvalidError(f"{reference!r} is not 'file.py:name' or 'module:name'.")
    try:
        if place.endswith(".py"):
            path = Path(place).resolve()
            module = _run_file(path, path.read_bytes())
        else:
            module = importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise InvalidError(f"Cannot load {place}: {_cause(error)}.") from error
    found: Callable[[Chunk], Any] | None = getattr(module, name, None)
    if not callable(found):
        known = [key for key, each in vars(module).items() if inspect.isfunction(each)]
        raise InvalidError(f"{place} has no function {name}. It has: {', '.join(known)}.")
    return found


@functools.lru_cache(maxsize=64)
def _run_file(path: Path, source: bytes) -> ModuleType:
    """By its text as well as its name, since a worker may outlive an edit."""
    module = ModuleType(f"fluxline_functions_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module


def _cause(error: BaseException) -> str:
    """The error, and the line of the user's own code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    skipped = (__file__, inspect.getfile(Path), importlib.__file__)
    theirs = [frame for frame in frames if frame.filename not in skipped]
    where = ""
    if theirs:
        last = [frame for frame in theirs if frame.filename == theirs[0].filename][-1]
        where = f" ({last.filename}, line {last.lineno})"
    return f"{type(error).__name__}: {error}{where}"
