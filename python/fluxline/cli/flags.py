"""`fluxline flags`: building C and Fortran programs against the library in this package."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fluxline.errors import NotFoundError

# Not the environment's own lib and include, where another MPI or HDF5 could shadow the program's.
PREFIX = Path(__file__).resolve().parents[1] / "native"


def flags(
    fortran: Annotated[
        bool, Option("--fortran", help="For Fortran. The modules are compiled on first use.")
    ] = False,
    compiler: Annotated[
        str | None,
        Option(
            help="Your program's Fortran compiler, which implies --fortran. "
            "By default $MPIFC, mpifort, $FC or gfortran, whichever is there first."
        ),
    ] = None,
    cflags: Annotated[bool, Option("--cflags", help="Only the flags for compiling.")] = False,
    libs: Annotated[bool, Option("--libs", help="Only the flags for linking.")] = False,
    prefix: Annotated[
        bool, Option("--prefix", help="Only the library's folder, for CMake, pkg-config and IDL.")
    ] = False,
) -> None:
    """Print the compiler's flags, as in: cc x.c $(fluxline flags)"""
    if not PREFIX.is_dir():
        raise NotFoundError(f"there is no C library in {PREFIX}; install Fluxline again with pip")
    if prefix:
        print(PREFIX)
        return
    compiling = [f"-I{PREFIX}/include"]
    linking = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lfluxline"]
    if fortran or compiler:
        from fluxline.cli.fortran_modules import compiled

        modules = compiled(PREFIX / "share/fluxline", compiler)
        compiling = [f"-I{modules}/lib/fluxline"]
        linking = [f"-L{modules}/lib", "-lfluxline_fortran", *linking]
    words = compiling + linking if cflags == libs else compiling if cflags else linking
    if any(" " in word for word in words):
        remedy = 'use make, or eval "cc x.c $(fluxline flags)"'
        print(
            f"fluxline: a path has a space, at which a shell splits it; {remedy}", file=sys.stderr
        )
    # A shell does not unquote what $(...) gives, so only what must be quoted is.
    print(*(shlex.quote(word) if " " in word else word for word in words))
