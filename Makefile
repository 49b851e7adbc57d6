# Every target sets up what it needs, in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
MINUTES ?= 30
BIN := .venv/bin

.PHONY: demo test test-full test-gpu lint format stub coverage bench soak surface docs

demo: .venv/base
	$(BIN)/coldpress demo --out runs/demo --overwrite

test: .venv/test
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not full"

test-full: .venv/test .venv/cuda
	$(BIN)/pytest -q -n auto --maxprocesses 8

DEVICE ?= cuda

# Fails at once if there is no such device, which the tests would only skip.
test-gpu: .venv/test .venv/$(DEVICE)
	$(BIN)/python -c "import coldpress; coldpress.empty(0, device='$(DEVICE)')"
	$(BIN)/pytest -q -n auto --maxprocesses 16 tests/gpu -k "$(DEVICE) and not standin"
	$(BIN)/coldpress bench --device $(DEVICE) --rounds 3 --peers torch train_mlp train_lenet train_resnet18 train_lstm train_gpt
	$(BIN)/coldpress bench --device $(DEVICE) --rounds 3 --peers torch,torch-compile train_resnet50_bfloat16 train_gpt2_bfloat16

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

surface: .venv/test
	$(BIN)/python tools/surface.py

docs: .venv/docs
	$(BIN)/mkdocs build --strict

soak: .venv/serve
	$(BIN)/python tools/soak --minutes $(MINUTES)

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/test .venv/lint .venv/cuda .venv/opencl .venv/serve .venv/docs: .venv/%: .venv/base
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
