# Each target installs what it needs into .venv. It takes Python 3.11+, Rust and a C compiler.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
export VIRTUAL_ENV := $(VENV)
INSTALL := "$(VENV)/bin/python" -m pip install --quiet --constraint constraints.txt
RUST := Cargo.toml Cargo.lock $(shell find crates -name '*.rs' -o -name Cargo.toml)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
LIBRARY := target/release/libfluxline.so

# For `make install`. The Fortran modules are built if FC is found, and for MPI if MPIFC is.
PREFIX ?= /usr/local
FC := $(if $(filter default,$(origin FC)),gfortran,$(FC))
MPIFC ?= mpifort
FFLAGS ?= -O2
TO = $(DESTDIR)$(PREFIX)

.PHONY: demo test lint bench bench-wan library header install install-c install-fortran

demo: .venv/built
	"$(VENV)/bin/fluxline" demo

test: .venv/extra-dev $(LIBRARY)
	cargo test --release --locked --workspace --tests
	"$(VENV)/bin/pytest" -n 3

lint: .venv/extra-dev
	cargo fmt --check
	cargo clippy --release --locked --workspace --all-targets -- --deny warnings
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/mypy"

bench: .venv/extra-bench $(LIBRARY)
	"$(VENV)/bin/python" bench/spectra.py
	"$(VENV)/bin/python" bench/loopback.py
	"$(VENV)/bin/python" bench/crowd.py
	"$(VENV)/bin/python" bench/checkpoint.py
	"$(VENV)/bin/python" bench/cluster.py
	"$(VENV)/bin/python" bench/steps.py
	"$(VENV)/bin/python" bench/shot.py
	"$(VENV)/bin/python" bench/remote.py
	"$(VENV)/bin/python" bench/view.py

# WAN is the path of a link emulator: see bench/wan.py.
bench-wan: .venv/extra-bench $(LIBRARY)
	"$(VENV)/bin/python" bench/wan.py --wan "$(WAN)"
	"$(VENV)/bin/python" bench/streaming.py --wan "$(WAN)"
	"$(VENV)/bin/python" bench/remote.py far --wan "$(WAN)"

library: $(LIBRARY)

$(LIBRARY): $(RUST) | .venv/tools
	cargo build --release --locked --package fluxline-c
	touch $@

# It takes cbindgen 0.29.
header:
	cbindgen --quiet crates/c/src/lib.rs --config crates/c/cbindgen.toml \
	  --output crates/c/include/fluxline.h

install: install-c $(if $(shell command -v $(FC)),install-fortran)

install-c: $(LIBRARY)
	install -D $(LIBRARY) "$(TO)/lib/libfluxline.so.1"
	ln -sf libfluxline.so.1 "$(TO)/lib/libfluxline.so"
	install -D -m 644 -t "$(TO)/include" crates/c/include/*.h
	install -D -m 644 -t "$(TO)/share/fluxline" crates/c/fortran/*
	install -D -m 644 -t "$(TO)/share/fluxline/idl" crates/c/idl/*.pro
	install -D -m 644 -t "$(TO)/lib/cmake/Fluxline" crates/c/packaging/FluxlineConfig.cmake
	$(call versioned,FluxlineConfigVersion.cmake,lib/cmake/Fluxline)
	$(call versioned,fluxline.pc,lib/pkgconfig)

install-fortran: install-c
	work=$$(mktemp -d) && trap 'rm -r "$$work"' EXIT && cp crates/c/fortran/* "$$work" && \
	  (cd "$$work" && $(FC) $(FFLAGS) -fPIC -c fluxline.F90 && \
	  $(if $(shell command -v $(MPIFC)),$(MPIFC) $(FFLAGS) -fPIC -c fluxline_mpi.f90 &&) \
	  $(AR) rcs libfluxline_fortran.a *.o) && \
	  install -m 644 -t "$(TO)/lib" "$$work"/*.a && \
	  install -D -m 644 -t "$(TO)/lib/fluxline" "$$work"/*.mod
	$(call versioned,fluxline-fortran.pc,lib/pkgconfig)

versioned = sed 's/@VERSION@/$(VERSION)/' crates/c/packaging/$1.in | \
  install -D -m 644 /dev/stdin "$(TO)/$2/$1"

.venv/tools: constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) maturin cmake
	touch $@

.venv/built: .venv/tools pyproject.toml $(RUST)
	$(INSTALL) --no-build-isolation --editable .
	touch $@

.venv/extra-%: .venv/built
	$(INSTALL) $$("$(VENV)/bin/python" -c "import tomllib; \
	  print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'])")
	touch $@
