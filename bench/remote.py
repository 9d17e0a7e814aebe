"""Slicing HDF5 files on a hub, beside h5grove and h5py over nginx's ranges. Needs nginx.

`near` is on loopback. `far` is at 150 ms: through a relay that delays, or with `--wan` (see
bench/wan.py) over an emulated link, where TCP's slow start counts too. Only Fluxline encrypts.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import fluxline
from harness import hub, peak_memory, scratch, settle, verdict
from remote_peers import Grove, Ranges, delayed, over_fsspec, peers

ROUND_TRIP = 0.15
SHAPE = (512, 512, 256)
ALL = slice(None)
BARE = "h5py over bare ranges"
Reader = Callable[[str, tuple[Any, ...]], Any]
# Each repeat reads another part, so that no cache of values helps anyone.
WORK: dict[str, tuple[int, Callable[[int], tuple[Any, ...]]]] = {
    "whole, 268 MB": (3, lambda n: ()),
    "0.5 MB of it": (15, lambda n: (n * 67 % 512,)),
    "strided plane": (3, lambda n: (ALL, ALL, n * 67 % 256)),
}


def seconds(work: Callable[[], object]) -> float:
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


def free_ports() -> list[int]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return [one.getsockname()[1], two.getsockname()[1]]


def write_field(path: Path) -> Any:
    """A smooth field with noise in its low bits, which gzip cuts to a third."""
    wave = np.sin(np.arange(np.prod(SHAPE), dtype=np.float32) / 5000).reshape(SHAPE)
    wave += np.random.default_rng(0).random(SHAPE, np.float32) / 100
    field = np.round(wave * 4096) / 4096
    with h5py.File(path, "w") as file:
        file["plain"] = field
        file.create_dataset(
            "gzipped", data=field, chunks=(16, 128, 64), compression=1, shuffle=True
        )
    return field


def near(folder: Path) -> None:
    field, ports = write_field(folder / "hub/field.h5"), free_ports()
    with hub(folder) as (url, process), peers(folder, "127.0.0.1", ports, ()):
        ours, grove = fluxline.open(f"{url}/field.h5"), Grove("127.0.0.1", ports[0], "field.h5")
        ours["plain"][0]
        idle = peak_memory(process)
        settle()
        place = "127.0.0.1", ports[1], "field.h5"
        with h5py.File(Ranges(*place)) as ranged, over_fsspec(*place) as usual:
            readers: dict[str, Reader] = {
                "Fluxline": lambda name, key: ours[name][key],
                "h5grove": grove.read,
                "h5py over fsspec": lambda name, key: usual[name][key],
                BARE: lambda name, key: ranged[name][key],
            }
            for name in ("plain", "gzipped"):
                for label in WORK:
                    compare(readers, name, label, field)
                print(f"The hub's peak: {idle:.0f} MB idle, {peak_memory(process):.0f} MB by now")


def compare(readers: dict[str, Reader], name: str, label: str, field: Any) -> None:
    repeats, key_of = WORK[label]
    # There, bare ranges cost a request for each element, which takes most of a minute.
    skipped = BARE if (name, label) == ("plain", "strided plane") else None
    times: dict[str, list[float]] = {reader: [] for reader in readers if reader != skipped}
    for key in map(key_of, range(repeats)):
        for reader in times:
            # Whoever touches pages that were free for long pays dearly.
            np.ones(0 if key else 3 * field.nbytes, np.uint8)
            begun, values = time.perf_counter(), readers[reader](name, key)
            times[reader].append(time.perf_counter() - begun)
            assert np.array_equal(values.ravel(), field[key].ravel())
            del values
    medians = {reader: statistics.median(taken) * 1e3 for reader, taken in times.items()}
    gains = {reader: ms / medians["Fluxline"] for reader, ms in medians.items()}
    own, *others = medians
    figures = ", ".join(f"{peer} {medians[peer]:.2f} ms ({gains[peer]:.1f}x)" for peer in others)
    met = verdict(min(gains[peer] for peer in others) >= 2)
    print(f"{name}, {label}: {own} {medians[own]:.2f} ms; {figures}: target 2x {met}")


def write_shot(root: Path) -> None:
    random = np.random.default_rng(0)
    with h5py.File(root / "shot.h5", "w") as file:
        for n in range(1000):
            signal = file.create_dataset(
                f"d{n // 100}/s{n:03}", data=random.random(128, np.float32)
            )
            signal.attrs.update(units="V", gain=random.random())
    with h5py.File(root / "planes.h5", "w") as file:
        file["x"] = random.random((200, 256, 256), np.float32)


def far_client(url: str, host: str, grove_port: int, nginx_port: int) -> None:
    def list_and_read(open_file: Callable[[], Any]) -> Any:
        file, attrs = open_file(), []
        file.visititems(lambda _, item: attrs.append(dict(item.attrs)))
        assert len(attrs) == 1010 and file["d5/s500"][:10].shape == (10,)
        return file

    def loop(dataset: Any, keys: Iterable[Any]) -> float:
        return seconds(lambda: [dataset[key].sum() for key in keys])

    def planes(cache: str) -> Any:
        os.environ["FLUXLINE_CACHE"] = cache
        return fluxline.open(f"{url}/planes.h5")["x"]

    def trips(work: Callable[[], object]) -> float:
        return seconds(work) / ROUND_TRIP

    shot, names = partial(fluxline.open, f"{url}/shot.h5"), [f"d3/s{n}" for n in range(300, 400)]
    ranged, grove = partial(over_fsspec, host, nginx_port), Grove(host, grove_port, "shot.h5")
    planes("")
    grove.attrs("/")
    cold, warm = (trips(lambda: list_and_read(shot)) for _ in range(2))
    each = trips(lambda: [grove.attrs(name) for name in names[:5]]) / 5
    print(
        f"Open, list 1,000 datasets, read a slice, in round trips' time: Fluxline {warm:.1f} "
        f"({cold:.1f} if the hub has yet to read the file), h5py over ranges "
        f"{trips(lambda: list_and_read(partial(ranged, 'shot.h5'))):.1f}, h5grove "
        f"{each * 1010:.0f} (scaled from 5): target 4 {verdict(warm < 5)}"
    )
    file, again, theirs = shot(), shot(), ranged("shot.h5")
    batch = trips(lambda: file.read_many(names))
    print(
        f"100 signals of 512 bytes: Fluxline {batch:.1f} "
        f"({trips(lambda: [again[name][:] for name in names]):.1f} in a plain loop), h5py over "
        f"ranges {trips(lambda: [theirs[name][:] for name in names]):.1f} (its first block held "
        f"the file), h5grove {trips(lambda: [grove.read(n, ()) for n in names[:5]]) * 20:.0f} "
        f"(scaled from 5): target 1 {verdict(batch < 2)}"
    )
    grove.file = "planes.h5"
    ahead, without = loop(planes(""), range(200)), loop(planes("0"), range(200))
    print(
        f"A loop over 200 planes of 256 KB: Fluxline {ahead:.2f} s, without prefetch {without:.1f} "
        f"s, h5py over ranges {loop(ranged('planes.h5')['x'], range(200)):.1f} s, h5grove "
        f"{seconds(lambda: [grove.read('x', (n,)) for n in range(20)]) * 10:.0f} s (scaled from "
        f"20): {without / ahead:.1f}x, target 5x {verdict(without >= 5 * ahead)}"
    )
    shuffled = np.random.default_rng(0).permutation(200)[:30].tolist()
    ahead, without = loop(planes(""), shuffled), loop(planes("0"), shuffled)
    print(
        f"30 planes at random: {ahead:.2f} s, without prefetch {without:.2f} s: "
        f"target no slower {verdict(ahead <= 1.02 * without)}"
    )
    print(f"All 52 MB at once: {loop(planes(''), [()]):.2f} s")


def far(folder: Path, linked: bool) -> None:
    write_shot(folder / "hub")
    site, home = (os.environ[name].split() if linked else [] for name in ("AT_SITE", "AT_HOME"))
    host, ports = os.environ["HOME_IP"] if linked else "127.0.0.1", free_ports()
    with ExitStack() as stack:
        url, _ = stack.enter_context(hub(folder, f"{host}:0", home))
        stack.enter_context(peers(folder, host, ports, home))
        ports = [int(url.rpartition(":")[2]), *ports]
        if not linked:
            ports = [stack.enter_context(delayed(port, ROUND_TRIP)) for port in ports]
        settings = json.dumps([f"https://{host}:{ports[0]}", host, *ports[1:]])
        subprocess.run([*site, sys.executable, __file__, "--client", settings], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["near", "far"], help="near, far")
    parser.add_argument("--wan", help="the link emulator")
    parser.add_argument("--client", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--linked", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        return far_client(*options.client)
    for case in options.cases:
        if case == "far" and options.wan:
            inside = [sys.executable, __file__, "--linked", case]
            subprocess.run([options.wan, "150", "2000", "0", *inside], check=True)
            continue
        with scratch() as folder:
            (folder / "hub").mkdir()
            near(folder) if case == "near" else far(folder, options.linked)


if __name__ == "__main__":
    main()
