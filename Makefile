PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
# Many tests start a process, which imports far faster from bytecode.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: demo test test-all lint docs benchmark gpu install

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(PYTEST) -m "not slow"

test-all: $(READY)
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/build.py site

benchmark: $(READY)
	$(BIN)/python benchmarks/run.py

# In the current environment, which must hold a CUDA build of torch and this package with its dev extra.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	$(PYTHON) -m pytest -k "gpu or rebuilt"
	$(PYTHON) benchmarks/run.py gpu
	$(PYTHON) benchmarks/run.py gpu_layers

install: $(READY)

# PyPI has no working DGL for Python 3.12 and later, but the wheel for 3.11 runs there.
$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	$(BIN)/python -m pip show -q dgl 2>/dev/null || $(BIN)/python -m pip install -c constraints.txt dgl \
		--no-deps --only-binary=:all: --python-version 3.11 \
		--target "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"
	touch $@
