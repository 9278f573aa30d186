"""A small program for every kind of shader, with ordinary operands and the result to expect."""

import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import nonan
import numpy as np
from nonan._ir.dtypes import DType
from nonan._ir.ops import TABLE, WHERE, Kind, Op, foreign
from nonan._ir.program import Output, Program, ProgramBuilder
from nonan._ir.promotion import reduction_dtype, resolve
from nonan._trace.traced import step
from nonan.gpu._shader.steps import expression
from numpy.typing import NDArray

Array = NDArray[Any]

_NAMES = "bool int8 uint32 int64 float16 float32 float64 complex64 complex128"
DTYPES = (*map(np.dtype, _NAMES.split()), np.dtype(ml_dtypes.bfloat16))

#: The size of an element-wise case's widest array: two whole workgroups, at 16 bytes a thread.
_BYTES = 4096
#: Long rows, as in a large sum, and enough of them to fill a wave when their totals are merged.
_REDUCED_SHAPE = (64, 1024)

#: The steps that the GPU has, as functions of host arrays.
_STEPS: dict[str, Callable[..., Array]] = {
    "where": np.where,
    "real": np.real,
    "imag": np.imag,
    "times_log": nonan.xlogy,
    "times_log1p": nonan.xlog1py,
}


class Case(NamedTuple):
    """Its name is that of an op, a dtype and perhaps a layout, joined by dots."""

    name: str
    program: Program
    #: A 0-d operand is a scalar. The others are arrays or views, with the layouts to use.
    operands: Sequence[Array]
    expected: Array
    #: Whether the result overwrites the first operand.
    in_place: bool = False
    #: Whether a reduction is scheduled as one of many millions of elements is.
    as_if_large: bool = True


def every_case() -> Iterator[Case]:
    for op, dtype in itertools.product(TABLE.values(), DTYPES):
        if op.reduction and op.name in vars(np):
            yield from _reductions(op, dtype)
        elif op.ufunc or op.kind is Kind.COUNTERPART or op.name in _STEPS:
            yield from _element_wise(op, dtype)
    for source, target in itertools.product(DTYPES, repeat=2):
        yield _cast(source, target)
    for dtype in map(np.dtype, ("int8", "float16", "float32", "complex128")):
        yield from _layouts(dtype)
    across_signs = _ordinary([np.dtype(np.int64), np.dtype(np.uint64)])
    yield _applied("less.int64.uint64", TABLE["less"], across_signs)
    for dtype in map(np.dtype, ("float32", "float64")):
        yield from _inner_steps(dtype)


def _shape_for(dtypes: Sequence[DType]) -> tuple[int, int]:
    return _BYTES // max(dtype.itemsize for dtype in dtypes) // 64, 64


def _ordinary(
    dtypes: Sequence[DType], shape: tuple[int, ...] = (), signed: bool = True, scale: float = 1
) -> list[Array]:
    """Operands that differ in every lane, with sizes so far apart that no terms cancel.

    Before scaling, the first operand's parts are from 5 to 8, the others' real parts from 1.25 to
    2, and their imaginary parts a quarter of that. Integers are four times as large.
    """
    shape = shape or _shape_for(dtypes)
    random = np.random.default_rng(0)
    operands = []
    for position, dtype in enumerate(dtypes):
        signs = random.choice([-1, 1] if signed and dtype.kind != "u" else [1], (2, *shape))
        real, imag = random.uniform(1.25, 2, (2, *shape)) * signs * scale
        real, imag = (real, imag / 4) if position else (4 * real, 4 * imag)
        values = {"b": real > 0, "i": 4 * real, "u": 4 * real, "c": real + 1j * imag}
        operands.append(values.get(dtype.kind, real).astype(dtype))
    return operands


def _on_host(op: Op) -> Callable[..., Any]:
    if op.module:
        return getattr(importlib.import_module(op.module), op.name)  # type: ignore[no-any-return]
    return op.ufunc or _STEPS[op.name]


def _applied(name: str, op: Op, operands: Sequence[Array]) -> Case:
    """Raises TypeError if the GPU lacks the op, or would cast the operands for it."""
    on_host = _on_host(op)
    if op.kind is Kind.COUNTERPART:
        op = foreign(on_host, 0, (False,) * op.arity)
    dtypes = tuple(operand.dtype for operand in operands)
    loop = resolve(TABLE["xlogy"] if op.name.startswith("times_") else op, dtypes)
    if loop.operands != dtypes:
        raise TypeError(f"{op} has no loop for {dtypes}")
    builder = ProgramBuilder()
    args = [(builder.input if it.ndim else builder.scalar)(it.dtype) for it in operands]
    program = builder.finish([Output(builder.apply(op, loop, args))])
    expression(program.steps[-1], program.steps)
    with np.errstate(all="ignore"):
        return Case(name, program, operands, np.asarray(on_host(*operands), loop.result))


