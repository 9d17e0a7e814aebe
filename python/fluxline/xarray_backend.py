"""`xarray.open_dataset(target, engine="fluxline")`: a run, file or tree, read only when needed."""

import glob
import os
import posixpath
import warnings
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any
from uuid import uuid4

import numpy as np
import xarray
from numpy.typing import NDArray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from fluxline import labels, reader
from fluxline.coordinates import coordinate
from fluxline.errors import ConflictError, InvalidError
from fluxline.indexing import Pick, as_index, split
from fluxline.trees.encoding import is_text
from fluxline.trees.objects import Dataset, File, Group
from fluxline.trees.selecting import labels_of
from fluxline.trees.source import is_bare_dimension
from fluxline.trees.tidying import labelled, plain_attrs
from fluxline.values import Path
from fluxline.variables import RunVariable, Variable


class _Lazy(BackendArray):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, picks: Sequence[Pick]) -> NDArray[Any]:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._outer)

    def _outer(self, key: tuple[Any, ...]) -> NDArray[Any]:
        axes = [split(item, (length,)) for item, length in zip(key, self.shape, strict=True)]
        block = self.read([picks[0] for picks, _ in axes])
        for axis, (_, rest) in reversed(list(enumerate(axes))):
            block = block[(*[slice(None)] * axis, *rest, ...)]
        return block

    def variable(self, dims: Sequence[str], attrs: Any, chunks: Any) -> xarray.Variable:
        encoding = {"preferred_chunks": dict(zip(dims, chunks, strict=False))}
        return xarray.Variable(dims, indexing.LazilyIndexedArray(self), attrs, encoding)


class _InTree(_Lazy):
    """`version` is a file's when it was opened: Dask's chunks and the indexes must be of one."""

    def __init__(self, dataset: Dataset, version: str | None) -> None:
        self.dataset, self.shape, self.stored = dataset, dataset.shape, dataset.dtype
        self.version = version
        # xarray joins single characters into text by itself.
        self.is_text = is_text(self.stored) and (self.stored != "S1" or dataset.is_scale)
        self.dtype = np.dtype(object) if self.is_text else self.stored.newbyteorder("=")

    def read(self, picks: Sequence[Pick]) -> NDArray[Any]:
        block = self.dataset.read(picks)
        if self.version is not None and (file := self.dataset.file).version != self.version:
            raise ConflictError(f"{file.target} has changed since it was opened; open it again")
        if (self.dataset.shape, self.dataset.dtype) != (self.shape, self.stored):
            raise ConflictError(f"{self.dataset.name} has changed its shape or type; open it again")
        return (labelled(block) if self.is_text else block).astype(self.dtype, copy=False)


class _OpenRun:
    """A run that other processes can open for themselves."""

    def __init__(self, run: reader.Run, launch: str | None, invite: Path | None) -> None:
        self.run, self._settings = run, (run.target, launch, invite, uuid4().hex)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, self._settings


@lru_cache(maxsize=16)
def _reopen(target: str, launch: str | None, invite: Path | None, opening: str) -> _OpenRun:
    return _OpenRun(reader.open_run(target, launch=launch, invite=invite), launch, invite)


class _InRun(_Lazy):
    """A variable at the steps that have it or, with `along`, its chunks joined on that axis."""

    def __init__(self, opened: _OpenRun, variable: Variable, along: int | None = None) -> None:
        self.opened, self.name, self.dtype, self.along = (
            opened,
            variable.name,
            variable.dtype,
            along,
        )
        self.shape, self.launch = variable.shape, opened.run.launch
        self.steps = variable.steps if isinstance(variable, RunVariable) else None
        if isinstance(variable, RunVariable):
            self.shape = (len(variable.steps), *self.shape[1:])
            if along is not None:
                total = int(labels.chunk_lengths(variable, along)[variable.forms.at >= 0].sum())
                self.shape = (*self.shape[1 : along + 1], total, *self.shape[along + 2 :])

    def read(self, picks: Sequence[Pick]) -> NDArray[Any]:
        run = self.opened.run
        if run.launch != self.launch:
            raise ConflictError(f"{run.target} has a new launch; open it again, or give launch=")
        variable = run[self.name]
        if self.steps is None or not isinstance(variable, RunVariable):
            return variable.read(picks)
        if self.along is not None:
            return labels.read_joined(
                variable, np.searchsorted(run.steps, self.steps), self.along, picks
            )
        positions = np.searchsorted(run.steps, self.steps[as_index(picks[0])])
        return variable.read([positions, *picks[1:]]).astype(self.dtype, copy=False)


