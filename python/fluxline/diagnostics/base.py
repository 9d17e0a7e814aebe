"""What Fluxline asks of a diagnostic, at the source and at home."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from fluxline.analysis import Chunk
    from fluxline.sources import Recording
    from fluxline.sources.contents import Contents


@dataclass(frozen=True, eq=False)
class Calibration:
    """A chunk's signal is `gain * (value - offset)`. Each field is for one channel or for all."""

    offset: float | Sequence[float] | NDArray[Any] = 0.0
    gain: float | Sequence[float] | NDArray[Any] = 1.0
    bad: bool | Sequence[bool] | NDArray[np.bool_] = False


class Diagnostic:
    """Override what the instrument needs. As it stands, it leaves signals as they are."""

    name = "plain signals"
    """Recorded in the run, so that the analysis finds the same diagnostic."""
    normalize = False
    """Whether its signals are analysed relative to their mean, unless the pipeline says."""

    def recognises(self, contents: "Contents") -> bool:
        """Whether these are its data. It is asked about every file that is sent."""
        return False

    def read(self, contents: "Contents") -> "Recording":
        """The raw signals and time base of data that it has recognised."""
        raise NotImplementedError(f"{self.name} recognises data, so it must define read().")

    def find_channels(self, text: str, labels: Sequence[str]) -> list[int] | None:
        """The positions in `labels` that `text` names, or None if it is not in this notation."""
        return None

    def calibrate(self, chunk: "Chunk") -> Calibration:
        """How to turn one chunk of recorded values into signals."""
        return Calibration()
