"""Running a hub: what it shows, how it stops, and what it refuses."""

import random
import re
import signal
import socket
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

import fluxline
from frames import HEADER, whole_frames
from processes import free_port, wait_for
from streams import assert_stored, put_steps, write_run


def metrics(hub):
    status, text = hub.request("/metrics")
    assert status == 200
    pairs = re.findall(r"^fluxline_(\w+) (\S+)$", text.decode(), re.MULTILINE)
    return {name: float(value) for name, value in pairs}


def assert_serving(hub):
    write_run(f"{hub.url}/afterwards", [0])
    assert_stored(f"{hub.url}/afterwards", [0])
    assert "panicked" not in hub.log.read_text()


def test_ls_tells_finished_runs_from_others(hub, cli):
    write_run(f"{hub.url}/a/done", range(3))
    with suppress(ZeroDivisionError), fluxline.Writer(f"{hub.url}/a/broken") as out:
        put_steps(out, range(2))
        raise ZeroDivisionError
    with fluxline.Writer(f"{hub.url}/live") as out:
        put_steps(out, [0])
        wait_for(lambda: out.stats.steps_waiting == 0)
        for place in (hub.url, hub.root):
            rows = [line.split()[:3] for line in cli("ls", place).stdout.splitlines()]
            for row in ("a/done closed 3", "a/broken failed 2", "live open 1"):
                assert row.split() in rows
    one = cli("ls", f"{hub.url}/a/done").stdout
    assert "closed, 3 steps" in one and "phi" in one


def test_status_and_metrics_show_a_writer(hub, cli):
    assert "No writer" in cli("status", hub.url).stdout
    with fluxline.Writer(f"{hub.url}/run", launch="job") as out:
        put_steps(out, range(3))
        wait_for(lambda: out.stats.steps_waiting == 0)
        assert out.stats.delivered > 3000 and out.stats.problem is None
        wait_for(lambda: re.search(r"run +job +0 +\S+ +3 ", cli("status", hub.url).stdout))
        now = metrics(hub)
        assert (now["writers"], now["received_steps_total"]) == (1, 3)
        assert now["received_bytes_total"] > 3000 and now["disk_free_bytes"] > 0
    wait_for(lambda: metrics(hub)["writers"] == metrics(hub)["held_bytes"] == 0)


def test_only_health_needs_no_token(hub):
    assert hub.request("/health", token="") == (200, b"ok\n")
    routes = ["frames", "resumption", "listing", "slice", "runs", "verify", "status"]
    for path in ["/metrics", *(f"/v1/{route}/run" for route in routes)]:
        for token in ("", "0" * 76, "../../recognition", "é" * 20):
            assert hub.request(path, b"", token)[0] == (403 if token and token.isascii() else 401)
    assert metrics(hub)["refusals_total"] == 32


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_seals_what_is_complete_and_exits_cleanly(servers, monkeypatch, number):
    hub = servers("hub")
    monkeypatch.setenv("FLUXLINE_INVITE", str(hub.invite))
    with fluxline.Writer(f"{hub.url}/run") as out:
        put_steps(out, range(3))
        wait_for(lambda: out.stats.steps_waiting == 0)
        hub.process.send_signal(number)
        assert hub.process.wait(60) == 0
        assert sorted(path.suffix for path in hub.root.glob("run/*/*")) == [".h5", ".roster"]
        put_steps(out, [3])
        hub.kill()
        hub.start()
        wait_for(lambda: out.stats.steps_waiting == 0)
    assert_stored(f"{hub.url}/run", range(4))


def test_a_hub_seals_what_a_killed_one_left(hub):
    out = fluxline.Writer(f"{hub.url}/run")
    put_steps(out, range(3))
    wait_for(lambda: out.stats.steps_waiting == 0)
    hub.kill()
    out.close(timeout=0)
    hub.start()
    wait_for(lambda: not list(hub.root.glob("run/*/*.spool")))
    assert fluxline.open(hub.root / "run").steps.tolist() == [0, 1, 2]


