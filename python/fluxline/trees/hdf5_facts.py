"""What HDF5 says of one object: its attributes, axes, storage, and where its bytes lie."""

import math
import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5p, h5r, h5s, h5t
from h5py._hl.selections import guess_shape
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.trees.encoding import decode_texts, notes_on
from fluxline.trees.files import OpenFile, address, text
from fluxline.trees.queries import as_text
from fluxline.trees.source import Node, Reference, is_bare_dimension, join

MOST_CHUNKS = 4_000_000
"""Beyond this the hub keeps no index of a dataset's chunks, and a worker reads them."""


@dataclass
class References:
    """Turns HDF5's references, which mean something only in an open file, into paths."""

    file: OpenFile
    prefix: str

    def replace(self, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        notes = notes_on(dtype.base)
        if not dtype.hasobject:
            return array
        for name in dtype.base.names or ():
            self.replace(array[name], dtype.base[name])
        if "ref" in notes:
            for index in np.ndindex(array.shape):
                array[index] = self._follow(array[index])
        elif isinstance(inner := notes.get("vlen"), np.dtype) and inner.hasobject:
            for item in array.flat:
                self.replace(item, inner)
        return array

    def _follow(self, reference: Any) -> Reference:
        try:
            path = self.file.paths[address(h5r.dereference(reference, self.file.root))]
        except (KeyError, ValueError, TypeError, RuntimeError, OSError):
            return Reference(None)
        path = join(self.prefix, f".{path}")
        if not isinstance(reference, h5py.RegionReference):
            return Reference(path)
        space = h5r.get_region(reference, self.file.root)
        region: dict[str, Any] = {"shape": [int(length) for length in guess_shape(space) or ()]}
        if space.get_select_type() == h5s.SEL_POINTS:
            region["points"] = space.get_select_elem_pointlist().tolist()
        elif space.get_select_type() == h5s.SEL_HYPERSLABS:
            region["blocks"] = space.get_select_hyper_blocklist().tolist()
        return Reference(path, region)


def attributes(owner: Any, references: References) -> dict[str, Any]:
    """As h5py gives them. One that it cannot read has the error for its value."""
    names: list[bytes] = []
    if count := h5a.get_num_attrs(owner):
        ordered = count > 1 and owner.get_create_plist().get_attr_creation_order()
        tracked = ordered & h5p.CRT_ORDER_TRACKED
        h5a.iterate(
            owner, names.append, index_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME
        )
    values = {}
    for name in names:
        try:
            values[text(name)] = _attribute(h5a.open(owner, name), references)
        except (OSError, TypeError, ValueError, KeyError) as error:
            values[text(name)] = InvalidError(f"cannot read the attribute {text(name)!r}: {error}")
    return values


def _attribute(attribute: Any, references: References) -> Any:
    shape, dtype = attribute.shape, _type_of(attribute)[0]
    if shape is None:
        return h5py.Empty(dtype)
    array = np.zeros(shape, dtype)
    attribute.read(array, mtype=_memory_type(dtype))
    if dtype.kind == "O" and h5py.check_string_dtype(dtype):
        decode_texts(array)
    references.replace(array, dtype)
    return array[()]


_MEMORY_TYPES: dict[str, Any] = {}


def _memory_type(dtype: np.dtype[Any]) -> Any:
    if dtype.metadata or dtype.kind == "V":
        return h5t.py_create(dtype)
    if dtype.str not in _MEMORY_TYPES:
        _MEMORY_TYPES[dtype.str] = h5t.py_create(dtype)
    return _MEMORY_TYPES[dtype.str]


_TYPES: dict[bytes, tuple[np.dtype[Any], bool]] = {}


def _type_of(holder: Any) -> tuple[np.dtype[Any], bool]:
    """The type in which h5py gives a dataset or attribute, and whether the file holds just that."""
    stored = holder.get_type()
    if (key := stored.encode()) not in _TYPES:
        if len(_TYPES) >= 256:
            _TYPES.clear()
        dtype, is_as_stored = stored.dtype, False
        with suppress(TypeError, ValueError):
            is_as_stored = not dtype.hasobject and stored == h5t.py_create(dtype, logical=True)
        _TYPES[key] = dtype, is_as_stored
    return _TYPES[key]


def describe_dataset(node: Node, dataset: Any, plist: Any) -> None:
    space, (dtype, is_as_stored), stored = (
        dataset.get_space(),
        _type_of(dataset),
        plist.get_layout(),
    )
    node.kind, node.dtype, node.shape = "dataset", dtype, space.shape
    if stored == h5d.CONTIGUOUS and is_as_stored and node.shape:
        is_written = dataset.get_storage_size() == math.prod(node.shape) * dtype.itemsize
        node.offset = dataset.get_offset() if is_written else None
    if stored == h5d.CHUNKED:
        node.storage["chunks"] = plist.get_chunk()
        filters = map(plist.get_filter, range(plist.get_nfilters()))
        node.storage["filters"] = [(id, values, text(name)) for id, _, values, name in filters]
        largest = space.get_simple_extent_dims(True)
        if largest != node.shape:
            node.storage["maxshape"] = [None if n == h5s.UNLIMITED else n for n in largest]
    is_set = plist.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    if is_set and not node.dtype.hasobject and not node.dtype.shape:
        node.storage["fillvalue"] = h5py.Dataset(dataset).fillvalue


def name_axes(node: Node) -> None:
    """Reads the attributes in which HDF5 keeps dimension scales and labels."""
    rank, attrs = len(node.shape or ()), node.attrs

    def per_axis(name: str, default: Any) -> Any:
        value = attrs.get(name)
        return value if isinstance(value, np.ndarray) and len(value) == rank else [default] * rank

    if not attrs.keys() & {"DIMENSION_LIST", "DIMENSION_LABELS", "CLASS"}:
        return
    scales = [
        [scale.path for scale in np.ravel(axis) if isinstance(scale, Reference) and scale.path]
        for axis in per_axis("DIMENSION_LIST", ())
    ]
    if rank == 1 and not scales[0] and as_text(attrs.get("CLASS")) == "DIMENSION_SCALE":
        scales = [[node.path]]
    names = [posixpath.basename(paths[0]) if paths else "" for paths in scales]
    labels = [as_text(label) for label in per_axis("DIMENSION_LABELS", "")]
    node.dims = [label or name for label, name in zip(labels, names, strict=True)]
    node.scales = [[]] if is_bare_dimension(node.attrs) and rank == 1 else scales


def layout(dataset: Any, plist: Any, node: Node, file: OpenFile) -> tuple[dict[str, Any], bytes]:
    """Where the values lie, if they are stored as h5py gives them; and the index of chunks."""
    dtype, is_as_stored = _type_of(dataset)
    if not is_as_stored or not node.shape:
        return {}, b""
    if plist.get_layout() != h5d.CHUNKED or dataset.get_num_chunks() > MOST_CHUNKS:
        return {}, b""
    index = _chunk_index(dataset, node, file)
    if index is None:
        return {}, b""
    fill = np.zeros((), dtype)
    if plist.get_fill_time() != h5d.FILL_TIME_NEVER:
        if plist.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED and dtype.shape:
            return {}, b""
        fill[()] = node.storage.get("fillvalue", fill)
    filters = [entry[0] for entry in node.storage["filters"]]
    where = {
        "chunks": [node.storage["chunks"], len(index)],
        "filters": filters,
        "fill": list(fill.tobytes()),
    }
    return where, index.astype("<u8").tobytes()


def _may_be_misreported(origins: NDArray[np.int64], node: Node) -> bool:
    """Where the one unlimited axis is not the first, HDF5 lists all chunks as lying along it."""
    largest = list(node.storage.get("maxshape", ()))
    if largest.count(None) != 1:
        return False
    before = largest[: largest.index(None)]
    has_several = any(n > side for n, side in zip(before, node.storage["chunks"], strict=False))
    return has_several and not origins[:, : len(before)].any()


def _chunk_index(dataset: Any, node: Node, file: OpenFile) -> NDArray[np.int64] | None:
    """Rows of number, offset, bytes and filter mask, in order; None if they cannot be trusted."""
    found: list[int] = []
    dataset.chunk_iter(
        lambda c: found.extend((*c.chunk_offset, c.byte_offset, c.size, c.filter_mask))
    )
    rows = np.array(found, np.int64).reshape(-1, dataset.rank + 3)
    shape, chunk = np.array(dataset.shape), np.array(node.storage["chunks"])
    origins = rows[:, :-3]
    if np.any(origins >= shape) or _may_be_misreported(origins, node):
        return None
    # A dataset may leave the chunks at its edges unfiltered, and no mask says so.
    at_edge = np.any(origins + chunk > shape, axis=1) & (rows[:, -1] == 0)
    unshrunk = rows[at_edge, -2] == chunk.prod() * dataset.dtype.itemsize
    if node.storage["filters"] and len(unshrunk) and unshrunk.all():
        return None
    # Some releases of HDF5 count offsets from the end of the user block, or misplace chunks.
    if len(rows):
        stored = dataset.read_direct_chunk(tuple(origins[-1]))[1]
        if os.pread(file.file.id.get_vfd_handle(), len(stored), rows[-1, -3]) != stored:
            return None
    numbers = np.ravel_multi_index(tuple((origins // chunk).T), tuple(-(-shape // chunk)))
    return np.column_stack([numbers, rows[:, -3:]])[np.argsort(numbers)]
