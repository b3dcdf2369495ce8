PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint demo benchmarks container-check

run: .venv/serving
	$(BIN)/invase serve models --port $(PORT)

test: .venv/developing
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/developing
	$(BIN)/python scripts/build_demo.py

# DATA is the folder of public data that docs/benchmarks.md describes.
benchmarks: .venv/developing
	$(BIN)/python benchmarks/selection.py --data $(DATA)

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
