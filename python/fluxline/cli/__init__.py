"""The `fluxline` command. Commands import what they need when they run, so that help is quick."""

import signal
import sys

import typer

from fluxline.cli import (
    access,
    agent,
    analyze,
    convert,
    demo,
    get,
    render,
    runs,
    send,
    serve,
    spools,
    watch,
)
from fluxline.errors import FluxlineError

app = typer.Typer(
    help="Stream arrays from a simulation or diagnostic, land them as HDF5, analyse them live.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    demo.demo,
    serve.serve,
    access.login,
    send.send,
    analyze.analyze,
    watch.watch,
    render.render,
    runs.ls,
    spools.status,
    runs.export,
    get.get,
    convert.convert,
    runs.verify,
    spools.drain,
    serve.relay,
    agent.agent,
):
    app.command()(command)
app.add_typer(access.token, name="token")


def main() -> None:
    # A batch system ends a job with SIGTERM. It gets the same orderly exit as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="fluxline")
    except (FluxlineError, OSError, MemoryError) as error:
        sys.exit(f"fluxline: {error}")
