"""Finds what an HDF5 dataset's values need and lack. HDF5 itself reads most of that as zeros."""

import os
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  Registers the filters that h5py lacks.

from fluxline.sources.contents import to_text

_MOST_LEVELS = 16


def obstacle(dataset: h5py.Dataset) -> str | None:
    """Why its values cannot be read, and the remedy."""
    return _Check().obstacle(dataset, 0)


class _Check:
    def __init__(self) -> None:
        self._sound: set[tuple[str, str]] = set()

    def obstacle(self, dataset: h5py.Dataset, level: int) -> str | None:
        problem = _missing_filter(dataset) or _missing_raw_bytes(dataset)
        if problem or not dataset.is_virtual:
            return problem
        key = os.path.realpath(dataset.file.filename), dataset.name
        if level > _MOST_LEVELS:
            return "it is a virtual dataset among its own sources: define it anew"
        if key not in self._sound:
            problem = self._missing_source(dataset, level)
            self._sound.add(key)
        return problem

    def _missing_source(self, dataset: h5py.Dataset, level: int) -> str | None:
        reaches: dict[tuple[str, str], list[tuple[int, ...]]] = {}
        for source in dataset.virtual_sources():
            names = source.file_name, source.dset_name
            # %b makes a series, which stands for the sources that exist.
            if not any("%b" in name.replace("%%", "") for name in names):
                key = names[0].replace("%%", "%"), names[1].replace("%%", "%")
                reaches.setdefault(key, []).append(_last_corner(source.src_space))
        for (file_name, name), corners in reaches.items():
            lost = f"it is a virtual dataset over {file_name} ({name}), which must be restored"
            try:
                with h5py.File(_source_path(dataset, file_name), "r", locking=False) as file:
                    found = file[name]
                    if not isinstance(found, h5py.Dataset) or not all(
                        last < length
                        for corner in corners
                        for last, length in zip(corner, found.shape or (), strict=False)
                    ):
                        return lost
                    if problem := self.obstacle(found, level + 1):
                        return problem
            except (KeyError, OSError):
                return lost
        return None


def _last_corner(space: h5py.h5s.SpaceID) -> tuple[int, ...]:
    """Empty if the selection takes as much as there is."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return ()
    if space.is_regular_hyperslab():
        _, _, count, block = space.get_regular_hyperslab()
        if h5py.h5s.UNLIMITED in (*count, *block):
            return ()
    return tuple(space.get_select_bounds()[1])


def _source_path(dataset: h5py.Dataset, file_name: str) -> Path:
    """In the order in which HDF5 looks."""
    own, name = Path(dataset.file.filename), Path(file_name)
    if file_name == ".":
        return own
    places = [name] if name.is_absolute() else []
    relative = name.name if name.is_absolute() else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(own.parent))
    folders = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    folders += [own.parent, Path(), own.resolve().parent]
    places += [folder / relative for folder in folders]
    return next(filter(Path.exists, places), name)


def _missing_filter(dataset: h5py.Dataset) -> str | None:
    creation = dataset.id.get_create_plist()
    for code, _, _, name in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            label = f"{code} {to_text(name)}".strip()
            return f"it needs HDF5 filter {label}: set HDF5_PLUGIN_PATH to that plugin's folder"
    return None


def _missing_raw_bytes(dataset: h5py.Dataset) -> str | None:
    if not dataset.external:
        return None
    # With no prefix, HDF5 looks in the working directory.
    folder = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    left = dataset.size * dataset.id.get_type().get_size()
    for name, offset, size in dataset.external:
        path, needed = Path(folder, name), min(size, left)
        if needed and not (path.is_file() and path.stat().st_size >= offset + needed):
            return (
                f"its values are in {path.absolute()}, which is missing or short: "
                "restore it, or run this in the folder where it is"
            )
        left -= needed
    return None
