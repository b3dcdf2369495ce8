PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
GENERATOR := .venv/generator
OLDEST := .venv-lower-bounds
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint docs lower-bounds demo benchmarks container-check

run: .venv/serving
	$(BIN)/invase serve models --port $(PORT)

# Each of the two workers has one core, so more threads would only wait for each other.
test: .venv/developing $(GENERATOR)/installed
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the docs into site/. `.venv/bin/mkdocs serve` previews them.
docs: .venv/developing
	$(BIN)/mkdocs build --strict

# The tests again, with every dependency at its lower bound. TESTS=... runs only some of them.
lower-bounds: $(OLDEST)/installed
	$(OLDEST)/bin/pytest $(TESTS)

demo: .venv/developing
	$(BIN)/python scripts/build_demo.py

# DATA is the folder of public data that docs/reference/benchmarks.md describes.
benchmarks: .venv/developing
	$(BIN)/python benchmarks/real_tables.py --data $(DATA)
	$(BIN)/python benchmarks/reasons.py --data $(DATA)
	$(BIN)/python benchmarks/selection.py --data $(DATA)
	$(BIN)/python benchmarks/ablations.py --data $(DATA)

container-check:
	scripts/check_container.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/serving: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/developing: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/serving

# This generator of clients needs an older httpx than the rest, so it has its own environment.
$(GENERATOR)/installed: | $(BIN)/pip
	$(PYTHON) -m venv $(GENERATOR)
	$(GENERATOR)/bin/pip install --quiet openapi-python-client==0.29.1
	touch $@

$(OLDEST)/bin/pip:
	$(PYTHON) -m venv $(OLDEST)

$(OLDEST)/installed: pyproject.toml scripts/lower_bounds.py | $(OLDEST)/bin/pip
	$(OLDEST)/bin/python scripts/lower_bounds.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/constraints.txt --editable '.[dev]'
	touch $@
