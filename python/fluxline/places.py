"""Spelling targets: folders, and addresses on a hub."""

import os

DEFAULT_LISTEN = "127.0.0.1:7433"


def place(target: str) -> str:
    """One spelling of a target, which holds in any working directory."""
    return target.rstrip("/") if ":/" in target else os.path.realpath(target)


def below(target: str, name: str) -> str:
    """The target of a run below a place. In an address, % begins an escape."""
    return f"{target}/{name.replace('%', '%25') if ':/' in target else name}"
