"""Writes a cut as a NumPy file, or as an HDF5 file with its coordinates and attributes."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from fluxline.errors import InvalidError
from fluxline.fetching.cuts import Cut
from fluxline.fetching.partial import Partial
from fluxline.pieces import shape_of
from fluxline.reporting import Advance
from fluxline.trees.queries import as_text
from fluxline.trees.selecting import labelled

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


def write_cut(cut: Cut, name: str, partial: Partial, is_npy: bool, advance: Advance) -> None:
    """Values of a fixed size go into room that is made for them first, and can be resumed."""
    if cut.dtype.hasobject or cut.dtype.kind == "U":
        values = np.empty(cut.shape, cut.dtype)
        for box in cut.boxes:
            values[box or ...] = cut.read(box)
        make = _save_npy if is_npy else _lay_out_hdf5
        partial.lay_out(lambda path: make(path, cut, name, values))
        return
    done = partial.lay_out(
        lambda path: (_lay_out_npy if is_npy else _lay_out_hdf5)(path, cut, name)
    )
    sizes = np.cumsum([0, *(np.prod(shape_of(box)) * cut.dtype.itemsize for box in cut.boxes)])
    for number, box in enumerate(cut.boxes[done:], done):
        advance(sizes[number], sizes[-1])
        values = cut.read(box)
        # Opened for each box, so that neither memory nor an interruption holds anything back.
        with ExitStack() as opened:
            if is_npy:
                open_memmap(partial.path, "r+")[box or ...] = values
            else:
                opened.enter_context(h5py.File(partial.path, "r+", locking=False))[name][box] = (
                    values
                )
        partial.reached(number + 1)


def _lay_out_npy(path: Path, cut: Cut, name: str) -> None:
    open_memmap(path, "w+", _bare(cut.dtype.base), cut.shape + cut.dtype.shape)
    # A full disk would otherwise show as a crash, when the mapped file is written to.
    with path.open("r+b") as file:
        os.posix_fallocate(file.fileno(), 0, path.stat().st_size)


def _bare(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Without h5py's notes on text and enumerations, which a NumPy file cannot hold."""
    return np.dtype(np.lib.format.drop_metadata(dtype))


def _save_npy(path: Path, cut: Cut, name: str, values: NDArray[Any]) -> None:
    if (plain := labelled(values)).dtype.hasobject:
        raise InvalidError(f"{name} has values of varying length, which .npy cannot hold; use .h5")
    with path.open("wb") as file:
        np.save(file, plain)


def _lay_out_hdf5(path: Path, cut: Cut, name: str, values: NDArray[Any] | None = None) -> None:
    with h5py.File(path, "w", locking=False) as file:
        if values is None:
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            dataset = file.create_dataset(
                name, cut.shape, cut.dtype, dcpl=creation, track_order=True
            )
        else:
            dataset = file.create_dataset(name, data=_storable(values), track_order=True)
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
