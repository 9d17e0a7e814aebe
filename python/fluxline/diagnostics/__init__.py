"""Diagnostics: the instruments that signals come from. Others plug in through entry points."""

from fluxline.diagnostics.base import Calibration, Diagnostic
from fluxline.diagnostics.registry import DIAGNOSTIC, named, recognising

__all__ = ["DIAGNOSTIC", "Calibration", "Diagnostic", "named", "recognising"]
