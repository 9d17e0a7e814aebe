"""A pipeline's settings, worked out for one signal. The coordinator and each worker make one."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fluxline import diagnostics
from fluxline.analysis.functions import resolve
from fluxline.analysis.pairs import Finder, every_pair
from fluxline.analysis.preprocessing import Filter
from fluxline.analysis.settings import OF_PAIRS, SCORES, Settings
from fluxline.analysis.signal import SourceSignal
from fluxline.errors import InvalidError
from fluxline.reporting import Say


@dataclass(frozen=True)
class Setup:
    """All that a worker is told, beside its chunks. It is small, as it goes with every task."""

    settings: Settings
    signal: SourceSignal
    rate: float
    diagnostic: str | None
    source_launch: str


class Recipe:
    """Channels are positions among the source's. Making one checks the settings against it."""

    def __init__(self, setup: Setup, say: Say) -> None:
        self.settings = settings = setup.settings
        self.signal = setup.signal
        self.diagnostic = diagnostics.named(setup.diagnostic)
        self.source_rate = setup.rate
        self.rate = setup.rate / settings.preprocess.decimate
        self.filter = Filter(settings.preprocess, setup.rate)
        stated = settings.preprocess.normalize
        self.normalizes = self.diagnostic.normalize if stated is None else stated
        self.functions = [resolve(each) for each in settings.functions]
        score = settings.triage and settings.triage.score
        self.model = resolve(score) if score and score not in SCORES else None

        self.of_pairs = [name for name in settings.wanted if name in OF_PAIRS]
        self.has_spectra = bool(set(settings.wanted) - {"statistics"})
        self.stores_bands = bool(settings.bands) and settings.store == "bands"
        self.frequencies = np.arange(settings.nfft // 2 + 1) * (self.rate / settings.nfft)
        self.bins = [self._bins(name, *edges) for name, edges in settings.bands.items()]
        """The start and stop of each band."""

        finder = Finder(self.signal.labels, self.diagnostic, say)
        chosen = list(range(len(self.signal.labels)))
        if settings.channels is not None:
            chosen = finder.channels("channels", settings.channels)
        self.pairs: NDArray[np.intp] = np.empty((0, 2), np.intp)
        if self.of_pairs:
            self.pairs = finder.pairs(settings.pairs) if settings.pairs else every_pair(chosen)
        self.reference = self._reference(finder)
        needs_all = settings.triage or settings.functions or settings.preprocess.svd
        if not needs_all and len(self.of_pairs) == len(settings.wanted):
            chosen = np.unique(self.pairs).tolist()
        self.channels = np.unique(chosen + ([] if self.reference is None else [self.reference]))
        """Those that are read, in rising order."""
        by_hand = finder.channels("bad_channels", settings.bad_channels, lenient=True)
        self.is_marked_bad = np.isin(self.channels, by_hand)
        if self.reference in by_hand:
            raise InvalidError("reference: It is among the bad_channels. Choose another.")
        self.finds_bad_channels = bool(by_hand or setup.diagnostic)

    def _bins(self, name: str, low: float, high: float) -> tuple[int, int]:
        """A band has the frequencies from `low` to `high`, both included."""
        spacing = self.rate / self.settings.nfft
        start = math.ceil(low / spacing - 1e-9)
        stop = math.floor(min(high / spacing + 1e-9, len(self.frequencies) - 1)) + 1
        if start >= stop:
            raise InvalidError(
                f"bands.{name}: It holds none of the frequencies, which are {spacing:g} Hz apart "
                f"up to {self.frequencies[-1]:g} Hz. Give it in Hz, widen it, or raise nfft."
            )
        return start, stop

    def _reference(self, finder: Finder) -> int | None:
        if not self.settings.reference:
            return None
        found = finder.channels("reference", self.settings.reference)
        if len(found) > 1:
            raise InvalidError(f"reference: It names {len(found)} channels. Name one.")
        return found[0]
