PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint serve bench gpu-report coefficients

demo: .venv/.demo
	$(BIN)/python examples/dirichlet.py

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

serve: .venv/.server
	$(BIN)/gradwire serve $(ARGS)

bench: .venv/.dev
	$(BIN)/python benchmarks/round_trip.py
	$(BIN)/python benchmarks/kernels.py
	$(BIN)/python benchmarks/programs.py
	$(BIN)/python benchmarks/proxies.py
	$(BIN)/python benchmarks/load.py

gpu-report: .venv/.dev .venv/.cuda13
	scripts/gpu_report.sh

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
