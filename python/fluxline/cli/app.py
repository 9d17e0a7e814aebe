"""The list of commands. Each imports what it needs when it runs, so that help is quick."""

from typing import Annotated

from typer import Exit, Option, Typer

import fluxline
from fluxline.cli import (
    access,
    agent,
    analyze,
    convert,
    demo,
    flags,
    get,
    ls,
    render,
    runs,
    send,
    serve,
    spools,
    watch,
)

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        # Typer loads pydantic to check a flag that has no default, which doubles the time to help.
        "default_map": {"help": False, "token": {"help": False}},
    },
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fluxline {fluxline.__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Stream arrays from a simulation or diagnostic, land them as HDF5, analyse them live."""


for command in (
    demo.demo,
    serve.serve,
    access.login,
    send.send,
    analyze.analyze,
    watch.watch,
    render.render,
    ls.ls,
    spools.status,
    runs.export,
    get.get,
    convert.convert,
    runs.verify,
    spools.drain,
    serve.relay,
    agent.agent,
    flags.flags,
):
    # Left to itself, Typer cuts a long summary short.
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)
app.add_typer(access.token, name="token")
