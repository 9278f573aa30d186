"""Installs the wheel, the sdist and the git checkout with pip, and runs each outside the checkout.

Also measures the wheel's size and what ``import nonan`` adds to NumPy's import.
Usage: check_installs.py WHEEL
"""

import os
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MAX_WHEEL_MB = 12
MAX_IMPORT_MS = 30

TIME_IMPORT = """
import time, numpy
start = time.perf_counter()
import nonan
print((time.perf_counter() - start) * 1e3)
"""


def run(directory: Path, *command: str | Path) -> str:
    # With one target directory, the dependencies are compiled once.
    environment = {"CARGO_TARGET_DIR": str(ROOT / "target")} | os.environ
    environment.pop("PYTHONPATH", None)
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


def main(wheel: Path, outside: Path) -> None:
    venv.create(outside / "venv", with_pip=True)
    python = outside / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(ROOT, sys.executable, "-m", "maturin", "sdist", "--out", outside)
    (sdist,) = outside.glob("*.tar.gz")

    for source in wheel, sdist, f"git+{ROOT.as_uri()}":
        run(outside, python, "-m", "pip", "install", "-q", "--no-cache-dir", source)
        print(f"From {source}:\n{run(outside, python, '-m', 'nonan')}", flush=True)
        if source == wheel:
            times = [float(run(outside, python, "-c", TIME_IMPORT)) for _ in range(15)]
        run(outside, python, "-m", "pip", "uninstall", "-q", "-y", "nonan")

    megabytes, milliseconds = wheel.stat().st_size / 1e6, statistics.median(times)
    print(f"The wheel is {megabytes:.1f} MB (limit {MAX_WHEEL_MB}).")
    print(f"import nonan adds {milliseconds:.1f} ms (limit {MAX_IMPORT_MS}).")
    if megabytes >= MAX_WHEEL_MB or milliseconds >= MAX_IMPORT_MS:
        sys.exit("That is over a limit.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
