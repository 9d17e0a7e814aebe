"""What the tests of files share: one hub, a file with everything in it, and h5py as the judge."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

import h5py
import hdf5plugin
import numpy as np
import pytest

import fluxline
from fluxline.errors import NotFoundError
from fluxline.trees.source import Reference
from processes import Server
from proxy import Proxy

CUBE = np.random.default_rng(6).integers(0, 50, (13, 40, 37)).astype("<f4")
STORAGE = {
    "contiguous": {},
    "chunked": {"chunks": (4, 16, 10)},
    "gzip": {"chunks": (4, 16, 10), "compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"chunks": (5, 7, 37), "compression": "lzf"},
    "zstd": {"chunks": (1, 40, 37), **hdf5plugin.Zstd()},
    "lz4": {"chunks": (13, 9, 9), **hdf5plugin.LZ4(nbytes=1000)},
    "blosc": {"chunks": (2, 40, 20), **hdf5plugin.Blosc()},
}


@pytest.fixture(scope="session")
def shared_hub(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("files") / "hub")
    server.root.mkdir()
    write_zoo(server.root / "zoo.h5")
    yield server.start()
    server.kill()


@pytest.fixture
def served(shared_hub, monkeypatch, tmp_path):
    """A folder of this test's own on the shared hub, and its address."""
    monkeypatch.setenv("FLUXLINE_INVITE", str(shared_hub.invite))
    (shared_hub.root / tmp_path.name).mkdir()
    return shared_hub.root / tmp_path.name, f"{shared_hub.url}/{tmp_path.name}"


@pytest.fixture(params=["hub", "local"])
def zoo(request, shared_hub):
    """The same file through Fluxline and through h5py."""
    path = shared_hub.root / "zoo.h5"
    target = f"{shared_hub.url}/zoo.h5" if request.param == "hub" else path
    with fluxline.open(target, invite=shared_hub.invite) as ours, h5py.File(path) as theirs:
        yield ours, theirs


