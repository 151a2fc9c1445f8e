# Apple's python3 is too old, and the newest Python has no coremltools wheel to reach Core ML with.
SUITS = import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 14))
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 python3.10; do \
	$$p -c '$(SUITS)' 2>/dev/null && echo $$p && exit; done; echo python3)
VENV ?= .venv
PREFIX ?= $(HOME)/.local

BIN = $(VENV)/bin
# zsh leaves the tilde of PREFIX=~/x as it is.
ROOT = $(patsubst ~/%,$(HOME)/%,$(PREFIX))
REQUIRE_PYTHON = "$(PYTHON)" -c 'import sys; sys.version_info >= (3, 10) or \
	sys.exit("anescope needs Python 3.10 or later; name one with make PYTHON=PATH.")'
BUILD_INPUTS = pyproject.toml setup.py $(shell find src -name '*.[ch]')

.PHONY: demo test lint install uninstall clean

demo: $(VENV)/.base
	@$(BIN)/python examples/tiny_encoder.py build/demo
	@# The model is faulty on purpose, so the right exit status is 1.
	@$(BIN)/anescope check build/demo/Encoder.mlpackage -i build/demo/inputs.npz; test $$? -eq 1

test: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Into an environment of its own, with the command linked from $(PREFIX)/bin.
install:
	@$(REQUIRE_PYTHON)
	@# setuptools would install whatever an earlier version left there.
	rm -rf build/lib.* build/temp.*
	"$(PYTHON)" -m venv "$(ROOT)/share/anescope"
	"$(ROOT)/share/anescope/bin/python" -m pip install --quiet --upgrade .
	mkdir -p "$(ROOT)/bin"
	ln -sf "$$(cd "$(ROOT)" && pwd)/share/anescope/bin/anescope" "$(ROOT)/bin/anescope"

uninstall:
	rm -rf "$(ROOT)/bin/anescope" "$(ROOT)/share/anescope"

clean:
	rm -rf build dist src/*.egg-info

$(BIN)/python:
	@$(REQUIRE_PYTHON)
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/.base: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
