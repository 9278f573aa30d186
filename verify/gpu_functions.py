"""The GPU's elementary and gamma functions against MPFR, and its exact ops against NumPy."""

import importlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import gmpy2
import ml_dtypes
import numpy as np
from nonan._ir.ops import TABLE, Accuracy, Kind, Op
from nonan.gpu import _device, asarray
from nonan.testing._compare import same_bits

from benches.inputs import REAL, Array, dtype_named
from benches.timing import markdown_table
from verify import findings, reference, workers
from verify.findings import Finding

COUNTERPARTS = [op for op in TABLE.values() if op.kind is Kind.COUNTERPART]
INEXACT = [op for op in COUNTERPARTS if op.accuracy is not Accuracy.EXACT]

#: For each function, in float32 and in float64.
SAMPLES = 400_000

#: MPFR has the others under NumPy's names, with "a" for "arc".
_IN_MPFR: dict[str, Callable[..., Any]] = {
    "power": pow,
    "expit": lambda x: 1 / (1 + gmpy2.exp(-x)),
    # SciPy returns an infinity as it is.
    "gammaln": lambda x: x if gmpy2.is_infinite(x) else gmpy2.lgamma(x)[0],
}

#: The floats that come nearest to a multiple of π/2.
_HARDEST_ANGLES = [math.ldexp(16367173, 72), math.ldexp(6381956970095103, 797)]
#: Where ψ is zero, and, below zero, some of the places where it or log|Γ| is.
_GAMMA_ZEROS = [1.4616321449683622, -0.5040830082644554, -2.4570247382208006, -2.747682646727413]


def ufunc_of(op: Op) -> np.ufunc:
    assert op.module
    return getattr(importlib.import_module(op.module), op.name)


def on_gpu(op: Op, arrays: list[Array]) -> Array:
    return ufunc_of(op)(*map(asarray, arrays)).numpy()


def special_values(dtype: np.dtype) -> Array:
    info = ml_dtypes.finfo(dtype)
    ends = [info.smallest_subnormal, info.smallest_normal, 1 - info.epsneg, 1 + info.eps, info.max]
    largest_odd = 2 ** (info.nmant + 1) - 1
    sizes = [0, 0.5, 1, 1.5, 2, 3, 10, largest_odd, np.inf, np.nan, *map(float, ends)]
    return np.array([*sizes, *np.negative(sizes)]).astype(dtype)


def _landmarks(dtype: np.dtype) -> Array:
    """Zeros, poles, changes of method, and where results leave the range."""
    info = ml_dtypes.finfo(dtype)
    limits = np.array([info.max, info.smallest_normal, info.smallest_subnormal], float)
    logs = np.log(limits)
    sizes = [
        *np.arange(0.25, 12, 0.25),
        *np.pi / 4 * np.array([*range(1, 10), 58, 2**10, 2**20]),
        *10.0 ** np.arange(2, 23),
        *(*logs, *logs + np.log(2), *np.log2(limits), np.log(2) / 2, np.sqrt(2), np.sqrt(0.5)),
        *(*_HARDEST_ANGLES, *_GAMMA_ZEROS, 2.0**info.nmant, 2.0 ** (info.nmant - 1)),
    ]
    return np.array([*sizes, *np.negative(sizes)]).astype(dtype)


def _values(dtype: np.dtype, count: int, rng: np.random.Generator) -> Array:
    """Equal shares of raw bits, of moderate sizes, and of landmarks moved by up to many ULP."""
    bits, share = np.dtype(f"u{dtype.itemsize}"), count // 4
    signs = rng.choice([-1, 1], (2, share))
    steps = signs[0] * 2 ** rng.uniform(-1, ml_dtypes.finfo(dtype).nmant, share)
    moved = rng.choice(_landmarks(dtype), share).view(bits) + steps.astype(int).astype(bits)
    return np.concatenate(
        [
            np.frombuffer(rng.bytes(share * dtype.itemsize), dtype),
            (signs[1] * 2 ** rng.uniform(-12, 10, share)).astype(dtype),
            (rng.uniform(-1, 1, share) * rng.choice([1, 3, 9], share)).astype(dtype),
            moved.view(dtype),
        ]
    )


