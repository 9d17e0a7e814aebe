"""The table of file formats, each recognised by its content."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fluxline.errors import InvalidError
from fluxline.reporting import Advance
from fluxline.sources.contents import Contents
from fluxline.sources.options import Options, TableOptions

_TEXT_PROBE_BYTES = 4096


class Format(NamedTuple):
    name: str
    recognises: Callable[[BinaryIO], bool]
    module: str
    """Imported on first use, with its libraries. Has `load(path, resources) -> Contents`."""


def _signature(*choices: bytes, offset: int = 0) -> Callable[[BinaryIO], bool]:
    def recognises(file: BinaryIO) -> bool:
        file.seek(offset)
        return file.read(max(map(len, choices))).startswith(choices)

    return recognises


def _is_hdf5(file: BinaryIO) -> bool:
    # A user block may come first: 512 bytes, or a larger power of two.
    size = file.seek(0, 2)
    offsets = [0, *(1 << power for power in range(9, size.bit_length()))]
    return any(_signature(b"\x89HDF\r\n\x1a\n", offset=offset)(file) for offset in offsets)


# The first match wins. HDF5 is last because the others may hold its signature further in.
FORMATS = (
    Format(".npy", _signature(b"\x93NUMPY"), "npy"),
    Format(".npz", _signature(b"PK\x03\x04", b"PK\x05\x06"), "npz"),
    Format("IDL save", _signature(b"SR\x00\x04", b"SR\x00\x06"), "idl"),
    Format("MATLAB v5 to v7", _signature(b"\x00\x01IM", b"\x01\x00MI", offset=124), "matlab5"),
    Format("MATLAB v7.3", _signature(b"\x00\x02IM", b"\x02\x00MI", offset=124), "matlab73"),
    Format("HDF5 or netCDF-4", _is_hdf5, "hdf5"),
)

_REFUSALS = (
    (
        _signature(b"CDF\x01", b"CDF\x02", b"CDF\x05"),
        "is netCDF-3, which Fluxline does not read. Convert it: nccopy -k nc4 OLD.nc NEW.nc",
    ),
    (_signature(b"\x0e\x03\x13\x01"), "is HDF4, not HDF5. Convert it with h4toh5."),
    (_signature(b"\xd0\xcf\x11\xe0"), "is an Office document. Save the sheet as CSV."),
    (_signature(b"\x1f\x8b"), "is compressed with gzip. Unpack it with gunzip."),
)


def load_contents(path: Path, resources: ExitStack, options: Options, advance: Advance) -> Contents:
    """List a file's variables. They can be read until `resources` closes."""
    if (binary := _format_of(path, options.table)) is None:
        from fluxline.sources.tables.loading import load

        return load(path, resources, options, advance)
    module = importlib.import_module(f"{__package__}.{binary.module}")
    contents: Contents = module.load(path, resources)
    return contents


def _format_of(path: Path, table: TableOptions) -> Format | None:
    """None for text."""
    size = path.stat().st_size
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise InvalidError(f"{path} is {kind}. Give the path of one file.")
    if size == 0:
        raise InvalidError(f"{path} is empty. Copy it again, or wait until it has been written.")
    with path.open("rb") as file:
        for recognises, refusal in _REFUSALS:
            if recognises(file):
                raise InvalidError(f"{path} {refusal}")
        for candidate in FORMATS:
            if candidate.recognises(file):
                return candidate
        file.seek(0)
        if table.encoding != TableOptions.encoding or b"\0" not in file.readline(_TEXT_PROBE_BYTES):
            return None
    names = ", ".join(candidate.name for candidate in FORMATS)
    raise InvalidError(
        f"{path} is in no format that Fluxline reads, going by its content. "
        f"Save it as one of: {names}, CSV. If it is text in UTF-16, give --encoding utf-16."
    )
