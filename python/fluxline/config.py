"""A hub's configuration file."""

import os
from typing import Any

from fluxline.errors import InvalidError
from fluxline.typed import read_toml

_FILES = {"workers": (8, 256), "timeout": (60, 86400)}
"""Each setting of [files], with its default and its limit."""


def read_config(path: str | os.PathLike[str] | None) -> dict[str, Any]:
    """The checked tables, with defaults filled in."""
    config = {} if path is None else read_toml(path)
    try:
        _check(config)
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from None
    defaults = {name: usual for name, (usual, _) in _FILES.items()}
    return config | {"files": defaults | config.get("files", {})}


def _check(config: dict[str, Any]) -> None:
    if unknown := sorted(config.keys() - {"files", "mds"}):
        raise InvalidError(f"there is no section {unknown[0]!r}; use [files] and [mds]")
    if not all(isinstance(section, dict) for section in config.values()):
        raise InvalidError("files and mds are sections; write them as [files] and [mds]")
    for name, value in config.get("files", {}).items():
        if name not in _FILES:
            raise InvalidError(f"[files] has no setting {name!r}; it has {list(_FILES)}")
        _, most = _FILES[name]
        if type(value) is not int or not 1 <= value <= most:
            raise InvalidError(f"{name} is a whole number from 1 to {most}, not {value!r}")
    if "mds" in config:
        from fluxline import mds

        mds.check_settings(config["mds"])
