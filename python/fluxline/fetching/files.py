"""Copies a file from a hub, byte for byte."""

from pathlib import Path

from fluxline.partial import partial_file
from fluxline.pieces import PIECE_BYTES
from fluxline.reporting import Advance, Say
from fluxline.trees.remote import RawFile

_REQUEST_BYTES = 4 * PIECE_BYTES
"""Each ends with the link idle for a round trip, so they grow to this."""


def fetch_file(url: str, path: Path, overwrite: bool, say: Say, advance: Advance) -> None:
    remote = RawFile(url)
    with partial_file(path, f"{url} {remote.version} {remote.size}", overwrite, say) as partial:
        done, length = partial.lay_out(Path.touch), PIECE_BYTES // 8
        buffer = memoryview(bytearray(min(_REQUEST_BYTES, remote.size)))
        with partial.path.open("r+b") as file:
            file.seek(done)
            while done < remote.size:
                advance(done, remote.size)
                remote.read_into(done, piece := buffer[: min(length, remote.size - done)])
                file.write(piece)
                file.flush()
                partial.reached(done := done + len(piece))
                length = min(2 * length, _REQUEST_BYTES)
