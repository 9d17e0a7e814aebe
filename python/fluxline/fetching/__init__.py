"""Copies a file, a tree, a run or a slice to this machine, and goes on after an interruption."""
