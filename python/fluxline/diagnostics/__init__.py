"""Diagnostics: the instruments that signals come from."""
