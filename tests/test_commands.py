"""What any command can meet: bad places, a busy port, a closed pipe and Ctrl-C; and its start."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import h5py
import numpy as np
import pytest

import fluxline
from fluxline.hub import Hub
from processes import FLUXLINE
from streams import write_run


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A hub's address, and its root with a run and a file."""
    root = tmp_path_factory.mktemp("commands")
    write_run(root / "run", range(3))
    with h5py.File(root / "shot.h5", "w") as file:
        file["time"], file["v"] = np.arange(500) / 1e3, np.ones(500)
    with Hub(root, "127.0.0.1:0", root / "invite") as hub:
        yield hub.url, root


@pytest.fixture
def listener():
    """It takes a port, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(100)
        yield server


@pytest.fixture
def words(served, listener, tmp_path, monkeypatch):
    """Splits a command line, and fills in the places of this test."""
    url, root = served
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLUXLINE_INVITE", str(root / "invite"))
    port = listener.getsockname()[1]
    places = {"hub": url, "root": root, "port": port, "silent": f"https://127.0.0.1:{port}"}
    return lambda line: [FLUXLINE, *(word.format(**places) for word in shlex.split(line))]


def assert_refused(command, message, tmp_path):
    before = files_in(tmp_path)
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert done.stderr.startswith("fluxline: ") and "Traceback" not in done.stderr
    assert message in done.stderr.lower()
    assert files_in(tmp_path) == before


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("send absent.csv run", "check the path"),
        ("send absent run --watch", "check the path"),
        ("send {root}/shot.h5 {root}/shot.h5", "a file is in the way"),
        ("ls absent", "check the path"),
        ("ls {hub}/absent", "check the path"),
        ("ls \udcff", "not in utf-8"),
        ("status absent", "give a writer's spool"),
        ("drain absent", "give a writer's spool"),
        ("verify {root}/shot.h5", "give the folder of its run"),
        ("export absent run.h5", "`fluxline ls` lists"),
        ("export {root}/run absent/run.h5", "check the path"),
        ("get {hub}/absent", "`fluxline ls` lists"),
        ("login absent", "check the path"),
        ("token list absent", "not a hub's root"),
        ("agent absent/socket", "give a new name"),
        ("serve new --listen 127.0.0.1:0 --config absent", "check the path"),
        ("serve new --listen 127.0.0.1:{port}", "choose another with --listen"),
        ("relay new --to {hub} --listen 127.0.0.1:{port}", "choose another with --listen"),
    ],
)
def test_a_wrong_path_or_a_busy_port(words, tmp_path, line, message):
    assert_refused(words(line), message, tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "send {root}/shot.h5 locked/run",
        "send {root} run --watch --ledger locked/ledger",
        "get {hub}/shot.h5 locked/shot.h5",
        "serve locked --listen 127.0.0.1:0",
        "token create {root} locked/invite --read",
    ],
)
def test_a_read_only_folder(words, tmp_path, line):
    (tmp_path / "locked").mkdir(0o555)
    as_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"]
    if as_user and (not shutil.which("setpriv") or subprocess.run([*as_user, "true"]).returncode):
        pytest.skip("setpriv cannot take away root's right to write anywhere")
    assert_refused([*as_user, *words(line)], "check its permissions", tmp_path)


@pytest.mark.parametrize("line", ["get {hub}/shot.h5", "get {hub}/run phi.npy --name phi"])
def test_a_disk_that_takes_no_more(words, line):
    limited = ["sh", "-c", 'ulimit -f 1 && exec "$@"', "sh", *words(line)]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 1 and "free some space" in done.stderr.lower(), done.stderr
    assert not any(map(os.path.exists, ["shot.h5", "phi.npy"]))


def test_output_to_a_full_disk(words, tmp_path):
    if not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    command = ["sh", "-c", 'exec "$@" >/dev/full', "sh", *words("token list {root}")]
    assert_refused(command, "cannot write the output: no space left", tmp_path)


@pytest.mark.parametrize("line", ["--help", "ls {root}", "send {root}/shot.h5 run"])
def test_a_closed_pipe_is_no_error(words, line):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        done = subprocess.run(words(line), stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "send" not in line or fluxline.open("run").state == "closed"


@pytest.mark.parametrize(
    ("line", "number"),
    [
        ("ls {silent}", signal.SIGINT),
        ("status {silent}", signal.SIGTERM),
        ("verify {silent}", signal.SIGINT),
        ("export {silent}/run run.h5", signal.SIGINT),
        ("get {silent}/shot.h5", signal.SIGINT),
        ("send {root}/shot.h5 {silent}/run", signal.SIGINT),
    ],
)
def test_ctrl_c_while_a_hub_keeps_it_waiting(words, listener, tmp_path, line, number):
    with subprocess.Popen(words(line), stderr=subprocess.PIPE, text=True) as command:
        try:
            with listener.accept()[0]:
                command.send_signal(number)
                said = command.communicate(timeout=100)[1]
        finally:
            command.kill()
    assert command.returncode == 130 and "Interrupted." in said and "Traceback" not in said
    assert not files_in(tmp_path)


INTERRUPTER = """
import signal, sys, time
from fluxline.cli import main

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def as_an_extension_module_does():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError

