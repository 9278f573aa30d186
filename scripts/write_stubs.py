"""Writes the types of the statistics, and of the functions of `nonan.torch` and `nonan.jax`.

The stubs follow from the signatures in `nonan._stats`, whose results are only `Any`.
"""

import ast
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nonan
import numpy as np
from nonan._frameworks.call import NAMESAKES, namesake_signature

PACKAGE = Path(__file__).parents[1] / "python" / "nonan"
STATISTICS = [
    it for it in NAMESAKES if it != "stop_gradient" and not isinstance(getattr(nonan, it), np.ufunc)
]
#: The options that can keep a statistic over every axis from being a scalar.
SHAPING = {"axis", "keepdims", "dim", "by", "groups", "window"}

WARNING = """\
# Written by scripts/write_stubs.py, which `make pins` runs. Do not edit.
# ruff: noqa: E501
# fmt: off
"""
OF_STATISTICS = """\
# mypy: disable-error-code="overload-overlap"

from typing import Any, Protocol, TypeAlias, TypeVar, overload, type_check_only

import numpy as np
from numpy.typing import NDArray

from nonan._ir.shapes import Axis
from nonan._stats.options import Window as Window
from nonan._stats.statistic import STATISTICS as STATISTICS
from nonan._ufunc_types import _Host, _Operand
from nonan.gpu import Array as GpuArray

@type_check_only
class _Sparse(Protocol):
    def tocsr(self) -> Any: ...

@type_check_only
class _HasCoords(Protocol):
    @property
    def coords(self) -> Any: ...
    @property
    def sizes(self) -> Any: ...

_Float = TypeVar("_Float", bound=np.floating[Any])
_Xarray = TypeVar("_Xarray", bound=_HasCoords)
_Data: TypeAlias = _Operand | _Sparse
"""
OF_FRAMEWORK = """\

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

{imports}

from nonan._ir.shapes import Axis
from nonan._stats.options import Window

_Operand: TypeAlias = {array} | ArrayLike | Sequence[Any]
_Nested = TypeVar("_Nested")

def stop_gradient(x: _Nested, /) -> _Nested:
    \"\"\"Return `x` as a constant, through which no gradient passes.\"\"\"
"""


class Parameter(NamedTuple):
    name: str
    annotation: str
    default: str | None

    def written(self, annotation: str | None = None) -> str:
        annotation = annotation or self.annotation
        if self.default == "None" and annotation != "Any" and not annotation.endswith("None"):
            annotation += " | None" * (annotation != "Axis")
        return f"{self.name}: {annotation}" + (f" = {self.default}" if self.default else "")


def parameters_of(function: Callable[..., Any]) -> tuple[list[Parameter], list[Parameter]]:
    """The operands and the options, with their annotations as the source spells them."""
    (node,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(node, ast.FunctionDef)
    signature = inspect.signature(function).parameters

    def read(argument: ast.arg) -> Parameter:
        assert argument.annotation
        default = signature[argument.arg].default
        shown = None if default is inspect.Parameter.empty else repr(default)
        return Parameter(argument.arg, ast.unparse(argument.annotation), shown)

    return list(map(read, node.args.args)), list(map(read, node.args.kwonlyargs))


def overloads(name: str) -> Iterator[str]:
    """From the most informative to the least, which takes pandas, polars and dask objects."""
    (first, *others), options = parameters_of(getattr(nonan, name))
    on_host = [it for it in options if it.name != "dim"]
    typed = "NDArray[_Float]", "NDArray[_Float] | NDArray[np.bool]"
    cases = []
    if any((it.name, it.default) == ("axis", "None") for it in options):
        whole = [it for it in options if it.name not in SHAPING]
        cases += [(*typed, whole, "_Float"), ("_Host", "_Host", whole, "np.inexact[Any]")]
    cases += [
        (*typed, on_host, "NDArray[_Float]"),
        ("_Host", "_Host", on_host, "NDArray[Any]"),
        ("GpuArray | _Host", "GpuArray | _Host", on_host, "GpuArray"),
    ]
    if on_host != options:
        cases.append(("_Xarray", "_Data", options, "_Xarray"))
    for kind, other_kind, taken, result in [*cases, ("_Data", "_Data", options, "Any")]:
        parts = [first.written(kind), *(it.written(other_kind) for it in others)]
        parts += ["*", *(it.written() for it in taken)] if taken else []
        yield f"@overload\ndef {name}({', '.join(parts)}) -> {result}: ...\n"


def in_framework(name: str, array: str) -> str:
    plain = getattr(nonan, name)
    if isinstance(plain, np.ufunc):
        parts = [*(f"{it}: _Operand" for it in namesake_signature(plain).parameters), "/"]
    else:
        operands, options = parameters_of(plain)
        parts = [*(it.written("_Operand") for it in operands), "*"]
        parts += [it.written() for it in options if it.name != "dim"]
    doc = f'    """`nonan.{name}`, with gradients."""'
    return f"def {name}({', '.join(parts)}) -> {array}:\n{doc}\n"


def stubs() -> dict[Path, str]:
    statistics = ["".join(overloads(name)) for name in STATISTICS]
    found = {PACKAGE / "_stats" / "__init__.pyi": "\n".join([WARNING + OF_STATISTICS, *statistics])}
    for package, array in ("torch", "Tensor"), ("jax", "Array"):
        imports = sorted([f"from {package} import {array}", "from numpy.typing import ArrayLike"])
        opening = WARNING + OF_FRAMEWORK.format(imports="\n".join(imports), array=array)
        functions = [in_framework(it, array) for it in NAMESAKES if it != "stop_gradient"]
        found[PACKAGE / package / "_namesakes.pyi"] = "\n".join([opening, *functions])
    return found


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, "utf-8")
