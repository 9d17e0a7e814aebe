# Each target installs what it needs into .venv. It takes Python 3.11+, Rust and a C compiler.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
export VIRTUAL_ENV := $(VENV)
export CARGO_TARGET_DIR := $(CURDIR)/target
# As in hatch_build.py, so that pip and the rules here share what cargo has built.
export PYO3_BUILD_EXTENSION_MODULE := 1
export PYO3_PYTHON := $(VENV)/bin/python
INSTALL := "$(VENV)/bin/python" -m pip install --quiet --constraint constraints.txt
CRATES := Cargo.toml Cargo.lock $(shell find crates -type f)
LIBRARY := target/release/libfluxline.$(if $(filter Darwin,$(shell uname)),dylib,so)

# For `make install`. The Fortran modules are built if FC is found, and for MPI if MPIFC is.
PREFIX ?= /usr/local
FC := $(if $(filter default,$(origin FC)),gfortran,$(FC))
MPIFC ?= mpifort
FFLAGS ?= -O2
TO = $(DESTDIR)$(PREFIX)

.PHONY: demo test test-rust test-python lint bench bench-wan library header install install-c \
  install-fortran
# Two pips must not work on one environment at once.
.NOTPARALLEL:

demo: .venv/built
	"$(VENV)/bin/fluxline" demo

test: test-rust test-python

test-rust: $(LIBRARY)
	cargo test --release --locked --workspace --tests

test-python: .venv/built .venv/extra-dev
	"$(VENV)/bin/pytest" -n 3

lint: .venv/built .venv/extra-dev
	cargo fmt --check
	cargo clippy --release --locked --workspace --all-targets -- --deny warnings
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/mypy"

bench: .venv/built .venv/extra-bench
	"$(VENV)/bin/python" bench/spectra.py
	"$(VENV)/bin/python" bench/shapes.py
	"$(VENV)/bin/python" bench/loopback.py
	"$(VENV)/bin/python" bench/crowd.py
	"$(VENV)/bin/python" bench/checkpoint.py
	"$(VENV)/bin/python" bench/calls.py
	"$(VENV)/bin/python" bench/cluster.py
	"$(VENV)/bin/python" bench/steps.py
	"$(VENV)/bin/python" bench/shot.py
	"$(VENV)/bin/python" bench/remote.py
	"$(VENV)/bin/python" bench/view.py
	"$(VENV)/bin/python" bench/workloads.py
	"$(VENV)/bin/python" bench/remote_shapes.py
	"$(VENV)/bin/python" bench/send.py
	"$(VENV)/bin/python" bench/startup.py

# WAN is the path of a link emulator: see bench/wan.py.
bench-wan: .venv/built .venv/extra-bench
	"$(VENV)/bin/python" bench/wan.py --wan "$(WAN)"
	"$(VENV)/bin/python" bench/streaming.py --wan "$(WAN)"
	"$(VENV)/bin/python" bench/remote.py far --wan "$(WAN)"

library: $(LIBRARY)

$(LIBRARY): $(CRATES) | .venv/tools
	cargo build --release --locked --workspace
	touch $@

# It takes cbindgen 0.29.
header:
	cbindgen --quiet crates/c/src/lib.rs --config crates/c/cbindgen.toml \
	  --output crates/c/include/fluxline.h

install: install-c $(if $(shell command -v $(firstword $(FC))),install-fortran)

install-c: $(LIBRARY)
	sh crates/c/packaging/install.sh $(LIBRARY) "$(TO)"

install-fortran: install-c
	FC="$(FC)" MPIFC="$(MPIFC)" FFLAGS="$(FFLAGS)" sh "$(TO)/share/fluxline/install-modules.sh" "$(TO)"

.venv/tools: constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) cmake editables hatchling
	touch $@

.venv/built: .venv/tools pyproject.toml hatch_build.py $(LIBRARY)
	$(INSTALL) --no-build-isolation --editable .
	touch $@

# Few of these packages' modules are ever imported, so they are compiled only then.
.venv/extra-%: .venv/tools pyproject.toml
	$(INSTALL) --no-compile $$("$(VENV)/bin/python" -c "import tomllib; \
	  project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	  print(*project['dependencies'], *project['optional-dependencies']['$*'])")
	touch $@
