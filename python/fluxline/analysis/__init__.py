"""Analysis of a run as it arrives, written as another run."""

from fluxline.analysis.chunk import Chunk
from fluxline.analysis.following import Analysed
from fluxline.analysis.functions import FunctionError, function
from fluxline.analysis.pipeline import Pipeline, analyze

__all__ = ["Analysed", "Chunk", "FunctionError", "Pipeline", "analyze", "function"]
