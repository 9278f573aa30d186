"""The WGSL expression for one step of a program."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nonan._expr.ops import COMPARISONS, DType, name_of
from nonan._expr.program import CAST, Step
from nonan.gpu._shader import library
from nonan.gpu._shader.parameters import COMPLEXES, FLOATS, INTEGERS


@lru_cache(maxsize=64)
def type_name(dtype: DType) -> str:
    """The name of `dtype` in the library. Raises TypeError if the GPU cannot hold it."""
    if dtype.name not in FLOATS | COMPLEXES | INTEGERS or not dtype.isnative:
        raise TypeError(f"dtype {dtype} is not supported on the GPU")
    return dtype.name


def expression(step: Step, steps: Sequence[Step]) -> str:
    """Computes `step` from the variables `v0`, `v1`, ... that hold the values of `steps`."""
    args = [f"v{position}" for position in step.args]
    types = [type_name(steps[position].dtype) for position in step.args]
    if step.op == CAST:
        return _cast(args[0], types[0], type_name(step.dtype))
    if step.op == "where":
        return f"select({args[2]}, {args[1]}, {args[0]} != 0u)"
    if step.op in COMPARISONS and types[0] != types[1]:
        return _compare_across_signs(str(step.op), args, types.index("int64"))
    if not isinstance(step.op, str):
        raise TypeError(f"{name_of(step.op)} is not supported on the GPU")
    function = f"{step.op}_{types[0]}"
    if function not in library.definitions():
        raise TypeError(f"{step.op} of {types[0]} is not supported on the GPU")
    return f"{function}({', '.join(args)})"


def _compare_across_signs(op: str, args: list[str], signed: int) -> str:
    """NumPy compares int64 with uint64 exactly, though no dtype holds both."""
    if_negative = int(getattr(np, op)(*((0, -1) if signed else (-1, 0))))
    as_unsigned = f"{op}_uint64({', '.join(args)})"
    return f"select({as_unsigned}, {if_negative}u, is_negative_int64({args[signed]}))"


def _cast(value: str, source: str, target: str) -> str:
    if source == target:
        return value
    if target == "bool":
        return f"u32(!is_zero_{source}({value}))"
    if target in COMPLEXES:
        part = COMPLEXES[target]
        whole = COMPLEXES.get(source, source)
        re, im = (_cast(f"{op}_{source}({value})", whole, part) for op in ("real", "imag"))
        return f"from_parts_{part}({re}, {im})"
    if source in COMPLEXES:
        return _cast(f"real_{source}({value})", COMPLEXES[source], target)
    if source in INTEGERS and target in INTEGERS:
        return f"from_64_bits_{target}(to_64_bits_{source}({value}))"
    if source == "bool":
        return f"(ONE_{target} * {value})"
    return f"from_number_{target}(to_number_{source}({value}))"
