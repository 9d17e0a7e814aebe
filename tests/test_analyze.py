"""`fluxline analyze`: real shots through a hub, and runs that users write themselves."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import fluxline
from fluxline.analysis import analyze
from fluxline.analysis.pairs import Finder, check_channels, check_pairs, every_pair
from fluxline.diagnostics import Diagnostic
from fluxline.errors import InvalidError, NotFoundError, RunFailedError, SilenceError
from fluxline.spectral import cross_spectra
from shots import read_with_stock_tools, real_shot, refusal

RATE = 1000.0
DATA = np.random.default_rng(0).standard_normal((6, 1024)).astype("f4")
SPECTRA = ("power", "coherence", "phase", "correlation")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


def put_chunk(out, number, data=DATA, dims=("channel", "time"), **description):
    out.put("v", data, dims=dims, **description)
    samples = data.shape[dims.index("time")]
    out.put("time", 2 * number + np.arange(samples) / RATE, dims=("time",), units="s")
    out.end_step(time=2 * number, step=number)


def write(target, numbers=(0,), **chunk):
    with fluxline.Writer(target, spool=False) as out:
        for number in numbers:
            put_chunk(out, number, **chunk)


def write_step(target, **arrays):
    with fluxline.Writer(target, spool=False) as out:
        for name, array in arrays.items():
            out.put(name, array)
        out.end_step()


def assert_spectra(step, data, **options):
    expected = cross_spectra(data, RATE, **options)
    for name in SPECTRA:
        assert_array_equal(step[name][...], getattr(expected, name))


# Shots through `send`, a hub and `analyze`


def through_a_hub(hub, cli, path, chunk, *options):
    """The raw run and its results, each checked against what stock tools read."""
    cli("send", path, f"{hub.url}/raw", "--chunk", str(chunk))
    cli("analyze", f"{hub.url}/raw", f"{hub.url}/spectra", *options)
    raw, run = fluxline.open(f"{hub.url}/raw"), fluxline.open(f"{hub.url}/spectra")
    name = run.attrs["signal"]
    stock_raw = read_with_stock_tools(hub.root / "raw" / raw.launch)
    assert_array_equal(stock_raw[name][0], raw.step(0)[name][...])
    stock = read_with_stock_tools(hub.root / "spectra" / run.launch)
    for spectrum in SPECTRA:
        assert_array_equal(stock[spectrum], run[spectrum][...])
    return raw[name], stock


def row(spectra, i, j):
    return spectra.isel(pair=spectra.pairs.values.tolist().index([i, j]))


def test_soft_x_ray_shot(hub, cli, source, results):
    path = real_shot("SXR_30951.mat")
    options = ["--nfft", "128", "--pairs", "18:*"]
    raw, spectra = through_a_hub(hub, cli, path, 1100, *options)
    series = raw.sel()
    assert_array_equal(series, scipy.io.loadmat(path)["sxr"].T)
    dead = np.isnan(spectra.coherence[1]).all("frequency")
    assert dead.sum() == 97 + 4

    # The known figures are for samples 1100:2100. The second chunk has 100 more.
    write(source, data=series.values[:, 1100:2100], attrs=raw.attrs)
    cli("analyze", source, results, *options)
    exact = read_with_stock_tools(results / fluxline.open(results).launch)
    for other, squared, phase in [(20, 0.977, 0.02), (33, 0.983, 1.48), (11, 0.964, -2.81)]:
        for run, step, slack in [(exact, 0, 1), (spectra, 1, 20)]:
            found = row(run, 18, other).sel(step=step).sel(frequency=82.03e3, method="nearest")
            assert found.coherence**2 == pytest.approx(squared, abs=0.001 * slack)
            assert found.phase == pytest.approx(phase, abs=0.006 * slack)


def test_soft_x_ray_chirp(hub, cli, source, results):
    cli("send", real_shot("SXR_30951.mat"), f"{hub.url}/raw", "--chunk", "1000")
    series = fluxline.open(f"{hub.url}/raw")["sxr"].sel(channel=18).values
    # The chirp is too quick for chunks that do not overlap.
    with fluxline.Writer(source) as out:
        for start in range(950, 1850, 50):
            out.put("sxr", series[start : start + 400])
            out.end_step()
    analyze(source, results, nfft=400, rate=500e3)
    power = fluxline.open(results)["power"].sel(frequency=slice(60e3, 120e3))
    peaks = power.idxmax("frequency").values.ravel()
    assert peaks[[0, -1]] == pytest.approx([92.5e3, 78.75e3], abs=1250)
    assert (np.diff(peaks) <= 0).all()


def test_ece_shot(hub, cli):
    path = real_shot("AUG_25091_all_ECE.sav")
    _, spectra = through_a_hub(hub, cli, path, 10_000, "--nfft", "256")
    pair = row(spectra, 0, 5).sel(step=0)
    peak = pair.power.sel(frequency=slice(1e3, None)).idxmax("frequency")
    assert peak == pytest.approx(2320, abs=5)
    assert pair.coherence.sel(frequency=peak) ** 2 == pytest.approx(0.997, abs=0.001)
    has_zero_channel = np.isin(spectra.pairs, [22, 23, 24, 25, 26, 28, 43]).any(axis=1)
    assert_array_equal(np.isnan(spectra.coherence[0]).all("frequency"), has_zero_channel)


def test_mirnov_shot(hub, cli):
    options = ["--nfft", "128", "--pairs", "0:0,1:1,2:2,3:3"]
    raw, spectra = through_a_hub(hub, cli, real_shot("AUG_23418_mirnov.sav"), 500, *options)
    assert raw.sel(channel="MHA-B31-14").shape == (20_001,)
    rms = np.sqrt(spectra.correlation.sel(lag=0))
    burst = int(rms.mean("pair").argmax("step"))
    assert spectra.time[burst] == pytest.approx(3.3248, abs=3e-4)
    assert (rms[burst] > 10 * rms[:10].mean("step")).all()


def test_synthetic_shot_agrees_with_scipy(hub, cli, tmp_path):
    time = 3 + np.arange(4100) / 500e3
    data = np.cos(2 * np.pi * 62.5e3 * time - np.array([[0], [0.7], [0], [0]]))
    data += np.random.default_rng(1).standard_normal(data.shape)
    data[2], data[3] = np.nan, 5
    scipy.io.savemat(tmp_path / "shot.mat", {"t": time, "sxr": 2e-7 * data.T})
    _, spectra = through_a_hub(hub, cli, tmp_path / "shot.mat", 2000, "--nfft", "128")

    pair = row(spectra, 0, 1).sel(step=1)
    frequency, csd = scipy.signal.csd(*2e-7 * data[:2, 2000:4000], fs=500e3, nperseg=128)
    assert_allclose(pair.frequency, frequency)
    assert_allclose(pair.power, abs(csd), atol=1e-4 * abs(csd).max())
    assert pair.phase.sel(frequency=62.5e3) == pytest.approx(0.7, abs=0.1)
    assert np.isnan(spectra.coherence[:, 1:]).all()
    assert_array_equal(spectra.time, time[::2000])
    assert_array_equal(spectra.windows, [30, 30, 0])


def test_command_says_what_it_does_and_why_not(cli, source, results):
    with fluxline.Writer(source) as out:
        put_chunk(out, 0)
        put_chunk(out, 1, DATA[:, :7])
    done = cli("analyze", source, results)
    assert "15 pairs from 6 channels at 1,000 Hz" in done.stderr
    assert "77.0 kB a step" in done.stderr
    assert "Step 1 has 7 samples" in done.stderr
    assert "2 steps, 1 of them blank" in done.stdout
    assert "Lower --nfft" in refusal(cli, "analyze", source, results, "--nfft", "2048")
    assert "no new step" in refusal(cli, "analyze", f"{source}2", results, "--timeout", "0")


# Runs that users write


def test_results_describe_themselves(source, results):
    write(source, [3, 10], units="V")
    analyze(source, results, nfft=128, overlap=32)
    run = fluxline.open(results)
    assert (list(run.steps), list(run.times), run.state) == ([3, 10], [6, 20], "closed")
    assert_spectra(run.step(10), DATA, nfft=128, overlap=32)
    assert [run[name].units for name in SPECTRA] == ["V^2/Hz", "1", "rad", "V^2"]
    assert run.step(3)["correlation"].dims == ("pair", "lag")
    settings = {"signal": "v", "nfft": 128, "overlap": 32, "sample_rate": RATE}
    origin = {"source": str(source.resolve()), "source_launch": fluxline.open(source).launch}
    assert run.attrs.items() >= (settings | origin).items()
    assert run.attrs["fluxline_version"]


def test_time_first_and_channels_on_two_axes(source, results):
    with fluxline.Writer(source) as out:
        out.put("row", ["a", "b"], dims=("row",), static=True)
        out.put("R", [1.0, 2.0, 3.0], dims=("column",), units="m", static=True)
        out.put("energy", 1.0)
        put_chunk(out, 0, DATA.T.reshape(-1, 2, 3), ("time", "row", "column"), coords=("R",))
    analyze(source, results, pairs="a/1:b/*")
    run = fluxline.open(results)
    assert list(run["channel"][...]) == ["a/0", "a/1", "a/2", "b/0", "b/1", "b/2"]
    assert list(run["channel_R"][...]) == [1, 2, 3, 1, 2, 3]
    assert_spectra(run.step(0), DATA, pairs=[(1, 3), (1, 4), (1, 5)])


def test_bare_array_needs_a_rate(source, results):
    write_step(source, x=DATA[0])
    with pytest.raises(InvalidError, match="Give --rate HZ"):
        analyze(source, results)
    analyze(source, results, rate=RATE)
    assert_spectra(fluxline.open(results).step(0), DATA[:1], pairs=[(0, 0)])


def test_several_signals_are_listed(source, results):
    write_step(source, x=DATA, y=DATA[:2], z=DATA * 1j)
    with pytest.raises(InvalidError, match=r"--signal x  \(6, 1024\) float32\n  --signal y"):
        analyze(source, results, rate=RATE)
    with pytest.raises(NotFoundError, match=r"variable w.*\n  x "):
        analyze(source, results, signal="w")
    with pytest.raises(InvalidError, match="real numbers"):
        analyze(source, results, signal="z")
    assert analyze(source, results, signal="y", rate=RATE).steps == 1


def test_packed_values_are_unpacked(source, results):
    counts = (DATA * 100).astype("i2")
    counts[5, 9] = -9999
    write(source, data=counts, attrs={"scale_factor": 0.5, "_FillValue": np.int16(-9999)})
    analyze(source, results)
    assert_spectra(fluxline.open(results).step(0), np.where(counts == -9999, np.nan, counts / 2))


@pytest.mark.parametrize(
    ("data", "times", "words"),
    [
        (DATA, np.arange(1024.0) ** 2, "not evenly spaced in step 1"),
        (DATA, np.arange(1024.0), "changes from 1000 to 1 Hz at step 1"),
        (DATA[:2], np.arange(1024) / RATE, "channels shaped"),
    ],
)
def test_a_change_in_midstream_fails_the_results(source, results, data, times, words):
    with fluxline.Writer(source) as out:
        put_chunk(out, 0)
        out.put("v", data)
        out.put("time", times)
        out.end_step()
    with pytest.raises(InvalidError, match=words):
        analyze(source, results)
    run = fluxline.open(results)
    assert (run.state, list(run.steps)) == ("failed", [0])


def test_short_chunk_is_blank(source, results):
    with fluxline.Writer(source) as out:
        for number, samples in enumerate([1024, 1, 800, 511]):
            put_chunk(out, number, DATA[:, :samples])
    assert analyze(source, results).blank_steps == [1, 3]
    run = fluxline.open(results)
    assert list(run["windows"][...]) == [3, 0, 2, 0]
    assert list(run["samples"][...]) == [1024, 1, 800, 511]
    assert all(np.isnan(run[name][1::2]).all() for name in SPECTRA)
    assert_spectra(run.step(2), DATA[:, :800])


def test_failed_or_silent_source_fails_the_results(source, results):
    with pytest.raises(ZeroDivisionError), fluxline.Writer(source) as out:
        put_chunk(out, 0)
        out.flush()
        with pytest.raises(SilenceError):
            analyze(source, results, timeout=0.1)
        raise ZeroDivisionError
    with pytest.raises(RunFailedError):
        analyze(source, results)
    assert fluxline.open(results).state == "failed"


# Launches


def test_source_superseded_midway(hub):
    source, results = f"{hub.url}/source", f"{hub.url}/results"
    with ThreadPoolExecutor(1) as thread:
        analysis = thread.submit(analyze, source, results, timeout=60)
        out = fluxline.Writer(source, spool=False)
        for number in range(4):
            put_chunk(out, number)
        out.close(final=False)
        next(step for step in fluxline.follow(results, timeout=60) if step.number == 3)
        write(source, [2], data=2 * DATA)
        assert analysis.result().steps == 5
    run = fluxline.open(results)
    assert (list(run.steps), run.state) == ([0, 1, 2], "closed")
    assert_spectra(run.step(1), DATA)
    assert_spectra(run.step(2), 2 * DATA)
    assert run.attrs["source_launch"] == fluxline.open(source).launch


def test_rerun_leaves_no_stale_step(source, results):
    write(source, range(4))
    analyze(source, results)
    with fluxline.Writer(source) as out:
        out.put("energy", 1.0)
        out.end_step(step=0)
        put_chunk(out, 2, 2 * DATA)
    analyze(source, results, nfft=64)
    run = fluxline.open(results)
    assert (list(run.steps), list(run["windows"][...])) == ([0, 2], [0, 31])
    assert run["frequency"].shape == (33,)

    write(f"{source}2", [1])
    with pytest.raises(InvalidError, match="would stay among the new ones"):
        analyze(f"{source}2", results)


def test_results_never_supersede_signals(hub, source):
    write(f"{hub.url}/source")
    write(source)
    for results in (f"{hub.url}/source/", hub.root / "source", source):
        with pytest.raises(InvalidError, match="would supersede"):
            analyze(f"{hub.url}/source", results)
    assert "v" in fluxline.open(f"{hub.url}/source")


# Options


@pytest.mark.parametrize(
    ("channels", "pairs", "expected"),
    [
        ("0-1, B-1", None, [[0, 1], [0, 2], [1, 2]]),
        ([3, "A*"], None, [[3, 0], [3, 1], [0, 1]]),
        ("2", None, [[2, 2]]),
        (None, "A2:*", [[1, 0], [1, 1], [1, 2], [1, 3]]),
        (None, "0:@0,0:3", [[0, 3]]),
        (None, np.array([(2, 1)]), [[2, 1]]),
    ],
)
def test_lists_of_channels(channels, pairs, expected):
    finder = Finder(["A1", "A2", "B-1", "0"], Diagnostic(), print)
    if pairs is None:
        assert (
            every_pair(finder.channels("channels", check_channels(channels))).tolist() == expected
        )
    else:
        assert finder.pairs(check_pairs(pairs)).tolist() == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nfft": 0}, "nfft: It should be greater"),
        ({"overlap": 512}, "overlap: It must be less than nfft"),
        ({"rate": float("nan")}, "rate: It should be a finite"),
        ({"timeout": -1}, "timeout: It should be greater"),
        ({"pairs": "0-1"}, "Write each pair as I:J"),
        ({"pairs": "0:6"}, "position from 0 to 5"),
        ({"channels": "GT*"}, "no channel 'GT\\*'"),
        ({"channels": ""}, "is empty"),
        ({"channels": "0", "pairs": "0:1"}, "not both"),
    ],
)
def test_wrong_options_write_nothing(source, results, options, words):
    write(source)
    with pytest.raises(InvalidError, match=words):
        analyze(source, results, **options)
    assert not results.exists()
