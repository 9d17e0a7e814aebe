"""`cross_spectra` against float64 SciPy, on hard inputs and on real diagnostics."""

import doctest
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

from fluxline import spectral
from fluxline.errors import InvalidError
from fluxline.spectral import cross_spectra

ROOT = Path(__file__).resolve().parents[1]
FS = 5e5
TOLERANCE = 1e-4
RESULTS = ("power", "coherence", "phase", "correlation")
# More windows than this are summed in batches.
HELD, BATCHED = 2_000, 40_000
LENGTHS = pytest.mark.parametrize("samples", [HELD, BATCHED])


def signals(channels, samples, seed=0):
    """Noise, and a line whose phase turns from channel to channel."""
    line = np.sin(0.7 * np.arange(samples) + np.arange(channels)[:, None])
    return line + np.random.default_rng(seed).standard_normal((channels, samples))


def assert_agrees(x, nfft, overlap=None, pairs=None, fs=FS):
    s = cross_spectra(x, fs, nfft, overlap, pairs=pairs)
    x = np.asarray(x, np.float64)
    options = {"fs": fs, "nperseg": nfft, "noverlap": overlap}
    first, second = x[s.pairs[:, 0]], x[s.pairs[:, 1]]
    frequency, csd = scipy.signal.csd(first, second, **options)
    amplitudes = [np.sqrt(scipy.signal.welch(side, **options)[1]) for side in (first, second)]
    coherence = np.abs(csd) / amplitudes[0] / amplitudes[1]
    sides = np.where(2 * np.arange(len(frequency)) % nfft == 0, 1, 2)
    correlation = np.fft.fftshift(np.fft.irfft(csd.conj() * fs / sides, nfft), axes=1)

    np.testing.assert_allclose(s.frequency, frequency)
    for found, expected in ((s.power, np.abs(csd)), (s.correlation, correlation)):
        peak = np.abs(expected).max(axis=1, keepdims=True)
        assert (np.abs(found - expected) <= TOLERANCE * peak).all()
    assert np.abs(s.coherence - coherence).max() < TOLERANCE
    assert s.coherence.max() <= 1
    turn = np.abs(np.angle(np.exp(1j * s.phase) * csd))
    assert turn[coherence > 0.02].max(initial=0) < TOLERANCE
    return s


def assert_same(a, b, rows=slice(None)):
    for name in RESULTS:
        np.testing.assert_array_equal(getattr(a, name)[rows], getattr(b, name)[rows])


def test_defaults_shapes_and_types():
    s = assert_agrees(signals(5, 3000), 512)
    assert_same(s, cross_spectra(signals(5, 3000), FS, overlap=256))
    np.testing.assert_array_equal(s.pairs.T, np.triu_indices(5, 1))
    assert s.windows == 10
    assert repr(s) == "<Spectra of 10 pairs: 257 frequencies, 512 lags, 10 windows>"
    for name, width in zip(RESULTS, (257, 257, 257, 512), strict=True):
        array = getattr(s, name)
        assert (array.shape, array.dtype, array.flags.c_contiguous) == ((10, width), "f4", True)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.data(), st.integers(1, 30), st.integers(2, 300), st.integers(0, 900))
def test_any_shape_and_any_pairs(data, channels, nfft, extra):
    overlap = data.draw(st.integers(0, nfft - 1))
    channel = st.integers(0, channels - 1)
    pairs = data.draw(st.lists(st.tuples(channel, channel), min_size=1, max_size=20))
    s = assert_agrees(signals(channels, nfft + extra), nfft, overlap, pairs)
    np.testing.assert_array_equal(s.pairs, pairs)


@pytest.mark.parametrize(
    ("channels", "samples", "nfft"),
    [
        (50, 1500, 512),
        (100, 200, 32),
        (3, 5000, 509),
        (3, 5000, 1000),
        (5, 9000, 4096),
        (3, 10_007, 10_007),
        (2, 70_000, 32_768),
        (2, 200_000, 64),
        (14, 20_000, 16),
    ],
)
def test_large_shapes(channels, samples, nfft):
    assert_agrees(signals(channels, samples), nfft)


