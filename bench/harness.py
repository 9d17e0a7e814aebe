"""What the benchmarks share: hubs, peers in other processes, and fair conditions."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

FLUXLINE = str(Path(sys.executable).with_name("fluxline"))


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the disk under test: BENCH_DIR, or else the working directory's."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ.get("BENCH_DIR", ".")) as name:
        folder = Path(name).resolve()
        os.environ["FLUXLINE_SPOOL"] = str(folder / "spool")
        os.environ["FLUXLINE_INVITE"] = str(folder / "invite")
        yield folder


@contextmanager
def running(command: Sequence[object]) -> Iterator["subprocess.Popen[str]"]:
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    return process.stdout.readline()


@contextmanager
def hub(
    folder: Path, listen: str = "127.0.0.1:0", prefix: Sequence[str] = ()
) -> Iterator[tuple[str, int]]:
    """A hub with default settings and its log discarded. Yields its address and process id."""
    quiet = ["sh", "-c", 'exec "$@" 2>/dev/null', "-"]
    serve = [FLUXLINE, "serve", folder / "hub", "--listen", listen, "--invite", folder / "invite"]
    with running([*prefix, *quiet, *serve]) as process:
        yield read_line(process).split()[-1], process.pid


def isolate() -> None:
    """Starts this program again in a network namespace, as SST listens on every interface."""
    if not os.environ.get("BENCH_ISOLATED"):
        inside = ["sh", "-c", 'ip link set lo up && BENCH_ISOLATED=yes exec "$@"', "-"]
        os.execvp("unshare", ["unshare", "-rn", *inside, sys.executable, *sys.argv])


def settle() -> None:
    """Syncs, and touches 4 GB: on virtual machines, pages that were free for long are slow."""
    os.sync()
    np.ones(4 << 30, np.uint8)


def peak_memory(process: int | str = "self") -> float:
    """The most that a process has had resident, in MB."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
