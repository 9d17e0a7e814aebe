"""Each analysis of a pipeline against SciPy, and on signals whose answers are known."""

import json

import numpy as np
import pytest
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import fluxline
from fluxline import _core
from fluxline.analysis import FunctionError, Pipeline, function
from fluxline.analysis.settings import ANALYSES
from fluxline.sources import open_recording
from fluxline.sources.streaming import stream
from shots import analysed, real_shot, write_signal

RATE, CHUNK = 1000.0, 1000
TIME = np.arange(3500) / RATE
LAGS = np.array([0, 0.7, np.pi, -2, 0])
DATA = 3 + np.cos(2 * np.pi * 125 * TIME - LAGS[:, None])
DATA += 0.5 * np.random.default_rng(0).standard_normal(DATA.shape)
DATA[4] = 2.5
BANDS = {"line": (115, 135), "all": (0, np.inf)}


@pytest.fixture
def source(tmp_path):
    write_signal(tmp_path / "source", DATA, CHUNK, units="V")
    return tmp_path / "source"


def transforms(data, nfft):
    """Shaped (channels, frequencies, windows), and scaled so that products are densities."""
    return scipy.signal.spectrogram(data, RATE, "hann", nfft, nfft // 2, mode="complex")[2]


def cross(first, second, nfft):
    return scipy.signal.csd(second, first, RATE, nperseg=nfft)[1]


@pytest.mark.parametrize("nfft", [64, 53])
def test_bands_maps_and_spectrogram_agree_with_scipy(source, nfft):
    run = analysed(source, analyses=ANALYSES, bands=BANDS, reference=1, nfft=nfft)
    step, x = run.step(1), DATA[:, CHUNK : 2 * CHUNK]
    frequency, auto = scipy.signal.welch(x, RATE, nperseg=nfft)
    assert_allclose(step["spectrogram"][...], auto, 1e-4, 1e-12)
    phasors = np.exp(1j * np.angle(transforms(x, nfft)))
    pairs = run["pairs"][...].tolist()
    for band, (low, high) in enumerate(BANDS.values()):
        inside = (frequency >= low) & (frequency <= high)
        assert_allclose(run["band_edges"][band], frequency[inside][[0, -1]])
        rows = [("band", pairs.index(pair), *pair) for pair in ([0, 1], [0, 2], [1, 3])]
        for kind, row, i, j in [*rows, ("map", 0, 1, 0), ("map", 3, 1, 3)]:
            mean = cross(x[i], x[j], nfft)[inside]
            coherence = abs(mean) / np.sqrt(auto[i] * auto[j])[inside]
            assert step[f"{kind}_power"][row, band] == pytest.approx(abs(mean).mean(), rel=1e-4)
            assert step[f"{kind}_coherence"][row, band] == pytest.approx(coherence.mean(), abs=1e-4)
            assert abs(np.angle(np.exp(-1j * step[f"{kind}_phase"][row, band]) * mean.sum())) < 2e-3
        for _, row, i, j in rows:
            locking = abs((phasors[i] * phasors[j].conj()).mean(axis=1))[inside].mean()
            assert step["band_phase_locking"][row, band] == pytest.approx(locking, abs=1e-4)
    assert np.isnan(step["map_coherence"][4]).all() and not step["map_power"][4].any()


def test_phase_near_pi_is_not_averaged_away(source):
    run = analysed(source, analyses="maps", bands={"line": BANDS["line"]}, reference=0, nfft=128)
    found = run["map_phase"][:3, :4, 0]
    assert abs(np.angle(np.exp(1j * (found - LAGS[:4])))).max() < 0.15


def test_peak_of_the_correlation_is_the_delay(tmp_path):
    noise = np.random.default_rng(1).standard_normal(2007)
    write_signal(tmp_path / "source", np.array([noise[7:], noise[:-7]]), 2000)
    whole = analysed(tmp_path / "source", "whole", nfft=128)
    run = analysed(tmp_path / "source", bands=BANDS, nfft=128)
    assert run["peak_lag"][0, 0] == pytest.approx(-7 / RATE)
    assert run["peak_correlation"][0, 0] == pytest.approx(whole["correlation"][...].max(), rel=1e-6)


def test_phase_locking_ignores_amplitude_where_coherence_does_not(tmp_path):
    random = np.random.default_rng(2)
    line = np.cos(2 * np.pi * 125 * np.arange(64 * 41) / RATE)
    x = np.repeat(random.lognormal(0, 1.5, (2, 41)), 64, axis=1) * line
    write_signal(tmp_path / "source", x, x.shape[1])
    run = analysed(tmp_path / "source", analyses=["coherence", "phase-locking"], nfft=64, overlap=0)
    assert "power" not in run
    assert run["phase_locking"].sel(frequency=125).item() == pytest.approx(1, abs=1e-5)
    assert run["coherence"].sel(frequency=125).item() < 0.5


def test_average_is_over_all_the_windows_of_its_chunks(source):
    names = ["power", "phase", "phase_locking", "statistics"]
    run = analysed(source, analyses=names, average=2, nfft=64, pairs="0:3")
    assert (run.steps.tolist(), run.times.tolist()) == ([0, 1], [0, 2])
    assert run["source_steps"][...].tolist() == [[0, 1], [2, 3]]
    windows = np.dstack([transforms(DATA[:, 2000:3000], 64), transforms(DATA[:, 3000:], 64)])
    products = windows[0] * windows[3].conj()
    assert run["windows"][1] == products.shape[1]
    found = run["power"][1, 0] * np.exp(1j * run["phase"][1, 0])
    assert_allclose(found[1:-1], 2 * products.mean(axis=1)[1:-1], atol=1e-6)
    locking = abs((products / abs(products)).mean(axis=1))
    assert_allclose(run["phase_locking"][1, 0], locking, atol=1e-4)
    assert_allclose(run["std"][1], [DATA[:, 2000:3000].std(axis=1), DATA[:, 3000:].std(axis=1)])


def test_long_chunk_has_the_same_phase_locking(tmp_path):
    """Over a thousand windows are transformed in batches."""
    x = np.random.default_rng(3).standard_normal((2, 8 * 1202))
    x[1] += x[0]
    write_signal(tmp_path / "source", x, x.shape[1])
    run = analysed(tmp_path / "source", analyses="phase_locking", nfft=16)
    phasors = np.exp(1j * np.angle(transforms(x, 16)))
    expected = abs((phasors[0] * phasors[1].conj()).mean(axis=1))
    assert_allclose(run["phase_locking"][0, 0], expected, atol=1e-4)


def test_statistics_of_packed_values(tmp_path):
    counts = np.random.default_rng(4).gamma(2, 100, (3, 501)).astype(">i2")
    with fluxline.Writer(tmp_path / "source") as out:
        attrs = {"sample_rate": RATE, "scale_factor": -0.5, "add_offset": 7.0}
        out.put("v", counts, dims=("channel", "time"), attrs=attrs)
        out.end_step()
    step = analysed(tmp_path / "source", analyses="statistics", channels=[2, 0]).step(0)
    x = counts * -0.5 + 7
    expected = {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}
    expected |= {"skewness": scipy.stats.skew, "kurtosis": scipy.stats.kurtosis}
    for name, measure in expected.items():
        assert_allclose(step[name][...], measure(x, axis=1) * [1, np.nan, 1], err_msg=name)


def test_each_chunk_is_transformed_once_whatever_is_asked(source, monkeypatch):
    transformed, plan_class = [], _core.SpectralPlan

    class CountingPlan:
        def __init__(self, *arguments):
            self.plan = plan_class(*arguments)
            self.working_bytes = self.plan.working_bytes

        def transform(self, x, *arguments):
            transformed.append(x.shape)
            return self.plan.transform(x, *arguments)

    monkeypatch.setattr(_core, "SpectralPlan", CountingPlan)
    run = analysed(
        source, analyses=ANALYSES, bands=BANDS, store="frequencies", reference=0, nfft=64
    )
    assert {"coherence", "phase_locking", "map_phase", "spectrogram", "kurtosis"} < set(run)
    assert sorted(transformed) == [(5, 500), (5, 1000), (5, 1000), (5, 1000)]


def test_own_functions(source):
    @function(dims="channel", units="V")
    def swing(chunk):
        return np.ptp(chunk.values, axis=1)

    @function
    def several(chunk):
        return {"last_time": chunk.times[-1], "best": chunk.results["coherence"].max()}

    run = analysed(source, functions=[swing, several], channels="1-2", nfft=64)
    assert (run["swing"].dims, run["swing"].units) == (("step", "channel"), "V")
    assert_array_equal(run["swing"][0, 1:3], np.ptp(DATA[1:3, :CHUNK], axis=1))
    assert np.isnan(run["swing"][0, [0, 3, 4]]).all()
    assert_allclose(run["last_time"][...], [0.999, 1.999, 2.999, 3.499])
    assert_array_equal(run["best"][...], run["coherence"][...].max(axis=(1, 2)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda chunk: 1 / (chunk.step - 2), r"chunk 2, at 2 s: ZeroDivisionError.*py, line \d+"),
        (lambda chunk: "text", "not numbers"),
        (lambda chunk: {"power": 1}, "another power"),
        (function(dims="channel")(lambda chunk: [1, 2]), r"shape \(2,\)"),
    ],
)
def test_failing_function_names_its_chunk(source, call, words):
    with pytest.raises(FunctionError, match=words):
        analysed(source, functions=call, nfft=64)


