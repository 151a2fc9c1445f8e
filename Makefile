PYTHON ?= python3
VENV ?= .venv
PREFIX ?= $(HOME)/.local

BIN = $(VENV)/bin
BUILD_INPUTS = pyproject.toml setup.py $(shell find src -name '*.c')

.PHONY: demo test lint install uninstall clean

demo: $(VENV)/.base
	@mkdir -p build
	@$(BIN)/python examples/tiny_encoder.py build/demo 2>build/demo.log || { cat build/demo.log; exit 1; }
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
	$(PYTHON) -m venv "$(PREFIX)/share/anescope"
	"$(PREFIX)/share/anescope/bin/python" -m pip install --quiet --upgrade .
	mkdir -p "$(PREFIX)/bin"
	ln -sf "$(abspath $(PREFIX))/share/anescope/bin/anescope" "$(PREFIX)/bin/anescope"

uninstall:
	rm -rf "$(PREFIX)/bin/anescope" "$(PREFIX)/share/anescope"

clean:
	rm -rf build dist src/*.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
