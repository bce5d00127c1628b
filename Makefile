PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --dist loadgroup
NATIVE := $(shell find native fuzz -name '*.h' -o -name '*.cpp')
export ORT_DISABLE_TELEMETRY := 1
# Tests start hundreds of processes, each of which would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

FUZZ_SECONDS ?= 5

.PHONY: docs demo test test-slow test-all conformance lint format benchmarks fuzz test-lowest test-windows test-arm test-wheel build-macos

demo: $(VENV)/built $(VENV)/extra-export
	$(BIN)/python examples/demo.py

test: $(VENV)/built $(VENV)/extra-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/built $(VENV)/extra-dev
	$(PYTEST) -m slow

test-all: test test-slow

# The source libraries need torch, which the other targets do without. Most of its files are never
# imported, so only the others are compiled, as they are first used.
conformance: CONFORMANCE := .venv-conformance
conformance:
	PIP_COMPILE=0 $(MAKE) $(CONFORMANCE)/built $(CONFORMANCE)/extra-conformance VENV=$(CONFORMANCE)
	$(CONFORMANCE)/bin/python -m pytest -q --numprocesses auto conformance

# FORM=short runs a few of their tests.
test-windows test-arm: $(VENV)/built $(VENV)/extra-dev
	HOST_PYTHON=$(BIN)/python .ci/systems/$(@:test-%=%) $(FORM)

test-wheel:
	.ci/systems/linux $(FORM)

build-macos:
	.ci/systems/macos

# Every dependency at the lowest version that pyproject.toml declares for it.
test-lowest:
	mkdir -p build
	sed -n '/^dependencies/,/^benchmarks/p' pyproject.toml | grep -oE '"[^"]+>=[0-9.]+"' \
	  | sed -E 's/"|\[.*\]//g; s/>=/==/' > build/lowest.txt
	PIP_CONSTRAINT="$(abspath build/lowest.txt) $(PIP_CONSTRAINT)" $(MAKE) test-all VENV=build/lowest

lint: $(VENV)/built $(VENV)/extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

docs: $(VENV)/built $(VENV)/extra-dev
	$(BIN)/mkdocs build --strict

format: $(VENV)/extra-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

benchmarks: $(VENV)/built $(VENV)/extra-benchmarks
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.trees
	$(BIN)/python -m benchmarks.contributions
	$(BIN)/python -m benchmarks.categories
	$(BIN)/python -m benchmarks.pipelines
	$(BIN)/python -m benchmarks.accelerate
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.text
	$(BIN)/python -m benchmarks.scale_out
	$(BIN)/python -m benchmarks.streaming
	$(BIN)/python -m benchmarks.decoders
	$(BIN)/python -m benchmarks.generation
	$(BIN)/python -m benchmarks.sources
	$(BIN)/python -m benchmarks.by_name
	$(BIN)/python -m benchmarks.tasks
	$(BIN)/python -m benchmarks.cache
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.lossy
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.soak

# Python is not built with the sanitizer, so its runtime is preloaded and leaks are not looked for.
fuzz: $(VENV)/built sanitized-address,undefined sanitized-thread
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
	  $(BIN)/python -m fuzz --native build/address,undefined --seconds $(FUZZ_SECONDS) $(FUZZ)
	TSAN_OPTIONS=halt_on_error=1 build/thread/threads $(FUZZ_SECONDS)

sanitized-%: $(VENV)/tools
	$(BIN)/cmake -S . -B build/$* --log-level=WARNING -DSANITIZE=$* \
	  -DPython_EXECUTABLE=$(abspath $(BIN))/python -Dnanobind_DIR=$$($(BIN)/python -m nanobind --cmake_dir)
	$(BIN)/cmake --build build/$* --parallel 2 --target $(if $(filter thread,$*),threads,_native) -- --silent

# The build tools live in the environment, so that a change to native/ rebuilds only what it must.
# PySpark comes as source, and needs the last two.
$(VENV)/tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet scikit-build-core nanobind cmake ninja setuptools wheel
	touch $@

$(VENV)/built: $(VENV)/tools pyproject.toml CMakeLists.txt $(NATIVE)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/extra-%: $(VENV)/tools pyproject.toml
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	touch $@