def test_a_busy_port_or_root_is_a_plain_error(hub, cli, tmp_path):
    busy = cli("serve", tmp_path / "other", "--listen", f"127.0.0.1:{hub.port}", check=False)
    assert busy.returncode == 1 and "choose another with --listen" in busy.stderr
    twice = cli("serve", hub.root, "--listen", f"127.0.0.1:{free_port()}", check=False)
    assert twice.returncode == 1 and "another hub or relay is using" in twice.stderr
    assert_serving(hub)


def test_garbage_is_refused_and_the_hub_goes_on(hub):
    chance = random.Random(0)
    for greeting in (b"GET /health HTTP/1.1\r\n\r\n", chance.randbytes(5000)):
        with socket.create_connection(("127.0.0.1", hub.port), 60) as plain, suppress(OSError):
            plain.sendall(greeting)
            assert b"ok" not in plain.recv(1000)
    # The last two are MessagePack that announces 4 GB, and that nests without end.
    for body in (chance.randbytes(300), b"\xdd\xff\xff\xff\xff", b"\x91" * 5000):
        for route in ("frames", "resumption", "listing", "slice", "runs", "verify"):
            status, answer = hub.request(f"/v1/{route}/run", body)
            assert status >= 400 and b"message" in answer, (route, body[:8])
    assert hub.request("/v2/frames/run")[0] == 404
    assert not (hub.root / "run").exists()
    assert_serving(hub)


def test_an_oversize_request_is_refused_without_being_kept(hub):
    before = psutil.Process(hub.process.pid).memory_info().rss
    pieces = iter([bytes(1 << 20)] * 2000)
    with suppress(OSError):
        assert hub.request("/v1/slice/run", pieces)[0] == 400
    assert next(pieces, None) is not None
    with suppress(OSError):
        assert hub.request("/health?" + "a" * 1_000_000)[0] in (414, 431)
    assert psutil.Process(hub.process.pid).memory_info().rss < before + 200e6
    assert "a request is limited to" in hub.log.read_text()
    assert_serving(hub)


def test_a_damaged_frame_is_refused_and_never_stored(hub, tmp_path):
    hub.kill()
    write_run(f"{hub.url}/run", [0], timeout=0)
    hub.start()
    (path,) = tmp_path.glob("spool/*/*.spool")
    data = path.read_bytes()
    step = whole_frames(data)[1]
    # The top byte of the frame's length, and a byte of its values.
    for position in (step.start + 39, step.start + HEADER + 10):
        stream = bytearray(data[: step.stop])
        stream[position] ^= 0x7F
        answer = hub.request("/v1/frames/run", bytes(stream))[1]
        assert b"fails its checksum" in answer and b'"acknowledged":1' not in answer
    assert len(fluxline.open(f"{hub.url}/run").steps) == 0
    assert_serving(hub)


def test_connections_past_the_limit_are_told_so(servers, monkeypatch):
    hub = servers("hub", prefix=["sh", "-c", 'ulimit -n 200 && exec "$@"', "sh"])
    monkeypatch.setenv("FLUXLINE_INVITE", str(hub.invite))
    with ExitStack() as idle:
        for _ in range(45):
            idle.enter_context(closing(hub.connect())).connect()
        status, answer = hub.request("/metrics")
        assert status == 503 and b"limit of 40 connections" in answer
    wait_for(lambda: hub.request("/metrics")[0] == 200)
    assert_serving(hub)


def test_the_writers_of_a_shared_launch_take_two_lines_of_the_log(hub):
    for step in range(3):
        out = fluxline.Writer(f"{hub.url}/run", launch="job", resume="work", shared=True)
        out.put("x", step)
        out.end_step(step=step, previous=step - 1 if step else None)
        out.finish(step) if step == 2 else out.close()
    hub.stop()
    lines = [line.split(": ")[-1] for line in hub.log.read_text().splitlines() if " rank " in line]
    assert len(lines) == 2 and lines[0] == "connected" and lines[1].startswith("closes")
