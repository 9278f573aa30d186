name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  # `make test`, on a software GPU and with every library, and the linters.
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: .ci/run

  # Every case of what `check` samples.
  whole:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      NONAN_REQUIRE_GPU: "1"
      NONAN_REQUIRE_LIBRARIES: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: sudo apt-get update -qq && sudo apt-get install -qq libvulkan1 mesa-vulkan-drivers qemu-user
      - run: make tensors fuzz ARGS=--hypothesis-profile=quick

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Test the kernels
        run: cargo test --locked --no-default-features --profile checked --test '*'
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist --target-dir target/wheel
          manylinux: "2_28"
      - name: Test the wheel
        run: |
          python -m pip install --upgrade pip
          python -m pip install -c constraints.txt --group test --group ecosystem dist/*.whl
          python -m nonan
          python -m pytest -q -n auto --dist loadfile --sample -k 'not gpu'
      # A runner's adapter, if it has one, is software or virtual, and slow to compile each shader.
      - name: Test that GPU arrays work
        run: python -m pytest -q tests/gpu/test_array.py
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz
