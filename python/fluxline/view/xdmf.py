"""Describes an exported run in XDMF 2, so that ParaView and VisIt open it as a time series.

Values stay in the exported file. Positions go in a file beside it, in the form that they read.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import h5py
import numpy as np
from numpy.typing import NDArray

from fluxline.errors import ConflictError, InvalidError
from fluxline.reader import Run
from fluxline.view import channels, meshes
from fluxline.view.fields import Axis, Field
from fluxline.view.pictures import Floats
from fluxline.view.scenes import RunScene
from fluxline.view.settings import View

_RESERVED = re.compile(r"(step|time|_fluxline|\.|from_step_.*)_*")


def paths_beside(exported: Path) -> tuple[Path, Path]:
    """The XDMF file and its positions. Neither may exist yet."""
    if ":" in exported.name or exported.suffix == ".xdmf":
        raise InvalidError(f"XDMF cannot refer to {exported.name}. Name it as in run.h5.")
    paths = exported.with_suffix(".xdmf"), exported.with_suffix(".mesh.h5")
    if found := [path for path in paths if path.exists()]:
        raise ConflictError(f"{found[0]} exists. Remove it, or export under another name.")
    return paths


def write_xdmf(run: Run, exported: Path) -> tuple[Path, list[str]]:
    """`exported` must be this snapshot's. Returns the file, and the arrays that it leaves out."""
    path, mesh_path = paths_beside(exported)
    root = Element("Xdmf", Version="2.0")
    series = _collection(SubElement(root, "Domain"), "run", "Temporal")
    is_timed = np.isfinite(run.times).all() and (np.diff(run.times) > 0).all()
    memo: dict[Any, Any] = {}
    try:
        with h5py.File(exported) as file, h5py.File(mesh_path, "x") as mesh_file:
            grids = _Grids(file, mesh_file)
            for position, time in enumerate((run.times if is_timed else run.steps).tolist()):
                scene = RunScene(run, View(position=position), memo)
                if found := grids.at(scene):
                    step = _collection(series, f"step {scene.step.number}", "Spatial")
                    SubElement(step, "Time", Value=repr(time))
                    step.extend(found)
        if not len(series):
            raise InvalidError(
                f"{exported} is written, but no XDMF: the run has no image, volume, mesh or "
                "particles of integers, float32 or float64."
            )
        indent(root, " ")
        with path.open("xb") as out:
            ElementTree(root).write(out, "utf-8", xml_declaration=True)
    except BaseException:
        mesh_path.unlink(missing_ok=True)
        raise
    return path, sorted(grids.left_out)


def _collection(parent: Element, name: str, kind: str) -> Element:
    return SubElement(parent, "Grid", Name=name, GridType="Collection", CollectionType=kind)


def _spaced(numbers: Sequence[int]) -> str:
    return " ".join(map(str, numbers))


class _Array:
    """A dataset as XDMF names it. h5py is slow to answer, so it is asked once."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self.shape: tuple[int, ...] = dataset.shape

    @cached_property
    def item(self) -> Element:
        """One element, which serves wherever the array is named."""
        kind, size = self._dataset.dtype.kind, self._dataset.dtype.itemsize
        names = {
            "f": "Float",
            "i": "Char" if size == 1 else "Int",
            "u": "UChar" if size == 1 else "UInt",
        }
        item = Element("DataItem", Format="HDF", Dimensions=_spaced(self.shape))
        item.attrib |= {"NumberType": names[kind], "Precision": str(size)}
        item.text = f"{Path(self._dataset.file.filename).name}:{self._dataset.name}"
        return item


_Place = tuple[_Array, int | None]
"""An array, and a step's index in it unless it is static."""


def _slab(place: _Place, shape: Sequence[int], column: tuple[int, int] | None = None) -> Element:
    """One step of a dataset, as `shape`. `column` is an axis of the variable and an index on it."""
    array, index = place
    start, count = [0] * len(array.shape), list(array.shape)
    if index is not None:
        start[0], count[0] = index, 1
    if column is not None:
        axis = column[0] + (index is not None)
        start[axis], count[axis] = column[1], 1
    whole = array.item
    kind = {key: whole.attrib[key] for key in ("NumberType", "Precision")}
    slab = Element("DataItem", kind, ItemType="HyperSlab", Dimensions=_spaced(shape))
    selection = SubElement(slab, "DataItem", Format="XML", Dimensions=f"3 {len(start)}")
    selection.set("NumberType", "Int")
    selection.text = _spaced([*start, *[1] * len(start), *count])
    slab.append(whole)
    return slab


class _Grids:
    def __init__(self, file: h5py.File, mesh_file: h5py.File) -> None:
        self._mesh_file = mesh_file
        self._written: dict[object, _Array] = {}
        self.left_out: set[str] = set()
        self._holders: dict[str, list[tuple[NDArray[np.int64], _Array]]] = {}
        for group in (file, *(file[name] for name in file if isinstance(file[name], h5py.Group))):
            if "step" in group:
                steps = group["step"][...]
                for name, dataset in group.items():
                    if isinstance(dataset, h5py.Dataset) and "fluxline_start" not in dataset.attrs:
                        self._holders.setdefault(name, []).append((steps, _Array(dataset)))
        for holders in self._holders.values():
            holders.sort(key=lambda holder: holder[0][:1].tolist())
        self._firsts = {
            name: np.array([steps[0] if len(steps) else 0 for steps, _ in holders])
            for name, holders in self._holders.items()
        }

    def at(self, scene: RunScene) -> list[Element]:
        """One grid for each mesh at this step, with the variables that lie on it."""
        arrays = [name for name in scene.step if scene.step[name].ndim]
        supports = {name for each in arrays for name in scene.step[each].coords}
        supports |= {str(scene.step[name].attrs.get("cells")) for name in arrays}
        grids: dict[object, Element] = {}
        for name in arrays:
            field = scene.field(name)
            places = meshes.positions(scene, field)
            is_field = (len(field.axes) > 1 or places) and not channels.is_signal(scene, field)
            if is_field and name not in supports and 0 not in field.shape:
                place = self._place(field, scene.step.number)
                if place is None or not self._add(grids, scene, field, places, place):
                    self.left_out.add(name)
        return list(grids.values())

    def _place(self, field: Field, step: int) -> _Place | None:
        dtype, name = field.source.dtype, field.name.replace("%", "%25").replace("/", "%2F")
        name += "_" * bool(_RESERVED.fullmatch(name))
        is_readable = dtype.kind in "iu" or dtype in (np.float32, np.float64)
        if not is_readable or ":" in name or name != name.strip() or name not in self._holders:
            return None
        begun = int(np.searchsorted(self._firsts[name], step, "right"))
        for steps, dataset in (self._holders[name][at] for at in reversed(range(max(begun, 1)))):
            if field.source.static:
                return (dataset, None) if dataset.shape == field.shape else None
            index = int(np.searchsorted(steps, step))
            if index < len(steps) and steps[index] == step and dataset.shape[1:] == field.shape:
                return dataset, index
        return None

    def _add(
        self,
        grids: dict[object, Element],
        scene: RunScene,
        field: Field,
        places: list[Field],
        place: _Place,
    ) -> bool:
        """Puts the field on its grid, unless XDMF has none of its kind."""
        if not places and meshes.is_table(field) and meshes.are_particles(scene, field):
            grids[field.name] = self._particles(scene, field, place)
            return True
        is_scattered = bool(places) and len(places[0].axes) == 1
        if len(field.axes) > (1 if is_scattered else 3):
            return False
        cells = scene.field(str(field.attrs["cells"])) if "cells" in field.attrs else None
        sources = [each.name for each in (*places, *filter(None, [cells]))]
        if not is_scattered:
            sources += [axis.title for axis in field.axes if axis.title]
        # A mesh is written again only where something that it is made from was put again.
        origins = tuple((name, *scene.origin(name)) for name in sources)
        key = origins if is_scattered else (origins, field.shape)
        shape = field.shape if is_scattered else (1, *field.shape)[-3:]
        if key not in grids:
            grid = grids[key] = Element("Grid", Name=field.name, GridType="Uniform")
            if is_scattered:
                self._nodes(grid, key, lambda: [each.values() for each in places[:3]], cells)
            elif places:
                SubElement(grid, "Topology", TopologyType="3DSMesh", Dimensions=_spaced(shape))
                points = self._stored(key, lambda: _points(_cartesian(field, places)))
                SubElement(grid, "Geometry", GeometryType="XYZ").append(points.item)
            else:
                SubElement(grid, "Topology", TopologyType="3DRectMesh", Dimensions=_spaced(shape))
                SubElement(grid, "Geometry", GeometryType="VXVYVZ").extend(self._axes(key, field))
        is_of_cells = is_scattered and field.shape != places[0].shape
        _attribute(grids[key], field.name, _slab(place, shape), "Cell" if is_of_cells else "Node")
        return True

    def _axes(self, key: object, field: Field) -> Iterator[Element]:
        """As in an image, the last dimension is x."""
        for at, axis in enumerate([*field.axes[::-1], None][:3]):
            yield self._stored((key, at), partial(_places_along, axis)).item

    def _particles(self, scene: RunScene, field: Field, place: _Place) -> Element:
        """The first three quantities place them, and each is also a value."""
        rows, columns = meshes.table_axes(field)
        axis = field.dims.index(columns.name)
        grid = Element("Grid", Name=field.name, GridType="Uniform")
        key = (field.name, *scene.origin(field.name))
        self._nodes(grid, key, lambda: list(np.moveaxis(field.values(), axis, 0)[:3]), None)
        for at, name in enumerate(meshes.quantities(columns)):
            _attribute(
                grid, f"{field.name} {name}", _slab(place, [rows.length], (axis, at)), "Node"
            )
        return grid

    def _nodes(
        self, grid: Element, key: object, places: Callable[[], list[Floats]], cells: Field | None
    ) -> None:
        points = self._stored(key, lambda: _points(places()))
        if cells is None:
            count = str(points.shape[0])
            SubElement(
                grid,
                "Topology",
                TopologyType="Polyvertex",
                NumberOfElements=count,
                NodesPerElement="1",
            )
        else:
            table = self._stored(
                (key, "cells"), lambda: meshes.triangles(cells, points.shape[0]).astype("i4")
            )
            kind = {"TopologyType": "Triangle", "NumberOfElements": str(table.shape[0])}
            SubElement(grid, "Topology", kind).append(table.item)
        SubElement(grid, "Geometry", GeometryType="XYZ").append(points.item)

    def _stored(self, key: object, make: Callable[[], NDArray[Any]]) -> _Array:
        if key not in self._written:
            name = str(len(self._written))
            self._written[key] = _Array(self._mesh_file.create_dataset(name, data=make()))
        return self._written[key]


