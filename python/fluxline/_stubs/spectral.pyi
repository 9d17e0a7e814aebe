"""Types of the extension module's spectral kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

def count_windows(samples: int, nfft: int, overlap: int) -> int: ...

class SpectralPlan:
    def __init__(
        self, shape: Sequence[int], nfft: int, overlap: int, pairs: NDArray[np.uintp]
    ) -> None: ...
    @property
    def working_bytes(self) -> int: ...
    def cross_spectra(
        self,
        x: NDArray[Any],
        fs: float,
        threads: int | None,
        arrays: Callable[[bool], Sequence[NDArray[Any]]],
    ) -> None: ...
