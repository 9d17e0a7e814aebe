"""Types of the extension module's servers, tokens and spools."""

from collections.abc import Callable, Sequence

from fluxline._stubs.trees import *  # noqa: F403
from fluxline.values import Path

_Options = Sequence[tuple[str, str]]
_Progress = Callable[[int, int], object]

class Server:
    address: str
    wrote_invite: bool
    def __init__(
        self,
        serving: tuple[Path, str, bool],
        invite: Path | None,
        certificate: tuple[Path, Path, str | None] | None,
        forward: tuple[Sequence[str], Sequence[Path], _Options] | None,
        workers: tuple[Sequence[str], _Options, Sequence[str], int, float],
        /,
    ) -> None: ...
    def stop(self) -> None: ...

def login(invite: Path) -> Path: ...
def create_token(
    root: Path,
    invite: Path,
    name: str,
    access: tuple[bool, bool],
    prefix: str,
    expires: str | None,
    /,
) -> str: ...
def list_tokens(root: Path) -> str: ...
def revoke_token(root: Path, id: str) -> None: ...
def hub_status(url: str) -> bytes: ...
def default_spool() -> Path | None: ...
def list_spools(root: Path) -> list[tuple[Path, str, int, bool]]: ...
def verify_spool(root: Path, progress: _Progress) -> str: ...
def drain(
    root: Path, to: str | None, options: _Options, patient: bool, progress: _Progress
) -> str: ...
