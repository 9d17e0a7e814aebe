"""`fluxline demo`, and the mode finder behind it."""

import re

import pytest

import fluxline
from fluxline.analysis import analyze
from fluxline.analysis.mode import find_mode
from fluxline.diagnostics.synthetic import SyntheticShot
from shots import refusal


def test_demo_finds_the_mode_and_leaves_only_its_plot(cli, tmp_path, monkeypatch):
    place = tmp_path / "place"
    place.mkdir()
    monkeypatch.chdir(place)
    for name in ("HOME", "XDG_CONFIG_HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(place))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path / "matplotlib"))
    monkeypatch.setenv("FLUXLINE_INVITE", str(tmp_path / "absent"))

    printed = cli("demo").stdout
    for quantity in ("frequency", "wavelength"):
        found, true = re.search(rf"{quantity} \(\w+\) +(\S+) +(\S+)", printed).groups()
        assert float(found) == pytest.approx(float(true), rel=0.01)
    assert [path.name for path in place.iterdir()] == ["fluxline-demo.png"]
    assert (place / "fluxline-demo.png").read_bytes().startswith(b"\x89PNG")


def test_finder_follows_another_mode(tmp_path):
    shot = SyntheticShot(chunks=6, frequency=81.7e3, mode_number=-9, mode_radius=0.34)
    with fluxline.Writer(tmp_path / "shot") as out:
        for number in range(shot.chunks):
            shot.write_chunk(out, number)
    analyze(tmp_path / "shot", tmp_path / "spectra", pairs=f"{shot.reference_channel}:*")
    mode = find_mode(fluxline.open(tmp_path / "spectra"))
    assert mode.frequency == pytest.approx(shot.frequency, rel=0.001)
    assert mode.number == pytest.approx(-9, abs=0.1)
    assert mode.wavelength == pytest.approx(shot.wavelength, rel=0.02)


def test_wrong_plot_is_refused_before_the_work(cli, tmp_path):
    (tmp_path / "folder.png").mkdir()
    assert "path of a file" in refusal(cli, "demo", "--plot", tmp_path / "folder.png")
    assert ".png" in refusal(cli, "demo", "--plot", tmp_path / "plot.txt")
