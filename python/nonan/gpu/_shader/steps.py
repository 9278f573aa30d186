"""The WGSL expression for one step of a program."""

from collections.abc import Sequence

from nonan._ir.dtypes import DType, is_supported, name_of
from nonan._ir.ops import CAST, WHERE, Foreign, Kind, Op
from nonan._ir.program import Step
from nonan.gpu._shader import library
from nonan.gpu._shader.parameters import COMPLEXES, INTEGERS

_ON_THE_HOST = "do that on the host, after .numpy()"


def type_name(dtype: DType) -> str:
    """The name of `dtype` in the library. Raises TypeError if the GPU cannot hold it."""
    if not is_supported(dtype) or not dtype.isnative:
        raise TypeError(f"dtype {dtype} is not supported on the GPU")
    return name_of(dtype)


def expression(step: Step, steps: Sequence[Step]) -> str:
    """Computes `step` from the variables `v0`, `v1`, ... that hold the values of `steps`."""
    args = [f"v{position}" for position in step.args]
    types = [type_name(steps[position].dtype) for position in step.args]
    if step.op is CAST:
        return _cast(args[0], types[0], type_name(step.dtype))
    if step.op is WHERE:
        return f"select({args[2]}, {args[1]}, {args[0]} != 0u)"
    if step.op.kind is Kind.COMPARISON and types[0] != types[1]:
        return _compare_across_signs(step.op, args, types.index("int64"))
    op = step.op.counterpart if isinstance(step.op, Foreign) else step.op
    if op is None:
        raise TypeError(f"{step.op} is not supported on the GPU; {_ON_THE_HOST}")
    function = f"{op}_{types[0]}"
    if function not in library.definitions():
        raise TypeError(f"{step.op} of {types[0]} is not supported on the GPU; {_ON_THE_HOST}")
    return f"{function}({', '.join(args)})"


def _compare_across_signs(op: Op, args: list[str], signed: int) -> str:
    """NumPy compares int64 with uint64 exactly, though no dtype holds both."""
    assert op.ufunc
    if_negative = int(op.ufunc(*((0, -1) if signed else (-1, 0))))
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
        return f"complex_from_parts_{part}({re}, {im})"
    if source in COMPLEXES:
        return _cast(f"real_{source}({value})", COMPLEXES[source], target)
    if source in INTEGERS and target in INTEGERS:
        return f"from_64_bits_{target}(to_64_bits_{source}({value}))"
    if source == "bool":
        return f"(ONE_{target} * {value})"
    return f"from_number_{target}(to_number_{source}({value}))"