def test_windows_of_one_sample_hold_only_their_mean():
    s = cross_spectra(signals(2, 10), FS, nfft=1)
    assert s.power.tolist() == s.correlation.tolist() == [[0]]


def test_no_pairs_give_no_rows():
    assert cross_spectra(signals(2, BATCHED), FS, 64, pairs=[]).power.shape == (0, 33)


def test_a_leading_channel_has_positive_phase_and_negative_lag():
    noise = np.random.default_rng(0).standard_normal(20_003)
    s = cross_spectra([noise[3:], noise[:-3]], FS, 128)
    assert s.lag[s.correlation[0].argmax()] == pytest.approx(-3 / FS)
    np.testing.assert_allclose(s.phase[0, 2:15], 2 * np.pi * s.frequency[2:15] * 3 / FS, atol=0.03)


def test_a_channel_with_itself_gives_its_variance_and_no_phase():
    x = signals(1, BATCHED)
    s = cross_spectra(x, FS, pairs=[(0, 0)])
    assert s.correlation[0, s.lag == 0] == pytest.approx(x.var(), rel=0.02)
    assert not s.phase.any()


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", "?bBhHiIqQefdg")
def test_every_real_type(code, order):
    x = np.clip(10 * signals(3, 500) + (60 if code.isupper() else 0), -100, 120).round()
    x = (x > 0 if code == "?" else x).astype(order + code)
    assert_same(cross_spectra(x, FS, 64), cross_spectra(x.astype(np.float64), FS, 64))


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@LENGTHS
@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: x[::2, 1::3],
        lambda x: np.broadcast_to(x[0], x.shape),
        unaligned,
    ],
)
def test_any_layout(view, samples):
    x = view(signals(4, samples).astype(np.float32))
    assert_same(cross_spectra(x, FS, 16), cross_spectra(np.array(x, order="C"), FS, 16))


@LENGTHS
@pytest.mark.parametrize(
    ("scales", "dtype"),
    [
        ([1e-12] * 3, np.float32),
        ([1e15] * 3, np.float32),
        ([1e-12, 1, 1e19], np.float32),
        ([1e19] * 3, np.float64),
        ([1e-20] * 3, np.float64),
        ([1e-100, 1e100, 1e100], np.float64),
    ],
)
def test_any_scale(scales, dtype, samples):
    s = assert_agrees(signals(3, samples) * np.array(scales)[:, None], 64)
    assert s.power.dtype == s.correlation.dtype == dtype
    assert s.coherence.dtype == s.phase.dtype == np.float32
    assert s.power.min() > 0


@pytest.mark.parametrize("nfft", [62, 63, 64])
def test_pairs_of_any_size_or_none_do_not_disturb_their_neighbours(nfft):
    x = signals(5, HELD)
    x[1] += 1e6 * np.sin(2 * np.pi * 8 / nfft * np.arange(HELD))
    x[3], x[4] = 0, np.nan
    pairs = [(1, 1), (0, 2), (4, 0), (0, 1), (0, 3), (2, 0)]
    s = cross_spectra(x, FS, nfft, pairs=pairs)
    assert np.isnan(s.correlation[2]).all()
    assert not s.correlation[4].any()
    for row in (0, 1, 3, 5):
        alone = cross_spectra(x, FS, nfft, pairs=[pairs[row]]).correlation[0]
        assert np.abs(s.correlation[row] - alone).max() < 1e-5 * np.abs(alone).max()


@pytest.mark.parametrize("fs", [1e-40, 1e40])
def test_the_rate_can_push_power_beyond_float32(fs):
    assert assert_agrees(signals(2, HELD), 64, fs=fs).power.dtype == np.float64


@LENGTHS
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e11), ("i4", 2e9), ("f4", 1e7)])
def test_large_offsets(dtype, offset, samples):
    assert_agrees((100 * signals(3, samples) + offset).astype(dtype), 64)


@LENGTHS
def test_weak_noise_beside_a_strong_line(samples):
    assert_agrees(signals(3, samples) + 1e9 * np.sin(np.pi / 4 * np.arange(samples)), 64)


