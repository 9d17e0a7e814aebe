# Each target installs what it needs into .venv. It takes Python 3.11+, Rust and a C compiler.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
export VIRTUAL_ENV := $(VENV)
INSTALL := "$(VENV)/bin/python" -m pip install --quiet --constraint constraints.txt
RUST := Cargo.toml Cargo.lock $(shell find crates -name '*.rs' -o -name Cargo.toml)

.PHONY: demo test lint bench bench-wan

demo: .venv/built
	"$(VENV)/bin/fluxline" demo

test: .venv/extra-dev
	cargo test --release --locked --workspace --exclude fluxline-python --lib --tests
	"$(VENV)/bin/pytest"

lint: .venv/extra-dev
	cargo fmt --check
	cargo clippy --release --locked --workspace --all-targets -- --deny warnings
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/mypy"

bench: .venv/extra-bench
	"$(VENV)/bin/python" bench/spectra.py
	"$(VENV)/bin/python" bench/loopback.py
	"$(VENV)/bin/python" bench/crowd.py

# WAN is the path of a link emulator: see bench/wan.py.
bench-wan: .venv/extra-bench
	"$(VENV)/bin/python" bench/wan.py --wan "$(WAN)"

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
