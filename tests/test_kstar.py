"""KSTAR ECEI files, from `send` to normalised signals, and other diagnostics as plug-ins."""

import h5py
import numpy as np
import pytest
import scipy.constants as physics
from numpy.testing import assert_allclose, assert_array_equal

import fluxline
from fluxline.analysis import Pipeline
from fluxline.diagnostics.kstar import Ecei
from fluxline.errors import InvalidError
from fluxline.sources import open_recording
from fluxline.sources.streaming import stream
from shots import analysed

RATE = 100e3
TIME = -0.02 + np.arange(6000) / RATE
SETTINGS = {"SampleRate": [100.0, 0], "TriggerTime": [-0.02, 0.04], "TFcurrent": 18.0, "LoFreq": 81}
LABELS = [f"GT{row:02}{column:02}" for row in (1, 2) for column in range(1, 9)]
BAD = {"GT0102", "GT0103", "GT0104", "GT0105", "GT0106"}


def volts():
    """Each of the bad channels breaks one rule, and GT0107 only seems to."""
    random, has_plasma = np.random.default_rng(0), TIME >= 0
    noise = 0.003 * random.standard_normal((len(LABELS), TIME.size))
    wave = 1 + 0.05 * np.sin(2 * np.pi * 12.5e3 * TIME - 0.3 * np.arange(len(LABELS))[:, None])
    signal = 0.5 * wave * has_plasma
    spikes = (np.arange(TIME.size) % 10 == 0) * has_plasma
    signal[1] *= 0.016
    noise[1] *= 0.5
    noise[2] *= 60
    noise[3, ~has_plasma] = 0
    signal[4], noise[4, has_plasma] = 0.5 * has_plasma, 0
    signal[5] = spikes
    signal[6] = 0.1 * has_plasma - spikes * 0.95
    return signal + noise + np.linspace(-0.3, 0.3, len(LABELS))[:, None]


COUNTS = np.rint(volts() * 1e4).astype("i2")


def write_file(folder, name="ECEI.025000.GT.h5", counts=COUNTS, device="GT", **settings):
    with h5py.File(folder / name, "w") as file:
        for label, row in zip(LABELS, counts, strict=True):
            file[f"ECEI/ECEI_{device}{label[2:]}/Voltage"] = row
        attrs = SETTINGS | settings
        file["ECEI"].attrs.update({key: value for key, value in attrs.items() if value is not None})
    return folder / name


def send(path, **options):
    said = []
    with open_recording(path, **options) as recording:
        stream(recording, path.with_name("source"), chunk=2000, say=said.append)
    return fluxline.open(path.with_name("source")), said


@pytest.mark.parametrize("dtype", ["i2", ">i4", "f4"])
def test_raw_samples_arrive_with_their_attributes(tmp_path, dtype):
    run, said = send(write_file(tmp_path, counts=COUNTS.astype(dtype)))
    series = run["voltage"].sel(channel="GT0203")
    assert_array_equal(series, COUNTS[10])
    assert_allclose(series.time, TIME, atol=1e-15)
    assert run["voltage"].attrs["scale_factor"] == 1e-4
    assert (run.attrs["shot"], run.attrs["device"], run.attrs["LoFreq"]) == (25000, "GT", 81)
    assert said == []


@pytest.mark.parametrize(
    ("mode", "harmonic"), [(None, 2), ("X", 2), (np.bytes_(b"O  "), 1), (["o\n"], 1)]
)
def test_major_radius(tmp_path, mode, harmonic):
    with open_recording(write_file(tmp_path, "ECEI.018431.LFS.h5", device="L", Mode=mode)) as found:
        assert (found.run_name, found.signals[0].channel_names[9]) == ("18431/L", "L0202")
        radii = found.signals[0].coordinates["R"].values
    hertz = (81 + 2.6 + 0.9 * np.arange(8)) * 1e9
    expected = (
        harmonic * physics.e * physics.mu_0 * 896 * 18e3 / (4 * np.pi**2 * physics.m_e * hertz)
    )
    assert_allclose(radii, np.tile(expected, 2), rtol=1e-6)


