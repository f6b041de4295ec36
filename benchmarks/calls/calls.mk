# The benchmark of calls. The Makefile includes this.
# It needs Linux with user namespaces, and Debian's iproute2 and wrk.
PYTHON ?= python3
PEERS := build/peers

# The peers' servers pin NumPy and FastAPI apart from gradwire, so only the clients share a home.
PACKAGES_clients := --editable '.[server]' psutil pytest scipy==1.17.1 tesseract-core==1.15.0 \
	trustme 'tritonclient[grpc,http]==2.75.0'
PACKAGES_triton := nvidia-pytriton==0.7.0 jax==0.7.1 scipy==1.17.1 torch==2.13.0
PACKAGES_tesseract := 'tesseract-core[runtime]==1.15.0' httptools==0.9.0 uvloop==0.24.0 \
	jax==0.10.2 scipy==1.17.1 torch==2.13.0

.PHONY: bench-calls bench-crowds

bench-calls: $(PEERS)/clients/.installed $(PEERS)/triton/.installed $(PEERS)/tesseract/.installed
	$(PEERS)/clients/bin/python -m benchmarks.calls.speed $(ARGS)

bench-crowds: $(PEERS)/clients/.installed $(PEERS)/triton/.installed
	$(PEERS)/clients/bin/python -m benchmarks.calls.crowds

$(PEERS)/clients/.installed: pyproject.toml

$(PEERS)/%/.installed: benchmarks/calls/calls.mk
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(PACKAGES_$*)
	touch $@
