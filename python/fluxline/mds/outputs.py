"""What each node of a tree becomes in an HDF5 file: what its note says it was, or else itself."""

import json
import math
import posixpath
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from h5py import h5t

from fluxline.errors import DamagedError
from fluxline.mds.forms import Array
from fluxline.mds.from_hdf5 import NOTE
from fluxline.mds.inventory import MEMBERS
from fluxline.mds.opening import describe_all
from fluxline.mds.tree import PART
from fluxline.trees.queries import walk
from fluxline.trees.source import Node, Source, join


@dataclass
class Output:
    node: Node
    path: str
    """In the file."""
    kind: str
    """That of an `inventory.Item`."""
    note: dict[str, Any] = field(default_factory=dict)
    array: Array | None = None
    scales: list[list[str]] = field(default_factory=list)
    scale_name: str | None = None
    """If it is a node's coordinate."""


def plan(source: Source) -> list[Output]:
    """Parents come first. A hub's published expressions are no part of the shot."""
    below = (node for _, node in walk(source, "/") if node.attrs.get("mds_usage") != "expression")
    sketches = [source.node("/"), *below]
    described = iter(describe_all(source, [node.path for node in sketches if node.brief]))
    nodes = [next(described) if node.brief else node for node in sketches]
    outputs: list[Output] = []
    # For each node, the group that its members' notes start from, and that of other members.
    places = {"/": ("/", "/")}
    for node in nodes:
        group, home = places.get(posixpath.dirname(node.path), ("/", "/"))
        try:
            output = _as_noted(node, group) or _as_itself(node, home)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise DamagedError(
                f"the attribute {NOTE} of {node.path} is damaged ({error})"
            ) from None
        is_group = output.kind == "group"
        places[node.path] = (output.path,) * 2 if is_group else (group, output.path + MEMBERS)
        outputs.append(output)
    return outputs + _parts(source, [output for output in outputs if not output.note])


def own_array(node: Node) -> Array:
    """A node without data is a dataset without values."""
    if node.dtype is None or node.shape is None:
        return Array(h5t.py_create(np.dtype("f4")), None, "none")
    form = "none" if 0 in node.shape else "text" if node.dtype.hasobject else "numbers"
    return Array(h5t.py_create(node.dtype, logical=True), node.shape, form)


def _as_itself(node: Node, home: str) -> Output:
    path = join(home, posixpath.basename(node.path))
    if node.kind == "group":
        return Output(node, path, "group")
    return Output(node, path, "dataset", array=own_array(node))


def _as_noted(node: Node, group: str) -> Output | None:
    if (text := node.attrs.get(NOTE)) is None or node.kind == "broken":
        return None
    note = json.loads(text if isinstance(text, str) else text.tobytes())
    output = Output(node, join(group, note["name"]), note["kind"], note)
    if output.kind == "dataset":
        output.array, output.scales = Array.from_note(note), note["scales"]
        if not holds(output.array, node.dtype, node.shape):
            # Someone has put other data in the node since.
            output.array, output.scales = own_array(node), []
            output.note = {"attrs": note["attrs"]}
    return output


def holds(array: Array, dtype: np.dtype[Any] | None, shape: tuple[int, ...] | None) -> bool:
    """Whether values of this type and shape can be the array's form."""
    if dtype is None or shape is None or array.shape is None:
        return array.form == "none" and shape is None
    if array.form == "bytes":
        return dtype == np.uint8 and (array.varies or shape == (array.nbytes,))
    if array.form == "flat":
        return dtype == array.number and shape == (math.prod(array.shape),)
    is_same = dtype.kind in "OU" if array.form == "text" else dtype == array.number
    return is_same and shape == array.shape


def _parts(source: Source, owners: list[Output]) -> list[Output]:
    """Coordinates and error bars go beside their node, as `IP@time`."""
    wanted = []
    for owner in owners:
        dims = [PART + dim if dim else "" for dim in owner.node.dims]
        owner.scales = [[owner.path + dim] if dim else [] for dim in dims]
        names = [*filter(None, dims), *owner.node.attrs.get("mds_parts", "").split()]
        wanted += [(owner, name, name[1:] if name in dims else None) for name in names]
    nodes = describe_all(source, [join(owner.node.path, name) for owner, name, _ in wanted])
    return [
        Output(node, owner.path + name, "dataset", array=own_array(node), scale_name=scale_name)
        for node, (owner, name, scale_name) in zip(nodes, wanted, strict=True)
    ]
