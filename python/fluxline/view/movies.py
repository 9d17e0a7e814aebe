"""Joins PNG frames into a movie."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path

from PIL import Image

from fluxline.outputs import check_ending, saving
from fluxline.view.extras import require


def check_path(path: Path) -> None:
    if check_ending(path, (".mp4", ".gif")).suffix.lower() == ".mp4":
        require("av", "MP4 movies")


def save(frames: Sequence[Path], path: Path, rate: float) -> None:
    """`rate` is in frames a second. For MP4 the frames' sides must be even."""
    images = (_load(frame) for frame in frames)
    first = next(images)
    with saving(path) as partial:
        if path.suffix.lower() == ".gif":
            first.save(partial, save_all=True, append_images=images, duration=1e3 / rate, loop=0)
        else:
            _save_mp4(chain([first], images), first.size, partial, rate)


def _save_mp4(
    images: Iterable[Image.Image], size: tuple[int, int], path: Path, rate: float
) -> None:
    av = require("av", "MP4 movies")
    with path.open("wb") as file, av.open(file, "w", "mp4") as movie:
        # H.264 with this sampling of colour is what slides and browsers play.
        stream = movie.add_stream("libx264", Fraction(rate).limit_denominator(1000), {"crf": "18"})
        stream.width, stream.height, stream.pix_fmt = *size, "yuv420p"
        for image in images:
            movie.mux(stream.encode(av.VideoFrame.from_image(image)))
        movie.mux(stream.encode())


def _load(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")
