"""A shot's signals as a recording, for `fluxline send`."""

import glob
import math
import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fluxline.diagnostics import kstar
from fluxline.errors import InvalidError, NotFoundError
from fluxline.mds.from_hdf5 import NOTE
from fluxline.mds.opening import describe_all, open_shot
from fluxline.pieces import pieces
from fluxline.reporting import Progress
from fluxline.sources.contents import Attribute, Contents, Location, Variable, to_attribute
from fluxline.sources.names import indented
from fluxline.sources.opening import Opened
from fluxline.sources.options import Options
from fluxline.sources.recording import Recording, find_recording
from fluxline.trees.queries import walk
from fluxline.trees.source import Node, Slice, Source

_MOST_UNNAMED = 500
"""Without --signal every node is evaluated, so the tree must be small."""

_SMALL_BYTES = 256 << 10
_ECEI_SAMPLES = "FOO"
_ECEI_SETTINGS = {"TFcurrent": "ECEI_I_TF", "LoFreq": "{}_LOFREQ", "Mode": "{}_MODE"}


@contextmanager
def open_tree(url: str, options: Options, progress: Progress) -> Iterator[Opened]:
    source, url = open_shot(url)
    with closing(source), tempfile.TemporaryFile() as scratch:
        recording = _Shot(source, url, scratch).recording(options, progress)
        root = source.node("/").attrs
        about: dict[str, Attribute] = {"tree": root["tree"], "shot": int(root["shot"])}
        yield Opened(recording, repr((url, source.version(), options)), about)


class _Values:
    """A node's values, which are copied to a scratch file when they are first read.

    A run takes a little of every channel at a time, and the server would evaluate all of a
    channel for each such piece.
    """

    def __init__(self, source: Source, node: Node, scratch: IO[bytes]) -> None:
        assert node.shape is not None and node.dtype is not None
        self.shape, self.dtype = node.shape, node.dtype
        self._source, self._node, self._scratch = source, node, scratch
        self._offset: int | None = None

    def load(self) -> None:
        if self._offset is None:
            offset = self._scratch.seek(0, 2)
            for box in pieces(self.shape, self.dtype.itemsize):
                wanted = Slice(self._node, [range(cut.start, cut.stop) for cut in box])
                self._scratch.write(np.ascontiguousarray(self._source.read_many([wanted])[0]).data)
            self._scratch.flush()
            self._offset = offset

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        self.load()
        mapped = np.memmap(self._scratch, self.dtype, "r", self._offset or 0, self.shape)
        return np.array(mapped[box])


