"""Put and read from C and Fortran on several layouts and types, beside the program's own loops."""

import subprocess

from compiled import build
from harness import scratch, settle

# A cube's edge in doubles, and a number of small variables. The second size is ten times the first.
SIZES = (200, 2000), (431, 20_000)
PROGRAMS = {
    "C": ("cc", "bench/programs/calls.c", "-fno-strict-aliasing"),
    "Fortran": ("gfortran", "bench/programs/calls.f90"),
}


def main() -> None:
    for language, (compiler, source, *flags) in PROGRAMS.items():
        for edge, variables in SIZES:
            with scratch() as folder:
                command = [build(compiler, source, folder, *flags), folder, edge, variables]
                settle()
                lines = subprocess.check_output([*map(str, command)], text=True).splitlines()
            title = f"{language}, {edge**3 * 8 / 1e6:.0f} MB, {variables:,} variables (ms)"
            print(f"{title:42}", *(f"{part:>8}" for part in ("put", "loop", "read", "loop")))
            for line in lines:
                case, *seconds = line.split("\t")
                print(f"  {case:40}", *(f"{float(each) * 1e3:8.2f}" for each in seconds))


if __name__ == "__main__":
    main()
