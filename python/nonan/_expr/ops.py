"""The ops by name, and the dtypes in which each runs."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import nonan

DType: TypeAlias = np.dtype[Any]

#: A name below, or any other ufunc as itself. Only the CPU can run the latter.
Op: TypeAlias = str | np.ufunc

#: An operand as promotion sees it: a dtype, or `int`, `float` or `complex` for a weak scalar.
OperandType: TypeAlias = DType | type

#: nonan's own ufuncs.
FUNCTIONS = frozenset(
    {
        *("mul_no_nan", "div_no_nan", "div_or", "reciprocal_no_nan", "xdivy", "xlogy", "xlog1py"),
        *("complex_div", "complex_div_smith", "complex_abs"),
    }
)

_ORDERINGS = frozenset({"less", "less_equal", "greater", "greater_equal"})
COMPARISONS = _ORDERINGS | {"equal", "not_equal"}

#: NumPy's ufuncs whose results nonan defines, under NumPy's names.
PLAIN_UFUNCS = COMPARISONS | {
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "conjugate"),
    *("sqrt", "log", "log1p", "minimum", "maximum"),
    *("bitwise_and", "bitwise_or", "invert", "isnan", "isinf", "isfinite"),
}

#: Plain ops that have no defined result on complex operands.
REAL_ONLY = _ORDERINGS | {"sqrt", "minimum", "maximum"}

#: `x * log(y)` and `x * log1p(y)`, rounded once and unguarded, with the function that guards each.
UNGUARDED_LOGS = {"times_log": "xlogy", "times_log1p": "xlog1py"}

# The remaining ops are "where", "real" and "imag", which are not ufuncs in NumPy.

_WEAK_SAMPLES: dict[OperandType, complex] = {int: 0, float: 0.0, complex: 0j}


class Loop(NamedTuple):
    """The dtypes that an op's operands are cast to, and the dtype of its result."""

    operands: tuple[DType, ...]
    result: DType


def op_of(ufunc: np.ufunc) -> Op:
    """The op that `ufunc` performs. A namesake from another library is not ours."""
    name = ufunc.__name__
    return name if ufunc_of(name) is ufunc else ufunc


def ufunc_of(op: Op) -> np.ufunc | None:
    """The ufunc whose dtype rules `op` follows, if there is one."""
    if isinstance(op, np.ufunc):
        return op
    name = UNGUARDED_LOGS.get(op, op)
    home = np if name in PLAIN_UFUNCS else nonan if name in FUNCTIONS else None
    return getattr(home, name, None)


def name_of(op: Op) -> str:
    return op if isinstance(op, str) else op.__name__


def type_of(operand: Any) -> OperandType:
    """How an array, a NumPy scalar or a Python scalar takes part in promotion."""
    kind = type(operand)
    if kind in _WEAK_SAMPLES:
        return kind
    dtype: DType = np.dtype(bool) if kind is bool else operand.dtype
    return dtype


@lru_cache(maxsize=4096)
def resolve(
    op: Op, types: tuple[OperandType, ...], dtype: DType | None = None, casting: str = "same_kind"
) -> Loop:
    """The loop that NumPy would pick for these operands and keyword arguments."""
    ufunc = ufunc_of(op)
    if ufunc is not None:
        fixed: dict[str, Any] = {"casting": casting}
        if dtype is not None:
            fixed["signature"] = (*[None] * ufunc.nin, dtype)
        *operands, result = ufunc.resolve_dtypes((*types, None), **fixed)
        if op in FUNCTIONS and operands[0].kind == "i":
            # The ufuncs' shortcut from int64 to a float64 ratio means a cast and then the op.
            operands = [result] * len(operands)
        return Loop(tuple(operands), result)
    if op == "where":
        result = np.result_type(*(_WEAK_SAMPLES.get(kind, kind) for kind in types[1:]))
        return Loop((np.dtype(bool), result, result), result)
    whole = np.dtype(types[0]).newbyteorder("=")
    return Loop((whole,), np.empty(0, whole).real.dtype)


def resolve_call(
    op: Op, operands: Sequence[Any], dtype: DType | None = None, casting: str = "same_kind"
) -> tuple[Loop, Sequence[Any]]:
    """The loop for a call, and the operands to give it.

    NumPy compares an integer array with a Python integer of any size. One that the loop cannot
    hold is replaced by an infinity, which compares alike.
    """
    loop = resolve(op, tuple(map(type_of, operands)), dtype, casting)
    if op in COMPARISONS:
        for position, (operand, held_as) in enumerate(zip(operands, loop.operands, strict=True)):
            if type(operand) is int and held_as.kind in "iu":
                limits = np.iinfo(held_as)
                if not limits.min <= operand <= limits.max:
                    replaced = list(operands)
                    replaced[position] = math.inf if operand > 0 else -math.inf
                    return resolve_call(op, replaced, dtype, casting)
    return loop, operands


def reduction_dtype(reduction: str, operand: DType, dtype: DType | None = None) -> DType:
    """The dtype that `sum` or `mean` casts its terms to, and returns."""
    if dtype is not None:
        if dtype.kind in ("biu" if reduction == "mean" else "b"):
            raise TypeError(f"{reduction} cannot be taken in dtype {dtype}")
        return dtype
    if operand.kind not in "biu":
        return operand
    if reduction == "mean":
        return np.dtype(np.float64)
    return np.dtype(np.uint if operand.kind == "u" else np.int_)