class _Shot:
    def __init__(self, source: Source, url: str, scratch: IO[bytes]) -> None:
        self._source, self._url, self._scratch = source, url, scratch
        self._by_path: dict[Location, Node] = {}
        self._by_tag: dict[Location, Node] = {}
        """Each node under the tags of itself and of every node above it."""
        tagged: dict[str, list[Location]] = {}
        for path, node in walk(source, "/"):
            parent, name = posixpath.split(path)
            tagged[path] = [(*above, name.upper()) for above in tagged.get(parent, ())]
            tagged[path] += [(tag,) for tag in node.attrs.get("mds_tags", "").split()]
            if node.kind != "group":
                self._by_path[_location(path)] = node
                self._by_tag |= dict.fromkeys(tagged[path], node)

    def recording(self, options: Options, progress: Progress) -> Recording:
        patterns = {"/".join(_location(each)): each for each in options.signals}
        chosen: dict[Location, str] = {}
        for pattern, typed in patterns.items():
            chosen |= self._matching(pattern, typed)
        is_named = bool(chosen := chosen or self._ecei_channels())
        chosen = chosen or self._everything()
        nodes = dict(zip(chosen, describe_all(self._source, [*chosen.values()]), strict=True))
        for node in nodes.values() if is_named else ():
            if node.kind != "dataset":
                raise node.error or InvalidError(f"{node.path} in {self._url} is no signal")

        contents, time = self._contents(nodes, options.time)
        options = replace(options, signals=tuple(patterns), time=time)
        signals = [each for each in contents.variables if each.location in nodes]
        labels = {label: each for each in signals if (label := _ecei_label(each.location))}
        clocks = {each.dims.get(0) for each in signals}
        is_ecei = len(labels) == len(signals) > 0 and (len(clocks) == 1 or time is not None)
        if is_ecei:
            options = replace(options, signals=(contents.name(signals[0].location),))
        recording = find_recording(contents, options)

        large = [each.values for each in signals if is_named and isinstance(each.values, _Values)]
        sizes = [math.prod(each.shape) * each.dtype.itemsize for each in large]
        with progress("Reading the tree") as advance:
            for count, values in enumerate(large):
                advance(sum(sizes[:count]), sum(sizes))
                values.load()
        return self._as_ecei(labels, recording) if is_ecei else recording

    def _matching(self, pattern: str, typed: str) -> dict[Location, str]:
        """A glob is tried on paths and then on tags, or only on tags if it has a backslash."""
        if not glob.has_magic(pattern):
            node = self._source.sketch(f"/{typed}")
            if node.error is not None:
                raise node.error
            return {_location(typed): node.path}
        for spellings in [self._by_path] * ("\\" not in typed) + [self._by_tag]:
            found = {
                at: n.path for at, n in spellings.items() if fnmatchcase("/".join(at), pattern)
            }
            if found:
                return found
        raise NotFoundError(f"--signal {typed} matches no path or tag in {self._url}.")

    def _ecei_channels(self) -> dict[Location, str]:
        spellings = (self._by_path | self._by_tag).items()
        channels = {
            at[-2:]: node.path for at, node in spellings if _ecei_label(at) and not node.error
        }
        devices = sorted({name[:-4] for name, _ in channels})
        if len(devices) > 1:
            choices = [f"--signal '\\{device}*:{_ECEI_SAMPLES}'" for device in devices]
            raise InvalidError(
                f"{self._url} has several devices. Give one of:\n{indented(choices)}"
            )
        return channels

    def _everything(self) -> dict[Location, str]:
        filled = {at: node.path for at, node in self._by_path.items() if node.kind == "dataset"}
        if len(filled) > _MOST_UNNAMED:
            raise InvalidError(
                f"{self._url} has {len(filled):,} nodes with data. Choose with --signal, by path "
                "or by tag."
            )
        return filled

    def _contents(
        self, nodes: dict[Location, Node], time: str | None
    ) -> tuple[Contents, str | None]:
        """With one variable for each distinct time base, and the name there of the given one."""
        contents = Contents(self._url, separator="/")
        contents.unreadable = {at: str(node.error) for at, node in nodes.items() if node.error}
        nodes = {at: node for at, node in nodes.items() if node.kind == "dataset"}
        timed = {at: node.dims.index("time") for at, node in nodes.items() if "time" in node.dims}
        paths = [nodes[at].scales[axis][0] for at, axis in timed.items()]
        own = zip([(*at, "@time") for at in timed], self._source.nodes(paths), strict=True)
        given = [(_location(time), self._source.node(f"/{time}"))] if time else []

        clocks: dict[str, tuple[Location, Node]] = {}
        names = []
        for at, node in [*own, *given]:
            first, _ = clocks.setdefault(node.attrs.get("mds_digest", node.path), (at, node))
            names.append(contents.name(first))
        dims = {at: {axis: name} for (at, axis), name in zip(timed.items(), names, strict=False)}
        scales = dict(clocks.values())
        dims |= {at: {0: contents.name(at)} for at in scales}
        for at, (node, values) in self._with_values(nodes | scales).items():
            known = {} if time else dims.get(at, {})
            variable = Variable(at, values, _attributes(node), known, at in scales)
            variable.block_shape = (1,) * len(values.shape) if isinstance(values, _Values) else None
            contents.variables.append(variable)
        return contents, names[-1] if time else None

    def _with_values(self, nodes: dict[Location, Node]) -> dict[Location, tuple[Node, Any]]:
        """The small ones are read at once, together."""
        shaped = {at: node for at, node in nodes.items() if node.shape is not None}
        small = {
            at: Slice(node, [range(length) for length in node.shape or ()])
            for at, node in shaped.items()
            if (dtype := np.dtype(node.dtype)).hasobject
            or math.prod(node.shape or ()) * dtype.itemsize <= _SMALL_BYTES
        }
        read = dict(zip(small, self._source.read_many([*small.values()]), strict=True))
        return {
            at: (node, read[at] if at in read else _Values(self._source, node, self._scratch))
            for at, node in shaped.items()
        }

    def _as_ecei(self, channels: dict[str, Variable], timed: Recording) -> Recording:
        label, first = next(iter(channels.items()))
        settings = {
            key: value
            for key, name in _ECEI_SETTINGS.items()
            if (value := self._setting(name.format(label[:-4]))) is not None
        }
        shot = int(self._source.node("/").attrs["shot"])
        # KSTAR's trees hold volts, where its files hold counts.
        is_volts = first.dtype.kind == "f" or first.attrs.get("units") == "V"
        scale: dict[str, Any] = {"volts_per_count": 1.0} if is_volts else {}
        return kstar.ecei_recording(self._url, shot, channels, settings, timed.time_base, **scale)

    def _setting(self, name: str) -> Attribute | None:
        """By tag, or by the node's own name."""
        named = (node for at, node in self._by_path.items() if at[-1] == name)
        with suppress(InvalidError, NotFoundError):
            if listed := self._by_tag.get((name,)) or next(named, None):
                for _, values in self._with_values({(): self._source.node(listed.path)}).values():
                    return to_attribute(values) if isinstance(values, np.ndarray) else None
        return None


def _location(spelling: str) -> Location:
    """`\\TREE::TOP.MAG:IP` and `/mag/ip` are both MAG, IP."""
    names = re.split(r"[/.:]", re.sub(r"^.*(::|\\)(TOP\b)?", "", spelling.strip().upper()))
    return tuple(name.replace("@TIME", "@time") for name in names if name)


def _ecei_label(location: Sequence[str]) -> str | None:
    """GT0101 for the node `\\ECEI_GT0101:FOO`."""
    is_samples = len(location) > 1 and location[-1] == _ECEI_SAMPLES
    found = (
        is_samples and location[-2].startswith("ECEI_") and kstar.CHANNEL.fullmatch(location[-2])
    )
    return "".join(found.groups()) if found else None


def _attributes(node: Node) -> dict[str, Attribute]:
    ours = (NOTE, "mds_digest", "mds_parts", "mds_usage")
    plain = {name: to_attribute(value) for name, value in node.attrs.items() if name not in ours}
    return {name: value for name, value in plain.items() if value is not None}
