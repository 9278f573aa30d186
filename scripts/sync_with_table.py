"""Gives each function of the op table its export and its type, where it has none yet."""

import re
from pathlib import Path

from nonan._ir.ops import TABLE, Kind, Op

PACKAGE = Path(__file__).parents[1] / "python" / "nonan"


def stub_class(op: Op) -> str:
    """The class in `_ufunc_types.pyi` that describes it."""
    results = {result.startswith("complex") for _, result in op.signatures}
    operands = {inputs[0].startswith("complex") for inputs, _ in op.signatures}
    if op.arity == 1 and (operands, results) == ({True}, {False}):
        return "Modulus"
    if op.arity == 2 and results == {True}:
        return "BinaryToComplex"
    return ("Unary", "Binary", "Ternary")[op.arity - 1]


def insert(path: Path, opening: str, line: str) -> None:
    """Puts `line` in order among those that follow `opening`, up to a blank line or a bracket."""
    before, _, rest = path.read_text("utf-8").partition(opening)
    lines, after = re.split(r"^(?=[)\]\n])", rest, maxsplit=1, flags=re.MULTILINE)
    merged = sorted({*lines.splitlines(), line}, key=lambda it: re.findall(r"\w+", it)[0])
    path.write_text(before + opening + "\n".join([*merged, after]), "utf-8")


def main() -> None:
    for op in TABLE.values():
        if op.kind is Kind.FUNCTION:
            insert(PACKAGE / "__init__.py", "from nonan._nonan import (\n", f"    {op},")
            insert(PACKAGE / "__init__.py", "__all__ = [\n", f'    "{op}",')
            insert(PACKAGE / "_nonan.pyi", "__version__: str\n\n", f"{op}: {stub_class(op)}")


if __name__ == "__main__":
    main()
