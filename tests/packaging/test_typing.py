"""The installed package's stubs and annotations."""

import runpy
import subprocess
import sys
from pathlib import Path

SAMPLE = Path(__file__).with_name("sample_program.py")
#: Reading the frameworks' own annotations would take a minute.
SETTINGS = """
[mypy]
[mypy-jax.*,torch.*]
follow_imports = skip
follow_imports_for_stubs = True
ignore_missing_imports = True
"""


def assert_succeeds(directory, *module_and_arguments):
    (directory / "mypy.ini").write_text(SETTINGS)
    command = [sys.executable, "-m", *module_and_arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr


def test_a_users_program_type_checks_and_runs(tmp_path):
    assert_succeeds(tmp_path, "mypy", "--strict", SAMPLE)
    runpy.run_path(str(SAMPLE), run_name="__main__")


def test_the_stubs_match_the_extension(tmp_path):
    # PyO3 lists every name of the extension there.
    (tmp_path / "allowed").write_text("nonan._nonan.__all__")
    options = "--allowlist", "allowed", "--mypy-config-file", "mypy.ini"
    assert_succeeds(tmp_path, "mypy.stubtest", "nonan._nonan", *options)


def test_the_written_stubs_are_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "write_stubs.py"))
    for path, text in script["stubs"]().items():
        assert path.read_text("utf-8") == text, "run `make pins`"
