"""Which shot is meant: by a hub's configuration and a URL's path, or by an `mdsplus://` URL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from fluxline.errors import InvalidError, NotFoundError

_TREE = r"[A-Za-z]\w{0,11}"
_USER_HOST_PORT = r"(\w[\w.@-]*@)?\w[\w.-]*(:(?P<port>\d{1,5}))?"
_PROTOCOLS = "tcp|tcp6|ssh|sshp"
_URL = re.compile(rf"mds(?:plus)?(?:\+({_PROTOCOLS}))?://([^/]*)/?(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Shot:
    """One shot of one tree on one server. Number 0 is the current shot, and -1 the model."""

    server: str
    """Its name in messages, which tell a hub's clients no address."""
    address: str
    tree: str
    number: int
    expressions: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        shot = f"shot {self.number}" if self.number else "the current shot"
        return f"{shot} of tree {self.tree} on {self.server}"


def _checked_address(text: str) -> str:
    found = re.fullmatch(rf"(({_PROTOCOLS})://)?{_USER_HOST_PORT}", text, re.ASCII)
    if not found or not 0 < int(found["port"] or 1) < 1 << 16:
        raise InvalidError(f"{text!r} is no server's address: write HOST, or USER@HOST:PORT")
    return text


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} must be {rule}")
        return text

    return AfterValidator(check)


_TREE_RULE = "a letter and up to 11 more letters, digits or underscores"
_TreeName = Annotated[str, _matching(_TREE, _TREE_RULE), AfterValidator(str.lower)]
_Name = Annotated[str, _matching(r"\w[\w-]*", "letters, digits, underscores and hyphens")]
_Expression = Annotated[str, _matching(r"[\s!-~]{1,30000}", "1 to 30,000 ASCII characters")]


class ServerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    address: Annotated[str, AfterValidator(_checked_address)]
    trees: list[_TreeName] = Field(min_length=1)
    expressions: dict[_TreeName, dict[_Name, _Expression]] = {}


_SERVERS = TypeAdapter(dict[_Name, ServerSettings])


def read_settings(section: Mapping[str, Any]) -> dict[str, ServerSettings]:
    try:
        servers = _SERVERS.validate_python(section)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(['mds', *map(str, each['loc'])])}: "
            + each["msg"].removeprefix("Value error, ")
            for each in error.errors()
        )
        raise InvalidError(
            f"{problems}. Each server is a table [mds.NAME] with address, trees and, if you "
            "like, a table [mds.NAME.expressions.TREE]"
        ) from None
    _refuse_twins("mds", servers)
    for name, server in servers.items():
        for tree, expressions in server.expressions.items():
            where = f"mds.{name}.expressions.{tree}"
            if tree not in server.trees:
                raise InvalidError(f"{where}: add {tree!r} to that server's trees")
            _refuse_twins(where, expressions)
    return {name.lower(): server for name, server in servers.items()}


def _refuse_twins(where: str, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (twin := seen.setdefault(name.lower(), name)) != name:
            raise InvalidError(f"{where}: {twin} and {name} differ only in case; rename one")


def published_shot(servers: Mapping[str, ServerSettings], parts: Sequence[str]) -> Shot:
    """The shot at `/mds/` and these parts of a URL, if the operator has published its tree."""
    name, tree, *_ = (part.lower() for part in [*parts, "", ""])
    if name not in servers:
        raise NotFoundError(f"give /mds/SERVER/TREE/SHOT, with a server out of {sorted(servers)}")
    server = servers[name]
    if tree not in server.trees:
        raise NotFoundError(f"give /mds/{name}/TREE/SHOT, with a tree out of {server.trees}")
    if len(parts) != 3:
        raise NotFoundError(f"give /mds/{name}/{tree}/SHOT, where shot 0 is the current one")
    expressions = server.expressions.get(tree, {})
    return Shot(name, server.address, tree, _shot_number(parts[2]), expressions)


def direct_shot(url: str) -> Shot | None:
    """The shot at `mdsplus://HOST/TREE/SHOT`, or None if that is not the URL's scheme."""
    if not (found := _URL.fullmatch(url.strip())):
        return None
    protocol, host, path = found.groups()
    tree, _, number = path.rstrip("/").partition("/")
    if not number or not re.fullmatch(_TREE, tree, re.ASCII):
        raise InvalidError(
            f"{url}: write mdsplus://HOST:PORT/TREE/SHOT, where TREE is {_TREE_RULE}"
        )
    address = f"{(protocol or 'tcp').lower()}://{_checked_address(host)}"
    return Shot(host, address, tree.lower(), _shot_number(number))


def _shot_number(text: str) -> int:
    if not re.fullmatch(r"-1|[0-9]{1,10}", text) or int(text) >= 1 << 31:
        raise InvalidError(
            f"{text!r} is no shot: give a number below 2**31, 0 for the current one or -1 for "
            "the model"
        )
    return int(text)
