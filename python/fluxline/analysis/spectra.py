"""Every spectral result of a step, from one transform of each channel of each chunk."""

import functools
import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluxline import _core
from fluxline.analysis.chunk import Chunk
from fluxline.analysis.recipe import Recipe
from fluxline.analysis.results import BANDED
from fluxline.analysis.settings import FOUR_SPECTRA

Arrays = dict[str, NDArray[Any]]

_PAIRS, _MAPS = 0, 1
"""The kernel's groups of pairs. A third only makes it transform the spectrogram's channels."""


class Spectra:
    """One thread's: `add` a step's chunks, then `finish`. It reuses its largest arrays."""

    def __init__(self, recipe: Recipe, threads: int) -> None:
        self._recipe, self._settings = recipe, recipe.settings
        self._threads = threads
        self._plan = functools.lru_cache(maxsize=2)(self._make_plan)
        self._buffers: Arrays = {}
        self.begin()

    def begin(self) -> None:
        self.windows = 0
        self._only: _core.Transforms | None = None
        self._average = _core.SpectralAverage()

    def add(self, chunk: Chunk) -> None:
        """A chunk that is shorter than a window adds nothing."""
        nfft, overlap = self._settings.nfft, self._settings.shared_samples
        if chunk.samples < nfft:
            return
        self.windows += _core.count_windows(chunk.samples, nfft, overlap)
        plan, gains = self._plan(chunk.samples), chunk.gain.tolist()
        if self._settings.average == 1:
            self._only = plan.transform(chunk.stored, gains, self._threads)
        else:
            self._average.add(plan, chunk.stored, gains, self._threads)

    def finish(self) -> Arrays:
        """The results, over the channels that are read. They hold until the next call."""
        transforms, self._only = self._only or self._average.finish(self._threads), None
        recipe, wanted = self._recipe, self._settings.wanted
        scaled = np.float32 if transforms.fits_float32(recipe.rate) else np.float64
        results: Arrays = {}
        phasors = transforms.phasors()
        if recipe.stores_bands:
            names = [BANDED[name][0] if name in wanted else None for name in FOUR_SPECTRA]
            results |= self._bands(transforms, _PAIRS, [*names, names[3] and "peak_lag"], scaled)
            if phasors:
                locking = [None, "band_phase_locking", None, None, None]
                results |= self._bands(phasors, _PAIRS, locking, np.float32)
        else:
            names = [name if name in wanted else None for name in FOUR_SPECTRA]
            results |= self._whole(transforms, names, scaled)
            if phasors:
                results |= self._whole(phasors, [None, "phase_locking", None, None], np.float32)
        if "maps" in wanted:
            maps = ["map_power", "map_coherence", "map_phase", None, None]
            results |= self._bands(transforms, _MAPS, maps, scaled)
        if "spectrogram" in wanted:
            spectra = transforms.auto_spectra(recipe.rate).reshape(len(recipe.channels), -1)
            results["spectrogram"] = spectra.astype(scaled)
        return results

    def _whole(
        self, transforms: _core.Transforms, names: Sequence[str | None], scaled: type
    ) -> Arrays:
        """`names` are for power, coherence, phase and correlation, or None to leave one out."""
        rows, frequencies = len(self._recipe.pairs), len(self._recipe.frequencies)
        shapes = [(rows, frequencies)] * 3 + [(rows, self._settings.nfft)]
        arrays = self._arrays(names, shapes, [scaled, np.float32, np.float32, scaled])
        if any(names):
            transforms.write(_PAIRS, self._recipe.rate, arrays)
        return {name: self._buffers[name] for name in names if name}

    def _bands(
        self, transforms: _core.Transforms, group: int, names: Sequence[str | None], scaled: type
    ) -> Arrays:
        """Likewise, with the correlation's peak and its lag as the last two."""
        recipe = self._recipe
        rows = len(recipe.channels if group == _MAPS else recipe.pairs)
        shapes = [(rows, len(recipe.bins))] * 3 + [(rows,)] * 2
        arrays = self._arrays(names, shapes, [scaled, np.float32, np.float32, scaled, np.float32])
        if any(names):
            transforms.write_bands(group, recipe.rate, recipe.bins, arrays)
        return {name: self._buffers[name] for name in names if name}

    def _arrays(
        self, names: Sequence[str | None], shapes: Sequence[tuple[int, ...]], types: Sequence[type]
    ) -> list[NDArray[Any]]:
        arrays = []
        for name, shape, dtype in zip(names, shapes, types, strict=True):
            if name and (name not in self._buffers or self._buffers[name].dtype != dtype):
                self._buffers[name] = _page_aligned(shape, dtype)
            arrays.append(self._buffers[name] if name else np.empty(0, dtype))
        return arrays

    def _make_plan(self, samples: int) -> _core.SpectralPlan:
        return make_plan(self._recipe, samples)


def _page_aligned(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """So that the disk can take it directly."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + mmap.PAGESIZE, np.uint8)
    return memory[-memory.ctypes.data % mmap.PAGESIZE :][:size].view(dtype).reshape(shape)


def make_plan(recipe: Recipe, samples: int) -> _core.SpectralPlan:
    settings, channels = recipe.settings, recipe.channels
    mapped = channels if "maps" in settings.wanted else channels[:0]
    lone = channels if "spectrogram" in settings.wanted else channels[:0]
    groups = [
        recipe.pairs,
        np.column_stack([np.full_like(mapped, recipe.reference or 0), mapped]),
        np.column_stack([lone, lone]),
    ]
    return _core.SpectralPlan(
        (len(channels), samples),
        settings.nfft,
        settings.shared_samples,
        [np.searchsorted(channels, pairs).astype(np.uintp, order="C") for pairs in groups],
        "phase_locking" in settings.wanted,
    )
