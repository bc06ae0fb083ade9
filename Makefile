PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
QUICK_TESTS := tests/unit tests/pins tests/containers/quick
SERVER_TESTS := tests/integration tests/e2e tests/chart tests/chaos tests/overload tests/fuzz

.PHONY: setup demo check test test-with-servers test-without-servers test-node test-gpu test-cluster test-operators image test-containers test-containers-isolated soak chaos overload fuzz bench lint chart protos pins

setup: .venv/.installed

# The marker is written last, so an interrupted setup is taken up again.
.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tonnage needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) install --requirement requirements.txt
	$(PIP) install --no-deps --editable .
	$(BIN)/python -m compileall -q shared services
	@touch $@

demo: setup
	$(BIN)/tonnage demo

# Lint, and the tests that need no server.
check: lint
	$(BIN)/pytest --numprocesses 2 $(QUICK_TESTS)

# The tests with servers often wait, and the others use the CPU meanwhile.
test: setup
	$(MAKE) --jobs 2 --keep-going --output-sync --no-print-directory test-with-servers test-without-servers

test-with-servers: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(SERVER_TESTS)

test-without-servers: setup
	nice $(BIN)/pytest $(QUICK_TESTS) tests/simulation

# Needs root. ARGS go to pytest.
test-node: setup
	$(BIN)/python -m tests.node $(ARGS)

# Needs root. ARGS=--help lists its options, and the rest go to pytest.
test-cluster: setup
	$(BIN)/python -m tests.cluster $(ARGS)

# Compiles five controllers on first use. ARGS go to pytest, and RECORD=1 rewrites the recordings.
test-operators: setup
	$(BIN)/pytest tests/operators $(ARGS)

# Needs an NVIDIA card, and skips without one. LIBVGPU, from the environment or the command line, is HAMi-core's library.
test-gpu: setup
	$(BIN)/pytest tests/gpu $(ARGS)

# BASE_IMAGE and TONNAGE_IMAGE are read from the environment or the command line, as docker-compose.yml reads them.
image: setup
	docker build --build-arg BASE_IMAGE --tag $(or $(TONNAGE_IMAGE),tonnage:$(word 2,$(shell $(BIN)/tonnage --version))) .

# Skips without a Docker engine.
test-containers: setup
	$(BIN)/pytest tests/containers/live $(ARGS)

# The same tests with no engine or registry at hand. Needs root.
test-containers-isolated: setup
	$(BIN)/python -m tests.containers.engine $(ARGS)

soak: setup
	$(BIN)/python -m tests.simulation --seeds 10000 $(ARGS)
	$(BIN)/python -m tests.simulation.safeguards

chaos: setup
	$(BIN)/python -m tests.chaos $(ARGS)

overload: setup
	$(BIN)/python -m tests.overload $(ARGS)

fuzz: setup
	$(PIP) install atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: setup
	$(BIN)/python -m tests.benchmarks $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the chart's generated files, after a change to a setting, a vendor, values.yaml or tonnage_cli/manifests.
chart: setup
	$(BIN)/python -m tonnage_cli.manifests.chart charts/tonnage

protos: setup
	$(BIN)/python -m grpc_tools.protoc --proto_path=services --python_out=services --pyi_out=services \
		services/tonnage_agent/protos/*.proto

pins: setup
	$(PIP) install uv
	$(BIN)/uv pip compile pyproject.toml --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--quiet --output-file requirements.txt
