"""The order of write, sync, rename and acknowledgement, which no SIGKILL can show."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import fluxline
from processes import wait_for
from streams import LARGE, SMALL, assert_stored, put_steps

DELAY = 0.5
CALLS = "trace=/^(pwrite|write|fsync|fdatasync|rename|unlink)"


@pytest.fixture(autouse=True, scope="module")
def needs_strace():
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    if subprocess.run(["strace", "-o", os.devnull, "true"], capture_output=True).returncode:
        pytest.skip("strace may not trace here")


def strace(trace, *options):
    return ["strace", "-f", "--seccomp-bpf", "-y", "-s0", "-o", str(trace), "-e", CALLS, *options]


def calls(trace):
    """Each call's name and the path that it acts on, in order."""
    pattern = r'^\d+ +(pwrite|write|fsync|fdatasync|rename|unlink)\w*\((?:\d+<(.*?)>|.*?"(.*?)")'
    found = re.findall(pattern, trace.read_text(), re.MULTILINE)
    return [(name.removeprefix("p"), opened or named) for name, opened, named in found]


def assert_in_order(calls, *expected):
    rest = iter(calls)
    for call in expected:
        assert call in rest, f"{call} is missing or too early in {calls}"


@contextmanager
def traced(server, *options):
    """Runs a server that has been started before, so that its start needs few syncs."""
    server.kill()
    plain, trace = server.command, server.root.with_suffix(".trace")
    server.command = [*strace(trace, *options), *plain]
    (child,) = psutil.Process(server.start().process.pid).children()
    server.command = plain
    try:
        yield trace
    finally:
        # strace would let go of the server and leave it running.
        with suppress(psutil.NoSuchProcess):
            child.send_signal(signal.SIGKILL)
        server.process.communicate()


@pytest.fixture(params=["hub", "relay"])
def receiver(request, hub, servers, monkeypatch):
    """A server that must store what it acknowledges: a relay's hub is away."""
    if request.param == "hub":
        return hub
    relay = servers("relay", "--to", hub.url, command="relay")
    hub.kill()
    monkeypatch.setenv("FLUXLINE_INVITE", f"{hub.invite}{os.pathsep}{relay.invite}")
    return relay


def acknowledged(out):
    return out.stats.steps_waiting == 0


def assert_segments_were_made_durable(calls):
    temporaries = [path for name, path in calls if name == "rename" and "steps-" in path]
    assert temporaries
    for path in temporaries:
        own = [name for name, its_path in calls if its_path == path and name != "unlink"]
        assert own[0] == "write" and own[-2:] == ["fdatasync", "rename"], own
        after = calls[calls.index(("rename", path)) + 1 :]
        on_disk = [call for call in after if call[1].startswith(os.path.dirname(path))]
        # Nothing else happens first, and above all no spool is deleted.
        assert on_disk[0] == ("fsync", os.path.dirname(path))


def assert_spools_were_made_durable(calls):
    spools = {path for _, path in calls if path.endswith(".spool")}
    assert spools
    for path in spools:
        own = [name for name, its_path in calls if its_path == path and name != "unlink"]
        assert own[-1] == "fdatasync", own
        assert_in_order(
            calls, ("write", path), ("fdatasync", path), ("fsync", os.path.dirname(path))
        )


def test_a_server_writes_then_syncs_then_names(receiver):
    with traced(receiver) as trace, fluxline.Writer(f"{receiver.url}/a/run") as out:
        for step, size in enumerate([SMALL, SMALL, LARGE]):
            put_steps(out, [step], size)
            wait_for(lambda: acknowledged(out))
    made = calls(trace)
    assert_spools_were_made_durable(made)
    if "serve" in receiver.command:
        assert_segments_were_made_durable(made)
    # A file is durable only if every new folder above it is.
    spool = next(path for _, path in made if path.endswith(".spool"))
    before = made[: made.index(("write", spool))]
    folder = os.path.dirname(spool)
    while folder != str(receiver.root):
        folder = os.path.dirname(folder)
        assert ("fsync", folder) in before


