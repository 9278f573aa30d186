"""The examples in the GPU page of the manual."""

import doctest
from pathlib import Path


def test_the_examples_run(gpu):
    page = Path(__file__).parents[2] / "docs" / "gpu.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed
