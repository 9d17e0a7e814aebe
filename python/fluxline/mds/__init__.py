"""MDSplus trees: read as groups and datasets, and converted to and from HDF5."""

from collections.abc import Mapping, Sequence
from typing import Any

from fluxline.mds.server import require_mdsthin
from fluxline.mds.settings import published_shot, read_settings
from fluxline.mds.tree import Tree


def check_settings(section: Mapping[str, Any]) -> None:
    """Raises `InvalidError` unless the hub can serve the table `[mds]` of its configuration."""
    read_settings(section)
    require_mdsthin()


def open_tree(section: Mapping[str, Any], parts: Sequence[str]) -> Tree:
    """The tree that a hub serves at `/mds/SERVER/TREE/SHOT`."""
    return Tree(published_shot(read_settings(section), parts))
