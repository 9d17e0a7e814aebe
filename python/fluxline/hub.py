"""Running a hub or a relay inside a Python process."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, Self

from fluxline import _core
from fluxline.config import read_config
from fluxline.errors import InvalidError
from fluxline.places import DEFAULT_LISTEN

Path = str | os.PathLike[str]


def _workers(
    config: dict[str, Any],
) -> tuple[list[str], list[tuple[str, str]], list[str], int, int]:
    environment = {
        "FLUXLINE_WORKER": json.dumps(config),
        # A reader never holds up a writer.
        "HDF5_USE_FILE_LOCKING": "FALSE",
        # HDF5 must look for other files only where the worker has checked.
        "HDF5_EXTFILE_PREFIX": "${ORIGIN}",
        "HDF5_EXT_PREFIX": "",
        "HDF5_VDS_PREFIX": "",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command, files = [sys.executable, "-P", "-m", "fluxline.serving.worker"], config["files"]
    mounts = [name for name in config if name != "files"]
    return command, list(environment.items()), mounts, files["workers"], files["timeout"]


class Hub:
    """Serves the runs and files under `root` from background threads, until it is stopped.

    If the file `invite` does not exist, it is written with a token for the whole root.
    `certificate` and `key` are PEM files to use in place of the hub's own; with `host`, invites
    trust that name through the system's authorities. With `forward_to` it is a relay to those
    hubs, `root` is its spool, and `options` are a writer's. `config` is a TOML file.
    """

    def __init__(
        self,
        root: Path,
        listen: str = DEFAULT_LISTEN,
        invite: Path | None = None,
        *,
        certificate: Path | None = None,
        key: Path | None = None,
        host: str | None = None,
        config: Path | None = None,
        log: bool = False,
        forward_to: Sequence[str] = (),
        forward_invites: Sequence[Path] = (),
        **options: object,
    ) -> None:
        if (certificate is None) != (key is None) or (host and certificate is None):
            raise InvalidError("a site's certificate needs both --certificate and --key")
        site = None if certificate is None or key is None else (certificate, key, host)
        forward = None
        if forward_to:
            from fluxline.values import option_texts  # It loads NumPy, which a hub does not need.

            forward = (forward_to, forward_invites, option_texts(**options))
        workers = _workers(read_config(config))
        self._server = _core.Server((root, listen, log), invite, site, forward, workers)
        self.url = f"https://{self._server.address}"
        self.wrote_invite = self._server.wrote_invite

    def stop(self) -> None:
        """Ends all connections, and seals the steps that wait in spools."""
        self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
