PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint stub gpu

install: $(VENV)/installed

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev,onnx]"
	touch $@

demo: install
	$(BIN)/stylebert demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After a change to the settings: the signatures that editors show.
stub: install
	$(BIN)/python tools/write_stub.py >stylebert/stub.tmp
	mv stylebert/stub.tmp stylebert/__init__.pyi

# The GPU tests and benchmark, from random weights and the shipped sample. They download nothing.
gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'no CUDA device'"
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/run.py --only steps --out runs/benchmarks