def test_a_writer_to_a_folder_writes_then_syncs_then_names(tmp_path):
    code = "import sys, streams; streams.write_run(sys.argv[1], range(3), streams.LARGE)"
    command = [*strace(tmp_path / "trace"), sys.executable, "-c", code, tmp_path / "run"]
    subprocess.run(command, check=True, cwd=os.path.dirname(__file__))
    assert_segments_were_made_durable(calls(tmp_path / "trace"))


@pytest.mark.parametrize(
    ("receiver", "call", "size"),
    [
        ("hub", "fdatasync", SMALL),
        ("hub", "fdatasync", LARGE),
        ("hub", "fsync", LARGE),
        ("relay", "fdatasync", SMALL),
    ],
    indirect=["receiver"],
)
def test_no_acknowledgement_precedes_a_slow_sync(receiver, call, size):
    with traced(receiver, "-e", f"inject={call}:delay_enter={DELAY}s"):
        out = fluxline.Writer(f"{receiver.url}/run", spool=False)
        # The first step also pays for the syncs of opening.
        for step in range(2):
            begun = time.monotonic()
            put_steps(out, [step], size)
            wait_for(lambda: acknowledged(out))
            assert time.monotonic() - begun >= DELAY
        out.close()


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_failed_sync_is_never_acknowledged(receiver, hub, size):
    out = fluxline.Writer(f"{receiver.url}/run")
    # strace counts each thread's calls. The first is of the roster or the spool's target file.
    with traced(receiver, "-e", "inject=fdatasync:error=EIO:when=2+") as trace:
        put_steps(out, [0], size)
        # The step must not pass for stored when it comes again, either.
        wait_for(lambda: trace.read_text().count("EIO") >= 4)
        assert not acknowledged(out)
        assert not list(receiver.root.rglob("*.h5"))
    for server in {receiver, hub}:
        server.start()
    wait_for(lambda: acknowledged(out))
    out.close()
    assert_stored(f"{hub.url}/run", [0], size)


def test_a_segment_that_fails_beside_the_next_is_never_acknowledged(hub):
    """So large a step is synced and named on a thread of its own."""
    out, size = fluxline.Writer(f"{hub.url}/run"), 30_000_000
    with traced(hub, "-e", "inject=/^rename:error=EIO") as trace:
        put_steps(out, [0], size)
        wait_for(lambda: trace.read_text().count("EIO") >= 2)
        assert not acknowledged(out)
    hub.start()
    wait_for(lambda: acknowledged(out))
    out.close()
    assert_stored(f"{hub.url}/run", [0], size)


FLUSHING = """
import os, sys, fluxline
out = fluxline.Writer(sys.argv[1])
out.put("a", 1)
out.end_step()
out.flush()
os.write(os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT), b"flushed")
os._exit(0)
"""


def test_flush_returns_after_the_spool_is_synced(hub, tmp_path):
    hub.kill()
    trace, mark = tmp_path / "trace", str(tmp_path / "mark")
    slow = strace(trace, "-e", "inject=fsync,fdatasync:delay_enter=0.2s")
    subprocess.run([*slow, sys.executable, "-c", FLUSHING, f"{hub.url}/run", mark], check=True)
    made = calls(trace)
    made = made[: made.index(("write", mark))]
    assert_spools_were_made_durable(made)
    (target,) = tmp_path.glob("spool/*/target")
    folders = [("fsync", str(folder)) for folder in (tmp_path / "spool", target.parent)]
    assert_in_order(made, ("fsync", str(tmp_path)), ("fdatasync", str(target)), *folders)


def test_flush_does_not_return_while_the_spool_cannot_sync(hub, tmp_path):
    hub.kill()
    mark = tmp_path / "mark"
    failing = strace(tmp_path / "trace", "-e", "inject=fdatasync:error=EIO:when=2+")
    command = [*failing, sys.executable, "-c", FLUSHING, f"{hub.url}/run", mark]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as writer:
        reason = next((line for line in writer.stderr if "flush waits" in line), "")
        flushed_early = mark.exists()
        hub.start()
        writer.communicate(timeout=60)
    assert "Input/output error" in reason and not flushed_early
    assert fluxline.open(f"{hub.url}/run")["a"][:].tolist() == [1]
