PYTHON ?= python3
BIN := .venv/bin
# Three files at a time keep two cores full while one waits. tests/conftest.py orders them.
IN_PARALLEL := --numprocesses 3 --dist loadfile --no-loadscope-reorder
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(IN_PARALLEL)
CHOSEN_TESTS := -m '$(if $(WITH_SLOW),,not slow and )not long'

.PHONY: install demo test test-slow test-long test-pythons lint bench gpu-check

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
	$(PYTEST) $(CHOSEN_TESTS)

test-slow: install
	$(PYTEST) -m 'slow and not long'

test-long: install
	$(PYTEST) -m long

# groksweep reads the bytecode and the objects of a user's code, which each Python lays out anew.
PYTHONS ?= 3.11 3.12 3.13 3.14
OWN_CODE_TESTS := tests/trainables/own_code tests/trainables/own_loop tests/sweeps/commands/test_own_*.py \
	tests/sweeps/commands/test_as_alone.py tests/sweeps/design/test_forks.py \
	tests/cluster/storage/test_stored_formats.py::test_it_is_resumed_and_extended_from_its_checkpoints
CREATE = micromamba create --quiet --yes --no-pyc --override-channels --channel conda-forge \
	--prefix $(abspath $(@D)) python=$* uv

test-pythons: $(PYTHONS:%=test-python-%)

# Nothing is compiled in advance, so the first import has to be allowed to keep its bytecode.
test-python-%: .venv/pythons/%/.installed
	OTHER_PYTHON=$(abspath $(BIN)/python) PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 \
		$(<D)/bin/python -m pytest $(IN_PARALLEL) $(CHOSEN_TESTS) $(OWN_CODE_TESTS)

.PRECIOUS: .venv/pythons/%/.installed
.venv/pythons/%/.installed: .venv/.installed
	@command -v micromamba >/dev/null || { echo "This needs micromamba, to install Python $*." >&2; exit 1; }
	rm -rf $(@D)
	@# Where conda-forge lacks the CPU build of the pinned torch, uv then installs the default build.
	$(CREATE) pytorch-cpu=$$(sed -n 's/^torch==//p' constraints.txt) >/dev/null 2>&1 || $(CREATE)
	$(@D)/bin/uv pip install --quiet --python $(@D) --constraint constraints.txt --editable '.[dev]'
	@touch $@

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
	$(BIN)/python -m benchmarks.daily

# It installs nothing, and needs only torch, NumPy, safetensors and pytest.
GPU_PYTHON := PYTHONPATH=src $(if $(wildcard .venv/.installed),$(BIN)/python,$(PYTHON))
FIGURES ?= gpu-figures.json
gpu-check:
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU here. `make test` runs these tests under a stand-in.")'
	$(GPU_PYTHON) -m pytest --quiet --confcutdir=tests/gpu tests/gpu; tests=$$?; \
		$(GPU_PYTHON) -m benchmarks.gpu --out $(FIGURES) && exit $$tests
