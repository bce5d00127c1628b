PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find native -name '*.h' -o -name '*.cpp')
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint format benchmarks

demo: $(VENV)/built $(VENV)/extra-export
	$(BIN)/python examples/demo.py

test: $(VENV)/built $(VENV)/extra-dev
	$(BIN)/python -m pytest -q

lint: $(VENV)/built $(VENV)/extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/extra-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

benchmarks: $(VENV)/built $(VENV)/extra-benchmarks
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.text
	$(BIN)/python -m benchmarks.scale_out
	$(BIN)/python -m benchmarks.streaming
	$(BIN)/python -m benchmarks.lossy

# The build tools live in the environment, so that a change to native/ rebuilds only what it must.
$(VENV)/tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet scikit-build-core nanobind cmake ninja
	touch $@

$(VENV)/built: $(VENV)/tools pyproject.toml CMakeLists.txt $(NATIVE)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/extra-%: $(VENV)/tools pyproject.toml
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	touch $@
