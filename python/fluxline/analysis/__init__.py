"""Analysis of a run as it arrives, written as another run."""

from fluxline.analysis.following import Analysed, analyze

__all__ = ["Analysed", "analyze"]
