"""`fluxline serve` and `fluxline relay`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fluxline.cli.display import wait_for_interrupt
from fluxline.cli.options import RateLimit
from fluxline.places import DEFAULT_LISTEN

Listen = Annotated[
    str, Option(metavar="HOST:PORT", help="Where to listen. 0.0.0.0:7433 is every interface.")
]
Invite = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Where to write the operator's invite, if it is not there. "
        "By default, .fluxline/invite.toml in the folder.",
    ),
]
Certificate = Annotated[
    Path | None, Option(metavar="FILE", help="The site's certificate chain, as PEM.")
]
Key = Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key, as PEM.")]
Host = Annotated[
    str | None,
    Option(metavar="NAME", help="The name on the certificate. Invites then outlast its renewal."),
]


def serve(
    root: Annotated[Path, Argument(help="The folder that runs land in.")],
    listen: Listen = DEFAULT_LISTEN,
    invite: Invite = None,
    certificate: Certificate = None,
    key: Key = None,
    host: Host = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="TOML: MDSplus servers, and limits for files.")
    ] = None,
) -> None:
    """Run a hub: land runs in a folder, and serve them and the HDF5 files there."""
    settings = {"certificate": certificate, "key": key, "host": host, "config": config}
    _run(f"Serving {root}", root, listen, invite, **settings)


def relay(
    spool: Annotated[Path, Argument(help="The folder where data waits to be forwarded.")],
    to: Annotated[
        list[str], Option(metavar="URL", help="A hub or the next relay. Repeat it for copies.")
    ],
    to_invite: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="An invite for one of those. By default, your own."),
    ] = None,
    listen: Listen = DEFAULT_LISTEN,
    invite: Invite = None,
    rate_limit: RateLimit = None,
    spool_limit: Annotated[
        str | None, Option(metavar="BYTES", help="The most to hold for each writer.")
    ] = None,
    certificate: Certificate = None,
    key: Key = None,
    host: Host = None,
) -> None:
    """Store writers' data and forward it to one or more hubs."""
    _run(
        f"Relaying to {', '.join(to)}",
        spool,
        listen,
        invite,
        certificate=certificate,
        key=key,
        host=host,
        forward_to=to,
        forward_invites=to_invite or [],
        rate_limit=rate_limit,
        spool_limit=spool_limit,
    )


def _run(doing: str, root: Path, listen: str, invite: Path | None, **settings: Any) -> None:
    from fluxline.hub import Hub

    invite = invite or root / ".fluxline" / "invite.toml"
    with suppress(KeyboardInterrupt), Hub(root, listen, invite, log=True, **settings) as hub:
        print(f"{doing} at {hub.url}")
        news = "Wrote an invite" if hub.wrote_invite else "Its invite is unchanged"
        print(f"{news}. To use it: fluxline login {shlex.quote(str(invite))}")
        wait_for_interrupt()
