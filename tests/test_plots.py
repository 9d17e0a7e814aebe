"""Which plot each variable gets, and the numbers in it."""

import h5py
import numpy as np
import pytest
from matplotlib import colormaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import coherence

import fluxline
import scenery
from fluxline.errors import FluxlineError
from fluxline.view import drawing
from fluxline.view.pictures import Dots, Mesh, Raster, Trace, Triangles
from fluxline.view.scenes import RunScene
from fluxline.view.settings import View
from scenery import compose, values_at


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    return scenery.write_zoo(tmp_path_factory.mktemp("plots") / "zoo")


def panel_of(target, link="", **settings):
    return compose(target, link, **settings)[0].panels[-1]


def inside(picture, size=(640, 480)):
    """The pixels within the last panel's frame."""
    image, panels = drawing.draw(picture, size)
    left, top, width, height = np.round(np.multiply(panels[-1]["box"], size * 2)).astype(int)
    return image[top + 2 : top + height - 2, left + 2 : left + width - 2, :3]


@pytest.mark.parametrize(
    ("name", "kind", "x", "y", "colour"),
    [
        ("energy", Trace, "time", "energy (J)", None),
        ("profile", Trace, "x (m)", "profile (eV)", None),
        ("density", Raster, "x (m)", "y (m)", "density (m⁻³)"),
        ("phi", Mesh, "R (m)", "Z (m)", "phi (V)"),
        ("potential", Triangles, "node_R (m)", "node_Z (m)", "potential"),
        ("flux", Triangles, "node_R (m)", "node_Z (m)", "flux"),
        ("ions", Dots, "quantity 0", "quantity 1", None),
    ],
)
def test_each_variable_gets_its_plot_with_units(zoo, name, kind, x, y, colour):
    picture, _ = compose(zoo, f"variable={name}")
    (panel,) = picture.panels
    assert isinstance(panel.data, kind)
    assert (panel.x.label, panel.y.label, panel.colour and panel.colour.label) == (x, y, colour)
    assert (np.ptp(inside(picture), axis=2) > 60).sum() > 100


def test_views_choose_the_step_and_the_plane(zoo):
    middle = values_at(1)
    plane = panel_of(zoo, "variable=density&step=15&at.y=4").data
    assert_array_equal(plane.values, middle["density"][:, 4])
    assert_array_equal(plane.y, scenery.Z)
    turned = panel_of(zoo, "variable=density&step=10&x=z&y=x&at.y=-2").data
    assert_array_equal(turned.values, plane.values.T)
    through = panel_of(zoo, "variable=profile&plot=image").data
    assert_array_equal(through.values, np.transpose([values_at(n)["profile"] for n in range(3)]))
    mesh = panel_of(zoo, "variable=phi&step=10&at.zeta=2")
    assert_array_equal(mesh.data.values, middle["phi"][2])
    assert_array_equal(mesh.data.x, scenery.MAJOR)
    assert mesh.is_to_scale and mesh.colour.low == -mesh.colour.high
    ions = panel_of(zoo, "variable=ions&step=10&x=3&y=0&tint=2").data
    assert_array_equal([ions.x, ions.y, ions.values], middle["ions"].T[[3, 0, 2]])
    assert compose(zoo, "variable=remark&step=10")[1].notes == ["remark = step 1"]


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ("variable=dens", "closest names"),
        ("variable=density&at.z=5", "indices 0 to 4"),
        ("variable=density&at.w=0", "no dimension 'w'"),
        ("variable=density&x=y&y=y", "both y"),
        ("variable=energy&plot=mesh", "Choose from trace"),
        ("variable=density&low=2&high=1", "low must be below"),
        ("xlim=2,1", "smaller"),
        ("low=nan", "finite"),
        ("run=../other", "below the target"),
        ("color=red", "no such key"),
    ],
)
def test_a_wrong_view_is_explained(zoo, link, cause):
    with pytest.raises(FluxlineError, match=cause):
        compose(zoo, link)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_spike_of_one_sample_reaches_the_screen(target, sign):
    line, image = np.zeros(300_001, "f4"), np.zeros((1501, 1201), "i2")
    line[123_457], image[777, 333] = 5 * sign, 5 * sign
    with fluxline.Writer(target) as out:
        out.put("line", line)
        out.put("image", image)

    picture, _ = compose(target, "variable=line")
    assert len(picture.panels[0].data.x) <= 640
    is_ink = np.ptp(inside(picture), axis=2) > 60
    tall = np.flatnonzero(is_ink.mean(axis=0) > 0.7)
    assert tall.size and tall.mean() / is_ink.shape[1] == pytest.approx(0.4115, abs=0.01)
    close = panel_of(target, "variable=line&xlim=123450,123460").data
    assert_array_equal(close.low, line[close.x.astype(int)])
    assert close.x[0] <= 123_450 and 123_460 <= close.x[-1] < 123_463

    picture, _ = compose(target, "variable=image")
    assert picture.panels[0].data.values.size <= 640 * 480 / 4
    pixels = inside(picture)
    is_spike = (pixels == colormaps["viridis"](float(sign > 0), bytes=True)[:3]).all(axis=2)
    place = np.argwhere(is_spike).mean(axis=0) / is_spike.shape
    assert_allclose(place, [1 - 777 / 1501, 333 / 1201], atol=0.015)


