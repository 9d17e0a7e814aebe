# ruff: noqa: F401, F811
"""What a hub keeps from a token, and what it does with files that are damaged or change."""

import os
import signal
import threading
import time
from contextlib import suppress

import h5py
import numpy as np
import psutil
import pytest

import fluxline
from fluxline import _core
from fluxline.config import read_config
from fluxline.errors import (
    ConflictError,
    DamagedError,
    DeniedError,
    FluxlineError,
    InvalidError,
    NotFoundError,
    UnreachableError,
)
from fluxline.trees.remote import RawFile
from trees import served, shared_hub, write

SECRET = np.arange(4) + 7000


def virtual(file, name, source, path="x"):
    layout = h5py.VirtualLayout((4,), "i8")
    layout[:] = h5py.VirtualSource(str(source), path, (4,))
    file.create_virtual_dataset(name, layout)


@pytest.fixture
def limited(served, shared_hub, tmp_path):
    """A token for `mine`, beside secrets in `theirs`, in a hidden folder and outside the root."""
    folder, url = served
    secrets = [folder / "theirs/s.h5", folder / "mine/.hidden/s.h5", tmp_path / "s.h5"]
    for path in secrets:
        write(path, x=SECRET)
    invite, prefix = tmp_path / "limited.toml", f"{folder.name}/mine"
    _core.create_token(shared_hub.root, invite, "limited", (True, False), prefix, None)
    return folder / "mine", f"{url}/mine", invite, secrets


def test_links_and_storage_stay_within_what_the_token_may_read(limited, shared_hub):
    folder, url, invite, secrets = limited
    (folder / "alias.h5").symlink_to(secrets[0])
    targets = [*secrets, "../theirs/s.h5", "alias.h5", "../theirs/absent.h5"]
    with h5py.File(folder / "relay.h5", "w") as file:
        file["x"] = h5py.ExternalLink("../theirs/s.h5", "x")
        virtual(file, "v", "../theirs/s.h5")
    with h5py.File(folder / "f.h5", "w") as file:
        for n, target in enumerate(targets):
            file[f"link{n}"] = h5py.ExternalLink(str(target), "x")
            file[f"soft{n}"] = h5py.SoftLink(f"link{n}")
            virtual(file, f"virtual{n}", target)
            file.create_dataset(f"raw{n}", (4,), "u1", external=[(str(target), 0, 4)])
        key = str(shared_hub.root / ".fluxline/identity.pem")
        file.create_dataset("key", (4,), "u1", external=[(key, 0, 4)])
        file["twice"] = h5py.ExternalLink("relay.h5", "x")
        virtual(file, "over_link", "relay.h5")
        virtual(file, "over_virtual", "relay.h5", "v")
    # What a wider token has read is not kept for a narrower one.
    assert fluxline.open(f"{url}/f.h5")["virtual0"][:].tolist() == SECRET.tolist()
    with pytest.raises(DeniedError):
        fluxline.open(f"{url}/f.h5")["key"]
    file = fluxline.open(f"{url}/f.h5", invite=invite)
    assert len(file) == 28
    for name in file:
        with pytest.raises(DeniedError, match="outside what the token may read"):
            file[name][:]


def test_symbolic_links_lead_nowhere_else(limited, shared_hub):
    folder, url, invite, secrets = limited
    write(folder / "own.h5", x=[1])
    (folder / "same.h5").symlink_to("own.h5")
    targets = [*secrets, shared_hub.root / ".fluxline/identity.pem", folder.parent / "absent"]
    for n, target in enumerate(targets):
        (folder / f"{n}.h5").symlink_to(target)
        for reach in (lambda url, invite: fluxline.open(url, invite=invite), RawFile):
            with pytest.raises(DeniedError):
                reach(f"{url}/{n}.h5", invite)
    (folder / "notes.txt").write_text("private")
    os.mkfifo(folder / "pipe.h5")
    for name in ("notes.txt", "pipe.h5"):
        with pytest.raises(InvalidError, match="is not an"):
            RawFile(f"{url}/{name}", invite)
    listed = _core.list_files(url, invite).decode()
    assert listed.count('"path"') == 2 and "own.h5" in listed and "same.h5" in listed


def test_a_link_to_a_run_stays_within_the_prefix(limited, shared_hub, tmp_path):
    folder, url, invite, _ = limited
    for run in folder / "own", folder.parent / "theirs/run":
        with fluxline.Writer(run, launch="job") as out:
            out.put("x", SECRET)
            out.end_step()
    (folder / "same").symlink_to("own")
    (folder / "other").symlink_to("../theirs/run")
    (folder / "inner").mkdir()
    (folder / "inner/job").symlink_to("../../theirs/run/job")
    assert fluxline.open(f"{url}/same", invite=invite)["x"].shape == (1, 4)
    for name, error in ("other", DeniedError), ("inner", FluxlineError):
        assert fluxline.open(f"{url}/{name}")["x"].shape == (1, 4)
        with pytest.raises(error):
            fluxline.open(f"{url}/{name}", invite=invite)["x"][0]
    writing, prefix = tmp_path / "writing.toml", f"{folder.parent.name}/mine"
    _core.create_token(shared_hub.root, writing, "writing", (False, True), prefix, None)
    with pytest.raises(DeniedError):
        fluxline.Writer(f"{url}/other", invite=writing)


