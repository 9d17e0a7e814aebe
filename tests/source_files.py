"""Writes small files of every format that `send` reads, and reads them back.

It is a plugin only for its fixture: PYTEST_DONT_REWRITE
"""

import struct
import zlib

import h5py
import numpy as np
import pytest
import scipy.io

from fluxline.errors import InvalidError
from fluxline.sources import open_recording

TIME = 2 + np.arange(2000) / 1000


DATA = np.random.default_rng(0).standard_normal((3, 2000)).astype("f4")


@pytest.fixture
def path(tmp_path):
    """It has no extension: formats are told by content."""
    return tmp_path / "shot"


def write_hdf5(path, datasets, attrs=None):
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file[name] = value
        for name, values in (attrs or {}).items():
            file[name].attrs.update(values)


def write_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def write_npz(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def write_matlab5(path, variables, **options):
    with path.open("wb") as file:
        scipy.io.savemat(file, variables, **options)


def write_matlab73(path, variables):
    """A dict is a struct, a list a cell array and a tuple of dicts a struct array."""

    def references(group, name, values):
        refs = group.file.require_group("#refs#")
        cells = [
            [put(refs, f"{group.name}.{name}{i}".replace("/", ""), value).ref]
            for i, value in enumerate(values)
        ]
        return group.create_dataset(name, data=cells, dtype=h5py.ref_dtype)

    def put(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for key, member in value.items():
                put(node, key, member)
        elif isinstance(value, tuple):
            node, kind = group.create_group(name), "struct"
            for key in value[0]:
                references(node, key, [element[key] for element in value])
        elif isinstance(value, list):
            node, kind = references(group, name, value), "cell"
        elif isinstance(value, str):
            codes = np.frombuffer(value.encode("utf-16-le"), "<u2")
            node, kind = group.create_dataset(name, data=codes[:, None]), "char"
        else:
            matrix = np.ascontiguousarray(np.atleast_2d(value).T)
            part = matrix.real.dtype
            if matrix.dtype.kind == "c":
                matrix = matrix.view([("real", part), ("imag", part)])
            node = group.create_dataset(name, data=matrix, compression="gzip")
            kind = "single" if part == "f4" else "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_idl(path, variables, compress=False):
    """Arrays of floats or doubles, and dicts of them as structures."""

    def longs(*values):
        return struct.pack(f">{len(values)}l", *values)

    def text(name):
        return longs(len(name)) + name.upper().encode() + bytes(-len(name) % 4)

    def code(array):
        return {4: 4, 8: 5}[array.itemsize]

    def layout(array):
        dims = (*array.shape[::-1], *[1] * (8 - array.ndim))
        return longs(8, 0, array.nbytes, array.size, array.ndim, 0, 0, 8, *dims)

    def values(array):
        return array.astype(array.dtype.newbyteorder(">")).tobytes()

    out = b"SR\x00\x06" if compress else b"SR\x00\x04"
    for name, value in variables.items():
        if isinstance(value, dict):
            arrays = list(value.values())
            kind = longs(8, 36) + layout(np.zeros(1)) + longs(9, 0, 0, len(arrays), 0)
            kind += b"".join(longs(0, code(array), 4) for array in arrays)
            kind += b"".join([*map(text, value), *map(layout, arrays)])
        else:
            arrays, kind = [value], longs(code(value), 4) + layout(value)
        body = text(name) + kind + longs(7) + b"".join(map(values, arrays))
        body = zlib.compress(body) if compress else body
        out += longs(2, len(out) + 16 + len(body), 0, 0) + body
    path.write_bytes(out + longs(6, 0, 0, 0))


WRITERS = [write_hdf5, write_npz, write_matlab5, write_matlab73, write_idl]


def read_all(path, **options):
    """The recording, its times and its signals by name, read in uneven chunks."""
    with open_recording(path, **options) as recording:
        chunks = [(a, a + 700) for a in range(0, recording.samples, 700)]
        times = np.concatenate([recording.times(*chunk) for chunk in chunks])
        signals = {}
        for signal in recording.signals:
            pieces = [signal.read(*chunk) for chunk in chunks]
            assert all(piece.dtype == signal.dtype for piece in pieces)
            signals[signal.name] = np.concatenate(pieces, axis=-1)
            assert signals[signal.name].shape == (*signal.channel_shape, recording.samples)
    assert times.dtype == np.float64
    return recording, times, signals


def refusal(path, error=InvalidError, **options):
    with pytest.raises(error) as caught:
        read_all(path, **options)
    return str(caught.value)
