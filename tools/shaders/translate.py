"""Translates every kind of shader to MSL and HLSL. Usage: translate.py TRANSLATE_BINARY"""

import subprocess
import sys
import tempfile
from pathlib import Path

from nonan.gpu._shader import features

from tools.shaders.cases import every_case
from tools.shaders.jobs import job_of

#: No features, and all that wgpu offers through Metal and Direct3D 12.
_FEATURES = {"plain": features.NONE, "featured": features.offered({"SHADER_INT64"})}


def main(translator: str, folder: Path) -> None:
    paths: dict[str, Path] = {}
    for case in every_case():
        for variant, available in _FEATURES.items():
            for number, dispatch in enumerate(job_of(case, available).dispatches):
                paths.setdefault(dispatch.source, folder / f"{case.name}.{variant}.{number}.wgsl")
    for source, path in paths.items():
        path.write_text(source)
    if subprocess.call([translator, *paths.values()]):
        sys.exit("a shader does not translate")
    print(f"{len(paths)} shaders translate to MSL and HLSL")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
