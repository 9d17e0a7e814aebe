#!/bin/sh
# install.sh LIBRARY PREFIX lays out the built C library with all that goes with it, for
# `make install` and for the wheel. Nothing in PREFIX names PREFIX, so it can be moved.
set -eu
library=$1 prefix=$2 crate=$(dirname "$0")/..
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$crate/../../Cargo.toml")

into() {
  folder=$prefix/$1
  shift
  install -d "$folder"
  install -m 644 "$@" "$folder"
}

case $library in
*.dylib) name=libfluxline.dylib ;;
*) name=libfluxline.so.1 ;;
esac

filled=$(mktemp -d)
trap 'rm -r "$filled"' EXIT
for template in "$crate"/packaging/*.in; do
  sed "s/@VERSION@/$version/; s/@LIBRARY@/$name/" "$template" >"$filled/$(basename "$template" .in)"
done

install -d "$prefix/lib"
install "$library" "$prefix/lib/$name"
[ "$name" = libfluxline.dylib ] || ln -sf "$name" "$prefix/lib/libfluxline.so"
into include "$crate"/include/*.h
into lib/cmake/Fluxline "$filled"/*.cmake
into lib/pkgconfig "$filled/fluxline.pc"
into share/fluxline "$crate"/fortran/* "$filled/fluxline-fortran.pc"
into share/fluxline/idl "$crate"/idl/*.pro
