PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install -q --disable-pip-version-check

.PHONY: test pytest test-fast test-matrix lint coverage mutate lock demo bench manifests driver-test driver-fixtures image-test node-test

test: lint pytest

pytest: $(VENV)/installed
	$(BIN)/python -m tools.programs
	$(BIN)/pytest -q -n 4

# Starts no server.
test-fast: $(VENV)/installed
	$(BIN)/pytest -q -n auto tests/unit

test-matrix: $(VENV)/installed
	$(BIN)/python -m tools.matrix

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Reports the lines and branches that the unit tests don't cover.
coverage: $(VENV)/installed
	$(BIN)/pytest -q -n auto tests/unit --cov

mutate: $(VENV)/installed
	$(INSTALL) -r requirements/mutate.txt
	$(BIN)/mutmut run
	$(BIN)/mutmut results

# LOCK_ARGS=--upgrade upgrades to the newest versions.
LOCK = $(BIN)/uv pip compile -q --no-header --no-annotate --universal --python-version 3.10 $(LOCK_ARGS)
lock: $(VENV)/installed
	$(LOCK) --generate-hashes pyproject.toml -o requirements/runtime.txt
	$(LOCK) pyproject.toml --group dev -c requirements/runtime.txt -o requirements/dev.txt
	$(LOCK) --group bench -c requirements/dev.txt -o requirements/bench.txt
	$(LOCK) --group mutate -c requirements/dev.txt -o requirements/mutate.txt

demo: $(VENV)/installed
	@exec $(BIN)/python -m tools.demo

# make bench GO_LABELLER=path/to/k8s-node-labeller also benchmarks the Go labeller.
bench: $(VENV)/installed
	$(INSTALL) -r requirements/bench.txt
	$(BIN)/python -m benchmarks $(if $(GO_LABELLER),--go-labeller "$(GO_LABELLER)") $(BENCH_ARGS)

# Rewrites the plain manifests from the chart, and the lists of kinds from the code.
manifests: $(VENV)/installed
	$(BIN)/python -m tools.manifests

# Runs Debian's amdgpu driver on modelled GPUs, in QEMU guests. Needs root, and reports missing programs.
KERNELS ?= stable backports
driver-test: $(VENV)/installed
	$(BIN)/python -m tools.driver_guest $(KERNELS) --with-rocm
	KERNELS="$(KERNELS)" $(BIN)/pytest -v -n 2 --dist loadscope -m driver tests/driver

# Records tests/fixtures/sysfs/recorded/ again, as is needed when gpuinfo starts to read another file.
driver-fixtures: $(VENV)/installed
	$(BIN)/python -m tools.record_fixtures

# Builds the image and runs it against a real API server. Needs root, buildah, bubblewrap and debootstrap.
# BASE=IMAGE sets the base image, which is otherwise created with debootstrap.
image-test: $(VENV)/installed
	BASE_IMAGE="$(BASE)" $(BIN)/pytest -q -s -m image tests/image

# Runs the image under a real kubelet, in a QEMU guest. Needs root, and reports missing programs.
node-test: $(VENV)/installed
	$(BIN)/pytest -q -s -m node tests/node

$(VENV)/installed: pyproject.toml requirements/dev.txt
	@echo "Installing the locked dependencies into $(VENV) ..."
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -r requirements/dev.txt
	$(INSTALL) --no-deps -e .
	touch $@
