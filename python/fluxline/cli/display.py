"""What commands share in showing things: sizes, tables and progress."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fluxline.reporting import Advance

RESUMABLE = "The same command goes on from here."


def say(line: str) -> None:
    """A remark on work in hand goes to standard error, which leaves the output to results."""
    print("\n".join(map(printable, line.split("\n"))), file=sys.stderr)


@contextmanager
def on_interrupt(remedy: str = "") -> Iterator[None]:
    """Says that Ctrl-C has ended the work, and what to do next. It also decorates a command."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        say(line := f"Interrupted. {remedy}".rstrip())
        interruption.add_note(line)  # So that it is said once.
        raise


def wait_for_interrupt() -> None:
    """Returns at Ctrl-C, which is a server's regular end."""
    with suppress(KeyboardInterrupt):
        while True:
            # A signal that another thread receives is handled only when this one wakes.
            time.sleep(0.2)


def size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints aligned columns, never cut or wrapped, so that they can be searched and piped."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def aligned(line: list[str]) -> str:
        cells = zip(line, widths, strict=True)
        return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip()

    print("\n".join(map(aligned, lines)))


def printable(value: object) -> str:
    """Stored text must not steer the terminal."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@contextmanager
def progress(doing: str, *, in_bytes: bool = True) -> Iterator[Advance]:
    """Yields `advance(done, total)`. A terminal gets a bar, and a log a line every ten seconds."""
    if not sys.stderr.isatty():
        show = size if in_bytes else "{:,.0f}".format
        last = time.monotonic()

        def log(done: float, total: float | None) -> None:
            nonlocal last
            if time.monotonic() - last >= 10:
                last = time.monotonic()
                print(f"{doing}: {show(done)} of {show(total) if total else '?'}", file=sys.stderr)

        yield log
        return

    from rich import progress as bars
    from rich.console import Console

    counts = [bars.DownloadColumn(), bars.TransferSpeedColumn()]
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        *(counts if in_bytes else [bars.MofNCompleteColumn()]),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
