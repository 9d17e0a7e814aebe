"""Options that several commands share."""

from typing import Annotated

from typer import Option

LaunchName = Annotated[
    str | None, Option(metavar="NAME", help="One launch of a run alone, superseded or not.")
]
RateLimit = Annotated[
    str | None, Option(metavar="BYTES", help="The most to send in a second, such as 20MB.")
]