@pytest.mark.parametrize(
    "triage",
    [
        {"threshold": 2},
        {"score": "kurtosis", "threshold": 5},
        {"score": lambda chunk: chunk.values.max() > 20, "threshold": 1},
    ],
)
def test_triage_keeps_the_bursts_and_records_the_rest(tmp_path, triage):
    x = np.random.default_rng(5).standard_normal((2, 3000))
    x[:, 1200:1210] += 50
    x[:, 2700:2710] += 50
    write_signal(tmp_path / "source", x, 500)
    called = []
    settings = {"nfft": 64, "triage": triage, "functions": lambda chunk: called.append(chunk.step)}
    done = Pipeline(source=tmp_path / "source", results=tmp_path / "results", **settings).run()
    run, everything = (
        fluxline.open(tmp_path / "results"),
        analysed(tmp_path / "source", "all", nfft=64),
    )
    assert (done.skipped_steps, sorted(called)) == ([0, 1, 3, 4], [2, 5])
    assert run["skipped"][...].tolist() == [True, True, False, True, True, False]
    assert_array_equal(run["score"][...] < triage["threshold"], run["skipped"][...])
    assert_array_equal(run["coherence"].sel(), everything["coherence"][[2, 5]])
    assert json.loads(run.attrs["pipeline"])["triage"]["threshold"] == triage["threshold"]


