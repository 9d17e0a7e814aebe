"""Awkward files and runs, read through a hub on loopback and locally, beside h5py on the file.

Each time is the best of two, from opening the file. The first of them, which finds the hub's
caches cold, is in brackets. Give words to run only the cases whose titles have one of them.
"""

import argparse
import shutil
import subprocess
import time
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray

import fluxline
from fluxline.fetching.fetch import Part, fetch
from harness import hub, peak_memory, scratch

RANDOM = np.random.default_rng(0)
Work = Callable[[Any], object]


def write_wide(file: h5py.File, scale: float) -> None:
    for n in range(int(10_000 * scale)):
        file.create_dataset(f"all/s{n:06}", data=np.full(16, n, "f4")).attrs["units"] = "V"


def write_deep(file: h5py.File, scale: float) -> None:
    group = file
    for _ in range(int(50 * scale)):
        group = group.create_group("g")
        group["x"] = np.arange(4)


def write_arrays(file: h5py.File, scale: float) -> None:
    plane = RANDOM.integers(0, 100, (int(2000 * scale), 2000)).astype("f4")
    file["plain"] = plane
    file.create_dataset("tiny", data=plane[: len(plane) // 10], chunks=(2, 4))
    file.create_dataset("huge", data=plane, chunks=plane.shape, compression=1)
    file.create_dataset("lzf", data=plane, chunks=(100, 100), compression="lzf")


def write_types(file: h5py.File, scale: float) -> None:
    count = int(100_000 * scale)
    file["records"] = np.zeros(5 * count, [("id", "i8"), ("x", "f4", 3), ("name", "S12")])
    file["words"] = np.array([f"word {n}" for n in range(count)], h5py.string_dtype())
    rows = [np.arange(n % 7, dtype="i4") for n in range(count // 5)]
    file["ragged"] = np.array(rows, h5py.vlen_dtype("i4"))


def write_signal(file: h5py.File, scale: float) -> None:
    file["time"] = np.arange(int(5_000_000 * scale)) / 1e6
    file["v"] = RANDOM.random(len(file["time"]), np.float32)
    file["time"].make_scale("time")
    file["v"].dims[0].attach_scale(file["time"])


def each_member(file: Any) -> object:
    return [dataset[:] for dataset in file["all"].values()]


def by_name(file: Any) -> object:
    return [file["all"][f"s{n:06}"][0] for n in RANDOM.integers(0, len(file["all"]), 200)]


def listing(file: Any) -> object:
    found: list[object] = []
    return file.visititems(lambda _, item: found.append(dict(item.attrs)))


def windows(file: Any) -> object:
    if isinstance(file, h5py.File):
        times = file["time"][:]
        return [file["v"][slice(*np.searchsorted(times, [t, t + 0.01]))] for t in range(5)]
    return [file["v"].sel(time=slice(t, t + 0.01)) for t in range(5)]


def scattered(file: Any) -> object:
    rows = np.unique(np.random.default_rng(0).integers(0, len(file["v"]), 20_000))
    return file["v"][rows]


def points(file: Any) -> object:
    mask = np.zeros(file["plain"].shape, bool)
    mask.flat[::997] = True
    return file["plain"][mask]


def sliced(name: str, *keys: Any) -> Work:
    def read(file: Any) -> object:
        dataset = file[name]
        return [dataset[key] for key in keys]

    return read


FILES: dict[Callable[[h5py.File, float], None], dict[str, Work]] = {
    write_wide: {"list": listing, "read each": each_member, "200 by name": by_name},
    write_deep: {"list": listing},
    write_arrays: {
        "plain, whole": sliced("plain", ()),
        "plain, 1,000 elements": sliced("plain", *((n * 7 % 200, n) for n in range(1000))),
        "plain, every other": sliced("plain", np.s_[::2, ::2]),
        "plain, row by row": lambda file: list(file["plain"]),
        "plain, a mask": points,
        "tiny chunks, whole": sliced("tiny", ()),
        "tiny chunks, a column": sliced("tiny", np.s_[:, 5]),
        "one chunk, whole": sliced("huge", ()),
        "one chunk, 5 rows": sliced("huge", 1, 170, 30, 90, 7),
        "lzf, whole": sliced("lzf", ()),
    },
    write_types: {
        "records": sliced("records", ()),
        "a field": sliced("records", "id"),
        "text": sliced("words", ()),
        "ragged": sliced("ragged", ()),
    },
    write_signal: {"5 ranges of time": windows, "20,000 indices": scattered},
}


def write_run(folder: Path, scale: float) -> None:
    with fluxline.Writer(folder / "long") as out:
        for n in range(int(10_000 * scale)):
            out.put("x", np.full(64, n, "f4"))
            out.put("energy", 1.0 * n)
            out.end_step(time=n / 10)
    with fluxline.Writer(folder / "shot") as out:
        for n in range(int(500 * scale)):
            out.put("v", np.full((8, 10_000), n, "i2"), dims=("channel", "time"))
            out.put("time", (n * 10_000 + np.arange(10_000)) / 1e6, dims=("time",))
            out.end_step()


def lazily(target: str) -> xarray.Dataset:
    return xarray.open_dataset(target, engine="fluxline")


RUNS: dict[str, Callable[[str], object]] = {
    "open": lambda root: fluxline.open(f"{root}/long"),
    "one point of each step": lambda root: fluxline.open(f"{root}/long")["x"][:, 5],
    "step by step": lambda root: list(fluxline.open(f"{root}/long")["x"]),
    "follow": lambda root: [step["x"][...] for step in fluxline.follow(f"{root}/long")],
    "a range of time": lambda root: fluxline.open(f"{root}/shot")["v"].sel(time=slice(1, 1.1)),
    "a whole channel": lambda root: fluxline.open(f"{root}/shot")["v"].sel(channel=3),
    "xarray, one point": lambda root: lazily(f"{root}/long")["x"][:, 5].values,
    "xarray, a range": lambda root: lazily(f"{root}/shot")["v"].sel(time=slice(1, 1.1)).values,
    "xarray, a wide file": lambda root: xarray.open_dataset(
        f"{root}/wide.h5", engine="fluxline", group="all"
    ),
}
CURL = (
    "data/arrays.h5?name=plain",
    "data/arrays.h5?name=huge",
    "data/arrays.h5?name=tiny",
    "data/arrays.h5?name=plain&slice=:200&format=json",
    "data/types.h5?name=records&slice=:50000&format=json",
    "data/signal.h5?name=v&time=1:1.01",
    "bytes/signal.h5",
    "info/wide.h5?name=all/s000001",
    "search/wide.h5?name=s00001*",
    "data/long?name=x&slice=:,5",
    "data/shot?name=v",
)
GET = {
    "signal.h5": Part(),
    "signal.h5 v by index": Part("v"),
    "signal.h5 v by time": Part("v", labels=["time=1:"]),
    "types.h5 words": Part("words"),
    "long": Part(),
    "shot": Part(),
    "shot v by time": Part("v", labels=["time=1:"]),
}


def timing(work: Callable[[], object]) -> str:
    times = []
    for _ in range(2):
        begun = time.perf_counter()
        work()
        times.append((time.perf_counter() - begun) * 1e3)
    return f"{min(times):,.1f} ({times[0]:,.0f})"


def on_file(open_file: Callable[[str], Any], target: str, work: Work) -> None:
    with open_file(target) as file:
        work(file)


def curl(folder: Path, url: str) -> None:
    invite = tomllib.loads((folder / "invite").read_text())
    trust = ["-k", "--pinnedpubkey", invite["pin"], "-H", "@-"]
    header = f"Authorization: Bearer {invite['token']}".encode()
    subprocess.run(["curl", "-fsSg", *trust, "-o", "/dev/null", url], input=header, check=True)


def get(folder: Path, url: str, part: Part) -> None:
    shutil.rmtree(folder / "got", ignore_errors=True)
    (folder / "got").mkdir()
    fetch(url, folder / "got/copy", part)


def cases(folder: Path, url: str) -> Iterator[tuple[str, dict[str, Callable[[], object]]]]:
    root = folder / "hub"
    for write, works in FILES.items():
        name = file_name(write)
        for title, work in works.items():
            readers = {
                "hub": partial(on_file, fluxline.open, f"{url}/{name}", work),
                "local": partial(on_file, fluxline.open, f"{root}/{name}", work),
                "h5py": partial(on_file, h5py.File, f"{root}/{name}", work),
            }
            yield f"{name}, {title}", {**readers}
    for title, read in RUNS.items():
        yield f"run, {title}", {"hub": partial(read, url), "local": partial(read, str(root))}
    for path in CURL:
        yield f"curl {path}", {"hub": partial(curl, folder, f"{url}/v1/{path}")}
    for title, part in GET.items():
        yield f"get {title}", {"hub": partial(get, folder, f"{url}/{title.split()[0]}", part)}


def file_name(write: Callable[..., None]) -> str:
    return write.__name__.removeprefix("write_") + ".h5"


def measure(folder: Path, words: list[str]) -> None:
    with hub(folder) as (url, process):
        fluxline.open(f"{url}/deep.h5")
        for title, readers in cases(folder, url):
            if not words or any(word in title for word in words):
                figures = ", ".join(f"{who} {timing(work)}" for who, work in readers.items())
                print(f"{title}: {figures} ms", flush=True)
        print(f"The hub's peak: {peak_memory(process):.0f} MB")


def write_all(root: Path, scale: float) -> None:
    root.mkdir()
    for write in FILES:
        with h5py.File(root / file_name(write), "w") as file:
            write(file, scale)
    write_run(root, scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--scale", type=float, default=1, help="10 gives 100,000 datasets or steps")
    options = parser.parse_args()
    with scratch() as folder:
        write_all(folder / "hub", options.scale)
        measure(folder, options.words)


if __name__ == "__main__":
    main()
