"""Types of the extension module's spectral kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

def count_windows(samples: int, nfft: int, overlap: int) -> int: ...
def moments(x: NDArray[Any]) -> NDArray[np.float64]: ...

class SpectralPlan:
    def __init__(
        self,
        shape: Sequence[int],
        nfft: int,
        overlap: int,
        groups: Sequence[NDArray[np.uintp]],
        phasors: bool,
    ) -> None: ...
    @property
    def working_bytes(self) -> int: ...
    def transform(
        self, x: NDArray[Any], gains: Sequence[float], threads: int | None
    ) -> Transforms: ...

class SpectralAverage:
    def add(
        self, plan: SpectralPlan, x: NDArray[Any], gains: Sequence[float], threads: int | None
    ) -> None: ...
    def finish(self, threads: int | None) -> Transforms: ...

class Transforms:
    def fits_float32(self, fs: float) -> bool: ...
    def phasors(self) -> Transforms | None: ...
    def auto_spectra(self, fs: float) -> NDArray[np.float64]: ...
    def write(self, group: int, fs: float, arrays: Sequence[NDArray[Any]]) -> None: ...
    def write_bands(
        self, group: int, fs: float, bins: Sequence[Sequence[int]], arrays: Sequence[NDArray[Any]]
    ) -> None: ...
