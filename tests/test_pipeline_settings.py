"""Pipelines as users type them: TOML files, their mistakes, and results that cannot fit."""

import json
import re

import numpy as np
import pytest

import fluxline
from fluxline.analysis import Pipeline, sizing
from fluxline.errors import InvalidError, NotFoundError, StorageError
from shots import refusal, write_signal

DATA = np.random.default_rng(0).standard_normal((4, 2048))
RUNS = 'source = "source"\nresults = "results"\n'


@pytest.fixture
def file(tmp_path):
    write_signal(tmp_path / "source", DATA, 1024)
    (tmp_path / "mine.py").write_text("def top(chunk):\n    return chunk.values.max()\n")
    return tmp_path / "pipeline.toml"


def test_file_as_windows_saves_it_with_options_on_top(file, cli):
    text = f"""{RUNS}NFFT = 64
    Analyses = [" Coherence", "STATISTICS"]
    functions = "mine.py:top"
    executor = "Local"
    [ Bands ]
    "All of it" = [0, inf]
    """
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    done = cli(
        "analyze", file, "--nfft", "128", "--workers", "1", "--timeline", file.with_name("t.csv")
    )
    assert "in all, and what the functions return" in done.stderr
    run = fluxline.open(file.with_name("results"))
    assert run["band_coherence"].sel(band="All of it").shape == (2, 6)
    assert run["top"][1] == DATA[:, 1024:].max()
    recorded = json.loads(run.attrs["pipeline"])
    assert (recorded["nfft"], recorded["analyses"]) == (128, ["coherence", "statistics"])
    stages = {line.split(",")[2] for line in file.with_name("t.csv").read_text().splitlines()}
    assert stages == {"stage", "read", "prepare", "spectra", "functions", "write"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("chanels = '0-1'", "chanels: There is no such key. Did you mean channels?"),
        ("NFFT = 64\nnfft = 32", "nfft: It is given twice"),
        ("analyses = ['coherance']", "analyses: 'coherance' is unknown. Did you mean coherence?"),
        ("analyses = []", "analyses: It is empty"),
        ("nfft = 51.2", "nfft: It should be a valid integer, not 51.2"),
        ("nfft = true", "nfft: It should be a valid integer"),
        ("time = [3, 2]", "time: [3, 2] is not two rising numbers"),
        ("channels = [1.5]", "channels: 1.5 is no channel"),
        ("decimate = 2", "decimate: It belongs in [preprocess]"),
        ("[preprocess]\nnfft = 64", "preprocess.nfft: It belongs above the first [table]"),
        ("[bands]\nchunk = 64", "bands.chunk: It belongs above the first [table]"),
        ("[preprocess]\nband_pass = [1, 2]", "Did you mean bandpass?"),
        ("preprocess = 3", "preprocess: Make it a table"),
        ("[triage]\nscore = 'rms'", "triage.threshold: It is missing"),
        ("[triage]\nscore = 'rsm'\nthreshold = 1", "Did you mean rms?"),
        ("executor = 'mip'", "Did you mean mpi?"),
        ("executor.address = 'tcp://127.0.0.1:1'", 'Add kind = "dask"'),
        ("analyses = 'maps'", "reference: The maps need one"),
        ("functions = 'mine.py:tpo'", "has no function tpo. It has: top"),
        ("functions = 'absent.py:top'", "No such file"),
        ("summary = 'shot.txt'", "shot.txt. End its name in .png or"),
        ("size_limit = 'much'", "size_limit: "),
        ("nfft = ", "is not TOML: Invalid value (at line 3"),
        # These need the source, but no work.
        ("bands.mode = [600, 700]", "bands.mode: It holds none of the frequencies"),
        ("reference = '0-1'", "reference: It names 2 channels"),
        ("bad_channels = 'x'", "bad_channels: There is no channel 'x'"),
        ("preprocess.bandpass = [0, 1e3]", "preprocess.bandpass: It passes all or nothing"),
        ("preprocess.bandpass = [1e-6, 1]", "preprocess.bandpass: An edge"),
        ("preprocess.detrend = 1e-3", "preprocess.detrend: That is 1 samples"),
        ("preprocess.decimate = 4", "after decimation, fewer than a window"),
    ],
)
def test_mistakes_name_the_key_and_write_nothing(file, text, words):
    file.write_text(f"{RUNS}{text}\n")
    with pytest.raises(InvalidError, match=re.escape(words)):
        Pipeline.from_toml(file).run()
    assert not file.with_name("results").exists()


def test_all_mistakes_are_reported_at_once(file, cli):
    file.write_text("sourse = 'a'\nnfft = 1")
    said = refusal(cli, "analyze", file)
    keys = re.findall(r"pipeline\.toml: (\w+):", said)
    assert sorted(keys) == ["nfft", "results", "source", "sourse"]


def test_files_that_are_no_pipeline(file):
    with pytest.raises(NotFoundError, match="no file"):
        Pipeline.from_toml(file)
    file.write_text(RUNS, "utf-16")
    with pytest.raises(InvalidError, match="UTF-8"):
        Pipeline.from_toml(file)


def test_size_is_foretold_and_too_much_is_refused(tmp_path, file, monkeypatch):
    runs = {"source": tmp_path / "source", "results": tmp_path / "results"}
    expected = Pipeline(**runs).check()
    with pytest.raises(StorageError, match="over the size_limit"):
        Pipeline(**runs, size_limit=expected - 1).run()
    monkeypatch.setattr(sizing, "free_space", lambda *_: expected - 1)
    with pytest.raises(StorageError, match=r"is free at .* set bands"):
        Pipeline(**runs).run()
    assert not runs["results"].exists()
    monkeypatch.undo()
    assert Pipeline(**runs).run().bytes == pytest.approx(expected, rel=0.01)


def test_a_picture_that_cannot_be_saved_is_refused_before_the_work(file):
    file.write_text(f"{RUNS}summary = 'mine.py/summary.png'")
    with pytest.raises(StorageError, match=r"Cannot save .*summary\.png: .* in the way"):
        Pipeline.from_toml(file).run()
    assert not file.with_name("results").exists()
