"""Compiling the benchmarks' C and Fortran programs against the installed package."""

import shlex
import subprocess
from pathlib import Path

from harness import FLUXLINE

ROOT = Path(__file__).resolve().parents[1]


def build(compiler: str, source: str, folder: Path, *flags: object) -> Path:
    """`source` is a path from the project's root."""
    program = folder / Path(source).stem
    language = [] if source.endswith(".c") else ["--compiler", compiler]
    ours = shlex.split(subprocess.check_output([FLUXLINE, "flags", *language], text=True))
    command = [compiler, "-O3", ROOT / source, *flags, *ours, "-lm", "-o", program]
    subprocess.run([*map(str, command)], check=True)
    return program
