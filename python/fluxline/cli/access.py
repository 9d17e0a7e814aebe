"""`fluxline login` and `fluxline token`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fluxline.cli.display import table
from fluxline.errors import InvalidError

token = Typer(help="Make, list and revoke a hub's tokens.", no_args_is_help=True)

Root = Annotated[Path, Argument(help="The folder that the hub or relay was started on.")]


def login(invite: Annotated[Path, Argument(help="The invite file from the hub.")]) -> None:
    """Remember a hub's invite, so that your programs can use that hub."""
    from fluxline import _core

    print(f"Logged in. The invite is kept in {_core.login(invite)}")
    print("To see what the hub holds: fluxline ls https://HOST:PORT")


@token.command()
def create(
    root: Root,
    invite: Annotated[Path, Argument(help="The invite file to write, for the token's holder.")],
    read: Annotated[bool, Option("--read", help="Allow reading.")] = False,
    write: Annotated[bool, Option("--write", help="Allow writing.")] = False,
    prefix: Annotated[str, Option(metavar="PATH", help="Only runs at or below this path.")] = "",
    expires: Annotated[
        str | None, Option(metavar="WHEN", help="As in 12h or 30d, or a date in UTC.")
    ] = None,
    name: Annotated[
        str | None, Option(metavar="NAME", help="For the log. By default, the file's name.")
    ] = None,
) -> None:
    """Make a token and write its invite."""
    from fluxline import _core

    if not (read or write):
        raise InvalidError("say what the token may do: --read, --write or both")
    made = _core.create_token(root, invite, name or invite.stem, (read, write), prefix, expires)
    print(f"Made token {made}. Give {invite} to its holder.")


@token.command("list")
def list_tokens(root: Root) -> None:
    """List the tokens."""
    from fluxline import _core

    rows = [
        (t["id"], t["name"], t["access"], f"/{t['prefix']}", (t["expires"] or "never")[:19])
        for t in json.loads(_core.list_tokens(root))
    ]
    table(("id", "name", "access", "prefix", "expires (UTC)"), rows)


@token.command()
def revoke(
    root: Root, token_id: Annotated[str, Argument(metavar="ID", help="As `token list` shows it.")]
) -> None:
    """End a token at once, also for the streams that are using it."""
    from fluxline import _core

    _core.revoke_token(root, token_id)
    print(f"Revoked token {token_id}.")
