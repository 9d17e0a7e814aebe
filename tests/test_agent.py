"""The agent, with real processes that die or freeze at either end."""

import os
import signal
import subprocess

import h5py
import numpy as np
import pytest
import xarray

import fluxline
from fluxline.errors import ConflictError, DeniedError
from launches import ranks_of
from processes import FLUXLINE, python, wait_for


@pytest.fixture
def agents(tmp_path_factory):
    """Starts an agent, and returns its process with its socket."""
    started, folder = [], tmp_path_factory.mktemp("a")

    def start(*options):
        socket = folder / str(len(started))
        command = [FLUXLINE, "agent", socket, *map(str, options)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert str(socket) in started[-1].stdout.readline()
        started[-1].socket = socket
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def agent(agents, monkeypatch):
    process = agents()
    monkeypatch.setenv("FLUXLINE_AGENT", str(process.socket))
    return process


def values(step, rank, size):
    return np.arange(size) * 0.25 + 1000 * step + rank


def write(ranks, steps, size):
    for step in steps:
        for rank, out in enumerate(ranks):
            out.put("u", values(step, rank, size)[None], shape=[len(ranks), size], start=[rank, 0])
            out.put("ids", np.full(rank + 1, step), append=True)
            out.end_step()


def check(target, steps, count, size):
    run = fluxline.open(target)
    assert run.steps.tolist() == list(range(steps))
    for step in range(steps):
        expected = [values(step, rank, size) for rank in range(count)]
        np.testing.assert_array_equal(run["u"][step], expected)
        assert run["ids"][step].tolist() == [step] * sum(range(count + 1))
    return run


@pytest.mark.parametrize("size", [5, 400_000])
def test_one_node_makes_whole_segments(agent, place, size, capfd):
    target, folder = place
    with ranks_of(target, 3, buffer="16 MB") as ranks:
        write(ranks, range(8), size)
    assert check(target, 8, 3, size).state == "closed"
    assert "fluxline:" not in capfd.readouterr().err
    with xarray.open_mfdataset(f"{folder}/a/*.h5", engine="h5netcdf") as stock:
        np.testing.assert_array_equal(stock["u"][7, 2], values(7, 2, size))
    assert os.sched_getaffinity(agent.pid) == {max(os.sched_getaffinity(0))}


def test_each_node_writes_one_file_of_joined_blocks(agents, tmp_path, cli):
    nodes = [agents("--core", min(os.sched_getaffinity(0))), agents()]
    reduce = {"u": {"deflate": True}}
    ranks = [
        fluxline.Writer(
            tmp_path, rank=rank, ranks=5, launch="a", agent=nodes[rank > 2].socket, reduce=reduce
        )
        for rank in range(5)
    ]
    write(ranks, [0], 400_000)
    for out in ranks:
        out.close()
    run = check(tmp_path, 1, 5, 400_000)
    assert [block.rank for block in run["u"].blocks(above=99_999.75 + 3)] == [3, 4]
    names = [
        path.name.removeprefix("steps-0000000000-0000000000.") for path in tmp_path.glob("a/*")
    ]
    assert sorted(names) == ["node-0.h5", "node-0.roster", "node-3.h5", "node-3.roster"]
    with h5py.File(tmp_path / "a/steps-0000000000-0000000000.node-3.h5") as file:
        joined = file["from_step_0/u"]
        assert (joined.attrs["fluxline_start"].tolist(), joined.compression) == ([3, 0], "gzip")
        np.testing.assert_array_equal(joined[0], [values(0, rank, 400_000) for rank in (3, 4)])
    cli("verify", tmp_path)


def test_everything_goes_to_disk_and_a_reduced_copy_to_a_hub(agent, hub, tmp_path):
    view = {"copy": f"{hub.url}/view", "copy_reduce": {"u": {"stride": [1, 100], "every": 2}}}
    with ranks_of(tmp_path / "run", 2, **view) as ranks:
        write(ranks, range(3), 100_000)
    check(tmp_path / "run", 3, 2, 100_000)
    u = fluxline.open(f"{hub.url}/view")["u"]
    assert u.steps.tolist() == [0, 2]
    np.testing.assert_array_equal(u[2, 1], values(2, 1, 100_000)[::100])


def test_the_ended_steps_of_a_killed_rank_land(agent, target):
    # The agent has read nothing by the time that the rank is gone.
    rank = python(
        f"""
        import os, signal
        out = fluxline.Writer(sys.argv[1])
        os.kill({agent.pid}, signal.SIGSTOP)
        for step in range(6):
            out.put("u", np.full(500_000 if step % 2 else 5, step))
            out.end_step()
        out.put("u", np.zeros(900_000))
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        target,
    )
    assert rank.wait() == -signal.SIGKILL
    agent.send_signal(signal.SIGCONT)
    for step, expected in zip(fluxline.follow(target, timeout=30), range(6), strict=False):
        assert (step["u"][...] == expected).all()
        if expected == 5:
            break
    assert fluxline.open(target).steps.tolist() == list(range(6))


@pytest.mark.parametrize("size", [5, 400_000])
@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM])
def test_ranks_carry_on_without_their_agent(agent, target, size, end, capfd):
    with ranks_of(target, 2) as ranks:
        write(ranks, range(3), size)
        # Rank 0 runs ahead, so part of this step is in the agent's spool.
        ranks[0].put("early", np.ones(size))
        ranks[0].flush()
        write(ranks, range(3, 6), size)
        agent.send_signal(end)
        assert agent.wait(60) == (0 if end == signal.SIGTERM else -end)
        write(ranks, range(6, 9), size)
    run = check(target, 9, 2, size)
    assert (run.state, run["early"][3].sum()) == ("closed", size)
    assert capfd.readouterr().err.count("carries on by itself") == 2


def test_an_agent_that_thaws_harms_nothing(agent, tmp_path, cli):
    with ranks_of(tmp_path, 2, buffer="16 MB") as ranks:
        write(ranks, range(2), 400_000)
        ranks[0].flush()
        agent.send_signal(signal.SIGSTOP)
        write(ranks, range(2, 12), 400_000)
        agent.send_signal(signal.SIGCONT)
    agent.terminate()
    agent.wait(60)
    check(tmp_path, 12, 2, 400_000)
    cli("verify", tmp_path)


def test_what_a_dead_agent_spooled_is_sent_by_its_rank(agent, hub, tmp_path):
    hub.kill()
    with ranks_of(f"{hub.url}/run", 1) as ranks:
        write(ranks, range(3), 100_000)
        ranks[0].flush()
        assert list(tmp_path.glob("spool/agent.*/*.spool"))
        agent.kill()
        hub.start()
        write(ranks, range(3, 5), 100_000)
    assert check(f"{hub.url}/run", 5, 1, 100_000).state == "closed"
    wait_for(lambda: not list(tmp_path.glob("spool/*")))


def test_the_agent_goes_on_sending_after_its_rank_has_closed(agent, hub, capfd):
    hub.kill()
    with ranks_of(f"{hub.url}/run", 1) as ranks:
        write(ranks, range(3), 5)
    assert "fluxline drain" in capfd.readouterr().err
    hub.start()
    assert [step.number for step in fluxline.follow(f"{hub.url}/run", timeout=30)] == [0, 1, 2]


def test_mistakes_are_reported(agent, hub, tmp_path, cli, capfd):
    assert "already" in cli("agent", check=False).stderr
    assert "only the cores" in cli("agent", tmp_path / "s", "--core", 9999, check=False).stderr
    wrong = tmp_path / "wrong.invite"
    wrong.write_text(hub.invite.read_text().replace('token = "', 'token = "0'))
    with pytest.raises(DeniedError):
        fluxline.Writer(f"{hub.url}/run", invite=wrong)

    with ranks_of(tmp_path / "run", 2) as ranks:
        write(ranks, [0], 5)
    with pytest.raises(ConflictError, match="claimed rank 1"):
        fluxline.Writer(tmp_path / "run", rank=1, ranks=2, launch="a", agent=False, spool=False)

    with ranks_of(tmp_path / "alone", 1, agent=tmp_path / "absent") as ranks:
        write(ranks, [0], 5)
    check(tmp_path / "alone", 1, 1, 5)
    assert "is not running; start it with `fluxline agent`" in capfd.readouterr().err
