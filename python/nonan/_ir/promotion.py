"""The dtypes in which each op runs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonan._ir.dtypes import WEAK, DType, native, require_supported
from nonan._ir.ops import WHERE, ComplexOperands, Kind, Op, Terms

#: An operand as promotion sees it: a dtype, or `int`, `float` or `complex` for a weak scalar.
OperandType: TypeAlias = DType | type

_MAX_REMEMBERED = 4096


class Loop(NamedTuple):
    """The dtypes that an op's operands are cast to, and the dtype of its result."""

    operands: tuple[DType, ...]
    result: DType


#: By the op, the casting rule, and the identity of `dtype=` and of each type,
#: since equal dtypes may differ: `long` and `longlong`, or in their metadata. An entry holds its
#: dtypes, so that no other takes their place.
_KNOWN_LOOPS: dict[tuple[object, ...], tuple[Loop, object]] = {}


def type_of(operand: Any) -> OperandType:
    """How an array, a NumPy scalar or a Python scalar takes part in promotion."""
    kind = type(operand)
    if kind in WEAK:
        return kind
    dtype: DType = np.dtype(bool) if kind is bool else operand.dtype
    return dtype


def sample_of(kind: OperandType) -> Any:
    """An operand with no work in it, from which NumPy's functions take the same dtype."""
    return kind() if isinstance(kind, type) else np.empty(0, kind)


def resolve(
    op: Op, types: Sequence[OperandType], dtype: DType | None = None, casting: str = "same_kind"
) -> Loop:
    """The loop that NumPy would pick for these operands and keyword arguments."""
    key = op, casting, id(dtype), *map(id, types)
    known = _KNOWN_LOOPS.get(key)
    if known is None:
        loop = _ask_numpy(op, types, dtype, casting)
        for used in *loop.operands, loop.result:
            require_supported(used)
        _check_domain(op, loop.operands[0])
        if len(_KNOWN_LOOPS) >= _MAX_REMEMBERED:
            _KNOWN_LOOPS.clear()
        known = _KNOWN_LOOPS[key] = loop, (dtype, *types)
    return known[0]


def _ask_numpy(op: Op, types: Sequence[OperandType], dtype: DType | None, casting: str) -> Loop:
    if ufunc := op.ufunc:
        fixed: dict[str, Any] = {"casting": casting}
        if dtype is not None:
            fixed["signature"] = (*[None] * ufunc.nin, dtype)
        dtypes = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), **fixed)
        operands, result = dtypes[: ufunc.nin], dtypes[ufunc.nin + op.which]
        if op.kind is Kind.FUNCTION and operands[0].kind == "i":
            # The ufuncs' shortcut from int64 to a float64 ratio means a cast and then the op.
            operands = (result,) * len(operands)
        return Loop(operands, result)
    if op is WHERE:
        result = np.where(np.empty(0, bool), *map(sample_of, types[1:])).dtype
        return Loop((np.dtype(bool), result, result), result)
    first = native(np.dtype(types[0]))
    results = {inputs[0]: np.dtype(result) for inputs, result in op.signatures}
    return Loop((first,) * op.arity, results.get(first.name, first))


def _check_domain(op: Op, operand: DType) -> None:
    if op.complex is ComplexOperands.REFUSED and operand.kind == "c":
        raise TypeError(
            f"{op.name} is not defined for complex numbers; take abs(z), z.real or z.imag first"
        )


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
    if op.kind is Kind.COMPARISON:
        for position, (operand, held_as) in enumerate(zip(operands, loop.operands, strict=True)):
            if type(operand) is int and held_as.kind in "iu":
                limits = np.iinfo(held_as)
                if not limits.min <= operand <= limits.max:
                    replaced = list(operands)
                    replaced[position] = math.inf if operand > 0 else -math.inf
                    return resolve_call(op, replaced, dtype, casting)
    if op is WHERE:
        operands = (operands[0], *(_as_where_takes(it, loop.result) for it in operands[1:]))
    return loop, operands


def resolves_by_value(op: Op, operand: object) -> bool:
    """Whether `resolve_call` may look past the type of this operand. Every dtype holds the rest."""
    is_wide = type(operand) is int and not 0 <= operand < 128
    return is_wide and (op is WHERE or op.kind is Kind.COMPARISON)


def _as_where_takes(choice: Any, dtype: DType) -> Any:
    """Whether it wraps an integer that does not fit, or refuses it, depends on NumPy's version."""
    if not resolves_by_value(WHERE, choice):
        return choice
    with np.errstate(all="ignore"):
        return np.where(True, choice, np.zeros((), dtype))[()]


def _resolve_equivalent(op: Op, operands: Sequence[Any], dtype: Any) -> tuple[Loop, Sequence[Any]]:
    # NumPy's `resolve_dtypes` crashes where "equiv" refuses a Python scalar. With every operand in
    # native byte order, that refusal is all that sets the rule apart from "no".
    loop, operands = resolve_call(op, operands, dtype, "no")
    for kind, wanted in zip(map(type, operands), loop.operands, strict=True):
        if kind in (bool, *WEAK) and np.dtype(kind) != wanted:
            raise TypeError(f"cannot cast a Python {kind.__name__} to {wanted} by the rule 'equiv'")
    return loop, operands


def reduction_dtype(op: Op, operand: DType, dtype: DType | None = None) -> DType:
    """The dtype that a reduction casts its terms to, and returns."""
    assert op.reduction
    terms = op.reduction.terms
    require_supported(operand)
    _check_domain(op, operand)
    if dtype is not None:
        require_supported(dtype)
        if dtype.kind in ("biu" if terms is Terms.INEXACT else "b"):
            raise TypeError(f"{op.name} cannot be taken in dtype {dtype}; use astype afterwards")
        return native(dtype)
    if terms is Terms.TRUTHS:
        return np.dtype(bool)
    if terms is Terms.UNCHANGED or operand.kind not in "biu":
        return native(operand)
    if terms is Terms.INEXACT:
        return np.dtype(np.float64)
    widest = np.dtype(np.uint if operand.kind == "u" else np.int_)
    return widest if operand.itemsize < widest.itemsize else np.dtype(operand.type)