def test_gaps_holes_and_nan_are_not_drawn_as_numbers(tmp_path):
    with fluxline.Writer(tmp_path) as out:
        for n in range(4):
            out.put("nothing", np.full((3, 3), np.nan))
            out.put("half", np.ones((1, 3), int), shape=(2, 3), start=(0, 0))
            out.put("wave", np.array([3 + 4j, np.inf]))
            if n % 2 == 0:
                out.put("rare", n)
            out.end_step()
    picture, request = compose(tmp_path, "variable=nothing")
    assert "no number" in request.notes[0] and np.ptp(inside(picture), axis=(0, 1)).max() == 0
    assert_array_equal(
        panel_of(tmp_path, "variable=half&plot=trace&at.half_dim0=1").data.low, np.nan
    )
    assert panel_of(tmp_path, "variable=wave").data.low[0] == 5
    picture, _ = compose(tmp_path, "variable=rare")
    assert picture.caption == "step 2" and picture.panels[0].data.x.tolist() == [0, 2]


def test_a_signal_is_joined_scaled_and_zoomed(tmp_path):
    counts = np.random.default_rng(0).integers(-99, 99, (3, 10_500)).astype("i2")
    counts[2, 7_001], times = 3000, 2 + np.arange(10_500) / 1e4
    with fluxline.Writer(tmp_path) as out:
        for first in range(0, 10_500, 1000):
            part = slice(first, first + 1000)
            out.put("v", counts[:, part], dims=("channel", "time"), attrs={"scale_factor": 0.5})
            out.put("time", times[part], dims="time", units="s")
            out.end_step(time=times[first])
    grid, whole = compose(tmp_path, "channel=2")[0].panels
    assert_array_equal(grid.data.values.ravel(), np.ptp(counts[:, 10_000:], axis=1) / 2)
    assert whole.x.label == "time (s)" and len(whole.data.x) < 800
    assert whole.data.high.max() == 1500
    assert whole.data.x[whole.data.high.argmax()] == pytest.approx(times[7_001], abs=2e-3)
    close = panel_of(tmp_path, "channel=2&xlim=2.699,2.701").data
    assert_array_equal(close.low, counts[2, np.searchsorted(times, close.x)] / 2)
    assert 1500 in close.low
    assert_array_equal(panel_of(tmp_path, "channel=1", size=None).data.low, counts[1] / 2)


@pytest.mark.parametrize("bands", [{}, {"mode": [120, 130]}])
def test_maps_are_against_the_chosen_channel(tmp_path, bands):
    wanted = ["coherence", "phase", "spectrogram"]
    results = scenery.write_spectra(tmp_path, analyses=wanted, bands=bands)
    picture, _ = compose(results, "channel=3", (1100, 600))
    power, coherent, phase, spectrogram, *_ = picture.panels
    assert "125 Hz" in picture.caption and "★ C3" in picture.caption and "1 bad" in picture.caption
    assert_allclose(phase.data.values.ravel(), [-0.9, -0.6, -0.3, 0, np.nan, 0.6], atol=0.1)
    chunk = fluxline.open(tmp_path / "shot")["voltage"][-1]
    expected = np.sqrt(coherence(chunk[3], chunk, nperseg=32)[1][:, 4])
    expected[4] = np.nan
    assert_allclose(coherent.data.values.ravel(), expected, atol=1e-3)
    assert [(list(m.x), list(m.y)) for m in power.marks] == [([2.0], [0.1]), ([2.1], [0.0])]
    assert_allclose(spectrogram.data.x, [0.256, 0.768, 1.28])
    assert (spectrogram.data.y[spectrogram.data.values.argmax(axis=0)] == 125).all()


def test_an_analysis_s_static_values_are_fetched_once(tmp_path):
    # The first task has two chunks at most, so the last step's statics are another's.
    run, memo = fluxline.open(scenery.write_spectra(tmp_path)), {}
    first, last = (RunScene(run, View(step=step), memo) for step in (0, 2))
    assert first.origin("pairs") != last.origin("pairs")
    assert first.field("pairs").stored() is last.field("pairs").stored()


def test_the_most_coherent_band_is_shown_first(tmp_path):
    results = scenery.write_spectra(tmp_path, bands={"noise": [300, 400], "line": [120, 130]})
    assert "band = line" in compose(results)[0].caption


def test_a_file_is_drawn_along_its_scales(tmp_path):
    with h5py.File(tmp_path / "shot.h5", "w") as file:
        file["time"], file["probes/current"] = np.linspace(9, 1, 5001), np.arange(5001.0)
        file["time"].make_scale()
        file["time"].attrs["units"], file["probes/current"].attrs["units"] = "ms", "kA"
        file["probes/current"].dims[0].attach_scale(file["time"])
    panel = panel_of(tmp_path / "shot.h5")
    assert (panel.x.label, panel.y.label) == ("time (ms)", "current (kA)")
    assert (panel.data.low.min(), panel.data.high.max()) == (0, 5000)
    close = panel_of(tmp_path / "shot.h5", "xlim=4.9,5.1").data
    assert_allclose(close.low, (9 - close.x) * 625)
    assert close.x.min() <= 4.9 and close.x.max() >= 5.1 and len(close.x) < 135
