PYTHON ?= python3
# cu13 or cu12: the newest that the driver supports.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),cu12,cu13)
comma := ,
# Only a GPU needs NVIDIA's math libraries, which are large.
MATH ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),math-$(CUDA)$(comma))
BIN := .venv/bin

.PHONY: demo test quick lint frameworks bench accuracy chart generated packaging

demo: .venv/has-$(CUDA)
	$(BIN)/python examples/quickstart.py

test: .venv/has-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

quick: .venv/has-test
	$(BIN)/python -m pytest -n auto --quick --kernels=.pytest_cache/kernels $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# With these installed, `make test` also covers torch, JAX, Dask, labelled arrays and the plots.
frameworks: .venv/has-frameworks

bench: .venv/has-bench
	$(BIN)/python -m benchmarks

accuracy: .venv/has-test
	$(BIN)/python -m benchmarks.accuracy

# The README's chart, from the speed page.
chart: .venv/has-frameworks
	$(BIN)/python tools/chart.py

# The op reference and the type stub, from the op table; and the special functions' coefficients.
generated: .venv/has-dev
	$(BIN)/python tools/generate.py
	$(BIN)/python tools/fit.py

packaging: .venv/has-dev
	tools/check_packaging.sh

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml setup.py rtckern/runtime/fast_path/native.c | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA),$(MATH)$*]'
	touch $@
