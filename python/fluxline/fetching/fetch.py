"""Decides what an address is, and where its copy goes."""

import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import fluxline
from fluxline.errors import ConflictError, InvalidError
from fluxline.fetching.cuts import by_index, by_label
from fluxline.fetching.files import fetch_file
from fluxline.fetching.runs import fetch_run, fetch_run_as_file
from fluxline.fetching.slices import write_cut
from fluxline.mds.opening import is_shot, open_shot
from fluxline.mds.to_hdf5 import tree_to_hdf5
from fluxline.partial import partial_file
from fluxline.pieces import Box
from fluxline.reader import Run
from fluxline.reporting import Advance, Say, silent
from fluxline.trees.objects import Dataset, File
from fluxline.variables import Variable

_HDF5_ENDINGS = (".h5", ".hdf5", ".nc")
T = TypeVar("T")


class Part(NamedTuple):
    """Which part of the source is wanted. Without a name, all of it."""

    name: str | None = None
    slice: str | None = None
    labels: Sequence[str] = ()
    step: int | None = None


def fetch(
    url: str,
    to: Path | None,
    part: Part,
    launch: str | None = None,
    *,
    overwrite: bool = False,
    say: Say = silent,
    advance: Advance = silent,
) -> Path:
    """Returns the file or folder that it made."""
    url = url.strip()
    if part.name is None and part != Part(labels=part.labels[:0]):
        raise InvalidError("--index, --sel and --step need the --name of a variable")
    if part.slice is not None and part.labels:
        raise InvalidError("give --index or --sel, not both")
    if launch is not None and is_shot(url):
        raise InvalidError("--launch is for runs; a tree has shots")
    if part.name is None and to is not None and to.suffix.lower() == ".npy":
        raise InvalidError(f"{to} can hold one array; give its --name")

    if part.name is None and is_shot(url):
        path = _file_path(to, "_".join(url.rstrip("/").split("/")[-2:]) + ".h5")
        tree_to_hdf5(url, path, overwrite=overwrite, say=say, advance=advance)
        return path
    source = File(*open_shot(url)) if is_shot(url) else fluxline.open(url, launch=launch)
    own_name = unquote(posixpath.basename(url.rstrip("/")))
    with source:
        if part.name is not None:
            return _fetch_slice(source, part.name, part, to, overwrite, say, advance)
        if isinstance(source, File):
            if "://" not in url:
                raise InvalidError(f"{url} is on this machine already; give --name for a part")
            path = _file_path(to, own_name)
            fetch_file(url, path, overwrite, say, advance)
            return path
        path = to or Path(_file_name(own_name))
        if path.suffix.lower() in _HDF5_ENDINGS:
            fetch_run_as_file(source, path, overwrite, say, advance)
        else:
            fetch_run(source, path, say, advance)
        if source.state != "closed":
            say(f"The run is {source.state}: these are its {len(source.steps):,} steps so far.")
        return path


def _file_name(name: str) -> str:
    """A name from the source is never a path."""
    return re.sub(r"[/\\\0]", "_", name).lstrip(".") or "fetched"


def _file_path(to: Path | None, own_name: str) -> Path:
    return (to or Path()) / _file_name(own_name) if to is None or to.is_dir() else to


def _of_one_version(
    read: Callable[[Box], T], file: File, version: str | None
) -> Callable[[Box], T]:
    """A dataset follows its file through changes, but the pieces of one copy must not."""

    def checked(box: Box) -> T:
        values = read(box)
        if file.version != version:
            raise ConflictError(f"{file.target} changed while it was copied; fetch it again")
        return values

    return checked


def _fetch_slice(
    source: Run | File,
    name: str,
    part: Part,
    to: Path | None,
    overwrite: bool,
    say: Say,
    advance: Advance,
) -> Path:
    version: Any
    if isinstance(source, Run):
        variable = (source if part.step is None else source.step(part.step))[name]
        leaf, version = _file_name(name), (source.launch, len(source.steps))
    elif part.step is not None:
        raise InvalidError(f"--step is for runs, and {source.target} is not one; give --index")
    else:
        variable, version = source[name], source.version
        leaf = posixpath.basename(variable.name).lstrip("@")
    if not isinstance(variable, Variable | Dataset):
        raise InvalidError(
            f"{variable.name} is no dataset; it has {[*getattr(variable, 'keys', list)()][:20]}"
        )
    cut = by_label(variable, part.labels) if part.labels else by_index(variable, part.slice or "")
    if isinstance(source, File) and isinstance(variable, Dataset):
        cut.read = _of_one_version(cut.read, source, version)
        version = None if variable.node.volatile else version
    path = _file_path(to, f"{leaf}.h5")
    is_npy = path.suffix.lower() == ".npy"
    identity = version and repr((source.target, version, part, cut.dtype, cut.boxes))
    with partial_file(path, identity, overwrite, say) as partial:
        write_cut(cut, leaf, partial, is_npy, advance)
    return path