def sampled(op: Op, dtype: np.dtype, count: int, seed: int = 0) -> list[Array]:
    """About `count` operands, after every mix of special values and every landmark."""
    rng = np.random.default_rng(seed)
    x, specials = _values(dtype, count, rng), special_values(dtype)
    if op.arity == 1:
        return [np.concatenate([specials, _landmarks(dtype), x])]
    y = rng.permutation(_values(dtype, count, rng))
    if op.name == "power":
        # Results all over the range, from any base; and whole exponents, which take negative ones.
        x[::3], reach = abs(x[::3]), 1.2 * ml_dtypes.finfo(dtype).maxexp
        y[::3] = rng.uniform(-reach, reach, len(y[::3])) / np.log2(x[::3].astype(float))
        y[1::3] = rng.integers(-40, 40, len(y[1::3]))
    else:
        y[::3] = x[::3].astype(float) / rng.choice([0.4142, 1, -1, 3, -7, 10], len(y[::3]))
    mixes = np.meshgrid(specials, specials)
    return [np.concatenate([mix.ravel(), it]) for mix, it in zip(mixes, (x, y), strict=True)]


def every_value(op: Op, dtype: np.dtype) -> Iterator[list[Array]]:
    """Of a 16-bit dtype. With two operands, each has every value beside eight of the other's."""
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    if op.arity == 1:
        yield [values]
        return
    for other in np.array([0.1, 0.5, 1.01, 2, 3, -1, -2.5, 1000]).astype(dtype):
        yield from map(list, itertools.permutations([values, np.full_like(values, other)]))


def judge(op: Op, arrays: list[Array], got: Array) -> Finding:
    """Below zero, an error of a gamma function is in units of 2ε·max(1, |value|), not ULP."""
    if op.accuracy is Accuracy.EXACT:
        return findings.of_mismatches(~same_bits(got, ufunc_of(op)(*arrays)), arrays)
    function = _IN_MPFR.get(op.name) or getattr(gmpy2, op.name.replace("arc", "a"))
    with gmpy2.context(precision=reference.WORKING_BITS):
        operands = (map(gmpy2.mpfr, array.astype(float).tolist()) for array in arrays)
        high, low = reference.two_terms(list(map(function, *operands)))
    errors = findings.ulp_errors(got, high, low)
    if op.accuracy is Accuracy.FAITHFUL:
        return findings.of_errors(errors, 1, arrays)
    unit = 2 * float(np.finfo(got.dtype).eps) * np.maximum(1, abs(high))
    reflected = (arrays[0] < 0) & np.isfinite(got) & np.isfinite(high)
    return findings.of_errors(np.where(reflected, abs(got - high) / unit, errors), 2, arrays)


def _check(case: tuple[str, str]) -> Finding:
    """Every value of a 16-bit dtype, or samples of a wider one."""
    op, dtype = TABLE[case[0]], dtype_named(case[1])
    batches = every_value(op, dtype) if dtype.itemsize == 2 else [sampled(op, dtype, SAMPLES)]
    return findings.combine(judge(op, arrays, on_gpu(op, arrays)) for arrays in batches)


def check_all() -> dict[tuple[str, str], Finding]:
    """By the names of the op and of the dtype."""
    ops = [op.name for op in COUNTERPARTS if any(it[0] == "f" for it in ufunc_of(op).types)]
    cases = list(itertools.product(ops, REAL))
    return dict(zip(cases, workers.run("on the GPU", _check, cases), strict=True))


def table(found: dict[tuple[str, str], Finding]) -> str:
    def cell(it: Finding) -> str:
        return (
            f"**{it.wrong} wrong**, as at `{it.example}`" if it.wrong else f"{it.worst_error:.3f}"
        )

    exact = [it for (name, _), it in found.items() if TABLE[name] not in INEXACT]
    faults = [f"{case}: {cell(it)}" for case, it in found.items() if it.wrong and it in exact]
    rows = [[f"`{op}`", *(cell(found[op.name, dtype]) for dtype in REAL)] for op in INEXACT]
    summary = (
        f"On {_device.current().adapter.name}, of {sum(it.checked for it in exact):,} results of "
        f"the exact ops, {sum(it.wrong for it in exact)} differ from NumPy's. "
        "The worst errors of the others, in ULP:"
    )
    return "\n\n".join([summary, markdown_table(["function", *REAL], rows), *faults])
