PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint stub gpu

install: $(VENV)/installed

$(VENV)/installed: setup.cfg constraints.txt .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev,onnx]"
	touch $@

demo: install
	$(BIN)/stylebert demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After a change to the settings: the signatures that editors show.
stub: install
	$(BIN)/python tools/write_stub.py >stylebert/stub.tmp
	mv stylebert/stub.tmp stylebert/__init__.pyi

# The GPU tests and benchmark, with the torch that $(PYTHON) has. They download nothing.
# WHEELS names a folder with the wheels of any packages that it lacks, and ARGS goes to benchmarks/gpu.py.
gpu: export PYTHONPATH := $(CURDIR)/runs/gpu/site
gpu: export PYTHONSAFEPATH := 1
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'no CUDA device'"
	rm -rf runs/gpu && mkdir -p runs/gpu/site
	$(if $(WHEELS),$(PYTHON) -m pip install --quiet --no-index --no-deps --target runs/gpu/site $(WHEELS)/*.whl)
	cp -r stylebert runs/gpu/site && cp -r resources runs/gpu/site/stylebert
	$(PYTHON) -m pytest -q -m gpu tests/training/test_gpu_path.py
	PYTHONSAFEPATH= $(PYTHON) benchmarks/gpu.py --out runs/gpu $(ARGS)