def _run_dataset(opened: _OpenRun, dropped: set[str]) -> xarray.Dataset:
    run, clock = opened.run, opened.run.get("time")
    has_series = isinstance(clock, RunVariable) and clock.dims == ("step", "time")
    is_taken = "time" in run or any("time" in variable.dims for variable in run.values())
    variables = {"step_time" if is_taken else "time": xarray.Variable("step", run.times)}
    variables["step"], sizes = xarray.Variable("step", run.steps), {"step": len(run.steps)}
    coords = set(variables)
    # Coordinates come first, so that they keep their dimensions' names.
    for name in sorted(run.keys() - dropped, key=lambda name: (name not in run[name].dims, name)):
        variable, along = run[name], None
        dims = list(variable.dims)
        if isinstance(variable, RunVariable) and has_series and "time" in dims:
            along = dims.index("time") - 1
            lengths = labels.chunk_lengths(variable, along), labels.chunk_lengths(clock, 0)
            along, dims = (along, dims[1:]) if np.array_equal(*lengths) else (None, dims)
        array = _InRun(opened, variable, along)
        if None in array.shape:
            message = f"{name!r} changes its shape, and is left out; read it with fluxline.open"
            warnings.warn(message, stacklevel=5)
            continue
        if array.steps is not None and along is None and len(array.steps) < len(run.steps):
            dims[0] = f"{name}_step"
            variables[dims[0]] = xarray.Variable(dims[0], array.steps)
        for axis, length in enumerate(array.shape):
            dim = dims[axis]
            if sizes.setdefault(dim, length) != length or dim in dims[:axis]:
                dims[axis] = (
                    f"{name}_{dim}" if dim not in variable.dims[:axis] else f"{name}_dim{axis}"
                )
                # A variable that was cut or thinned has its own part of the coordinate.
                if (own := coordinate(variable, dim, length)) is not None:
                    variables[dims[axis]] = xarray.Variable(dims[axis], own, run[dim].attrs)
        is_large = variable.nbytes >= len(run.steps) << 18
        chunks = [1] if is_large and array.steps is not None and along is None else []
        variables[name] = array.variable(dims, variable.attrs, chunks)
        coords.update(variable.coords)
    return xarray.Dataset(variables, attrs=run.attrs).set_coords(coords & variables.keys())


class _Dimensions:
    """Names axes so that equal names mean equal lengths and labels, throughout a file."""

    def __init__(self) -> None:
        self.meanings: dict[str, tuple[str | None, int]] = {}
        self.phony: dict[tuple[int, int], str] = {}

    def of(self, dataset: Dataset) -> list[str]:
        names: list[str] = []
        for axis, length in enumerate(dataset.shape):
            name = dataset.node.dims[axis] if dataset.node.dims else ""
            is_own = is_bare_dimension(dataset.node.attrs)
            meaning = dataset.name if is_own else next(iter(dataset.scales[axis]), None), length
            if not name:
                key = length, dataset.shape[:axis].count(length)
                name = self.phony.setdefault(key, f"phony_dim_{len(self.phony)}")
            elif self.meanings.setdefault(name, meaning) != meaning or name in names:
                name = f"{posixpath.basename(dataset.name)}_{name}"
            names.append(name)
        return names


def _group_dataset(
    group: Group, version: str | None, dimensions: _Dimensions, dropped: set[str]
) -> xarray.Dataset:
    variables: dict[str, xarray.Variable] = {}
    members = {name: item for name, item in group.items() if isinstance(item, Dataset)}
    for name, dataset in members.items():
        if name in dropped or dataset.shape is None or dataset.dtype.shape:
            continue
        if is_bare_dimension(dataset.node.attrs):
            continue
        dims = dimensions.of(dataset)
        for dim, paths, length in zip(dims, dataset.scales, dataset.shape, strict=True):
            if paths and not any(dim in names for names in (members, variables, dropped)):
                with group._handle.using() as source:
                    scale = labels_of(source, paths[0], length)
                if scale is not None:
                    labelling = _InTree(Dataset(group._handle, scale), version)
                    variables[dim] = labelling.variable([dim], plain_attrs(scale), ())
        variable = _InTree(dataset, version).variable(
            dims, plain_attrs(dataset.node), dataset.chunks or ()
        )
        variables[name.removeprefix("_nc4_non_coord_")] = variable
    return xarray.Dataset(variables, attrs=plain_attrs(group.node))


class Backend(BackendEntrypoint):
    description = "Open Fluxline runs, HDF5 and netCDF-4 files and MDSplus trees, here or on a hub"
    supports_groups = True
    open_dataset_parameters = (
        *("filename_or_obj", "drop_variables", "group", "launch", "invite", "mask_and_scale"),
        *("decode_times", "decode_timedelta", "decode_coords", "concat_characters", "use_cftime"),
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Only a run's folder. Files and addresses are left to the engines that have them now."""
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        return any(glob.iglob("*/*.roster", root_dir=os.path.expanduser(filename_or_obj)))

    def open_dataset(self, filename_or_obj: Any, **settings: Any) -> xarray.Dataset:
        """Takes `group`, `launch` and `invite`, and xarray's own settings for decoding."""
        return self._open(filename_or_obj, deep=False, **settings)["/"]

    def open_groups_as_dict(
        self, filename_or_obj: Any, **settings: Any
    ) -> dict[str, xarray.Dataset]:
        return self._open(filename_or_obj, deep=True, **settings)

    def open_datatree(self, filename_or_obj: Any, **settings: Any) -> "xarray.DataTree":
        groups = self.open_groups_as_dict(filename_or_obj, **settings)
        tree = xarray.DataTree.from_dict(groups)
        tree.set_close(groups["/"].close)
        return tree

    def _open(
        self,
        target: Path,
        *,
        deep: bool,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        launch: str | None = None,
        invite: Path | None = None,
        **decoding: Any,
    ) -> dict[str, xarray.Dataset]:
        dropped = {drop_variables} if isinstance(drop_variables, str) else {*(drop_variables or ())}
        opened = reader.open(os.path.expanduser(target), launch=launch, invite=invite)
        if not isinstance(opened, File):
            if group not in (None, "/"):
                raise InvalidError(f"{opened.target} is a run, which has no groups")
            # A run's values are as they were put: there is nothing to decode.
            return {"/": _run_dataset(_OpenRun(opened, launch, invite), dropped)}
        # A shot gains nodes for hours, while those that it has stay as they are.
        version = opened.version if opened._handle.source.literal else None
        top, dimensions = opened[group or "/"], _Dimensions()
        if not isinstance(top, Group):
            raise InvalidError(f"{top.name} is not a group; give group={top.parent.name!r}")
        groups = {"": top}
        if deep:
            top.visititems(
                lambda path, item: groups.update({path: item} if isinstance(item, Group) else {})
            )
        datasets = {
            f"/{path}": xarray.decode_cf(
                _group_dataset(item, version, dimensions, dropped), **decoding
            )
            for path, item in groups.items()
        }
        datasets["/"].set_close(opened._handle.release)
        return datasets