def on_import(event, details):
    if event == "import" and details[0] == "{module}":
        {how}

sys.addaudithook(on_import)
main()
"""


@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("typer", "signal.raise_signal(signal.SIGINT)"),
        ("numpy", "as_an_extension_module_does()"),
        ("numpy", "Finalised(); time.sleep(100)"),
    ],
)
def test_ctrl_c_at_the_start(words, module, how):
    script = INTERRUPTER.format(module=module, how=how)
    command = [sys.executable, "-c", script, *words("send {root}/shot.h5 run")[1:]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 130 and done.stderr.count("Interrupted.") == 1, done.stderr
    assert "Traceback" not in done.stderr


def imported_by(command):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


SLOW = {"scipy", "pandas", "xarray", "matplotlib", "rich.console"}


@pytest.mark.parametrize(
    ("line", "needless"),
    [
        ("send --help", {"numpy", "fluxline._core", "pydantic", "rich", "concurrent.futures"}),
        ("status {hub}", {"numpy"}),
        ("verify {root}/run", {"numpy"}),
        ("ls {hub}", {"h5py"}),
        ("get {hub}/run copy", set()),
        ("export {root}/run run.h5", {"h5py"}),
        ("send scope.csv run", {"h5py", "fluxline.reader"}),
    ],
)
def test_a_command_imports_only_what_it_needs(words, tmp_path, line, needless):
    (tmp_path / "scope.csv").write_text("t,v\n0.5,1\n1.5,2\n")
    imported = imported_by(words(line))
    assert "typer" in imported and not imported & (SLOW | needless)


def test_the_package_imports_its_parts_on_first_use():
    assert "numpy" not in imported_by([sys.executable, "-c", "import fluxline"])
    imported = imported_by([sys.executable, "-c", "from fluxline import *"])
    assert "numpy" in imported and not imported & {*SLOW, "h5py", "typer"}
    assert set(fluxline.__all__) <= set(dir(fluxline)) and not hasattr(fluxline, "absent")


def test_ls_shows_where_a_launch_is_superseded(cli, tmp_path):
    write_run(tmp_path / "run", range(5), launch="first")
    write_run(tmp_path / "run", [3], launch="second")
    listed = cli("ls", tmp_path / "run").stdout
    assert "0 to 4, superseded from 3" in listed and listed.count("superseded") == 1


def test_drain_seals_what_a_killed_writer_left_in_a_folder(cli, tmp_path):
    script = (
        "import os, fluxline, streams; out = fluxline.Writer('run'); "
        "streams.put_steps(out, range(3)); out.flush(); os._exit(0)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "1 killed writer" in cli("drain", tmp_path / "run").stdout
    (segment,) = tmp_path.glob("run/*/*.h5")
    with h5py.File(segment) as file:
        assert file["step"][...].tolist() == [0, 1, 2]


def test_verify_names_the_damaged_one_among_many_runs_of_a_hub(served, cli, words):
    url, root = served
    names = [f"{number:02}%20" for number in range(11)]
    write_run(root / "many" / names[0], [0])
    for name in names[1:]:
        shutil.copytree(root / "many" / names[0], root / "many" / name)
    (segment,) = root.glob("many/09*/*/*.h5")
    segment.write_bytes(segment.read_bytes()[:2000])
    done = cli("verify", f"{url}/many", check=False)
    verdicts = [line for line in done.stdout.splitlines() if line.startswith(url)]
    assert done.returncode == 1
    assert [line.endswith("all sound") for line in verdicts] == [n != 9 for n in range(11)]
