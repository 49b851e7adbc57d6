# Every target sets up what it needs, in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-full lint format stub coverage bench

demo: .venv/base
	$(BIN)/coldpress demo --out runs/demo --overwrite

test: .venv/test
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not full"

test-full: .venv/test
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

stub: .venv/base
	$(BIN)/python tools/write_stub.py

coverage: .venv/test
	$(BIN)/python tools/write_coverage.py

bench: .venv/test
	$(BIN)/python benchmarks/kernels.py

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/test .venv/lint: .venv/%: .venv/base
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