def test_average_leaves_out_skipped_chunks(source):
    triage = {"score": lambda chunk: chunk.time == 1, "threshold": 1}
    run = analysed(source, average=3, triage=triage, nfft=64, functions=lambda chunk: 7)
    assert run["skipped"][0].tolist() == [True, False, True]
    assert_array_equal(run["<lambda>"][0], [np.nan, 7, np.nan])
    assert_allclose(run["power"][0], analysed(source, "plain", nfft=64)["power"][1], 1e-5, 1e-9)


# Real shots, whose known figures are in ../shared/data/signals/README.md


def sent(name, tmp_path):
    with open_recording(real_shot(name)) as recording:
        stream(recording, tmp_path / "source", chunk=300)
        return tmp_path / "source", recording.times(0, recording.samples)


def test_soft_x_ray_mode(tmp_path):
    source, times = sent("SXR_30951.mat", tmp_path)
    settings = {"time": (times[1100], times[2100]), "chunk": 1000, "bands": {"mode": (81e3, 83e3)}}
    run = analysed(source, analyses="maps", reference=18, nfft=128, **settings)
    assert run["samples"][...].tolist() == [1000]
    assert_allclose(run["map_coherence"][0, [20, 33, 11], 0] ** 2, [0.977, 0.983, 0.964], atol=1e-3)
    assert_allclose(run["map_phase"][0, [20, 33, 11], 0], [0.02, 1.48, -2.81], atol=6e-3)
    assert np.isnan(run["map_coherence"][...]).sum() == 97 + 4


def test_ece_mode_survives_filtering_and_decimation(tmp_path):
    source, _ = sent("AUG_25091_all_ECE.sav", tmp_path)
    preprocess = {"bandpass": (1e3, 5e3), "decimate": 2}
    names = ["spectrogram", "coherence"]
    run = analysed(source, analyses=names, pairs="0:5", chunk=2000, nfft=128, preprocess=preprocess)
    peak = run["spectrogram"][0, 0].argmax()
    assert run["frequency"][peak] == pytest.approx(2320, abs=5)
    assert run["coherence"][0, 0, peak] ** 2 == pytest.approx(0.997, abs=0.002)


def test_triage_finds_the_mirnov_burst(tmp_path):
    source, _ = sent("AUG_23418_mirnov.sav", tmp_path)
    run = analysed(source, chunk=500, nfft=128, triage={"threshold": np.finfo("f4").max})
    scores = run["score"][...]
    assert run.times[scores.argmax()] == pytest.approx(3.3248, abs=3e-4)
    assert scores.max() > 10 * scores[:10].mean() and "power" not in run
