"""Every NONAN_* variable is documented, and a bad value gets a message that names it."""

import re
from pathlib import Path

import nonan.gpu
import pytest
from processes import start_python

ROOT = Path(__file__).parents[2]


def variables_in(*patterns):
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    return {name for path in paths for name in re.findall(r"NONAN_\w+", path.read_text("utf-8"))}


VARIABLES = variables_in("src/**/*.rs", "python/**/*.py")


def test_every_variable_is_documented():
    assert VARIABLES
    assert variables_in("docs/platforms.md") >= VARIABLES


@pytest.mark.parametrize("value", ["-1 bad", "\udcff\n"], ids=["nonsense", "not UTF-8"])
@pytest.mark.parametrize("name", sorted(VARIABLES))
def test_a_bad_value_is_named(name, value):
    if "GPU" in name and not nonan.gpu.adapters():
        pytest.skip("there is no adapter to choose")
    process = start_python("import nonan.gpu; nonan.gpu.synchronize()", **{name: value})
    assert process.returncode == 1
    assert f"Error: {name}=" in process.stderr.splitlines()[-1]
