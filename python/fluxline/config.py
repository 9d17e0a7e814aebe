"""A hub's configuration file."""

import tomllib
from typing import Any

from fluxline.errors import InvalidError
from fluxline.values import Path

_FILES = {"workers": (8, 256), "timeout": (60, 86400)}
"""Each setting of [files], with its default and its limit."""


def read_config(path: Path | None) -> dict[str, Any]:
    """The checked tables, with defaults filled in."""
    try:
        config = {} if path is None else _parse(path)
        if unknown := sorted(config.keys() - {"files", "mds"}):
            raise InvalidError(f"there is no section {unknown[0]!r}; use [files] and [mds]")
        if not all(isinstance(section, dict) for section in config.values()):
            raise InvalidError("files and mds are sections; write them as [files] and [mds]")
        config["files"] = {name: usual for name, (usual, _) in _FILES.items()} | config.get(
            "files", {}
        )
        for name, value in config["files"].items():
            if name not in _FILES:
                raise InvalidError(f"[files] has no setting {name!r}; it has {list(_FILES)}")
            if type(value) is not int or not 1 <= value <= _FILES[name][1]:
                raise InvalidError(
                    f"{name} is a whole number from 1 to {_FILES[name][1]}, not {value!r}"
                )
        if "mds" in config:
            from fluxline import mds

            mds.check_settings(config["mds"])
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from None
    return config


def _parse(path: Path) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except UnicodeDecodeError:
        raise InvalidError("it is not UTF-8; save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidError(f"it is not TOML: {error}") from None
    except OSError as error:
        raise InvalidError(f"cannot read it: {error.strerror}") from None
