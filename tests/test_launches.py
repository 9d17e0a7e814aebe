"""Launches and followers."""

import signal
import subprocess

import pytest

import fluxline
from fluxline.errors import DamagedError, RunFailedError, SilenceError
from processes import python, wait_for


def write(target, steps, value, final=True, **options):
    out = fluxline.Writer(target, **options)
    for step in steps:
        out.put("a", value)
        out.end_step(step=step)
    out.close(final)
    return out.launch


def test_a_second_launch_supersedes_from_its_first_step(target, capfd):
    first = write(target, range(5), 1)
    second = write(target, [3, 6], 2)
    assert f'steps 3 to 4; they stay readable with launch="{first}"' in capfd.readouterr().err
    run = fluxline.open(target)
    assert (run.steps.tolist(), run["a"][:].tolist()) == ([0, 1, 2, 3, 6], [1, 1, 1, 2, 2])
    assert [launch.name for launch in run.launches] == [first, second]
    assert fluxline.open(target, launch=first)["a"][:].tolist() == [1] * 5
    assert [step.launch for step in fluxline.follow(target, 2)] == [first, second, second]


def test_a_static_variable_holds_for_later_launches(target):
    with fluxline.Writer(target) as out:
        out.put("mesh", [1, 2], static=True)
        out.end_step()
    write(target, [1], 0)
    with fluxline.Writer(target) as out:
        out.put("mesh", [3], static=True)
        out.end_step(step=2)
    assert [step["mesh"][...].tolist() for step in fluxline.follow(target)] == [[1, 2], [1, 2], [3]]
    assert fluxline.open(target)["mesh"][...].tolist() == [3]


def test_a_follower_goes_back_when_its_steps_are_superseded(target):
    write(target, range(4), 1, final=False)
    steps = fluxline.follow(target, timeout=30)
    assert [next(steps).number for _ in range(4)] == [0, 1, 2, 3]
    assert fluxline.open(target).state == "open"
    write(target, [2, 3, 4], 2)
    assert [(step.number, step["a"][()]) for step in steps] == [(2, 2), (3, 2), (4, 2)]


def test_a_follower_may_start_first_and_sees_live_steps(target):
    code = "for step in fluxline.follow(sys.argv[1]): print(step['a'][()], flush=True)"
    follower = python(code, target)
    with fluxline.Writer(target) as out:
        for value in range(3):
            out.put("a", value)
            out.end_step()
            assert follower.stdout.readline() == f"{value}\n"
    assert follower.communicate(timeout=30) == ("", None) and follower.returncode == 0


def test_open_is_a_snapshot_until_refreshed(target):
    with fluxline.Writer(target) as out:
        run = fluxline.open(target)
        out.put("a", 1)
        out.end_step()
        out.flush()
        assert len(run.steps) == 0
        run.refresh()
    assert run["a"][:].tolist() == [1]


@pytest.mark.parametrize("block", ["with out:", "if True:"])
def test_an_exception_fails_the_run_after_its_whole_steps(target, block):
    code = f"""
        out = fluxline.Writer(sys.argv[1])
        {block}
            out.put("a", 1); out.end_step(); out.put("a", np.zeros(1_000_000)); 1 / 0
    """
    python(code, target, stderr=subprocess.DEVNULL).communicate()
    steps = fluxline.follow(target, timeout=30)
    assert next(steps).number == 0
    with pytest.raises(RunFailedError):
        next(steps)


def test_a_writer_that_is_never_closed_loses_nothing(target):
    python("o = fluxline.Writer(sys.argv[1]); o.put('a', 1); o.end_step()", target).communicate()
    assert [step["a"][()] for step in fluxline.follow(target, timeout=30)] == [1]


def test_a_forked_child_leaves_the_writer_alone(target):
    code = """
        import os
        with fluxline.Writer(sys.argv[1]) as out:
            out.end_step()
            if os.fork() == 0:
                sys.exit()
            os.wait()
            out.end_step()
    """
    python(code, target).communicate(timeout=60)
    assert [step.number for step in fluxline.follow(target, timeout=30)] == [0, 1]


def test_silence_and_ctrl_c_end_a_wait(target):
    write(target, [0], 1, final=False)
    with pytest.raises(SilenceError):
        list(fluxline.follow(target, timeout=0.2))
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            for step in fluxline.follow(sys.argv[1]): print(flush=True)
        except KeyboardInterrupt:
            print("interrupted")
    """
    follower = python(code, target)
    follower.stdout.readline()
    follower.send_signal(signal.SIGINT)
    assert follower.communicate(timeout=30)[0] == "interrupted\n"


def test_a_second_claim_is_refused_and_stays_spooled(target, cli, capfd):
    write(target, [0], 1, launch="job")
    write(target, [0], 2, launch="job")
    assert "another writer has claimed rank 0" in capfd.readouterr().err
    assert fluxline.open(target)["a"][:].tolist() == [1]
    assert cli("drain", check=False).returncode == 1
    cli("drain", "--to", target + "-rescued")
    assert fluxline.open(target + "-rescued")["a"][:].tolist() == [2]


def test_work_is_resumed_where_it_stopped(target):
    first = write(target, [0, 1], 1, final=False, resume="work")
    with fluxline.Writer(target, resume="work") as out:
        assert (out.launch, out.last_step) == (first, 1)
        out.end_step()
    assert fluxline.open(target).steps.tolist() == [0, 1, 2]
    assert write(target, [0], 1, resume="work") != first


def test_a_missing_segment_is_an_error_that_names_it(place):
    target, folder = place
    with fluxline.Writer(target) as out:
        for _ in range(3):
            out.put("a", bytearray(3_000_000))
            out.end_step()
            out.flush()
    fluxline.open(target)
    wait_for(lambda: list(folder.glob("*/steps-*1-*1.h5")))[0].unlink()
    with pytest.raises(DamagedError, match="step 1 is missing"):
        fluxline.open(target)
    with pytest.raises(DamagedError, match="step 1 is missing"):
        list(fluxline.follow(target))
    assert fluxline.open(target, salvage=True).steps.tolist() == [0, 2]
