"""`fluxline render`: frames, movies and isosurfaces."""

import io
import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fluxline
import scenery
from fluxline.view.fields import Field
from fluxline.view.frames import Frames, Steps
from fluxline.view.scenes import RunScene
from fluxline.view.settings import View
from processes import FLUXLINE, wait_for
from shots import refusal


def middle_colours(frames):
    return [np.asarray(frame.convert("RGB"))[190, 230].astype(int) for frame in frames]


def test_a_live_run_becomes_frames_and_a_movie(hub, tmp_path):
    av = pytest.importorskip("av")
    folder, movie = tmp_path / "frames", tmp_path / "run.mp4"
    command = [FLUXLINE, "render", f"{hub.url}/run", folder, "--movie", movie, "--size", "480x360"]
    with subprocess.Popen(
        [*command, "--view", "low=0&high=4&colours=gray", "--timeout", "200"]
    ) as job:
        for steps, final in (([0, 1, 2, 3], False), ([2, 4], True)):
            out = fluxline.Writer(f"{hub.url}/run")
            for step in steps:
                out.put("image", np.full((3, 3), step))
                out.end_step(step=step)
                wait_for((folder / f"frame-{step:010}.png").exists, 100)
            out.close(final=final)
    assert job.returncode == 0
    frames = sorted(folder.iterdir())
    assert [int(frame.stem[6:]) for frame in frames] == [0, 1, 2, 4]
    greys = [[0] * 3, [64] * 3, [128] * 3, [255] * 3]
    assert np.allclose(middle_colours(map(Image.open, frames)), greys, atol=1)
    with av.open(movie) as video:
        assert np.allclose(middle_colours(f.to_image() for f in video.decode()), greys, atol=6)


def test_frames_share_their_scales_unless_asked(tmp_path):
    with fluxline.Writer(tmp_path) as out:
        for n in range(1, 6):
            out.put("image", np.full((3, 3), n) * [0, 1, 1])
            out.end_step()
    for rescales, different in ((False, 3), (True, 1)):
        frames = list(Frames(str(tmp_path), View(), (480, 360), (), rescales).of(Steps(every=2)))
        assert [number for number, _ in frames] == [0, 2, 4]
        shown = middle_colours(Image.open(io.BytesIO(png)) for _, png in frames)
        assert len(set(map(tuple, shown))) == different


def test_an_isosurface_is_whole_and_reads_only_near_it(tmp_path, monkeypatch):
    marching_cubes = pytest.importorskip("skimage.measure").marching_cubes
    from fluxline.view import surfaces

    z, y, x = np.indices((32, 32, 32))
    # The plane z = 23.5 lies between blocks, so that neither side straddles it.
    volume = np.minimum(np.sqrt((z - 7.3) ** 2 + (y - 8.1) ** 2 + (x - 6.6) ** 2), 28.5 - z)
    with fluxline.Writer(tmp_path) as out:
        for start in itertools.product(range(0, 32, 8), repeat=3):
            block = volume[tuple(slice(at, at + 8) for at in start)]
            out.put("f", block, shape=volume.shape, start=start)
    times_read, read = np.zeros(volume.shape, int), Field.values

    def counted(field, key):
        times_read[np.ix_(*key)] += 1
        return read(field, key)

    monkeypatch.setattr(Field, "values", counted)
    field = RunScene(fluxline.open(tmp_path), View(), {}).field("f")
    found = surfaces.triangles(field, [range(32)] * 3, 5.0)
    nodes, faces, _, _ = marching_cubes(volume, 5.0)
    assert len(found) == len(faces)
    assert np.allclose(found.mean(axis=(0, 1)), nodes[faces].mean(axis=(0, 1), dtype="f8"))
    assert not times_read[:23, 17:].any() and not times_read[25:].any()
    assert times_read.sum() < volume.size / 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "drawn"], "--overwrite"),
        (["run", "new", "--size", "641x480"], "even numbers"),
        (["run", "new", "--movie", "a.avi"], ".mp4 or .gif"),
        (["run", "drawn/frame.png"], "A file is in the way"),
        (["absent", "new"], "absent"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, cli, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    scenery.write_zoo("run", steps=1)
    Path("drawn").mkdir()
    Path("drawn/frame.png").touch()
    assert words in refusal(cli, "render", *arguments)
    assert not Path("new").exists()
