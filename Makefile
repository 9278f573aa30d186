# Every target sets up what it needs in .venv. Only Rust and Python 3.11+ must be there already,
# except for the last group of targets, whose tools docs/platforms.md lists.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt
# Many tests start a Python, which without bytecode would compile every library that it imports.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q
IN_PARALLEL := -n auto --maxprocesses 8 --dist loadfile
SOURCES := Cargo.toml Cargo.lock pyproject.toml \
	$(shell find src python -type f -not -name '*.pyc' -not -name '*.so')

NONAN := $(VENV)/nonan.stamp
groups = $(1:%=$(VENV)/group-%.stamp)

# Rust's own tests and benchmarks need neither Python nor a GPU.
CARGO_KERNELS := --locked --no-default-features
CARGO_TEST := cargo test $(CARGO_KERNELS) --profile checked

BUILD_TOOL := cargo build --locked --profile tools --package shader-compiler
TOOLS := $(or $(CARGO_TARGET_DIR),target)/tools

.PHONY: demo wheel rust-tests test tensors fuzz gpu cuda verify bench peers bench-kernels pins lint
.PHONY: translator translate gpu-cost valgrind aarch64 cross-check old-cpu versions installs
.PHONY: constraints docs
.SECONDARY:

demo: $(NONAN)
	$(BIN)/python -m nonan

# Builds it in dist/, and installs it.
wheel: $(NONAN)

rust-tests:
	$(CARGO_TEST) --test '*'

test: rust-tests $(NONAN) $(call groups,test ecosystem)
	$(PYTEST) $(IN_PARALLEL) --sample $(ARGS)

# PyTorch and JAX, without which their tests skip: several gigabytes.
tensors: $(call groups,tensors)

# Every test whole, where `make test` takes a sample, and the property tests for far longer.
fuzz: $(NONAN) $(call groups,test ecosystem)
	$(PYTEST) $(IN_PARALLEL) --hypothesis-profile=fuzz --timeout=0 $(ARGS)

# Tests and times this machine's GPU.
gpu: $(NONAN) $(call groups,test)
	NONAN_REQUIRE_GPU=1 $(PYTEST) tests/gpu
	$(BIN)/python -m benches.gpu $(ARGS)
	@if nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then $(MAKE) cuda; \
		else echo 'There is no CUDA device, so nonan.torch and nonan.jax were left out.'; fi

# Tests and times nonan.torch and nonan.jax on CUDA. The tests' bounds leave no room for TF32.
cuda: $(NONAN) $(call groups,test tensors)
	$(INSTALL) 'jax[cuda13]'
	NONAN_TEST_DEVICE=cuda NVIDIA_TF32_OVERRIDE=0 JAX_DEFAULT_MATMUL_PRECISION=highest \
		XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTEST) -k 'not gpu' tests/grad \
		tests/stats/test_frameworks.py tests/protect/test_torch_device.py tests/protect/test_jax_*.py
	$(BIN)/python -m benches.cuda

# These measure the CPU, also once JAX has CUDA.
bench verify: export JAX_PLATFORMS = cpu

translator:
	$(BUILD_TOOL) --bin translate

# Every kind of shader, to the languages of Metal and Direct3D.
translate: translator $(NONAN) $(call groups,test)
	$(BIN)/python -m tools.shaders.translate $(TOOLS)/translate

verify: $(NONAN) $(call groups,test)
	$(BIN)/python -m verify $(ARGS)

bench: $(NONAN) $(call groups,bench)
	$(BIN)/python -m benches $(ARGS)

# The libraries that `bench` and `verify` compare with: several gigabytes.
peers: $(call groups,peers models)

bench-kernels:
	cargo bench $(CARGO_KERNELS) --bench kernels -- $(ARGS)

# After an op is added: its export, its type, and its lines among the pinned bits and names.
pins: $(NONAN) $(call groups,test tensors)
	$(BIN)/python scripts/sync_with_table.py
	$(MAKE) wheel
	$(BIN)/python scripts/write_stubs.py
	$(BIN)/python tests/packaging/test_public_api.py
	NONAN_ADD_PINS=1 $(CARGO_TEST) --test kernels

# Pins what is new in pyproject.toml's groups. ARGS=--upgrade moves every pin to the newest.
GROUPS := build test ecosystem tensors models lint docs bench peers
constraints: $(VENV)/tools.stamp
	$(BIN)/uv pip compile -q pyproject.toml $(GROUPS:%=--group %) --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt $(ARGS)

lint: $(call groups,lint test ecosystem)
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --all-targets \
		--workspace --all-features -- -D warnings
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual as a site, in site/. A warning fails it.
docs: $(NONAN) $(call groups,docs)
	$(BIN)/mkdocs build

gpu-cost: $(NONAN) $(call groups,test)
	$(BUILD_TOOL) --bin radeon --features radeon
	$(BIN)/python -m tools.shaders.cost $(TOOLS)/radeon $(ARGS)

valgrind:
	$(CARGO_TEST) --test memory --test stages \
		--config 'target."cfg(unix)".runner="valgrind --error-exitcode=1 --partial-loads-ok=no"'

aarch64:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
		$(CARGO_TEST) --test '*' --target aarch64-unknown-linux-gnu

cross-check:
	PYO3_NO_PYTHON=1 cargo check --locked --target x86_64-pc-windows-msvc --target aarch64-apple-darwin

# Child processes run outside the emulator, so the files that rely on them are left out.
OLD_CPU_TESTS := hard_cases layouts promotion properties ufunc
old-cpu: $(NONAN) $(call groups,test)
	qemu-x86_64 -cpu Nehalem -U OPENBLAS_CORETYPE $(BIN)/python -m pytest -q --timeout=0 \
		$(OLD_CPU_TESTS:%=tests/ufunc/test_%.py) $(ARGS)

PYTHONS ?= python3.11 python3.12 python3.13 python3.14 python3.15
versions: $(NONAN)
	scripts/test-versions.sh $(BIN)/uv dist/*.whl '$(PYTHONS)' $(ARGS)

installs: $(NONAN)
	$(BIN)/python scripts/check_installs.py dist/*.whl $(ARGS)

$(VENV)/tools.stamp: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -c constraints.txt uv maturin
	touch $@

# uv locks the environment, so `make -j` may install while cargo builds.
$(VENV)/group-%.stamp: pyproject.toml $(VENV)/tools.stamp
	$(INSTALL) --group $*
	touch $@

$(NONAN): $(SOURCES) $(VENV)/tools.stamp
	rm -rf dist
	$(BIN)/maturin build --release --locked --interpreter $(BIN)/python --out dist
	$(INSTALL) --reinstall-package nonan dist/*.whl
	touch $@
