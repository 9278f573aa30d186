# Every target sets up what it needs in .venv. Only Rust and Python 3.11+ must be there already.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SOURCES := Cargo.toml Cargo.lock pyproject.toml \
	$(shell find src python -type f -not -name '*.pyc' -not -name '*.so')

# Rust's own tests and benchmarks need neither Python nor a GPU.
CARGO_KERNELS := --locked --no-default-features

.PHONY: demo test fuzz gpu verify bench peers bench-kernels lint
.SECONDARY:

demo: $(VENV)/nonan.stamp
	$(BIN)/python -m nonan

test: $(VENV)/nonan.stamp $(VENV)/group-test.stamp
	cargo test $(CARGO_KERNELS) --profile quick --lib --tests
	$(BIN)/python -m pytest -q

fuzz: $(VENV)/nonan.stamp $(VENV)/group-test.stamp
	$(BIN)/python -m pytest -q --hypothesis-profile=fuzz --timeout=0 -m hypothesis

# Tests and times this machine's GPU.
gpu: $(VENV)/nonan.stamp $(VENV)/group-test.stamp
	NONAN_REQUIRE_GPU=1 $(BIN)/python -m pytest -q tests/gpu
	$(BIN)/python -m benches.gpu $(ARGS)

verify: $(VENV)/nonan.stamp $(VENV)/group-test.stamp
	$(BIN)/python -m verify $(ARGS)

bench: $(VENV)/nonan.stamp $(VENV)/group-bench.stamp
	$(BIN)/python -m benches $(ARGS)

# The libraries that `bench` and `verify` compare with: several gigabytes.
peers: $(VENV)/group-peers.stamp

bench-kernels:
	cargo bench $(CARGO_KERNELS) --bench kernels -- $(ARGS)

lint: $(VENV)/group-lint.stamp $(VENV)/group-test.stamp
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --all-targets -- -D warnings
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/tools.stamp:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q 'pip>=25.1' 'maturin>=1.9,<2'
	touch $@

$(VENV)/group-%.stamp: pyproject.toml $(VENV)/tools.stamp
	$(BIN)/python -m pip install -q --group $*
	touch $@

$(VENV)/nonan.stamp: $(SOURCES) $(VENV)/tools.stamp
	rm -rf dist
	$(BIN)/maturin build --release --locked --interpreter $(BIN)/python --out dist
	$(BIN)/python -m pip install -q --force-reinstall --no-deps dist/*.whl
	$(BIN)/python -m pip install -q dist/*.whl
	touch $@
