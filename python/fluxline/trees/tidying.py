"""A file's attributes and values in the forms that netCDF's readers and pandas expect."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline.trees.encoding import is_text
from fluxline.trees.queries import as_text
from fluxline.trees.source import Node

_BOOKKEEPING = {
    *("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"),
    *("_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict", "_NCProperties"),
}


def plain_attrs(node: Node) -> dict[str, Any]:
    """Without HDF5's and netCDF's own, and as netCDF's readers give them."""
    attrs = {}
    for name, value in node.attrs.items():
        is_own = name in _BOOKKEEPING and (name not in ("CLASS", "NAME") or any(node.dims))
        if not is_own and not isinstance(value, Exception):
            if getattr(value, "shape", ()) is None:
                value = "" if is_text(value.dtype) else np.empty(0, value.dtype)
            elif isinstance(value, np.ndarray) and value.shape == (1,):
                value = value[0]
            attrs[name] = as_text(value) if isinstance(value, bytes) else value
    return attrs


def labelled(block: NDArray[Any]) -> NDArray[Any]:
    """As pandas can index it: text as `str`, and numbers in this machine's order."""
    if is_text(block.dtype):
        return np.array([as_text(item) for item in block.flat], str).reshape(block.shape)
    return block.astype(block.dtype.newbyteorder("="), copy=False)