def test_gated_record(tmp_path):
    run, said = send(write_file(tmp_path, TriggerTime=[-0.02, 0.025, 0.04, 1, 0.5, 1.02]))
    gates = [(-0.02, 2500), (0.03, 1000), (1, 2000)]
    expected = np.concatenate([start + np.arange(count) / RATE for start, count in gates])
    assert_allclose(run["voltage"].sel().time, expected, atol=1e-15)
    assert_allclose(run.times, [-0.02, 0, 0.03, 1], atol=1e-15)
    assert "covers 5,500 of 6,000 samples" in said[0]


def test_offsets_normalisation_and_bad_channels(tmp_path):
    send(write_file(tmp_path))
    chunks = {}
    settings = {"bad_channels": "gt0208, HT0101", "nfft": 64, "analyses": ["phase", "statistics"]}
    run = analysed(
        tmp_path / "source", functions=lambda each: chunks.update({each.step: each}), **settings
    )
    assert run["bad"][0].all()
    is_bad = np.isin(LABELS, [*BAD, "GT0208"])
    assert_array_equal(run["bad"][1:], [is_bad] * 2)

    above = COUNTS[:, 2000:4000] * 1e-4 - np.median(COUNTS[:, 100:1100] * 1e-4, axis=1)[:, None]
    expected = above / above.mean(axis=1, keepdims=True) - 1
    assert_allclose(chunks[1].values, np.where(is_bad[:, None], np.nan, expected), atol=1e-9)
    assert_allclose(run["level"][1], above.mean(axis=1), atol=1e-12)
    phase = run["phase"].sel(step=1, frequency=12.5e3).values
    assert_array_equal(np.isnan(phase), is_bad[run["pairs"][...]].any(axis=1))
    assert phase[run["pairs"][...].tolist().index([0, 8])] == pytest.approx(2.4, abs=0.02)
    assert run["channel_R"].units == "m"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GT0101-GT0202", [0, 1, 8, 9]),
        ("ecei_gt0207 - 0108", [6, 7, 14, 15]),
        ("GT0101-GT2408", list(range(16))),
        ("GR0101", []),
        ("GT01*", None),
    ],
)
def test_channels_as_physicists_name_them(text, expected):
    assert Ecei().find_channels(text, LABELS) == expected


@pytest.mark.parametrize("text", ["GT0101-GT0209", "GR0101-GR0202", "GT0301"])
def test_channels_that_are_not_there(tmp_path, text):
    send(write_file(tmp_path))
    with pytest.raises(InvalidError, match=r"^channels: (.* off the grid|There is no channel)"):
        Pipeline(source=tmp_path / "source", results=tmp_path / "results", channels=text).check()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"SampleRate": None}, "SampleRate is absent"),
        ({"TriggerTime": [0, 1, 2, 3]}, "TriggerTime is"),
        ({"TriggerTime": [0, 1, 1, 0.5, 1, 2]}, "one after another"),
        ({"counts": [*COUNTS[:-1], COUNTS[-1, :9]]}, "GT0208 has 9 samples"),
        ({"counts": COUNTS[:, :50]}, "where the offsets are measured"),
    ],
)
def test_faulty_files(tmp_path, changes, words):
    with pytest.raises(InvalidError, match=words):
        send(write_file(tmp_path, **changes))


def test_missing_field_costs_only_the_radius(tmp_path):
    run, said = send(write_file(tmp_path, TFcurrent=None))
    assert "R" not in run and "no radius" in said[0]


def test_options_still_send_plain_signals(tmp_path):
    run, said = send(write_file(tmp_path), signals=["/ECEI/*/Voltage"], rate=RATE)
    assert_array_equal(run["Voltage"].sel(), COUNTS)
    assert "plain signals" in said[0]
