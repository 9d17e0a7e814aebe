"""Signals and their time base, read from HDF5, NumPy, MATLAB, IDL and CSV files."""

from fluxline.sources.recording import Recording, open_recording
from fluxline.sources.signals import Coordinate, Signal

__all__ = ["Coordinate", "Recording", "Signal", "open_recording"]
