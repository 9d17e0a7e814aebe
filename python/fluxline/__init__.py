"""Fluxline."""
