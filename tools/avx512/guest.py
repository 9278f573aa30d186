"""The guest's program: every kernel, cast and reduction, and chains of steps, at two levels.

The emulator rounds float16 wrongly at both levels, so they are compared with each other and not
with the host. Usage: guest.py OPERANDS LEVEL LEVEL
"""

import itertools
import pickle
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nonan
import numpy as np
from nonan import _nonan
from nonan._ir.ops import TABLE, Kind
from nonan.testing._compare import same_bits
from numpy.typing import NDArray

#: Three arrays of each dtype, by its name.
Operands = dict[str, list[NDArray[Any]]]
#: The name of what is called, the function, and its arguments.
Call = tuple[str, Callable[..., Any], Sequence[Any]]

_FUNCTIONS = [op.ufunc for op in TABLE.values() if op.ufunc and op.kind is Kind.FUNCTION]
_STEPS = [op.ufunc for op in TABLE.values() if op.ufunc]
_REDUCTIONS = [op.name for op in TABLE.values() if op.reduction and hasattr(np, op.name)]


def _ufunc_calls(operands: Operands) -> Iterator[Call]:
    """Every pair of dtypes, since some have a kernel of their own."""
    for ufunc in _FUNCTIONS:
        for first, others in itertools.product(operands.values(), repeat=2):
            if ufunc.nin > 1 or first is others:
                yield ufunc.__name__, ufunc, [first[0], *others[1 : ufunc.nin]]
        for arrays in operands.values():
            *whole, last = arrays[: ufunc.nin]
            yield f"{ufunc.__name__}, reversed", ufunc, [*whole, last[::-1]]
            yield f"{ufunc.__name__} of a scalar", ufunc, [*whole, last[0]]


def _chain(ufunc: np.ufunc, x: Any, y: Any, z: Any) -> Any:
    """Steps that stay in registers, with the running value as each operand of `ufunc` in turn."""
    for place in range(ufunc.nin):
        others = [y, z][: ufunc.nin - 1]
        result = ufunc(*others[:place], -x, *others[place:])
        x = np.where(result, x, y) if result.dtype == bool else result
    return -x


def _reduced(name: str, shape: tuple[int, int], axis: int, x: Any) -> Any:
    return getattr(np, name)(x[: shape[0] * shape[1]].reshape(shape), axis=axis)


def _formula_calls(operands: Operands) -> Iterator[Call]:
    for ufunc in _STEPS:
        alone, chain = nonan.fuse(ufunc), nonan.fuse(partial(_chain, ufunc))
        for arrays in operands.values():
            yield f"fused {ufunc.__name__}", alone, arrays[: ufunc.nin]
        if {"f->f", "ff->f", "fff->f", "ff->?"}.intersection(ufunc.types):
            for dtype in "float32", "float64":
                yield f"{ufunc.__name__} in a chain", chain, operands[dtype]
    cast, where = nonan.fuse(np.astype), nonan.fuse(np.where)
    parts = nonan.fuse(lambda x: np.real(x) == np.imag(x))
    for x, y, _ in operands.values():
        yield "where", where, [operands["bool"][0], x, y]
        yield "real and imag", parts, [x]
        yield "swapped bytes", cast, [x, x.dtype.newbyteorder()]
        yield from ((f"cast to {target}", cast, [x, target]) for target in operands)
        # Sums of hard values are NaN, whatever goes wrong.
        tame = (
            np.where(abs(x.astype(complex)) < 60, x, np.zeros_like(x))
            if x.dtype.kind in "fcV"
            else x
        )
        for name, terms in itertools.product(_REDUCTIONS, (x, tame)):
            for shape, axis in ((1, x.size), 1), ((x.size // 3, 3), 1), ((10, 100), 0):
                formula = nonan.fuse(partial(_reduced, name, shape, axis))
                yield f"{name} over axis {axis} of {shape}", formula, [terms]
        for recipe in nonan.weighted_sum, nonan.weighted_mean, nonan.cross_entropy:
            yield recipe.__name__, recipe, [abs(tame), abs(tame[::-1])]


def _result(level: str, function: Callable[..., Any], arguments: Sequence[Any]) -> NDArray[Any]:
    _nonan.set_simd_level(level)
    result = np.asarray(function(*arguments))
    return result.astype(result.dtype.newbyteorder("="))


def main(operands: Operands, reference: str, tested: str) -> None:
    compared: Counter[str] = Counter()
    differing = 0
    for name, function, arguments in itertools.chain(
        _ufunc_calls(operands), _formula_calls(operands)
    ):
        compared[name] += 0
        try:
            expected = _result(reference, function, arguments)
        except TypeError:  # the op lacks this dtype
            continue
        compared[name] += 1
        wrong = ~same_bits(_result(tested, function, arguments), expected)
        if wrong.any():
            differing += 1
            dtypes = ", ".join(str(getattr(it, "dtype", it)) for it in arguments)
            print(f"{name} ({dtypes}) differs in {wrong.sum()} of {wrong.size} elements")
    print(f"{compared.total()} calls compared at {reference} and {tested}; {differing} differ")
    if never := [name for name, count in compared.items() if not count]:
        sys.exit(f"these never ran: {never}")
    sys.exit(differing > 0)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main(pickle.loads(Path(sys.argv[1]).read_bytes()), *sys.argv[2:])
