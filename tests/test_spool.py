"""The writer's backlog and spool, when the hub is slow, frozen or away."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import fluxline
from fluxline.errors import StorageError
from processes import python, wait_for
from streams import LARGE, assert_stored, hearing, put_steps, write_run

TESTS = Path(__file__).parent


@pytest.fixture
def url(hub):
    return f"{hub.url}/run"


@pytest.fixture
def away(hub):
    hub.kill()
    return hub


def spooled(tmp_path):
    return sum(path.stat().st_size for path in tmp_path.glob("spool/*/*.spool"))


def test_the_hub_may_start_after_the_writer(away, url, tmp_path, capfd):
    with fluxline.Writer(url) as out:
        put_steps(out, range(3))
        out.flush()
        stats = out.stats
        assert (stats.steps, stats.steps_waiting, stats.delivered) == (3, 3, 0)
        assert stats.spool > 3000 and stats.lag > 0 and "cannot reach" in stats.problem
        wait_for(hearing(capfd, "Data waits in"))
        away.start()
        wait_for(lambda: out.stats.steps_waiting == 0)
        put_steps(out, range(3, 5))
    assert_stored(url, range(5))
    assert not list(tmp_path.glob("spool/*"))


def test_close_says_how_to_drain_and_that_works_from_elsewhere(
    away, url, tmp_path, cli, monkeypatch
):
    monkeypatch.delenv("FLUXLINE_SPOOL")
    job = tmp_path / "it's a job"
    job.mkdir()
    code = "from streams import write_run; write_run(sys.argv[1], range(4))"
    environment = {**os.environ, "PYTHONPATH": str(TESTS)}
    writer = python(code, url, cwd=job, env=environment, stderr=subprocess.PIPE)
    said = writer.communicate(timeout=60)[1]
    assert writer.returncode == 0 and "4 steps" in said
    advice = said.split("To send them: fluxline ")[1]
    assert url in cli("status", cwd=job).stdout
    refused = cli(*shlex.split(advice), cwd="/", check=False)
    assert refused.returncode == 1 and "The rest stays" in refused.stdout
    away.start()
    assert "Sent 4 steps" in cli(*shlex.split(advice), cwd="/").stdout
    assert_stored(url, range(4))
    assert "Nothing waits" in cli("drain", cwd=job).stdout


def test_a_spool_can_be_moved_copied_and_drained_twice(away, url, tmp_path, cli):
    write_run(url, range(3), LARGE, timeout=0)
    shutil.copytree(tmp_path / "spool", tmp_path / "copy")
    away.start()
    for folder in ("copy", "spool"):
        cli("drain", tmp_path / folder)
        assert_stored(url, range(3), LARGE)
    cli("verify", url)


def test_drain_leaves_a_running_writer_alone(away, url, cli):
    with fluxline.Writer(url) as out:
        put_steps(out, [0])
        out.flush()
        assert "running" in cli("status").stdout
        assert "still running" in cli("drain", check=False).stdout
        away.start()
        wait_for(lambda: out.stats.steps_waiting == 0)
    assert_stored(url, [0])


@pytest.mark.parametrize("sender", ["the next launch", "drain"])
def test_earlier_launches_go_first_so_a_follower_sees_no_gap(away, url, cli, sender):
    write_run(url, range(8), LARGE, final=False, timeout=0, launch="c")
    write_run(url, [8], final=False, timeout=0, launch="b")
    if sender == "drain":
        write_run(url, [9], timeout=0, launch="a")
    away.start()
    code = """
        steps = fluxline.follow(sys.argv[1], timeout=60)
        print(flush=True)
        print(*[step.number for step in steps])
    """
    follower = python(code, url)
    follower.stdout.readline()
    if sender == "drain":
        cli("drain")
    else:
        write_run(url, [9], launch="a")
    assert follower.communicate(timeout=90)[0].split() == [str(step) for step in range(10)]


def test_an_old_spool_drained_late_supersedes_nothing(away, url, tmp_path, cli):
    old = write_run(url, range(3), 10, timeout=0, spool=tmp_path / "old")
    away.start()
    write_run(url, range(3))
    cli("drain", tmp_path / "old")
    assert_stored(url, range(3))
    assert fluxline.open(url, launch=old.launch)["phi"].shape == (3, 10)


def test_a_killed_writer_loses_only_its_last_seconds_without_a_flush(away, url, tmp_path, cli):
    code = """
        out = fluxline.Writer(sys.argv[1])
        out.put("a", 7)
        out.end_step()
        while not out.stats.spool:
            time.sleep(0.05)
        import os; os.kill(os.getpid(), 9)
    """
    python(code, url).communicate(timeout=60)
    away.start()
    cli("drain")
    run = fluxline.open(url)
    assert (run.state, run["a"][:].tolist()) == ("open", [7])


def test_the_backlog_overflows_to_the_spool_and_memory_stays_bounded(away, url, tmp_path, cli):
    code = """
        import resource
        out = fluxline.Writer(sys.argv[1], buffer="8MB")
        array = np.ones(3_000_000, "u1")
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        before = peak()
        for step in range(80):
            array[:] = step
            out.put("a", array)
            out.end_step()
            assert out.stats.backlog < 16e6
        print(peak() - before)
        out.close(timeout=0)
    """
    assert int(python(code, url).communicate(timeout=120)[0]) < 100e6
    assert spooled(tmp_path) > 240e6
    away.start()
    cli("drain")
    assert fluxline.open(url)["a"][:, -1].tolist() == list(range(80))
    away.kill()
    shutil.rmtree(away.root)


def test_a_full_spool_makes_the_source_wait_and_say_why(away, url, tmp_path, capfd):
    out = fluxline.Writer(url, buffer="4MB", spool_limit="8MB")
    source = threading.Thread(target=put_steps, args=(out, range(10), LARGE), daemon=True)
    source.start()
    wait_for(hearing(capfd, "the source waits, and drops nothing"))
    assert source.is_alive() and spooled(tmp_path) <= 8e6
    assert out.stats.stalled > 0
    away.start()
    source.join(60)
    wait_for(lambda: (out.stats.steps_waiting, out.stats.problem) == (0, None))
    out.close()
    assert_stored(url, range(10), LARGE)


def test_without_a_spool_the_source_waits_for_the_hub(away, url, tmp_path):
    source = threading.Thread(
        target=write_run, args=(url, range(4), LARGE), kwargs={"spool": False, "buffer": "4MB"}
    )
    source.daemon = True
    source.start()
    source.join(1)
    assert source.is_alive()
    away.start()
    assert_stored(url, range(4), LARGE)
    source.join(60)
    assert not (tmp_path / "spool").exists()


def test_close_with_neither_hub_nor_spool_raises_and_can_be_repeated(away, url, tmp_path):
    (tmp_path / "file").touch()
    out = fluxline.Writer(url, spool=tmp_path / "file/spool")
    put_steps(out, range(2))
    with pytest.raises(StorageError, match="2 steps are only in memory"):
        out.close(timeout=0)
    away.start()
    wait_for(lambda: out.stats.steps_waiting == 0)
    out.close()
    assert_stored(url, range(2))


def test_a_frozen_hub_is_noticed_and_holds_up_neither_flush_nor_close(hub, url, cli):
    out = fluxline.Writer(url)
    put_steps(out, range(2), LARGE)
    out.flush()
    hub.process.send_signal(signal.SIGSTOP)
    put_steps(out, range(2, 6), LARGE)
    out.flush()
    wait_for(lambda: out.stats.problem)
    assert out.stats.stalled == 0
    out.close()
    hub.process.send_signal(signal.SIGCONT)
    cli("drain")
    assert_stored(url, range(6), LARGE)


@pytest.mark.parametrize("ending", ["pass", "1 / 0", "sys.exit(3)", "raise KeyboardInterrupt"])
def test_a_process_exits_although_its_hub_is_away(away, url, cli, ending):
    code = f"out = fluxline.Writer(sys.argv[1]); out.put('a', 1); out.end_step(); {ending}"
    writer = python(code, url, stderr=subprocess.PIPE)
    assert "fluxline drain" in writer.communicate(timeout=60)[1]
    away.start()
    cli("drain")
    assert fluxline.open(url)["a"][:].tolist() == [1]


def test_the_rate_can_be_capped(url):
    begun = time.monotonic()
    write_run(url, range(4), LARGE, rate_limit="4MB")
    # One second's worth may go at once, and the last frame need not be paid for.
    assert time.monotonic() - begun > 1.4
    assert_stored(url, range(4), LARGE)


def test_a_low_cap_is_not_taken_for_a_frozen_link(url):
    out = write_run(url, [0], 700_000, rate_limit="100kB")
    assert out.stats.steps_waiting == 0
    assert_stored(url, [0], 700_000)


def test_a_rank_far_ahead_is_held_back_and_all_completes(url):
    steps = 30_000
    fast, slow = (fluxline.Writer(url, rank=r, ranks=2, launch="job") for r in range(2))

    def write(out, rank, numbers):
        for step in numbers:
            out.put("a", [step], shape=[2], start=[rank])
            out.end_step()

    write(fast, 0, range(steps))
    wait_for(lambda: fast.stats.steps_waiting <= steps - 10_000)
    fast.flush()
    assert fast.stats.steps_waiting > 0 and fast.stats.stalled == 0
    write(slow, 1, range(steps))
    for out in (slow, fast):
        wait_for(lambda out=out: out.stats.steps_waiting == 0, 120)
        out.close()
    run = fluxline.open(url)
    assert (run.state, run["a"][:].tolist()) == ("closed", [[n, n] for n in range(steps)])


def small_disk(folder, size):
    """A prefix for a command that sees a small, private file system at `folder`."""
    folder.mkdir(exist_ok=True)
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", mount, str(folder)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("unshare cannot make a private mount here")
    return prefix


def test_a_hub_whose_disk_is_full_says_so_and_goes_on_when_there_is_room(
    servers, tmp_path, monkeypatch
):
    hub = servers("hub", prefix=small_disk(tmp_path / "hub", "32m"))
    monkeypatch.setenv("FLUXLINE_INVITE", str(hub.invite))
    ballast = Path(f"/proc/{hub.process.pid}/root{hub.root}/ballast")
    ballast.write_bytes(bytes(26 << 20))
    with fluxline.Writer(f"{hub.url}/run") as out:
        put_steps(out, range(6), LARGE)
        wait_for(lambda: "space" in (out.stats.problem or ""))
        out.flush()
        assert out.stats.steps_waiting > 0
        ballast.unlink()
        wait_for(lambda: out.stats.steps_waiting == 0)
    assert_stored(f"{hub.url}/run", range(6), LARGE)


def test_the_spool_leaves_room_on_its_disk(away, url, tmp_path):
    code = "import sys, streams; streams.write_run(sys.argv[1], range(15), 3000000, buffer='4MB')"
    command = [*small_disk(tmp_path / "spool", "24m"), sys.executable, "-c", code, url]
    with subprocess.Popen(command, cwd=TESTS, stderr=subprocess.PIPE, text=True) as writer:
        reason = next((line for line in writer.stderr if "the source waits, and" in line), "")
        free = shutil.disk_usage(f"/proc/{writer.pid}/root{tmp_path}/spool").free
        away.start()
        writer.communicate(timeout=90)
    assert "nearly full" in reason and free > 1e6
    assert_stored(url, range(15), LARGE)
