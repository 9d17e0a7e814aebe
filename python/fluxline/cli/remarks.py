"""Remarks on work in hand. They go to standard error, which leaves the output to results."""

import sys

from fluxline.cli.display import printable


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)
