"""HDF5 and netCDF-4 files, read piece by piece."""

import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fluxline.sources.contents import Attribute, Contents, Location, Variable, to_attribute, to_text
from fluxline.sources.obstacles import obstacle

# These tie objects of one file together, and would mislead readers of another.
_STRUCTURAL_ATTRS = {
    "CLASS",
    "NAME",
    "DIMENSION_LABELS",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "_NCProperties",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_nc3_strict",
    "coordinates",
}
_NETCDF_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"
_PAGE_BYTES = 4096


def open_file(path: Path, resources: ExitStack) -> h5py.File:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, True)
    # Signals are read ahead in whole chunks, so a cache for each of hundreds of datasets is waste.
    access.set_cache(0, 1, 0, 1.0)
    # By default HDF5 reads 64 KB for each channel's piece, however short.
    access.set_sieve_buf_size(_PAGE_BYTES)
    identifier = h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access)
    return resources.enter_context(h5py.File(identifier))


def open_member(group: h5py.Group, key: str | bytes | h5py.Reference) -> h5py.HLObject:
    """`group[key]`, with room to hold one chunk if it would else be read a few bytes at a time."""
    member = group[key]
    if not (isinstance(member, h5py.Dataset) and _has_narrow_plain_chunks(member)):
        return member
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(1, math.prod(member.chunks) * member.id.get_type().get_size(), 1.0)
    name = member.name if isinstance(key, h5py.Reference) else key
    member.id.close()  # Only the first opening of a dataset sets its cache.
    name = name.encode() if isinstance(name, str) else name
    return h5py.Dataset(h5py.h5d.open(group.id, name, access), readonly=True)


def block_shape(dataset: h5py.Dataset) -> tuple[int, ...]:
    """The least that HDF5 reads of it."""
    reads_whole_chunks = _is_filtered(dataset) or _has_narrow_plain_chunks(dataset)
    return tuple(dataset.chunks) if reads_whole_chunks else (1,) * dataset.ndim


def _is_filtered(dataset: h5py.Dataset) -> bool:
    return bool(dataset.id.get_create_plist().get_nfilters())


def _has_narrow_plain_chunks(dataset: h5py.Dataset) -> bool:
    if dataset.chunks is None or dataset.ndim == 1 or _is_filtered(dataset):
        return False
    row_bytes = dataset.chunks[-1] * dataset.id.get_type().get_size()
    return bool(row_bytes < _PAGE_BYTES and dataset.chunks[1:] != dataset.shape[1:])


def load(path: Path, resources: ExitStack) -> Contents:
    contents = Contents(path, root="/", separator="/")
    _add_group(contents, (), open_file(path, resources), ancestors=())
    return contents


def _add_group(
    contents: Contents, location: Location, group: h5py.Group, ancestors: tuple[h5py.Group, ...]
) -> None:
    contents.group_attrs[location] = _attributes(group)
    ancestors = (*ancestors, group)
    for key in group:
        inner = (*location, to_text(key))
        try:
            member = open_member(group, key)
        except (KeyError, OSError, RuntimeError):
            link = group.get(key, getlink=True)
            if isinstance(link, h5py.HardLink):
                raise
            target = f"{link.path} in {getattr(link, 'filename', 'this file')}"
            contents.unreadable[inner] = f"it links to {target}, which must be restored"
            continue
        if isinstance(member, h5py.Dataset):
            _add_dataset(contents, inner, member)
        elif isinstance(member, h5py.Group) and member not in ancestors:
            _add_group(contents, inner, member, ancestors)


def _add_dataset(contents: Contents, location: Location, dataset: h5py.Dataset) -> None:
    is_placeholder = _NETCDF_PLACEHOLDER in str(dataset.attrs.get("NAME"))
    if dataset.shape is None or is_placeholder:
        return
    if reason := _foreign_type(dataset) or obstacle(dataset):
        contents.unreadable[location] = reason
        return
    attrs, dims, blocks = _attributes(dataset), _dimensions(dataset), block_shape(dataset)
    if dataset.dtype.names is None:
        contents.variables.append(
            Variable(location, dataset, attrs, dims, dataset.is_scale, blocks, dataset.id)
        )
        return
    contents.group_attrs[location] = attrs
    for name in dataset.dtype.names:
        column = _Column(dataset, name)
        contents.variables.append(
            Variable((*location, name), column, block_shape=blocks + dataset.dtype[name].shape)
        )


class _Column:
    """One field of a compound dataset. An array in the field adds its axes."""

    def __init__(self, table: h5py.Dataset, name: str) -> None:
        self._table, self._name = table, name
        self.shape: tuple[int, ...] = table.shape + table.dtype[name].shape
        self.dtype: np.dtype[Any] = table.dtype[name].base

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        rows = np.asarray(self._table.fields(self._name)[box[: self._table.ndim]])
        return np.asarray(rows[(slice(None),) * self._table.ndim + box[self._table.ndim :]])


def _attributes(owner: h5py.HLObject) -> dict[str, Attribute]:
    attrs = {}
    for key in owner.attrs:
        if key in _STRUCTURAL_ATTRS:
            continue
        try:
            value = to_attribute(owner.attrs[key])
        except (OSError, TypeError):  # Its type has no equivalent in NumPy.
            continue
        if value is not None:
            attrs[to_text(key)] = value
    return attrs


def _dimensions(dataset: h5py.Dataset) -> dict[int, str]:
    if dataset.is_scale and dataset.ndim == 1:
        return {0: dataset.name}
    names = {}
    for axis, dimension in enumerate(dataset.dims):
        try:
            name = dimension[0].name if len(dimension) else dimension.label
        except (KeyError, OSError, RuntimeError):  # Copying a dataset leaves its scales behind.
            continue
        if name:
            names[axis] = name
    return names


def _foreign_type(dataset: h5py.Dataset) -> str | None:
    try:
        dataset.id.get_type().dtype  # noqa: B018
    except (TypeError, ValueError):
        return "its type has no equivalent in NumPy: save it as plain numbers"
    return None
