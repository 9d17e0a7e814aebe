"""Joins PNG frames into a movie."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from PIL import Image

from fluxline.errors import InvalidError
from fluxline.view.extras import require


def check_path(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise InvalidError(f"Cannot save a movie as {path}. End its name in .mp4 or .gif.")
    if path.suffix.lower() == ".mp4":
        require("av", "MP4 movies")


def save(frames: Sequence[Path], path: Path, rate: float) -> None:
    """`rate` is in frames a second. For MP4 the frames' sides must be even."""
    images = (_load(frame) for frame in frames)
    first = next(images)
    if path.suffix.lower() == ".gif":
        first.save(path, "GIF", save_all=True, append_images=images, duration=1e3 / rate, loop=0)
        return
    av = require("av", "MP4 movies")
    with path.open("wb") as file, av.open(file, "w", "mp4") as movie:
        # H.264 with this sampling of colour is what slides and browsers play.
        stream = movie.add_stream("libx264", Fraction(rate).limit_denominator(1000), {"crf": "18"})
        stream.width, stream.height, stream.pix_fmt = *first.size, "yuv420p"
        movie.mux(stream.encode(av.VideoFrame.from_image(first)))
        for image in images:
            movie.mux(stream.encode(av.VideoFrame.from_image(image)))
        movie.mux(stream.encode())


def _load(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")
