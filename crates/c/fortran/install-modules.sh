#!/bin/sh
# install-modules.sh PREFIX compiles the installed sources beside it into PREFIX/lib: the module
# fluxline with $FC, and fluxline_mpi with $MPIFC. A module fits only the compiler that made it.
set -eu
: "${FC:=gfortran}" "${MPIFC:=mpifort}" "${FFLAGS=-O2}"
sources=$(cd "$(dirname "$0")" && pwd)
install -d "$1/lib/fluxline" "$1/lib/pkgconfig"
lib=$(cd "$1/lib" && pwd)

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
# As in make, each of these variables is a piece of a command line.
compile() { eval "$1 $FFLAGS -fPIC -c \"\$2\""; }

compile "$FC" "$sources/fluxline.F90"
printf 'module probe\nuse mpi_f08\nend module\n' >probe.f90
if compile "$MPIFC" probe.f90 >/dev/null 2>&1; then
  compile "$MPIFC" "$sources/fluxline_mpi.f90"
else
  echo "fluxline: the module fluxline_mpi is left out, as $MPIFC cannot use mpi_f08" >&2
fi
rm -f probe.* PROBE.*
ar rcs libfluxline_fortran.a ./*.o
install -m 644 libfluxline_fortran.a "$lib"
install -m 644 ./*.mod "$lib/fluxline"
install -m 644 "$sources/fluxline-fortran.pc" "$lib/pkgconfig"
