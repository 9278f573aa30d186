"""The ops by name, and the dtypes in which each runs."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonan import _nonan

DType: TypeAlias = np.dtype[Any]


class ResultOf(NamedTuple):
    """One result of a ufunc that has several."""

    ufunc: np.ufunc
    which: int


#: A name below, or any other ufunc as itself. Only the CPU can run the latter.
Op: TypeAlias = str | np.ufunc | ResultOf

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

#: The ops for which `resolve_call` may replace an operand. For the rest, `resolve` is enough.
ADAPTING_SCALARS = COMPARISONS | {"where"}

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
    if not isinstance(op, str):
        return op.ufunc if isinstance(op, ResultOf) else op
    name = UNGUARDED_LOGS.get(op, op)
    home = np if name in PLAIN_UFUNCS else _nonan if name in FUNCTIONS else None
    return getattr(home, name, None)


def name_of(op: Op) -> str:
    if isinstance(op, str):
        return op
    return (op.ufunc if isinstance(op, ResultOf) else op).__name__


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
        dtypes = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), **fixed)
        operands = dtypes[: ufunc.nin]
        result = dtypes[ufunc.nin + (op.which if isinstance(op, ResultOf) else 0)]
        if op in FUNCTIONS and operands[0].kind == "i":
            # The ufuncs' shortcut from int64 to a float64 ratio means a cast and then the op.
            operands = (result,) * len(operands)
        return Loop(operands, result)
    if op == "where":
        result = np.result_type(*(_WEAK_SAMPLES.get(kind, kind) for kind in types[1:]))
        return Loop((np.dtype(bool), result, result), result)
    whole = np.dtype(types[0]).newbyteorder("=")
    return Loop((whole,), np.empty(0, whole).real.dtype)


def resolve_call(
    op: Op, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
) -> tuple[Loop, Sequence[Any]]:
    """The loop for a call with a ufunc's keywords as they were written, and its operands.

    NumPy compares an integer array with a Python integer of any size. One that the loop cannot
    hold is replaced by an infinity, which compares alike.
    """
    if dtype is not None:
        is_dtype_class = isinstance(dtype, type(np.dtype))  # such as np.dtypes.Float64DType
        dtype = np.dtype(dtype.type if is_dtype_class else dtype)
    if casting in ("equiv", b"equiv"):
        return _resolve_equivalent(op, operands, dtype)
    loop = resolve(op, tuple(map(type_of, operands)), dtype, casting)
    if op in COMPARISONS:
        for position, (operand, held_as) in enumerate(zip(operands, loop.operands, strict=True)):
            if type(operand) is int and held_as.kind in "iu":
                limits = np.iinfo(held_as)
                if not limits.min <= operand <= limits.max:
                    replaced = list(operands)
                    replaced[position] = math.inf if operand > 0 else -math.inf
                    return resolve_call(op, replaced, dtype, casting)
    if op == "where":
        # Whether it wraps an integer that does not fit, or refuses it, depends on NumPy's version.
        other = np.zeros((), loop.result)
        choices = (np.where(True, it, other)[()] if type(it) is int else it for it in operands[1:])
        operands = (operands[0], *choices)
    return loop, operands


def _resolve_equivalent(op: Op, operands: Sequence[Any], dtype: Any) -> tuple[Loop, Sequence[Any]]:
    # NumPy's `resolve_dtypes` crashes where "equiv" refuses a Python scalar. With every operand in
    # native byte order, that refusal is all that sets the rule apart from "no".
    loop, operands = resolve_call(op, operands, dtype, "no")
    for kind, wanted in zip(map(type, operands), loop.operands, strict=True):
        if kind in (bool, *_WEAK_SAMPLES) and np.dtype(kind) != wanted:
            raise TypeError(f"cannot cast a Python {kind.__name__} to {wanted} by the rule 'equiv'")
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
