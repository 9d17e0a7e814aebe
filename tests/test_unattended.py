"""A watched folder at the source, and a watched hub at home."""

import subprocess
from contextlib import contextmanager, suppress

import h5py
import numpy as np
import pytest

import fluxline
from fluxline.analysis import analyze
from fluxline.diagnostics.synthetic import SyntheticShot
from fluxline.diagnostics.synthetic_kstar import write_shot
from fluxline.errors import NotFoundError
from processes import FLUXLINE, wait_for
from shots import write_signal

PIPELINE = """
analyses = ["maps"]
reference = "*1204"
time = [0, inf]
bands = { mode = [30e3, 70e3], noise = [100e3, 200e3] }
triage = { threshold = 0 }
"""


@contextmanager
def running(folder, *arguments):
    """Yields a function that gives all that the command has said."""
    log = folder / f"{arguments[0]}.log"
    with log.open("w") as file:
        process = subprocess.Popen([FLUXLINE, *arguments], cwd=folder, stdout=file, stderr=file)
    try:
        yield log.read_text
    finally:
        process.terminate()
        process.wait(60)
    assert "Traceback" not in log.read_text()


def state(target):
    with suppress(NotFoundError):
        return fluxline.open(target).state


def test_shots_go_from_a_folder_to_their_pictures(tmp_path, hub):
    (inbox := tmp_path / "inbox").mkdir()
    (tmp_path / "pipeline.toml").write_text(PIPELINE)
    stalled = fluxline.Writer(f"{hub.url}/stalled", spool=False)
    stalled.put("energy", 1.0)
    stalled.end_step()
    stalled.close(final=False)
    write_signal(f"{hub.url}/other", np.zeros((2, 600)), 600, rate=1e6)
    send = ["send", "inbox", hub.url, "--watch", "--settle", "0.1"]
    watch = ["analyze", "pipeline.toml", hub.url, f"{hub.url}/results", "--watch"]
    with running(tmp_path, *send), running(tmp_path, *watch) as analysis_log:
        write_shot(inbox / "025000", seconds=0.08)
        wait_for(lambda: "25000/GT: Wrote 3 steps" in analysis_log(), 120)
        wait_for(lambda: "other: Not analysed: reference: There is no channel" in analysis_log())
    assert (tmp_path / "summaries/25000-GT.png").read_bytes().startswith(b"\x89PNG")
    run = fluxline.open(f"{hub.url}/results/25000/GT")
    assert (run.attrs["reference"], run["bad"][1].sum()) == ("GT1204", 4)
    phase = run["map_phase"].sel(step=1, band="mode", channel="GT1304")
    assert phase == pytest.approx(2 * np.pi / 9, abs=0.1)


def test_file_is_sent_once_and_only_when_whole(tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    signals = {"t": np.arange(50) / 1e3, "v": np.arange(50.0)}
    send = ["send", "inbox", "runs", "--watch", "--settle", "0"]
    slow = h5py.File(inbox / "slow.h5", "w")
    slow.update(signals | {"v": np.zeros(50)})
    slow.flush()
    np.savez(inbox / "first.npz", **signals)
    whole = (inbox / "first.npz").read_bytes()
    (inbox / "cut.npz").write_bytes(whole[:-40])
    (inbox / "copy.npz.part").write_bytes(whole)
    with running(tmp_path, *send) as log:
        wait_for(lambda: "runs/first" in log() and "cut.npz is not sent yet" in log())
        assert [path.name for path in (tmp_path / "runs").iterdir()] == ["first"]
        slow["v"][...] = signals["v"]
        slow.close()
        (inbox / "cut.npz").write_bytes(whole)
        wait_for(lambda: len((tmp_path / "fluxline-sent.jsonl").read_text().splitlines()) >= 3)
    with running(tmp_path, *send) as log:
        np.savez(inbox / "last.npz", **signals)
        wait_for(lambda: state(tmp_path / "runs/last") == "closed")
    for name in ("first", "slow", "cut"):
        run = fluxline.open(tmp_path / "runs" / name)
        assert (len(run.launches), run["v"][0].tolist()) == (1, signals["v"].tolist())


def test_pictures_of_other_signals(tmp_path):
    """With positions that are no grid of rows, or none, and with nothing to draw."""
    shot = SyntheticShot(rows=3, columns=2, chunks=3, chunk_samples=600)
    with fluxline.Writer(tmp_path / "placed") as out:
        for number in range(shot.chunks):
            shot.write_chunk(out, number)
    write_signal(tmp_path / "dead", np.full((2, 600), np.nan), 600, units=r"$\no{")
    pictures = {"summary": tmp_path / "summary.svg", "timeline": tmp_path / "timeline.svg"}
    analyze(tmp_path / "placed", tmp_path / "results", average=2, **pictures)
    assert "Z (m)" in pictures["summary"].read_text()
    assert "2 chunks in" in pictures["timeline"].read_text()
    analyze(tmp_path / "dead", tmp_path / "results", summary=pictures["summary"])
    assert "channel, by position" in pictures["summary"].read_text()
