VENV ?= .venv
PYTHON ?= $(firstword $(wildcard $(VENV)/bin/python) python3)
TORCH_INDEX ?=
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
TESTS_BUILD ?= build/engine-tests
INSTALL = $(PYTHON) tools/install.py --torch-index '$(TORCH_INDEX)' $(VENV)
BIN = $$(cd $(VENV)/bin && pwd)
# It finds the environment's own cmake and ninja first. With ccache, checkouts share what they compile.
CMAKE = PATH="$(BIN):$$PATH" CCACHE_BASEDIR='$(CURDIR)' cmake
# Brings the engine up to date, whether or not the environment has just been made.
ENGINE = $(MAKE) --silent engine

.PHONY: demo test test-long engine engine-tests lint docs benchmarks

demo: $(VENV)/.product
	@$(ENGINE)
	@if $(VENV)/bin/python -c 'import importlib.metadata as m; m.version("ns3")' 2>/dev/null; then \
		set -x; $(VENV)/bin/gradwave run demo; \
	else \
		echo "ns-3 is not available here (see docs/start/installing.md), so the demo runs on the fast engine."; \
		set -x; $(VENV)/bin/gradwave run demo --set network.engine=fast; \
	fi

test: $(VENV)/.tools
	@$(ENGINE)
	$(VENV)/bin/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

test-long: $(VENV)/.tools
	@$(ENGINE)
	$(VENV)/bin/pytest -m long --timeout 7200

# Compiles what has changed in engine/, into src/gradwave/.
engine: $(if $(wildcard $(VENV)/bin/python),,$(VENV)/.product)
	@test -f build/engine/build.ninja && grep -qF "=$(BIN)/python" build/engine/CMakeCache.txt || { \
		rm -rf build/engine; $(CMAKE) -S engine -B build/engine -G Ninja --log-level=WARNING \
		-DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$(BIN)/python" >/dev/null; }
	@$(CMAKE) --build build/engine --parallel $(JOBS) -- --quiet

engine-tests: $(if $(wildcard $(VENV)/bin/python),,$(VENV)/.product)
	@test -f $(TESTS_BUILD)/build.ninja || $(CMAKE) -S engine -B $(TESTS_BUILD) -G Ninja --log-level=WARNING \
		-DGRADWAVE_TESTS=ON $(CMAKE_OPTIONS)
	@$(CMAKE) --build $(TESTS_BUILD) --parallel $(JOBS)
	$(EMULATOR) $(TESTS_BUILD)/engine_tests $(ONLY)

lint: $(VENV)/.tools
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.tools
	@$(ENGINE)
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs build/site
	@echo "The manual: build/site/index.html"

benchmarks: $(VENV)/.tools
	@$(ENGINE)
	set -e; for script in benchmarks/*.py; do echo "== $$script"; $(VENV)/bin/python $$script; done

.PHONY: python
python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "gradwave needs Python 3.11 or newer; name one, as in: make PYTHON=python3.11"; exit 1; }

$(VENV)/.product: pyproject.toml constraints.txt | python
	@$(INSTALL)
	@touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | python
	@$(INSTALL) dev docs cluster flower gymnasium tensorboard
	@touch $@ $(VENV)/.product