@LENGTHS
def test_steep_red_spectra(samples):
    assert_agrees(signals(3, samples).cumsum(axis=1).cumsum(axis=1), 64)


@LENGTHS
def test_a_burst_in_a_signal_that_is_otherwise_silent(samples):
    x = signals(3, samples)
    x[0, 300:] = 0
    x[1, 100:200] *= 1e6
    assert_agrees(x, 64)


@LENGTHS
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_sample_that_is_not_finite_spoils_only_its_own_pairs(bad, samples):
    x = signals(6, samples)
    clean = cross_spectra(x, FS, 64)
    x[2, 777] = bad
    s = cross_spectra(x, FS, 64)
    spoilt = (s.pairs == 2).any(axis=1)
    assert_same(s, clean, ~spoilt)
    assert all(np.isnan(getattr(s, name)[spoilt]).all() for name in RESULTS)


@LENGTHS
@pytest.mark.parametrize("level", [0, 0.1, 1e300])
def test_a_constant_channel_has_no_power_and_no_coherence(level, samples):
    x = signals(6, samples)
    clean = cross_spectra(x, FS, 64)
    x[2] = level
    s = cross_spectra(x, FS, 64)
    own = (s.pairs == 2).any(axis=1)
    assert_same(s, clean, ~own)
    assert np.isnan(s.coherence[own]).all()
    assert not any(getattr(s, name)[own].any() for name in ("power", "phase", "correlation"))


def test_samples_after_the_last_window_are_ignored():
    x = signals(2, 140)
    x[:, -1] = np.nan
    assert_same(cross_spectra(x, FS, 64), cross_spectra(x[:, :128], FS, 64))


def test_out_is_overwritten_in_place():
    s = cross_spectra(signals(3, 500), FS, 64)
    arrays = [getattr(s, name) for name in RESULTS]
    x, pairs = signals(4, 900, seed=1), [(3, 0), (1, 1), (0, 2)]
    assert cross_spectra(x, 64, 64, out=s, pairs=pairs) is s
    assert all(getattr(s, name) is array for name, array in zip(RESULTS, arrays, strict=True))
    assert_same(s, cross_spectra(x, 64, 64, pairs=pairs))
    assert (s.frequency[1], s.pairs[0].tolist(), s.windows) == (1, [3, 0], 27)


def test_out_widens_when_it_must_and_stays_wide():
    x = signals(3, 500)
    s = cross_spectra(x, FS, 64)
    narrow = s.power.copy()
    assert_same(cross_spectra(x * 1e25, FS, 64, out=s), cross_spectra(x * 1e25, FS, 64))
    wide = s.power
    assert cross_spectra(x, FS, 64, out=s).power is wide
    np.testing.assert_allclose(wide, narrow, rtol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: setattr(s, "phase", s.phase[:2]), r"out.phase is not float32 shaped \(3, 33\)"),
        (lambda s: setattr(s, "power", None), "out.power is not"),
        (lambda s: setattr(s, "phase", np.asfortranarray(s.phase)), "not C-contiguous"),
        (lambda s: s.power.setflags(write=False), "read-only"),
        (lambda s: setattr(s, "phase", s.coherence), "overlap"),
    ],
)
def test_an_unfit_out_is_refused(spoil, message):
    s = cross_spectra(signals(3, 500), FS, 64)
    spoil(s)
    with pytest.raises(InvalidError, match=message):
        cross_spectra(signals(3, 500), FS, 64, out=s)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.zeros(600)}, r"reshape it to \(channels, samples\)"),
        ({"x": np.zeros((1, 600))}, "makes no pair"),
        ({"x": np.zeros((600, 3))}, "transpose"),
        ({"x": np.zeros((2, 0))}, "only 0 samples"),
        ({"x": np.zeros((2, 600), complex)}, "give real numbers"),
        ({"x": np.full((2, 600), None)}, "give real numbers"),
        ({"x": [[1, 2], [3]]}, "channels of one length"),
        ({"x": np.ma.masked_equal(np.eye(2, 600), 1)}, "masked"),
        *(({"fs": fs}, "sampling rate") for fs in (0, -1, np.nan, np.inf, "1", None, 10**400)),
        *(({"nfft": nfft}, "give an integer, 1 or more") for nfft in (0, -4, 64.5, None, True)),
        ({"nfft": 10**12}, "lower nfft"),
        ({"nfft": 10**30}, "smaller"),
        ({"overlap": 512}, "below nfft"),
        ({"overlap": 0.5}, "give an integer, 0 or more"),
        ({"threads": 0}, "threads is 0"),
        ({"pairs": [(0, 3)]}, "channel 3, but there are 3"),
        ({"pairs": [(0, -1)]}, "channel -1"),
        *(({"pairs": p}, "list of") for p in ((0, 1), [(0, 1.0)], [(0, 1, 2)], [(0, 1), (2,)])),
        ({"out": np.zeros(3)}, "out is a ndarray"),
    ],
)
def test_bad_arguments_name_the_remedy(arguments, message):
    with pytest.raises(InvalidError, match=message):
        cross_spectra(**{"x": signals(3, 600), "fs": FS, **arguments})