def test_other_files_within_reach_are_read_and_never_stale(limited):
    folder, url, invite, _ = limited
    with h5py.File(folder / "f.h5", "w") as file:
        file["group"] = h5py.ExternalLink("parts/0.h5", "/")
        virtual(file, "virtual", "parts/0.h5")
        file.create_dataset("raw", (4,), "i8", external=[("values.bin", 0, 32)])
    for base in (0, 10):
        values = np.arange(4) + base
        with h5py.File(write(folder / "parts/0.h5", x=values, t=values / 2), "a") as part:
            part["t"].make_scale()
            part["x"].dims[0].attach_scale(part["t"])
        values.tofile(folder / "values.bin")
        file = file if base else fluxline.open(f"{url}/f.h5", invite=invite)
        for name in ("group/x", "virtual", "raw"):
            assert file[name][:].tolist() == values.tolist()
        assert file["group/x"].sel(t=values[1] / 2) == values[1]
    os.truncate(folder / "values.bin", 16)
    with pytest.raises(DamagedError, match="missing or short"):
        file["raw"][:]
    (folder / "parts/0.h5").unlink()
    with pytest.raises(DamagedError, match="is missing"):
        file["virtual"][:]


def test_a_file_that_changes_is_read_anew(served):
    folder, url = served
    path = write(folder / "f.h5", x=np.zeros(1000), none=[])
    file = fluxline.open(f"{url}/f.h5")
    dataset, raw = file["x"], RawFile(f"{url}/f.h5")
    for value in range(1, 4):
        dataset.prefetch()
        assert dataset[5] == value - 1
        before = path.stat()
        with h5py.File(path, "a") as same:
            same["x"][:] = value
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert dataset[5] == value
    with pytest.raises(ConflictError, match="has changed"):
        raw.read_into(0, bytearray(8))
    write(folder / "new.h5", x=np.arange(2000, dtype="i2"), none=[1]).rename(path)
    assert dataset[1500] == 1500 and dataset.dtype == "i2" and file["none"][:] == [1]
    write(path, added=[3])
    assert file["added"][0] == 3 and list(file) == ["added"]
    path.unlink()
    with pytest.raises(NotFoundError):
        file["added"][0]


def test_one_read_is_of_one_version_of_a_file_that_keeps_changing(served):
    folder, url = served

    def replace(version):
        texts = np.array([str(version)] * 3, h5py.string_dtype())
        write(folder / "new", x=np.full(200_000, version), texts=texts).rename(folder / "f.h5")

    def keep_replacing():
        for version in range(40):
            replace(version)
            time.sleep(version % 4 * 0.025)

    replace(0)
    file = fluxline.open(f"{url}/f.h5")
    (writer := threading.Thread(target=keep_replacing)).start()
    while writer.is_alive():
        with suppress(ConflictError):
            numbers, texts = file.read_many(["x", "texts"])
            assert numbers.min() == numbers.max() == int(texts[0])
    assert file["x"][0] == 39


def test_damage_fails_its_own_request_only(served):
    folder, url = served
    values = np.random.default_rng(0).integers(0, 99, (4, 5000))
    with h5py.File(folder / "f.h5", "w") as file:
        file.create_dataset("gzip", data=values, chunks=(1, 5000), compression="gzip")
        file.create_dataset("summed", data=values, chunks=(1, 5000), fletcher32=True)
        places = [file[name].id.get_chunk_info(2).byte_offset + 99 for name in file]
    sound = (folder / "f.h5").read_bytes()
    (folder / "cut.h5").write_bytes(sound[:-100])
    damaged = bytearray(sound)
    for place in places:
        damaged[place] ^= 4
    (folder / "f.h5").write_bytes(damaged)
    for dataset in fluxline.open(f"{url}/f.h5").values():
        for key in np.s_[:], np.s_[2, 7]:
            with pytest.raises(DamagedError, match=f"{dataset.name}: a chunk is damaged"):
                dataset[key]
        assert np.array_equal(dataset[[0, 3]], values[[0, 3]])
    with pytest.raises(DamagedError, match=r"cut\.h5 is damaged") as refusal:
        fluxline.open(f"{url}/cut.h5")
    assert str(folder.parent) not in str(refusal.value)


def test_a_worker_that_hangs_or_dies_is_replaced(servers, tmp_path):
    config = tmp_path / "hub.toml"
    config.write_bytes(b"\xef\xbb\xbf [files]\r\ntimeout = 4\r\nworkers = 1\r\n")
    hub = servers("hub", "--config", config)
    write(hub.root / "f.h5", x=np.array(["a"], h5py.string_dtype()))
    dataset = fluxline.open(f"{hub.url}/f.h5", invite=hub.invite)["x"]

    def frozen_worker():
        running = psutil.Process(hub.process.pid).children()
        (worker,) = [child for child in running if child.status() != psutil.STATUS_ZOMBIE]
        worker.send_signal(signal.SIGSTOP)
        return worker

    frozen_worker()
    with pytest.raises(UnreachableError, match="took over 4s"):
        dataset[0]
    assert dataset[0] == b"a"
    threading.Timer(1, frozen_worker().kill).start()
    with pytest.raises(DamagedError, match="crashed its reader"):
        dataset[0]
    assert dataset[0] == b"a"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[Files]", "no section 'Files'"),
        ("[files]\nworkers = 0", "workers is a whole number"),
        ("[files]\ntime = 3", "no setting 'time'"),
        ("files = 3", "are sections"),
        ("[files", "not TOML"),
    ],
)
def test_a_wrong_configuration_is_named(tmp_path, text, complaint):
    (tmp_path / "hub.toml").write_text(text)
    with pytest.raises(InvalidError, match=f"hub.toml: .*{complaint}"):
        read_config(tmp_path / "hub.toml")
