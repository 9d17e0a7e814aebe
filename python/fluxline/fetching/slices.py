"""Writes a cut as a NumPy file, or as an HDF5 file with its coordinates and attributes."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.fetching.cuts import Cut
from fluxline.partial import Partial
from fluxline.pieces import Box, pieces, shape_of
from fluxline.reporting import Advance
from fluxline.trees.encoding import is_text, pack, unpack
from fluxline.trees.queries import as_text
from fluxline.trees.tidying import labelled

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


def write_cut(cut: Cut, name: str, partial: Partial, is_npy: bool, advance: Advance) -> None:
    """Values of a fixed size go into room that is made for them first, so it can be resumed."""
    lay_out, put = (_lay_out_npy, _put_npy) if is_npy else (_lay_out_hdf5, _put_hdf5)
    if not cut.dtype.hasobject and cut.dtype.kind != "U":
        done = partial.lay_out(lambda path: lay_out(path, cut, name))
        for box in _boxes_from(done, cut, partial, advance):
            put(partial.path, name, box, cut.read(box))
        return
    if is_npy and not is_text(cut.dtype):
        raise InvalidError(f"{name} has values of varying length, which .npy cannot hold; use .h5")
    # Others have no room of their own, so they are gathered first and then made into the file.
    dtype = h5py.string_dtype() if cut.dtype.kind == "U" else cut.dtype
    _gather(cut, dtype, partial, advance)
    convert = labelled if is_npy else _storable
    samples = [convert(np.empty(0, dtype)).dtype]
    if is_npy:
        samples += [convert(values).dtype for values in _gathered(cut, dtype, partial.path)]
    whole = partial.path.with_name(f"{partial.path.name}.whole")
    try:
        lay_out(whole, replace(cut, dtype=max(samples, key=lambda each: each.itemsize)), name)
        for box, values in zip(cut.boxes, _gathered(cut, dtype, partial.path), strict=True):
            put(whole, name, box, convert(values))
        partial.become(whole)
    finally:
        whole.unlink(missing_ok=True)


def _boxes_from(done: int, cut: Cut, partial: Partial, advance: Advance) -> Iterator[Box]:
    """Each counts as done when the next is asked for."""
    sizes = np.cumsum([0, *(math.prod(shape_of(box)) * cut.dtype.itemsize for box in cut.boxes)])
    for number, box in enumerate(cut.boxes[done:], done):
        advance(sizes[number], sizes[-1])
        yield box
        partial.reached(number + 1)


def _gather(cut: Cut, dtype: np.dtype[Any], partial: Partial, advance: Advance) -> None:
    """Appends each box's values to the partial file, after their length."""
    done = partial.lay_out(Path.touch)
    with partial.path.open("r+b") as file:
        for _ in range(done):
            file.seek(int.from_bytes(file.read(8)), os.SEEK_CUR)
        for box in _boxes_from(done, cut, partial, advance):
            packed = pack(np.asarray(cut.read(box)), dtype)
            file.writelines([len(packed).to_bytes(8), packed])
            file.flush()


def _gathered(cut: Cut, dtype: np.dtype[Any], path: Path) -> Iterator[NDArray[Any]]:
    with path.open("rb") as file:
        for box in cut.boxes:
            yield unpack(file.read(int.from_bytes(file.read(8))), dtype, shape_of(box))


# The file is opened for each box, so that neither memory nor an interruption holds anything back.
def _put_npy(path: Path, name: str, box: Box, values: NDArray[Any]) -> None:
    open_memmap(path, "r+")[box or ...] = values


def _put_hdf5(path: Path, name: str, box: Box, values: NDArray[Any]) -> None:
    with h5py.File(path, "r+", locking=False) as file:
        if values.dtype.hasobject:
            # Assigning would take sequences that happen to be equally long for another axis.
            file[name].write_direct(values, dest_sel=box or None)
        else:
            file[name][box] = values


def _lay_out_npy(path: Path, cut: Cut, name: str) -> None:
    start = open_memmap(path, "w+", _bare(cut.dtype.base), cut.shape + cut.dtype.shape).offset
    # A full disk would otherwise show as a crash, when the mapped file is written to.
    with path.open("r+b") as file:
        size = path.stat().st_size
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.seek(start)
            file.writelines(bytes(*shape_of(box)) for box in pieces([size - start], 1))


def _bare(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Without h5py's notes on text and enumerations, which a NumPy file cannot hold."""
    return np.dtype(np.lib.format.drop_metadata(dtype))


def _lay_out_hdf5(path: Path, cut: Cut, name: str) -> None:
    with h5py.File(path, "w", locking=False) as file:
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        if not cut.dtype.hasobject:
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        dataset = file.create_dataset(name, cut.shape, cut.dtype, dcpl=creation, track_order=True)
        dataset.attrs.update({key: _storable(value) for key, value in cut.attrs.items()})
        _add_coordinates(file, dataset, cut)


def _add_coordinates(file: h5py.File, dataset: h5py.Dataset, cut: Cut) -> None:
    """As netCDF-4 does it, with a scale on every axis, so that xarray opens the file."""
    if "/" in "".join([*cut.dims, *cut.coords]) or dataset.name[1:] in cut.dims:
        return
    coords = {name: each for name, each in cut.coords.items() if name not in file}
    for name, (_, labels, attrs) in coords.items():
        made = file.create_dataset(name, data=_storable(labels), track_order=True)
        made.attrs.update({key: _storable(value) for key, value in attrs.items()})
    for axis, (dim, length) in enumerate(zip(cut.dims, cut.shape, strict=True)):
        scale = file[dim] if dim in coords else file.create_dataset(dim, (length,), ">f4")
        scale.make_scale(dim if dim in coords else f"{_BARE_DIMENSION}{length:10}")
        dataset.dims[axis].attach_scale(scale)
    if others := [name for name in coords if name not in cut.dims]:
        dataset.attrs["coordinates"] = " ".join(others)
        for name in others:
            file[name].dims[0].attach_scale(file[cut.dims[coords[name].axis]])


def _storable(value: Any) -> Any:
    """Text as HDF5 takes it. A reference, which means nothing in another file, becomes text."""
    array = np.asarray(value)
    is_foreign = array.dtype.kind == "O" and h5py.check_vlen_dtype(array.dtype) is None
    if array.dtype.kind == "U" or is_foreign:
        texts = [as_text(getattr(item, "path", item)) for item in array.flat]
        return np.array(texts, h5py.string_dtype()).reshape(array.shape)
    return value
