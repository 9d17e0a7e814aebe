"""Opens what `send` is given, with what a run needs to know of its origin."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from fluxline.errors import InvalidError
from fluxline.reporting import Progress, silent
from fluxline.sources.contents import Attribute
from fluxline.sources.options import Options
from fluxline.sources.recording import Recording, load_recording


@dataclass(frozen=True)
class Opened:
    recording: Recording
    identity: str
    """Changes when the data or the options do. An interrupted send of the same is continued."""
    attrs: dict[str, Attribute]
    """Where it came from, for the run's attributes."""


@contextmanager
def open_source(
    source: str | Path, options: Options, progress: Progress = lambda _: nullcontext(silent)
) -> Iterator[Opened]:
    """`source` is a file, or the URL of an MDSplus shot."""
    if isinstance(source, str) and "://" in source:
        from fluxline.mds.opening import is_shot
        from fluxline.mds.sending import open_tree

        if not is_shot(source):
            raise InvalidError(
                f"{source} is no MDSplus shot. Give https://HUB/mds/SERVER/TREE/SHOT or "
                "mdsplus://HOST/TREE/SHOT, or fetch a file first with fluxline get."
            )
        with open_tree(source, options, progress) as opened:
            yield opened
        return
    path = Path(source)
    with ExitStack() as resources:
        with progress("Reading") as advance:
            recording = load_recording(path, options, resources, advance)
        # The change time gives away a copy that kept its date.
        status = path.stat()
        version = str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        name = path.name.encode(errors="backslashreplace").decode()
        yield Opened(recording, repr((version, options)), {"source_file": name})
