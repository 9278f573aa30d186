"""Runs test code in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

# Collections are otherwise a fifth of the time that the imports take. It adds no line.
_PRELUDE = "__import__('gc').set_threshold(100_000); "


def start_python(code, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NONAN_")}
    return subprocess.run(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(code)],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def run_python(code, **environment):
    """Returns what the code printed; it must exit cleanly."""
    process = start_python(code, **environment)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
