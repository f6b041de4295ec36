PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of servers, which must not each compile the source again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadgroup
# GPU=cuda13, or cuda12 for an older driver, installs the CUDA backend as well.
GPU ?=
# With HOST_PACKAGES=1, gpu-report takes CuPy, CUDA, PyTorch, NumPy, SciPy and llvmlite from PYTHON.
HOST_PACKAGES ?=
CUDA := $(or $(GPU),cuda13)
GPU_EXTRAS := $(if $(HOST_PACKAGES),backend-tests,test torch $(CUDA))
BINDINGS := $(if $(HOST_PACKAGES),'cuda-bindings==$(CUDA:cuda%=%).*')
# WHEELS=folder installs from that folder, and not from the network.
WHEELS ?=
WHEELS_FOLDER := $(or $(WHEELS),build/wheels)
INSTALL := $(BIN)/pip install --quiet $(WHEELS:%=--no-index --find-links %) --editable
IN_PROCESS := bench-errors bench-kernels bench-diag bench-awkward bench-fused bench-growth
UNTIMED := bench-gpu_counts bench-every_float32
SERVED := bench-memory bench-programs bench-proxies bench-load bench-parsing bench-connections
SERVED += bench-kernel_churn bench-models bench-model_scale bench-segments bench-refusals
SERVED += bench-indexing bench-compositions bench-docs_page bench-leaves bench-stalls bench-unread
SERVED += bench-sharing bench-transforms bench-own_ops bench-onnx_models bench-functions bench-busy
REPORTS := bench-summary bench-plots
# The file that bench-NAME runs is NAME.py or NAME/speed.py, unless it is given here.
FILE_gpu_counts := benchmarks/gpu/counts.py
FILE_model_scale := benchmarks/models/scale.py
FILE_models := benchmarks/models/speed.py
benchmark = $(or $(FILE_$1),$(wildcard $(addprefix benchmarks/,$1.py */$1.py $1/speed.py)))

.PHONY: demo test test-slow test-all lint serve bench gpu-report gpu-wheels stubs coefficients
.PHONY: $(IN_PROCESS) $(SERVED) $(UNTIMED) $(REPORTS)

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
	rm -rf build/bench
	$(MAKE) --jobs=1 $(IN_PROCESS)
	$(MAKE) --jobs=1 --keep-going bench-calls bench-crowds $(SERVED) $(REPORTS)

$(IN_PROCESS) $(SERVED) $(UNTIMED) $(REPORTS): bench-%: .venv/.bench
	$(BIN)/python -m $(subst /,.,$(basename $(call benchmark,$*))) $(ARGS)

gpu-report: $(if $(HOST_PACKAGES),.venv/.host,$(GPU_EXTRAS:%=.venv/.%))
	PYTHON=$(BIN)/python scripts/gpu_report.sh $(PARTS)

# Everything that gpu-report installs, for a host with no network. Hatchling builds gradwire there.
gpu-wheels: | $(BIN)/pip
	for wanted in $(GPU_EXTRAS:%='.[%]') $(BINDINGS) 'hatchling editables'; do \
		$(BIN)/pip download --quiet --dest $(WHEELS_FOLDER) --only-binary :all: \
			$(HOST_PYTHON:%=--python-version %) $$wanted || exit; \
	done
	$(if $(HOST_PACKAGES),rm $(WHEELS_FOLDER)/numpy-* $(WHEELS_FOLDER)/scipy-* $(WHEELS_FOLDER)/llvmlite-*)

stubs: .venv/.dev
	$(BIN)/python scripts/write_stubs.py

coefficients: .venv/.dev
	$(BIN)/python scripts/fit_coefficients.py > .venv/coefficients.py
	$(BIN)/ruff format -q .venv/coefficients.py
	mv .venv/coefficients.py service/gradwire_service/formulas/

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each extra that has been installed. The dev extra has CuPy's build for CUDA 13,
# which cannot share an environment with its build for CUDA 12.
.venv/.%: pyproject.toml | $(BIN)/pip
	$(if $(filter cuda12,$*),$(BIN)/pip uninstall --quiet --yes cupy-cuda13x)
	$(INSTALL) '.[$*]'
	touch $@

# PYTHON may be that of another virtual environment, which --system-site-packages would pass over.
.venv/.host: pyproject.toml | $(BIN)/pip
	$(PYTHON) -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' \
		> "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/host.pth"
	$(INSTALL) '.[backend-tests]' $(BINDINGS)
	touch $@

include deploy/deploy.mk
include benchmarks/calls/calls.mk
