"""MDSplus trees through a hub: reading them, and sending their signals."""

from contextlib import closing

import numpy as np
import pytest

import fluxline
from fluxline.errors import InvalidError, NotFoundError
from fluxline.sources.opening import open_source
from fluxline.sources.options import Options
from mds_shots import FRAMES, IP, PROFILE, RADII, SIGNAL, TIMES, TREE, serving, standin_site


def test_a_tree_reads_like_a_file(mds_hub, experiment):
    with fluxline.open(f"{mds_hub.trees}/{experiment}") as tree:
        assert list(tree["mag"]) == ["IP", "TWICE", "FIELD"]
        assert np.array_equal(tree["\\ip"][100:200:7], IP[100:200:7])
        assert np.array_equal(tree["camera"][[1, 4, 9], ::-1], FRAMES[[1, 4, 9], ::-1])
        assert tree["\\top.mag:ip"].units == "A" and tree["\\ip"]["gain"][()] == 2.5
        assert tree["names"].asstr()[...].tolist() == ["a", "bcd"]
        assert tree["modes"][1] == 2 + 4j
        assert tree.search("*", {"units": "keV"}) == ["/TE"]
        assert tree.search(attrs={"mds_tags": "*plasma*"}) == ["/MAG/IP"]
        with pytest.raises(NotFoundError, match="/EMPTY holds no data"):
            tree["empty"]
        with pytest.raises(InvalidError, match=r"/BROKEN .*-UNKNOWN_VAR"):
            tree["broken"]


def test_sel_takes_times_and_other_dimensions(mds_hub, experiment):
    tree = fluxline.open(f"{mds_hub.trees}/{experiment}")
    current = tree["ip_ka"].sel(time=slice(0.5, 0.75))
    assert np.allclose(current, IP[500:751] / 1000) and current.units == "kA"
    assert np.array_equal(current.time, TIMES[500:751]) and current.time.units == "s"
    profile = tree["te"].sel(time=21, dim0=slice(1.2, 1.8), method="nearest")
    assert np.array_equal(profile, PROFILE[2, 1:4]) and np.array_equal(profile.dim0, RADII[1:4])
    assert np.array_equal(tree["camera"].sel(time=slice(1.5, 2.5)), FRAMES[3:6])


def test_neither_shot_0_nor_a_rewritten_node_is_stale(mds, mds_hub):
    numbers = [mds.make({":X": ("NUMERIC", "$", np.full(3, value))}) for value in (1, 2)]
    mds.do("TreeSetCurrentShot($, $)", TREE, numbers[0])
    current = fluxline.open(f"{mds_hub.trees}/0")["x"]
    assert current[0] == 1 and fluxline.open(f"{mds_hub.trees}/{numbers[1]}")["x"][0] == 2
    mds.do("TreeSetCurrentShot($, $)", TREE, numbers[1])
    assert current[0] == 2
    with mds.opened(numbers[1]):
        mds.put("X", "$", np.full(3, 3))
    assert current[0] == 3 and fluxline.open(f"{mds_hub.trees}/{numbers[1]}")["x"][0] == 3


def test_an_unpublished_tree_is_not_served(mds_hub):
    with pytest.raises(NotFoundError, match="with a tree out of"):
        fluxline.open(f"{mds_hub.url}/mds/lab/other/1")


def test_the_hub_asks_the_server_twice_for_a_hundred_signals(tmp_path):
    nodes = {f":S{i}": ("SIGNAL", SIGNAL, IP[:50] + i, "V", TIMES[:50], "s") for i in range(100)}
    with closing(standin_site()) as site, serving(site, tmp_path) as hub:
        tree = fluxline.open(f"{hub.trees}/{site.make(nodes)}", invite=hub.invite)
        before = len(site.standin.expressions)
        signals = tree.read_many([f"s{i}" for i in range(100)])
        assert np.array_equal(signals, [IP[:50] + i for i in range(100)])
        assert len(site.standin.expressions) - before == 2


def test_send_takes_signals_by_tag_and_path(mds_hub, experiment, cli, tmp_path):
    source, run = f"{mds_hub.trees}/{experiment}", tmp_path / "run"
    cli("send", source, run, "--signal", "\\ip", "--signal", "mag.twice", "--chunk", 300)
    sent = fluxline.open(run)
    assert (sent.attrs["tree"], sent.attrs["shot"], sent["IP"].units) == (TREE, experiment, "A")
    assert np.array_equal(sent["TWICE"].sel(), 2 * IP)
    assert np.array_equal(sent["IP"].sel().time, TIMES)


def recording_of(mds, number, *signals, **options):
    return open_source(mds.url(number), Options(signals, **options))


def test_send_finds_the_time_axis_and_its_unit(mds, experiment):
    with recording_of(mds, experiment, "te") as opened:
        assert np.array_equal(opened.recording.signals[0].read(0, 7), PROFILE.T)
        assert opened.recording.rate == 100
    with recording_of(mds, experiment, "cube", rate=5, time_axis=0) as opened:
        assert opened.recording.samples == 6


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        (("\\ip", "te"), "2 time bases"),
        (("empty",), "holds no data"),
        (("mag",), "is no signal"),
        (("nothing*",), "matches no path or tag"),
        (("e*",), "/EMPTY holds no data"),
    ],
)
def test_send_refuses_what_is_not_one_recording(mds, experiment, signals, message):
    with pytest.raises((InvalidError, NotFoundError), match=message):
        recording_of(mds, experiment, *signals).__enter__()


def test_send_reads_a_kstar_shot_as_ecei(mds, tmp_path, cli):
    times = -0.1 + np.arange(80_000) / 500e3
    labels = [f"{device}01{column:02}" for device in ("GT", "GR") for column in (1, 2)]
    noise = np.random.default_rng(1).normal(0, 0.01, (4, len(times)))
    volts = (noise + np.arange(1, 5)[:, None] / 10).astype(np.float32)
    nodes = {":ECEI_I_TF": ("NUMERIC", "18."), ".ECEI_GT": ("STRUCTURE",)}
    nodes |= {".ECEI_GT:GT_LOFREQ": ("NUMERIC", "81."), ".ECEI_GT:GT_MODE": ("NUMERIC", "2")}
    for label in labels:
        nodes |= {f":{label}": ("SIGNAL",), f":{label}:FOO": ("SIGNAL",)}
    number = mds.make(nodes, {f"ECEI_{label}": f":{label}" for label in labels})
    with mds.opened(number):
        for label, channel in zip(labels, volts, strict=True):
            for part in (slice(0, 50_000), slice(50_000, None)):
                mds.add_segment(f"\\ECEI_{label}:FOO", times[part], channel[part])

    with pytest.raises(InvalidError, match=r"--signal '\\ECEI_GT\*:FOO'"):
        recording_of(mds, number).__enter__()
    cli("send", mds.url(number), tmp_path / "run", "--signal", "\\ecei_gt*:foo")
    run = fluxline.open(tmp_path / "run")
    voltage = run["voltage"].sel(channel=["GT0101", "GT0102"])
    assert np.array_equal(voltage, volts[:2]) and np.allclose(voltage.time, times, atol=1e-12)
    assert "scale_factor" not in voltage.attrs and run.attrs["device"] == "GT"
    assert np.allclose(run["offset"][...], [0.1, 0.2], atol=1e-3)
    # The second harmonic of 28 GHz a tesla, in a field of 3.2256 T m over R.
    assert np.allclose(run["R"][...], 2 * 27.9925 * 3.2256 / np.array([83.6, 84.5]), rtol=1e-4)
