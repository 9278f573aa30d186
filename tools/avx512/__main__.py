"""Compares the levels `avx512` and `avx2` on an emulated Ice Lake."""

import argparse
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)
import numpy as np
from nonan._ir.ops import TABLE
from nonan.testing._values import generate

from tools.avx512 import guest, machine

#: Many whole vectors, and then part of one.
_LENGTH = 1031

_PYTHON = str(Path(sys.executable).resolve())

#: Runs a script, and lists the files of the modules that it has loaded.
_LIST_MODULES = """
import atexit, runpy, sys
@atexit.register
def list_files():
    for module in list(sys.modules.values()):
        print(getattr(module, "__file__", ""), getattr(module, "__cached__", ""), sep="\\n")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def _operands() -> guest.Operands:
    random = np.random.default_rng(0)
    names = {inputs[0] for op in TABLE.values() for inputs, _ in op.signatures}
    operands = {name: generate("mixed", random, name, _LENGTH, 3) for name in sorted(names)}
    # Bochs misrounds the conversions of wide unsigned integers, so these have nothing to round.
    for name, bits in ("uint32", 32), ("uint64", 64):
        shifts = random.integers(bits - 23, size=_LENGTH, dtype=name)
        operands[name] = [array % (1 << 24) << shifts for array in operands[name]]
    return operands


def _files_needed(script: list[str]) -> set[Path]:
    """What the guest's program loads in a rehearsal on the host."""
    rehearsal = [sys.executable, "-c", _LIST_MODULES, *script, "baseline", "baseline"]
    listed = subprocess.check_output(rehearsal, text=True).splitlines()
    files = {path for path in map(Path, [*listed, _PYTHON, *script]) if path.is_file()}
    binaries = [_PYTHON, *(str(path) for path in files if path.suffix == ".so")]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *binaries], text=True))
    return files | {Path(path) for path in (*libraries, "/etc/ld.so.cache")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = max(Path("/boot").glob("vmlinuz-*-cloud-amd64"), default=None)
    parser.add_argument(
        "--kernel", type=Path, default=installed, required=not installed, help="a vmlinuz to boot"
    )
    kernel = parser.parse_args().kernel
    with tempfile.TemporaryDirectory() as scratch:
        operands = Path(scratch) / "operands.pickle"
        operands.write_bytes(pickle.dumps(_operands()))
        script = [guest.__file__, str(operands)]
        search_path = f"PYTHONPATH={':'.join(sys.path)}"
        command = ["/busybox", "env", search_path, _PYTHON, *script, "avx2", "avx512"]
        if not machine.run(command, _files_needed(script), kernel, Path(scratch)):
            sys.exit("the guest did not report success")


if __name__ == "__main__":
    main()
