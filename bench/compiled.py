"""Compiling the benchmarks' C programs against the library that `make library` built."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def build(compiler: str, source: str, folder: Path, *flags: object) -> Path:
    """`source` is a path from the project's root."""
    make = ["make", "--silent", "-C", ROOT, "--old-file", "target/release/libfluxline.so"]
    subprocess.run([*map(str, make), "install-c", f"PREFIX={folder}"], check=True)
    program, libraries = folder / Path(source).stem, folder / "lib"
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lfluxline", "-lm"]
    command = [compiler, "-O3", ROOT / source, f"-I{folder}/include", *flags, *linking]
    subprocess.run([*map(str, command), "-o", program], check=True)
    return program
