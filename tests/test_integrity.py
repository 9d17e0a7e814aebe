"""One flipped bit, anywhere, is an error that names it and never a wrong value."""

import json
from contextlib import suppress

import numpy as np
import pytest

import fluxline
from fluxline import _core
from fluxline.errors import DamagedError
from frames import flip, whole_frames
from processes import wait_for
from proxy import Proxy
from streams import LARGE, SMALL, assert_stored, put_steps, values, write_run


def damage(paths, step, size):
    """Flips a bit in the middle of a step's values, in whichever file has them."""
    sample = values(step, size)[size // 2 :][:32].tobytes()
    (path,) = [path for path in paths if sample in path.read_bytes()]
    flip(path, path.read_bytes().index(sample))
    return path


def problems(cli, target):
    done = cli("verify", target, check=False)
    assert done.returncode == 1, done.stdout
    return done.stdout


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_damaged_values_are_named_and_the_rest_still_reads(place, cli, tmp_path, size):
    target, folder = place
    with fluxline.Writer(target) as out:
        for step in range(3):
            out.put("density", step)
            put_steps(out, [step], size)
    assert "all sound" in cli("verify", target).stdout
    damage(folder.glob("*/*.h5"), 1, size)
    run = fluxline.open(target)
    for read in (lambda: run["phi"][:], lambda: run.step(1)["phi"][size // 2]):
        with pytest.raises(DamagedError) as error:
            read()
        assert "step 1" in str(error.value) and "phi" in str(error.value)
    assert all(np.array_equal(run["phi"][step], values(step, size)) for step in (0, 2))
    assert run["density"][:].tolist() == [0, 1, 2]
    said = problems(cli, target)
    assert '"phi" at step 1' in said and "density" not in said and "step 2" not in said
    assert cli("export", target, tmp_path / "all.h5", check=False).returncode == 1
    assert not (tmp_path / "all.h5").exists()


@pytest.mark.parametrize("harm", ["signature", "structure", "truncation"])
def test_a_damaged_segment_is_named_and_the_others_still_read(place, cli, harm):
    target, folder = place
    with fluxline.Writer(target) as out:
        for step in range(3):
            put_steps(out, [step], LARGE)
            out.flush()
    (segment,) = folder.glob("*/steps-*1-*1.h5")
    data = segment.read_bytes()
    if harm == "truncation":
        segment.write_bytes(data[: len(data) // 2])
    else:
        flip(segment, data.index(b"HDF" if harm == "signature" else b"DIMENSION_LIST"))
    assert segment.name in problems(cli, target)
    run = fluxline.open(target, salvage=True)
    assert all(np.array_equal(run.step(n)["phi"][...], values(n, LARGE)) for n in (0, 2))


def test_no_flip_in_a_segment_goes_unnoticed_or_gives_a_wrong_value(tmp_path):
    write_run(tmp_path / "run", range(3))
    (segment,) = tmp_path.glob("run/*/*.h5")
    expected = [values(step, SMALL) for step in range(3)]
    for position in range(0, segment.stat().st_size, 13):
        flip(segment, position)
        with suppress(DamagedError):
            assert np.array_equal(fluxline.open(tmp_path / "run")["phi"][:], expected), position
        report = _core.Source(str(tmp_path / "run"), None).verify(lambda *_: None)
        assert json.loads(report)["problems"], position
        flip(segment, position)


def test_a_damaged_roster_is_an_error_and_not_a_missing_run(tmp_path, cli):
    write_run(tmp_path / "run", range(3))
    (roster,) = tmp_path.glob("run/*/*.roster")
    for frame in whole_frames(roster.read_bytes()):
        flip(roster, frame.stop - 1)
        assert roster.name in problems(cli, tmp_path / "run")
        flip(roster, frame.stop - 1)


def test_damage_in_a_hubs_spool_is_named(hub, cli):
    url = f"{hub.url}/run"
    out = fluxline.Writer(url)
    put_steps(out, range(3))
    wait_for(lambda: out.stats.steps_waiting == 0)
    run = fluxline.open(url)
    damage(hub.root.glob("run/*/*.spool"), 1, SMALL)
    with pytest.raises(DamagedError) as error:
        run.step(1)["phi"][...]
    assert "step 1" in str(error.value) and "phi" in str(error.value)
    assert np.array_equal(run.step(2)["phi"][...], values(2, SMALL))
    for target in (url, hub.root / "run"):
        assert "step 1" in problems(cli, target)
    # The damage must not keep later steps, or the closing, from landing.
    put_steps(out, [3])
    out.close()
    assert out.stats.steps_waiting == 0 and fluxline.open(url, salvage=True).state == "closed"
    with pytest.raises(DamagedError):
        fluxline.open(url)["phi"][:]
    run = fluxline.open(url, salvage=True)
    assert all(np.array_equal(run.step(n)["phi"][...], values(n, SMALL)) for n in (0, 2, 3))
    assert "step 1" in problems(cli, url)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_damage_in_a_writers_spool_is_named_and_the_rest_is_sent(hub, cli, tmp_path, size):
    url, spool = f"{hub.url}/run", tmp_path / "spool"
    hub.kill()
    write_run(url, range(3), size, timeout=0)
    assert "all sound" in cli("verify", spool).stdout
    damage(spool.glob("*/*.spool"), 1, size)
    said = problems(cli, spool)
    assert "step 1" in said and "phi" in said
    hub.start()
    drained = cli("drain", check=False)
    assert drained.returncode == 1 and "damaged" in drained.stdout
    with pytest.raises(DamagedError, match="step 1"):
        fluxline.open(url)
    with pytest.raises(DamagedError, match="step 1"):
        list(fluxline.follow(url, timeout=30))
    run = fluxline.open(url, salvage=True)
    assert np.array_equal(run["phi"][:], [values(0, size), values(2, size)])
    # The evidence stays.
    assert "step 1" in problems(cli, spool)


def test_a_torn_spool_is_not_damage(hub, cli, tmp_path):
    url = f"{hub.url}/run"
    hub.kill()
    write_run(url, range(3), timeout=0)
    (path,) = tmp_path.glob("spool/*/*.spool")
    data = path.read_bytes()
    path.write_bytes(data[: whole_frames(data)[3].start + 500])
    assert "all sound" in cli("verify", tmp_path / "spool").stdout
    hub.start()
    cli("drain")
    run = fluxline.open(url)
    assert (run.state, run.steps.tolist()) == ("open", [0, 1])


def test_a_torn_roster_is_not_damage_once_it_is_written_over(hub, cli):
    url = f"{hub.url}/run"
    with fluxline.Writer(url) as out:
        put_steps(out, [0])
        wait_for(lambda: out.stats.steps_waiting == 0)
        hub.kill()
        # Most of an opening, which is longer than the closing that will take its place.
        (roster,) = hub.root.glob("run/*/*.roster")
        roster.write_bytes((roster.read_bytes() * 2)[:-1])
        hub.start()
        put_steps(out, [1])
        wait_for(lambda: out.stats.steps_waiting == 0)
    assert_stored(url, range(2))
    assert "all sound" in cli("verify", url).stdout


def test_flips_on_the_wire_only_cost_a_new_connection(hub):
    with Proxy(hub.port) as proxy:
        with fluxline.Writer(f"{proxy.url}/run") as out:
            for step in range(6):
                proxy.flip(["up", "down"][step % 2], 0.5)
                put_steps(out, [step], LARGE)
                wait_for(lambda: out.stats.steps_waiting == 0)
        for step in fluxline.follow(f"{proxy.url}/run", timeout=60):
            proxy.flip("down", 0.5)
            assert np.array_equal(step["phi"][...], values(step.number, LARGE))
    assert_stored(f"{hub.url}/run", range(6), LARGE)