def write_zoo(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.attrs.update(title="Zoo é", shot=7, bytes=np.bytes_("raw"), none=h5py.Empty("f4"))
        file.attrs.update(words=["a", "bé"], nan=[np.nan, -0.0], big=np.array([1, 2], ">i2"))
        for name, storage in STORAGE.items():
            file.create_dataset(f"stored/{name}", data=CUBE, **storage).attrs["units"] = "V"
        sparse = file.create_dataset(
            "stored/sparse", CUBE.shape, ">i2", chunks=(3, 8, 8), fillvalue=-7
        )
        sparse[2:5, 3:20, 30:] = 1
        file.create_dataset("stored/unwritten", CUBE.shape, "f8", fillvalue=2.5)
        _write_types(file.create_group("types", track_order=True))

        signal = file.create_dataset("shot/signal", data=np.arange(30_000.0).reshape(3, -1))
        labels = {"channel": np.array([b"a", b"b", b"c"]), "time": np.arange(10_000) * 1e-3}
        for axis, (name, values) in enumerate(labels.items()):
            file[f"shot/{name}"] = values
            file[f"shot/{name}"].make_scale(name)
            signal.dims[axis].attach_scale(file[f"shot/{name}"])
        file["shot/time"].attrs["units"], signal.attrs["units"] = "s", np.bytes_("keV")
        file["bare/time"], file["bare/probe/ip"] = np.arange(50) / 10, np.arange(100).reshape(2, 50)

        file["links/soft"], file["links/dangling"] = h5py.SoftLink("/stored"), h5py.SoftLink("/no")
        file["links/hard"], file["links/root"] = file["stored/gzip"], file["/"]
        file["links/loop"] = h5py.SoftLink("loop")
        file["odd name ü%?#/x"], file[b"latin\xe9"] = 1, [2]


def _write_types(group):
    record = np.dtype([("a", ">i4"), ("b", "f8", (2,)), ("c", "S3")], align=True)
    ragged = np.dtype([("name", h5py.string_dtype()), ("list", h5py.vlen_dtype("i2")), ("n", "u1")])
    group["scalar"], group["word"], group["null"] = 2.5, "wörd", h5py.Empty("i4")
    group["empty"], group["bool"] = np.empty((0, 3)), [True, False]
    group["half"], group["long"] = np.arange(3, dtype="f2"), np.arange(3, dtype=np.longdouble)
    group["complex"], group["big"] = np.arange(4) * 1j, np.arange(6, dtype=">u8").reshape(2, 3)
    group["fixed"], group["opaque"] = np.array([b"ab", b""]), np.void(b"\0\1")
    group["texts"] = np.array([["a", ""], ["é", "long" * 50]], h5py.string_dtype())
    group["enum"] = np.array([0, 42], h5py.enum_dtype({"off": 0, "on": 42}, "i1"))
    group["dates"] = np.array([0, 9], "M8[s]").astype(h5py.opaque_dtype("M8[s]"))
    group["records"] = np.array([(i, (i, -i), b"xy") for i in range(9)], record)
    group["ragged"] = np.array([(f"n{i}", np.arange(i, dtype="i2"), i) for i in range(4)], ragged)
    group.create_dataset("arrays", (5,), np.dtype(("i2", (2, 3))))[:] = np.arange(30).reshape(
        5, 2, 3
    )
    group["named"] = record
    cube = group["/stored/contiguous"]
    group["objects"] = np.array([group.ref, cube.ref, h5py.Reference()], h5py.ref_dtype)
    regions = [cube.regionref[1:3, 5, ::9], cube.regionref[CUBE > 48], cube.regionref[2]]
    group["regions"] = np.array(regions, h5py.regionref_dtype)
    group.attrs["cube"], group.attrs["record"] = cube.ref, group["ragged"][1:3]


def assert_same(ours, theirs, files=None):
    """Values, with their types. `files` are the two that references are followed in."""
    if isinstance(theirs, h5py.Reference):
        assert isinstance(ours, Reference) and bool(ours) == bool(theirs)
        if theirs:
            assert files[1][ours.path] == files[1][theirs]
        if theirs and isinstance(theirs, h5py.RegionReference):
            assert_same(files[0][ours][ours], files[1][theirs][theirs])
        return
    assert type(ours) is type(theirs)
    if not isinstance(theirs, np.ndarray | np.generic):
        assert ours == theirs
        return
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.names:
        for name in theirs.dtype.names:
            assert_same(ours[name], theirs[name], files)
    elif theirs.dtype.hasobject:
        for pair in zip(ours.flat, theirs.flat, strict=True):
            assert_same(*pair, files)
    elif theirs.dtype.char in "gG":
        np.testing.assert_array_equal(ours, theirs)
    else:
        assert ours.tobytes() == theirs.tobytes()


def assert_same_tree(ours, theirs, files=None, depth=8):
    files = files or (ours, theirs)
    assert list(ours.attrs) == list(theirs.attrs)
    for name in theirs.attrs:
        assert_same(ours.attrs[name], theirs.attrs[name], files)
    if isinstance(theirs, h5py.Group):
        names = [n if isinstance(n, str) else n.decode(errors="backslashreplace") for n in theirs]
        assert list(ours) == names
        for name, their_name in zip(names, theirs, strict=True):
            try:
                member = theirs[their_name]
            except (KeyError, RuntimeError):
                assert name in ours and ours.get(name) is None
                with pytest.raises(NotFoundError):
                    ours[name]
                continue
            if depth and member.name != "/links/root":
                assert_same_tree(ours[name], member, files, depth - 1)
        return
    assert (ours.dtype, ours.dtype.metadata) == (theirs.dtype, theirs.dtype.metadata)
    if isinstance(theirs, h5py.Dataset):
        for fact in ("shape", "size", "chunks", "maxshape", "shuffle", "fletcher32", "compression"):
            assert getattr(ours, fact) == getattr(theirs, fact), (theirs.name, fact)
        keys = [(), ...] if (theirs.size or 0) < 1e7 else [np.s_[:9], np.s_[-9:], np.s_[:: 10**8]]
        for key in keys + (
            [-1, np.s_[1::2]] if theirs.ndim and len(theirs) and keys[0] == () else []
        ):
            assert_same(ours[key], theirs[key], files)


class FarProxy(Proxy):
    """Delays what the client sends by a round trip, and counts the bytes that come back."""

    DELAY = 0.02
    received = 0

    def _pump(self, source, sink, direction):
        waiting = SimpleQueue()

        def deliver():
            with suppress(OSError):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for due, piece in iter(waiting.get, None):
                    time.sleep(max(due - time.monotonic(), 0))
                    sink.sendall(piece)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        (courier := threading.Thread(target=deliver, daemon=True)).start()
        with suppress(OSError):
            while piece := source.recv(1 << 18):
                self.received += len(piece) * (direction == "down")
                waiting.put((time.monotonic() + self.DELAY * (direction == "up"), piece))
        waiting.put(None)
        courier.join()


def requests(hub):
    """How many requests the hub has had, not counting those that asked this."""
    hub.asked = getattr(hub, "asked", 0) + 1
    lines = hub.request("/metrics")[1].decode().splitlines()
    (total,) = (line.split()[1] for line in lines if line.startswith("fluxline_requests_total"))
    return int(total) - hub.asked


def write(path, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path
