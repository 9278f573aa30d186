"""Installs the wheel, the sdist and the git checkout with pip, and runs each outside the checkout.

Also measures the wheel's size and what ``import nonan`` adds to NumPy's import.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KINDS = "wheel", "sdist", "git"
MAX_WHEEL_MB = 12
MAX_IMPORT_MS = 30

LIST_FILES = "import importlib.metadata as it; print(*it.files('nonan'), sep='\\n')"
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


def source_of(kind: str, wheel: Path, outside: Path) -> str | Path:
    if kind == "sdist":
        run(ROOT, sys.executable, "-m", "maturin", "sdist", "--out", outside)
        return next(outside.glob("*.tar.gz"))
    return wheel if kind == "wheel" else f"git+{ROOT.as_uri()}"


def check_limits(wheel: Path, python: Path, outside: Path) -> None:
    times = [float(run(outside, python, "-c", TIME_IMPORT)) for _ in range(15)]
    megabytes, milliseconds = wheel.stat().st_size / 1e6, statistics.median(times)
    print(f"The wheel is {megabytes:.1f} MB (limit {MAX_WHEEL_MB}).")
    print(f"import nonan adds {milliseconds:.1f} ms (limit {MAX_IMPORT_MS}).")
    if megabytes >= MAX_WHEEL_MB or milliseconds >= MAX_IMPORT_MS:
        sys.exit("That is over a limit.")


def main(wheel: Path, kinds: list[str], outside: Path) -> None:
    venv.create(outside / "venv", with_pip=True)
    python = outside / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    with zipfile.ZipFile(wheel) as archive:
        expected = {it for it in archive.namelist() if it.startswith("nonan/")}

    for kind in kinds:
        source = source_of(kind, wheel, outside)
        run(outside, python, "-m", "pip", "install", "-q", "--no-cache-dir", source)
        print(f"From {source}:\n{run(outside, python, '-m', 'nonan')}", flush=True)
        # The demo reads only some of the modules and shaders.
        if missing := expected - set(run(outside, python, "-c", LIST_FILES).splitlines()):
            sys.exit(f"It lacks these files of the wheel: {sorted(missing)}")
        if kind == "wheel":
            check_limits(wheel, python, outside)
        run(outside, python, "-m", "pip", "uninstall", "-q", "-y", "nonan")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.wheel.resolve(), arguments.only, Path(scratch))
