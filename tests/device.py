"""The device on which the tests of PyTorch and JAX take the path that is not the CPU's."""

import os

#: `make cuda` sets it.
DEVICE = os.environ.get("NONAN_TEST_DEVICE") or "cpu"