def _places_along(axis: Axis | None) -> Floats:
    return np.zeros(1) if axis is None else axis.places(np.arange(axis.length))


def _attribute(grid: Element, name: str, values: Element, centre: str) -> None:
    SubElement(grid, "Attribute", Name=name, AttributeType="Scalar", Center=centre).append(values)


def _points(coordinates: Sequence[Floats]) -> Floats:
    flat = [each.ravel() for each in coordinates]
    return np.stack([*flat, np.zeros_like(flat[0])][:3], axis=1)


def _cartesian(field: Field, places: list[Field]) -> Sequence[Floats]:
    """The nodes of a curvilinear mesh. A plane's R and Z are swept round an axis in radians."""

    def spread(values: Floats, dims: list[str]) -> Floats:
        ordered = values.transpose([dims.index(dim) for dim in field.dims if dim in dims])
        lengths = [axis.length if axis.name in dims else 1 for axis in field.axes]
        return np.broadcast_to(ordered.reshape(lengths), field.shape)

    others = [axis for axis in field.axes if axis.name not in places[0].dims]
    known = [spread(each.values(), each.dims) for each in places[: len(places[0].axes)]]
    if not others:
        return known
    third = spread(others[0].places(np.arange(others[0].length)), [others[0].name])
    if others[0].units in ("rad", "radian", "radians") and others[0].is_measured:
        return known[0] * np.cos(third), known[0] * np.sin(third), known[1]
    return *known, third
