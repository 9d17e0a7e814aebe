import os
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from processes import FLUXLINE, Server

pytest_plugins = ["mds_shots"]

# A shell starts background jobs with SIGINT ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """No test sees the user's logins, proxy, options or spool."""
    for name in list(os.environ):
        if name.startswith("FLUXLINE_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("FLUXLINE_SPOOL", str(tmp_path / "spool"))


@pytest.fixture
def servers(tmp_path):
    """Starts hubs and relays, and ends them after the test."""
    started = []

    def start(name, *options, **settings):
        started.append(Server(tmp_path / name, *options, **settings))
        return started[-1].start()

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def hub(servers, monkeypatch):
    server = servers("hub")
    monkeypatch.setenv("FLUXLINE_INVITE", str(server.invite))
    return server


@pytest.fixture(params=["folder", "hub"])
def place(request, tmp_path):
    """A run's target, and the folder that it lands in."""
    if request.param == "folder":
        return str(tmp_path / "run"), tmp_path / "run"
    hub = request.getfixturevalue("hub")
    return f"{hub.url}/run", hub.root / "run"


@pytest.fixture
def target(place):
    return place[0]


@pytest.fixture
def cli():
    def run(*arguments, check=True, **settings):
        command = [FLUXLINE, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=200, **settings)
        assert "Traceback" not in done.stderr and "panicked" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run
