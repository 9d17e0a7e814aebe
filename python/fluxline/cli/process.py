"""What can befall any command: signals, and output that has nowhere to go."""

import io
import os
import signal
import sys
from typing import Any, TextIO

from fluxline.errors import file_error

INTERRUPTED = 130
"""The exit status, as shells give it after Ctrl-C."""

# A batch system ends a job with SIGTERM, and a lost terminal with SIGHUP.
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RETRY_SECONDS = 0.01


class Interrupts:
    """Gives every signal that asks for an end the same orderly exit as Ctrl-C."""

    def __init__(self) -> None:
        self.raised: KeyboardInterrupt | None = None
        # What `nohup` or a shell's & has set to be ignored stays so.
        self._signals = [each for each in _ENDINGS if signal.getsignal(each) != signal.SIG_IGN]

    def catch(self) -> None:
        sys.unraisablehook = self._repeat_if_lost
        for number in self._signals:
            signal.signal(number, self._raise)

    def release(self) -> None:
        """While Python shuts down, an exception could only be printed."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in self._signals:
            signal.signal(number, signal.SIG_DFL)

    def _raise(self, *_: object) -> None:
        self.raised = KeyboardInterrupt()
        raise self.raised

    def _repeat_if_lost(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception raised in a finaliser, as in h5py's and the importer's."""
        if lost.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGALRM, self._raise)
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        else:
            sys.__unraisablehook__(lost)


class _Outlet(io.FileIO):
    """Discards all that follows a failed write. Only a result that a disk refuses is an error."""

    _is_lost = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._is_lost else super().write(data)
        except OSError as error:
            self._is_lost = True
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise file_error(error, "Cannot write the output") from None
            return len(data)


def outlive_readers() -> None:
    """Lets the work go on when nobody reads its output any more, as after `| head`."""
    sys.stdout, sys.stderr = map(_tolerant, (sys.stdout, sys.stderr))


def _tolerant(stream: TextIO | None) -> TextIO:
    if stream is None:  # The command was started with it closed.
        return open(os.devnull, "w")
    outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=True)
