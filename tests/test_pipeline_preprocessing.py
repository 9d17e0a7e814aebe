"""Cutting and filtering: the samples must not depend on where chunks and steps end."""

from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fluxline
from fluxline.analysis import Pipeline, analyze, dispatch, reading
from fluxline.analysis.cutting import Cutter, Part
from fluxline.analysis.recipe import Setup
from fluxline.analysis.signal import SourceSignal
from fluxline.errors import NotFoundError
from shots import analysed, write_signal

RATE = 1000.0
TIME = np.arange(3000) / RATE
NOISE = np.random.default_rng(0).standard_normal((3, TIME.size))


def seen(source, **settings):
    """The times and values that the analyses get, joined, and the chunks that they came in."""
    chunks = []
    analyze(source, source.with_name("results"), analyses=[], functions=chunks.append, **settings)
    chunks.sort(key=lambda chunk: chunk.time)
    times = np.concatenate([chunk.times for chunk in chunks])
    return times, np.hstack([chunk.values for chunk in chunks]), chunks


def processed(tmp_path, data, **preprocess):
    write_signal(tmp_path / "source", np.atleast_2d(data), 700)
    return seen(tmp_path / "source", preprocess=preprocess)[:2]


@settings(max_examples=200)
@given(
    st.lists(st.integers(0, 9), max_size=9),
    st.none() | st.integers(1, 12),
    st.integers(0, 12),
    st.integers(-3, 40),
    st.integers(1, 60),
)
def test_chunks_tile_the_range_and_carry_their_margins(lengths, length, margin, start, duration):
    firsts = np.cumsum([0, *lengths])
    parts = [Part(2 * n, samples, firsts[n] / RATE, None) for n, samples in enumerate(lengths)]
    times = (start / RATE, (start + duration) / RATE)
    spans = list(Cutter(RATE, length, margin, times, True, print).cut(parts))
    everything, covered = list(range(firsts[-1])), []
    for span in spans:
        read = [
            firsts[step // 2] + n
            for step, first, stop, _ in span.pieces
            for n in range(first, stop)
        ]
        own = read[span.before : span.before + span.samples]
        assert read == everything[max(0, own[0] - margin) : own[-1] + 1 + margin]
        assert (span.index, span.time) == (own[0], pytest.approx(own[0] / RATE))
        assert length in (None, span.samples) or span is spans[-1]
        covered += own
    assert covered == everything[max(0, start) : max(0, start + duration)]


def test_filters_do_not_see_the_borders(tmp_path):
    preprocess = {"detrend": 0.3, "bandpass": (20, 100), "decimate": 3}
    write_signal(tmp_path / "whole", NOISE + 40 * TIME, TIME.size)
    times, expected, _ = seen(tmp_path / "whole", preprocess=preprocess)
    assert_allclose(times, TIME[::3], atol=1e-12)
    write_signal(tmp_path / "source", NOISE + 40 * TIME, 257)
    for chunk in (None, 1001):
        found_times, found, _ = seen(tmp_path / "source", preprocess=preprocess, chunk=chunk)
        assert_allclose(found_times, times, atol=1e-12)
        assert_allclose(found, expected, atol=1e-10)
    _, part, _ = seen(tmp_path / "source", preprocess=preprocess, time=(1.0, 2.0))
    assert_allclose(part, expected[:, 334:667], atol=1e-10)


def test_detrending_removes_a_line_to_the_very_ends(tmp_path):
    wave = np.sin(2 * np.pi * 100 * TIME)
    _, found = processed(tmp_path, [5 - 30 * TIME, 5 - 30 * TIME + wave], detrend=0.2)
    assert_allclose(found[0], 0, atol=1e-10)
    assert_allclose(found[1, 100:-100], wave[100:-100], atol=1e-3)


@pytest.mark.parametrize(
    ("band", "kept"), [((80, 120), [80, 120]), ((0, 50), [10]), ((200, np.inf), [300])]
)
def test_bandpass_keeps_amplitude_and_phase(tmp_path, band, kept):
    waves = {hertz: np.cos(2 * np.pi * hertz * TIME + 1) for hertz in (10, 80, 120, 300)}
    _, found = processed(tmp_path, sum(waves.values()), bandpass=band, transition=20)
    expected = sum(waves[hertz] for hertz in kept)
    assert_allclose(found[0, 200:-200], expected[200:-200], atol=3e-3)


def test_decimation_does_not_alias(tmp_path):
    slow, fast = np.cos(2 * np.pi * 100 * TIME), np.cos(2 * np.pi * 126 * TIME)
    times, found = processed(tmp_path, [slow + fast, np.full(TIME.size, 3.0)], decimate=4)
    assert_allclose(found[0, 50:-50], np.cos(2 * np.pi * 100 * times)[50:-50], atol=2e-3)
    assert np.ptp(found[1]) == 0 and found[1, 0] == pytest.approx(3)


def test_svd_keeps_a_travelling_wave_and_drops_noise(tmp_path):
    wave = 2 + np.cos(2 * np.pi * 50 * TIME - np.linspace(0, 9, 40)[:, None])
    noisy = wave + 0.5 * np.random.default_rng(1).standard_normal(wave.shape)
    noisy[7, 5] = np.nan
    _, found = processed(tmp_path, noisy, svd=2)
    assert np.isnan(found[7, 5]) and np.isnan(found).sum() == 1
    assert np.nanstd(np.delete(found - wave, 7, axis=0)) < 0.13
    good = np.delete(noisy[:, :700], 7, axis=0)
    u, s, vt = np.linalg.svd(good - good.mean(axis=1, keepdims=True), full_matrices=False)
    expected = u[:, :2] * s[:2] @ vt[:2] + good.mean(axis=1, keepdims=True)
    assert_allclose(np.delete(found[:, :700], 7, axis=0), expected, atol=1e-9)


def test_nothing_spans_a_pause(tmp_path):
    with fluxline.Writer(tmp_path / "source") as out:
        for start, level in [(0, 1.0), (0.1, 1.0), (5, 9.0)]:
            out.put("v", np.full((1, 100), level), dims=("channel", "time"))
            out.put("time", 1e3 * (start + TIME[:100]), dims="time", units="ms")
            out.end_step()
    said = []
    _, values, chunks = seen(
        tmp_path / "source", chunk=80, preprocess={"detrend": 0.05}, say=said.append
    )
    assert_allclose([chunk.time for chunk in chunks], [0, 0.08, 0.16, 5, 5.08])
    assert_allclose(values, np.zeros((1, 300)), atol=1e-12)
    assert "Time jumps from 0.2 to 5 s at step 2" in said[-1]
    with pytest.raises(NotFoundError, match=r"covers 0 to 5\.1 s"):
        seen(tmp_path / "source", time=(1, 2))


def test_own_chunks_follow_a_restarted_source(tmp_path):
    write_signal(tmp_path / "source", NOISE, 500)
    with fluxline.Writer(tmp_path / "source") as out:
        out.put("v", -NOISE[:, 1500:], dims=("channel", "time"), attrs={"sample_rate": RATE})
        out.end_step(time=1.5, step=3)
    _, values, _ = seen(tmp_path / "source", chunk=1000)
    assert_array_equal(values, np.hstack([NOISE[:, :1500], -NOISE[:, 1500:]]))
    run = fluxline.open(tmp_path / "results")
    assert (run.state, run.steps.tolist()) == ("closed", [0, 1, 2, 3])
    assert run["source_steps"][...].tolist() == [[0, 1], [2, 2], [3, 3], [3, 3]]


def test_a_chunk_of_many_steps_unpacks_each_as_it_says(tmp_path):
    counts = np.random.default_rng(3).integers(-99, 99, (12, 8, 3), "i2")
    scales = np.repeat([2.0, 0.5, 2.0], 4)
    counts[5, 2, 1] = -999
    with fluxline.Writer(tmp_path / "source") as out:
        for step, (block, scale) in enumerate(zip(counts, scales, strict=True)):
            # As netCDF has them: arrays of one, and packed times.
            attrs = {"scale_factor": np.array([scale]), "_FillValue": np.array([-999], "i2")}
            out.put("v", block, dims=("time", "channel"), attrs=attrs)
            ticks, packing = 8 * step + np.arange(8), {"scale_factor": 0.25, "add_offset": 1e3}
            out.put("time", ticks, dims="time", units="ms", attrs=packing)
            out.end_step()
    expected = np.where(counts == -999, np.nan, counts * scales[:, None, None]).reshape(-1, 3).T
    chunks = []
    settings = {"channels": "1,2", "chunk": 60, "nfft": 4, "analyses": []}
    run = analysed(tmp_path / "source", functions=chunks.append, **settings)
    chunks.sort(key=lambda chunk: chunk.step)
    np.testing.assert_array_equal(np.hstack([chunk.values for chunk in chunks]), expected[1:])
    assert (run.attrs["sample_rate"], run.times.tolist()) == (4e3, pytest.approx([1, 1.015]))


def test_dead_channels_are_mentioned(tmp_path):
    data = np.random.default_rng(4).standard_normal((4, 2048))
    data[1], data[3, 9] = 5, np.nan
    write_signal(tmp_path / "source", data, 1024)
    said = []
    analysed(tmp_path / "source", say=said.append)
    assert sum("2 channels with a NaN or a constant" in line for line in said) == 1


@pytest.fixture(scope="module")
def uneven_steps(tmp_path_factory):
    """Sample n of channel c is 1000 c + n. Returns the run's folder and its steps."""
    folder, ends = tmp_path_factory.mktemp("run"), np.cumsum([0, 5, 5, 5, 0, 40, 1, 9, 9, 9, 9])
    with fluxline.Writer(folder, spool=False) as out:
        for start, stop in pairwise(ends):
            out.put("v", 1000 * np.arange(3)[:, None] + np.arange(start, stop))
            out.end_step()
    return folder, list(fluxline.follow(folder))


@given(st.none() | st.integers(1, 30), st.integers(0, 20), st.integers(1, 99), st.integers(0, 30))
def test_batches_of_any_size_give_each_chunk_its_samples(
    uneven_steps, length, margin, batch, small
):
    folder, steps = uneven_steps
    signal = SourceSignal(steps[0], "v", RATE)
    setup = Setup(Pipeline(source=folder, results="none"), signal, RATE, None, steps[0].launch)
    spans = list(Cutter(RATE, length, margin, None, False, print).cut(map(signal.part, steps)))
    with patch.multiple(reading, _LEAST_BATCH=batch, _MOST_BATCH=batch, _SMALL_STEP=small):
        chunks = list(reading.ChunkReader(setup, np.array([0, 2])).read(spans))
    for span, chunk in zip(spans, chunks, strict=True):
        stop = min(92, span.index + span.samples + margin) if span.samples else 0
        assert chunk.tolist() == [
            [c + n for n in range(span.index - span.before, stop)] for c in (0, 2000)
        ]


def test_filtered_chunks_share_their_requests(tmp_path, monkeypatch):
    write_signal(tmp_path / "source", np.zeros((2, 60 * 256)), 256)
    requests, at_steps = [], reading._at_steps
    monkeypatch.setattr(
        reading, "_at_steps", lambda *what: requests.append(what) or at_steps(*what)
    )
    tasks, run_task = [], dispatch.run_task
    monkeypatch.setattr(dispatch, "run_task", lambda *what: tasks.append(what) or run_task(*what))
    assert len(analysed(tmp_path / "source", nfft=16, preprocess={"detrend": 0.1}).steps) == 60
    assert len(requests) == len(tasks)
