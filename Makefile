PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
# GPU=cuda13, or cuda12 for an older driver, installs the CUDA backend as well.
GPU ?=
IN_PROCESS := bench-errors bench-kernels bench-diag bench-awkward bench-growth
SERVED := bench-memory bench-programs bench-proxies bench-load bench-parsing bench-connections
SERVED += bench-models bench-model_scale bench-segments

.PHONY: demo test test-slow test-all lint serve bench gpu-report stubs coefficients
.PHONY: $(IN_PROCESS) $(SERVED) bench-plots

demo: .venv/.demo $(GPU:%=.venv/.%)
	$(BIN)/python examples/dirichlet.py

test: .venv/.test
	$(PYTEST) --suite quick $(ARGS)

test-slow test-all: test-%: .venv/.dev
	$(PYTEST) --suite $* $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

serve: .venv/.server $(GPU:%=.venv/.%)
	$(BIN)/gradwire serve $(ARGS)

# The first group fails only on a wrong result. The second fails on a missed target too, so it
# keeps going. One job at a time, whatever -j says, since each needs every core.
bench:
	$(MAKE) --jobs=1 $(IN_PROCESS)
	$(MAKE) --jobs=1 --keep-going bench-calls $(SERVED) bench-plots

$(IN_PROCESS) $(SERVED) bench-plots: bench-%: .venv/.bench
	$(BIN)/python benchmarks/$*.py $(ARGS)

gpu-report: .venv/.dev .venv/.$(or $(GPU),cuda13)
	PYTHON=$(BIN)/python scripts/gpu_report.sh

stubs: .venv/.dev
	$(BIN)/python scripts/write_stubs.py

coefficients: .venv/.dev
	$(BIN)/python scripts/fit_coefficients.py > .venv/coefficients.py
	$(BIN)/ruff format -q .venv/coefficients.py
	mv .venv/coefficients.py service/gradwire_service/formulas/

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each extra that has been installed.
.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

include deploy/deploy.mk
include benchmarks/calls.mk
