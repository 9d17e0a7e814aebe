"""MATLAB v7.3 files: HDF5 with the axes reversed, read piece by piece."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fluxline.sources.contents import SMALL_SIZE, Contents, Variable, to_text
from fluxline.sources.hdf5 import block_shape, open_file, open_member
from fluxline.sources.structures import MATLAB, flatten, vector_shape

_NOT_PLAIN_ARRAYS = ("MATLAB_empty", "MATLAB_sparse", "MATLAB_object_decode")


def load(path: Path, resources: ExitStack) -> Contents:
    file = open_file(path, resources)
    # "#refs#" and "#subsystem#" hold what cells and objects point to.
    variables = {
        name: _decode(open_member(file, name)) for name in file if not name.startswith("#")
    }
    return Contents(path, list(flatten(variables, MATLAB)))


def _decode(node: h5py.Group | h5py.Dataset) -> object:
    """The value as SciPy loads it from an older file, except that large arrays stay on disk."""
    if any(marker in node.attrs for marker in _NOT_PLAIN_ARRAYS):
        return None
    if isinstance(node, h5py.Group):
        return _decode_structure(node)
    if h5py.check_ref_dtype(node.dtype):
        references = node[...].T
        cells = np.empty(references.shape, object)
        for index, reference in np.ndenumerate(references):
            cells[index] = _decode(open_member(node.file, reference))
        return cells
    if _matlab_class(node) == "char":
        rows = node[...].T.reshape(node.shape[-1], -1).astype("<u2")
        return np.array([row.tobytes().decode("utf-16-le", errors="replace") for row in rows])
    matrix = _Matrix(node)
    if node.size <= SMALL_SIZE:
        return matrix[(slice(None),) * len(matrix.shape)]
    blocks = block_shape(node)[::-1]
    return Variable((), matrix, block_shape=blocks if len(matrix.shape) > 1 else (max(blocks),))


def _decode_structure(group: h5py.Group) -> object:
    fields = {name: _decode(open_member(group, name)) for name in group}
    # In an array of structures each field lists its elements, and has no class of its own.
    if not fields or any(map(_matlab_class, group.values())):
        return fields
    columns = [np.asarray(column) for column in fields.values()]
    return np.rec.fromarrays(columns, dtype=[(name, object) for name in fields])


def _matlab_class(node: h5py.HLObject) -> str:
    return to_text(node.attrs.get("MATLAB_class", ""))


class _Matrix:
    """A numeric dataset with the axes and type that MATLAB shows."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self.shape = vector_shape(dataset.shape[::-1])
        self.dtype: np.dtype[Any] = dataset.dtype
        if dataset.dtype.names == ("real", "imag"):
            self.dtype = np.result_type(dataset.dtype["real"], np.complex64)
        elif _matlab_class(dataset) == "logical":
            self.dtype = np.dtype(bool)

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        if len(box) < self._dataset.ndim:
            stored = self._dataset[(0, *box) if self._dataset.shape[0] == 1 else (*box, 0)]
        else:
            stored = self._dataset[box[::-1]].T
        if stored.dtype.names is None:
            return np.asarray(stored, self.dtype)
        values = np.empty_like(stored, self.dtype)
        values.real, values.imag = stored["real"], stored["imag"]
        return values