def test_a_result_too_large_for_memory_is_refused():
    with pytest.raises(InvalidError, match=r"499,999,500,000 pairs .* GB of memory"):
        cross_spectra(np.broadcast_to(0.0, (1_000_000, 600)), FS)


@pytest.mark.parametrize("shape", [(30, HELD), (2, 1_000_000)])
def test_results_do_not_depend_on_threads(shape):
    x = signals(*shape)
    alone = cross_spectra(x, FS, 64, threads=1)
    with ThreadPoolExecutor(4) as pool:
        for s in pool.map(lambda n: cross_spectra(x, FS, 64, threads=n), [None, 2, 3, 10**6] * 2):
            assert_same(s, alone)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_threads_after_its_parent():
    x = signals(30, 10_000)
    parent = cross_spectra(x, FS)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(cross_spectra, (x, FS)).get(timeout=60), parent)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_long_signals_take_little_memory_and_no_scipy():
    script = """
import sys, numpy as np
from fluxline.spectral import cross_spectra
x = np.broadcast_to(np.arange(1_000_000, dtype=np.int16), (2, 1_000_000))
cross_spectra(x, 1, nfft=256, overlap=254)  # a gigabyte of transforms
assert "scipy" not in sys.modules
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 250_000


def test_documented_examples_run():
    assert doctest.testmod(spectral) == (0, 5)


def real_file(name):
    path = ROOT.parent / "shared/data/signals" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/signals/{name}")
    return path


def test_soft_x_ray_mode():
    x = scipy.io.loadmat(real_file("SXR_30951.mat"))["sxr"][1100:2100].T
    s = cross_spectra(x, 500e3, 128, pairs=[(18, 20), (18, 33), (18, 11)])
    mode = np.abs(s.frequency - 82.03e3).argmin()
    np.testing.assert_allclose(s.coherence[:, mode] ** 2, [0.977, 0.983, 0.964], atol=1e-3)
    np.testing.assert_allclose(s.phase[:, mode], [0.02, 1.48, -2.81], atol=0.01)

    alive = np.ptp(x, axis=1) > 0
    assert_agrees(x, 128, pairs=[(18, j) for j in np.flatnonzero(alive)])
    s = cross_spectra(x, 500e3, 128)
    assert s.power.dtype == np.float32
    np.testing.assert_array_equal(np.isfinite(s.coherence).all(axis=1), alive[s.pairs].all(axis=1))


def test_ece_mode():
    x = scipy.io.readsav(real_file("AUG_25091_all_ECE.sav"))["ece_data"]["data"][0]
    s = cross_spectra(x, 31.25e3, 256, pairs=[(0, 5)])
    mode = np.abs(s.frequency - 2320).argmin()
    assert s.coherence[0, mode] ** 2 == pytest.approx(0.997, abs=1e-3)
    assert_agrees(x[x.any(axis=1)], 256, fs=31.25e3)


def test_mirnov_coils():
    assert_agrees(scipy.io.readsav(real_file("AUG_23418_mirnov.sav"))["data"], 1024, fs=2e6)
