"""`fluxline watch`: live pictures in the browser."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fluxline.cli.display import say, wait_for_interrupt

if TYPE_CHECKING:
    from fluxline.view.server import Viewer

Link = Annotated[
    str, Option("--view", metavar="LINK", help="A link from the page, or its part after the #.")
]


def watch(
    target: Annotated[str, Argument(help="A hub, folder, run or file.")] = ".",
    view: Link = "",
    port: Annotated[
        int, Option(min=0, max=65535, help="On 127.0.0.1. By default, any that is free.")
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page, besides printing its link.")] = True,
) -> None:
    """Show runs and files in the browser, live or step by step."""
    from fluxline.view.server import Viewer
    from fluxline.view.settings import View, link_keys

    View.of(keys := link_keys(view))
    with Viewer(target, port) as viewer:
        announce(viewer, keys, browser)
        if problem := viewer.problem():
            say(problem)
        serve_until_interrupted()


def announce(viewer: "Viewer", view: Mapping[str, str], browser: bool = True) -> None:
    print(f"Watch at {viewer.link(view)}")
    if browser:
        viewer.open_browser(view)


def serve_until_interrupted() -> None:
    print("The link holds a key: keep it to yourself. Press Ctrl-C to stop.")
    wait_for_interrupt()
