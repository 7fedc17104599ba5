PYTHON ?= python3
BIN := .venv/bin
# Three files at a time keep two cores full while one waits. tests/conftest.py orders them.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-slow test-long lint bench gpu-check

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("groksweep needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# pip would do this on one core. Some packages ship files that are not meant to compile.
	@$(BIN)/python -m compileall -qq -j 0 -x '/tests/|/transformers/models/' \
		.venv/lib analysis cluster sweeps trainables 2>/dev/null || true
	@touch $@

demo: install
	$(BIN)/groksweep run demo

test: install
	$(PYTEST) -m '$(if $(WITH_SLOW),,not slow and )not long'

test-slow: install
	$(PYTEST) -m 'slow and not long'

test-long: install
	$(PYTEST) -m long

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.step
	$(BIN)/python -m benchmarks.spectral
	$(BIN)/python -m benchmarks.packs
	$(BIN)/python -m benchmarks.own_loop
	$(BIN)/python -m benchmarks.sharing
	$(BIN)/python -m benchmarks.sweep

# It installs nothing, and needs only torch, NumPy, safetensors and pytest.
GPU_PYTHON := PYTHONPATH=src $(if $(wildcard .venv/.installed),$(BIN)/python,$(PYTHON))
FIGURES ?= gpu-figures.json
gpu-check:
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU here. `make test` runs these tests under a stand-in.")'
	$(GPU_PYTHON) -m pytest --quiet --confcutdir=tests/gpu tests/gpu; tests=$$?; \
		$(GPU_PYTHON) -m benchmarks.gpu --out $(FIGURES) && exit $$tests
