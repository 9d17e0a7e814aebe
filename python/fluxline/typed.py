"""Reads what people type or paste: TOML files and environment variables."""

import os
import re
import tomllib
from typing import Any

from fluxline.errors import InvalidError, file_error

_LARGEST_FILE = 4_000_000
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060]")
_UNUSUAL_SPACE = re.compile(r"[^\S\x00-\x7f]")


def as_seen(text: str) -> str:
    """The text as it looks: no-break spaces are spaces, and nothing is invisible."""
    return _UNUSUAL_SPACE.sub(" ", _INVISIBLE.sub("", text))


def variable(name: str) -> str:
    """An environment variable without the spaces around it. It is empty if it is not set."""
    return _INVISIBLE.sub("", os.environ.get(name, "")).strip()


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A TOML file, without the spaces around its texts. Every error names the file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise file_error(error, f"Cannot read {path}") from None
    except UnicodeError:
        raise InvalidError(f"{path}: it is not text in UTF-8. Save it as that.") from None
    if len(text) > _LARGEST_FILE:
        raise InvalidError(f"{path}: it is too large for settings. Give the path of a TOML file.")
    try:
        table: dict[str, Any] = _trimmed(tomllib.loads(as_seen(text)))
    except (ValueError, RecursionError) as error:
        hint = " Quotes must be straight, not curly." if re.search("[“”‘’]", text) else ""
        raise InvalidError(f"{path}: it is not TOML: {error}.{hint}") from None
    return table


def _trimmed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _trimmed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_trimmed(each) for each in value]
    return value.strip() if isinstance(value, str) else value
