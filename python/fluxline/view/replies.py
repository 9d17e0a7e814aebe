"""What the page asks for: a picture with its controls, and the numbers behind it."""

import importlib
import io
import json
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np

from fluxline.errors import UnreachableError
from fluxline.places import below
from fluxline.trees.queries import as_text
from fluxline.values import Path
from fluxline.view import plots
from fluxline.view.feeds import Feed, Listing, explain, short_name
from fluxline.view.pictures import Picture, Trace, plain
from fluxline.view.request import Request
from fluxline.view.scenes import RunScene
from fluxline.view.settings import View

_SHARED_SECONDS = 1.0
_MOST_ATTRS = 100


class Replies:
    def __init__(self, target: str, invite: Path | None) -> None:
        self._target, self._invite = target, invite
        self.listing = Listing(target, invite)
        self.feed = lru_cache(maxsize=32)(self._new_feed)
        # Matplotlib is not made for threads, and keeps its fonts for each.
        self._drawer = ThreadPoolExecutor(1, "fluxline-draw")
        # It is also slow to import, which can go on while the browser starts.
        self._drawing = self._drawer.submit(importlib.import_module, "fluxline.view.drawing")
        self._lock = threading.Lock()
        self._recent: dict[object, tuple[float, Future[bytes]]] = {}

    def _new_feed(self, path: str) -> Feed:
        return Feed(below(self._target.rstrip("/"), path) if path else self._target, self._invite)

    def close(self) -> None:
        self._drawer.shutdown(cancel_futures=True)

    def picture(self, view: View, size: tuple[int, int], ratio: float) -> bytes:
        """A line of JSON, then a PNG. Viewers who ask for the same at the same time share one."""
        revision = self.feed(view.run).revision()
        key, now = (view.model_dump_json(), size, ratio, revision), time.monotonic()
        mine: Future[bytes] = Future()
        with self._lock:
            self._recent = {k: each for k, each in self._recent.items() if each[0] > now}
            _, shared = self._recent.setdefault(key, (now + _SHARED_SECONDS, mine))
        if shared is mine:
            facts: dict[str, Any] = {"revision": revision}
            image = b""
            try:
                image = self._draw(view, size, ratio, facts)
            # A file can hold anything, and the page must say so rather than fall silent.
            except Exception as error:
                facts["message"] = explain(error)
                facts["retry"] = isinstance(error, UnreachableError)
            mine.set_result(json.dumps(facts, default=str).encode() + b"\n" + image)
        return shared.result()

    def _draw(
        self, view: View, size: tuple[int, int], ratio: float, facts: dict[str, Any]
    ) -> bytes:
        """Fills in `facts` as it goes, so that the page keeps its controls after an error."""
        scene = self.feed(view.run).scene(view)
        request = Request(scene, view, size)
        facts |= {"controls": request.controls, "notes": request.notes}
        facts["variables"] = [asdict(entry) for entry in scene.entries()]
        facts["attrs"] = _brief(scene.attrs)
        if isinstance(scene, RunScene):
            facts["steps"] = {
                "count": len(scene.run.steps),
                "position": scene.position,
                # As text, because JavaScript's numbers end at 2^53.
                "number": str(scene.run.steps[scene.position]),
                "state": scene.run.state,
            }
        name = facts["variable"] = view.variable or plots.default_variable(scene)
        picture = plots.compose(request, name, short_name(self._target, view.run))
        facts["attrs"] = _brief(scene.field(name).attrs) + facts["attrs"]
        facts["description"] = f"{picture.title}, {picture.caption}".removesuffix(", ")
        if not picture.panels:
            return b""
        drawing = self._drawing.result()
        image, facts["panels"] = self._drawer.submit(drawing.draw, picture, size, ratio).result()
        return bytes(drawing.png(image, quickly=True))

    def data(self, view: View) -> bytes:
        """An HDF5 file of what the view shows, with every value."""
        scene = self.feed(view.run).scene(view)
        name = view.variable or plots.default_variable(scene)
        return _as_hdf5(
            plots.compose(Request(scene, view, None), name, short_name(self._target, view.run))
        )


def _brief(attrs: Any) -> list[tuple[str, str]]:
    shown = []
    for name in list(attrs)[:_MOST_ATTRS]:
        if name not in ("DIMENSION_LIST", "REFERENCE_LIST", "CLASS"):
            try:
                shown.append((name, as_text(attrs[name])[:300]))
            except Exception as error:
                shown.append((name, explain(error)))
    return shown


def _as_hdf5(picture: Picture) -> bytes:
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.attrs.update(title=plain(picture.title, 2000), caption=plain(picture.caption, 2000))
        for number, panel in enumerate(picture.panels):
            group = file.create_group(f"panel_{number}") if len(picture.panels) > 1 else file
            data, scales = panel.data, {"x": panel.x, "y": panel.y, "values": panel.colour}
            arrays = {"x": data.x, "y": data.low} if isinstance(data, Trace) else vars(data)
            if panel.title:
                group.attrs["title"] = plain(panel.title, 2000)
            for name, values in arrays.items():
                if values is not None:
                    group[name] = np.asarray(values)
                    if scale := scales.get(name):
                        group[name].attrs["label"] = plain(scale.label, 2000)
    return buffer.getvalue()