def _element_wise(op: Op, dtype: DType) -> Iterator[Case]:
    """The op's case, if it has one, on the first operands that lie in its domain."""
    dtypes = [np.dtype(bool), dtype, dtype] if op is WHERE else [dtype] * op.arity
    counts = dtype.kind == "i" and op.name in ("power", "left_shift", "right_shift")
    for signed, scale in (not counts, 1), (False, 1), (True, 1 / 16):
        try:
            case = _applied(f"{op}.{dtype}", op, _ordinary(dtypes, (), signed, scale))
        except TypeError:
            return
        # The reflections of the gamma functions pass through zeros, where terms cancel.
        if np.isfinite(case.expected).all() and not (signed and "gamma" in op.name):
            yield case
            return
    raise ValueError(f"no ordinary operands for {op} of {dtype}")


def _inner_steps(dtype: DType) -> Iterator[Case]:
    x, y = _ordinary([dtype, dtype])
    operands = {"exponent": [x], "ldexp": [x, np.rint(y)], "exp_below": [-abs(x), y, np.rint(y)]}
    operands |= {"chain_product": [x, y], "chain_quotient": [x, y]}
    operands["log_of_ratio"] = [abs(x), abs(y)]
    operands["skip_nan"] = [x, y]
    if dtype == np.float32:
        operands["wide_product"] = [x, y]
    else:
        operands |= {"product_error": [x, y], "weighted_square": [x, y, abs(y)]}
    for name, arrays in operands.items():
        builder, op = ProgramBuilder(), TABLE[name]
        loop = resolve(op, (dtype,) * op.arity)
        result = builder.apply(op, loop, [builder.input(dtype) for _ in arrays])
        expected: Any = nonan.fuse(partial(step, name))(*arrays)
        yield Case(f"{name}.{dtype}", builder.finish([Output(result)]), arrays, expected)


def _cast(source: DType, target: DType) -> Case:
    (operand,) = _ordinary([source], _shape_for([source, target]), signed=target.kind != "u")
    builder = ProgramBuilder()
    program = builder.finish([Output(builder.cast(builder.input(source), target))])
    kept = operand if target.kind == "c" else operand.real
    return Case(f"cast.{source}.{target}", program, [operand], kept.astype(target))


def _layouts(dtype: DType) -> Iterator[Case]:
    x, y = _ordinary([dtype, dtype])
    cube = (8, 8, -1)
    layouts = {
        "scalar": [x, y[0, 0, ...]],
        "row": [x, y[0]],
        "transposed": [x, np.asfortranarray(y)],
        "reversed": [x.reshape(cube), y.reshape(cube)[::-1, :, ::-1]],
        "unaligned": [x.ravel()[1:], y.ravel()[1:]],
    }
    for layout, operands in layouts.items():
        yield _applied(f"add.{dtype}.{layout}", TABLE["add"], operands)
    yield _applied(f"add.{dtype}.in_place", TABLE["add"], [x, y])._replace(in_place=True)


def _reductions(op: Op, dtype: DType) -> Iterator[Case]:
    if dtype.kind == "c":  # the GPU reduces the parts
        return
    (terms,) = _ordinary([dtype], _REDUCED_SHAPE, signed=dtype.kind == "b")
    layouts: dict[str, tuple[Array, tuple[int, ...]]] = dict.fromkeys(("", ".small"), (terms, (1,)))
    if op.name == "sum" and dtype.name in ("float32", "float64"):
        layouts[".columns"] = terms.reshape(-1, 64), (0,)
        layouts[".short_rows"] = terms[:8].reshape(-1, 8), (1,)
        layouts[".two_axes"] = terms.reshape(32, 64, 32), (0, 2)
    result = reduction_dtype(op, dtype)
    for layout, (operand, axes) in layouts.items():
        builder = ProgramBuilder()
        program = builder.finish([Output(builder.cast(builder.input(dtype), result), op, axes)])
        expected = getattr(np, op.name)(operand.astype(np.longdouble), axes, keepdims=True)
        case = Case(f"{op}.{dtype}{layout}", program, [operand], expected.astype(result))
        yield case._replace(as_if_large=layout != ".small")
