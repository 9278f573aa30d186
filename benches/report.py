"""Puts measured tables into the manual."""

import platform
import re
from importlib import metadata
from pathlib import Path

import nonan
from nonan import _nonan

DOCS = Path(__file__).parents[1] / "docs"
_LIBRARIES = ("numpy", "scipy", "numba", "numexpr", "torch", "jax", "tensorflow-cpu")


def setup() -> str:
    """The hardware and the versions in use."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", text)
    cpu = f"{model[3]} (family {model[1]}, model {model[2]})" if model else platform.machine()
    installed = {dist.name.replace("_", "-"): dist.version for dist in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _LIBRARIES if name in installed)
    return (
        f"{cpu}, {nonan.get_num_threads()} threads, {_nonan.get_simd_level()}, "
        f"{platform.system()}; Python {platform.python_version()}, {versions}."
    )


def replace_section(page: str, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->` in a page."""
    path, opening, closing = DOCS / page, f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = path.read_text(encoding="utf-8").split(opening)
    after = rest.split(closing)[1]
    path.write_text(f"{before}{opening}\n\n{text}\n\n{closing}{after}", encoding="utf-8")
