"""A connection to an MDSplus server, which answers many calls in one round trip."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fluxline.errors import DeniedError, FluxlineError, InvalidError, UnreachableError
from fluxline.mds import tdi
from fluxline.mds.descriptors import unpack
from fluxline.mds.settings import Shot

_TIMEOUT = 50
"""Seconds. A hub ends a worker that is silent for 60, and could then name no cause."""

_MAX_ARGUMENTS = 250
"""A message counts its arguments in one byte, and so does a TDI function."""

Argument = int | str | bytes | np.number[Any] | NDArray[np.int32]


class Call(NamedTuple):
    """One of the expressions in `tdi`, with a value for each `$`."""

    expression: str
    arguments: Sequence[Argument] = ()


class EvaluationError(InvalidError):
    """The server could not evaluate a call. The message is MDSplus's own."""


def require_mdsthin() -> None:
    if importlib.util.find_spec("mdsthin") is None:
        raise InvalidError("MDSplus needs the package mdsthin: pip install mdsthin")


def succeeded(status: Any) -> bool:
    return bool(int(status) & 1)


def status_text(status: Any) -> str:
    from mdsthin.exceptions import getException

    error = getException(int(status))
    return str(error() if isinstance(error, type) else error)


class Server:
    """Connects when it is first asked, and again after a failure."""

    def __init__(self, shot: Shot) -> None:
        require_mdsthin()
        self.shot = shot
        self._connection: Any = None

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def ask(self, calls: Sequence[Call], limit: int = 0) -> list[Any]:
        """The result of each call. One that fails fails all.

        A description brings the arrays of up to `limit` bytes with it.
        """
        results: list[Any] = []
        for batch in _batches(calls):
            arguments: list[Argument] = [self.shot.tree, self.shot.number, limit]
            arguments += [argument for call in batch for argument in call.arguments]
            expression = tdi.batch([call.expression for call in batch])
            with self._connected() as connection:
                reply = connection.get(expression, *map(_on_wire, arguments)).data()
                answers = unpack(memoryview(reply))
                if len(answers) != len(batch):
                    raise ValueError(f"{len(answers)} answers to {len(batch)} calls")
            results += answers
        return results

    def ask_one(self, expression: str, *arguments: Argument) -> Any:
        return self.ask([Call(expression, arguments)])[0]

    def close(self) -> None:
        if self._connection is not None:
            self._connection.disconnect()
            self._connection = None

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import mdsthin

        name = self.shot.server
        try:
            if self._connection is None:
                self._connection = self._connect()
            yield self._connection
        except FluxlineError:
            raise
        except mdsthin.MdsException as error:
            raise EvaluationError(str(error)) from None
        except BaseException as error:
            # The rest of a reply would be taken for the next one.
            self.close()
            if isinstance(error, OSError):
                cause = f"silent for {_TIMEOUT} s" if isinstance(error, TimeoutError) else error
                raise UnreachableError(
                    f"the MDSplus server {name} does not answer ({cause}); check that it runs "
                    "and try again"
                ) from None
            if isinstance(error, Exception):
                raise UnreachableError(
                    f"{name} does not answer as an MDSplus server does ({error}); check its address"
                ) from None
            raise

    def _connect(self) -> Any:
        import mdsthin

        try:
            connection = mdsthin.Connection(self.shot.address, timeout=_TIMEOUT)
            connection.get(tdi.definitions())
        except mdsthin.MdsException as error:
            raise DeniedError(
                f"the MDSplus server {self.shot.server} refuses this user or machine ({error}); "
                "ask its operator, or give another user as USER@HOST"
            ) from None
        return connection


def _batches(calls: Sequence[Call]) -> Iterator[list[Call]]:
    batch: list[Call] = []
    count = 0
    for call in calls:
        weight = max(1, len(call.arguments))
        if count + weight > _MAX_ARGUMENTS:
            yield batch
            batch, count = [], 0
        batch.append(call)
        count += weight
    if batch:
        yield batch


def _on_wire(argument: Any) -> Any:
    """The server's C functions take 32-bit integers, and mdsthin would send 64."""
    return np.int32(argument) if isinstance(argument, int) else argument
