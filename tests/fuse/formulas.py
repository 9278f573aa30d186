"""Random formulas, which run alike on traced values and, op by op, on arrays."""

import warnings
from dataclasses import dataclass

import nonan
import numpy as np
from fuse.support import unfused
from hypothesis import strategies as st
from nonan.testing._strategy import LAYOUTS
from nonan.testing._values import FAMILIES, generate
from ops_table import FLOATING, OPS

PLAIN = [
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.abs, np.conj, np.log, np.log1p),
    *(np.sqrt, np.minimum, np.maximum, np.less, np.greater_equal, np.equal, np.not_equal),
    *(np.isnan, np.isfinite, np.invert, np.bitwise_and),
]
# Exact ones, since the last bit of NumPy's others may depend on the strides.
FOREIGN = [np.floor, np.logical_or, np.rint]
UFUNCS = PLAIN + FOREIGN + [op.ufunc for op in OPS.values()] * 3
DTYPES = [*FLOATING, *map(np.dtype, ["float32", "float64", "bool", "int8", "uint16", "int64"])]
SCALARS = [0, 0.0, -0.0, 0j, 1, 2.5, -3, 1e-60, 1j, True, False, np.nan, np.inf, np.float32(0)]
SHAPES = [(), (7,), (70,), (0, 3), (3, 5), (2, 3, 17), (67, 3), (2, 1100)]


@dataclass
class Formula:
    """Each step is a function and the positions of its operands among the values so far."""

    arrays: list
    constants: list
    steps: list
    results: list

    def __call__(self, *arrays):
        values = [*arrays, *self.constants]
        for function, args in self.steps:
            values.append(function(*(values[arg] for arg in args)))
        return tuple(values[result] for result in self.results)


def alone(function, operands):
    with warnings.catch_warnings(action="ignore"):
        if isinstance(function, np.ufunc):
            return np.asarray(unfused(function, *operands))
        return np.asarray(function(*operands))


@st.composite
def _arrays(draw, shape, rng):
    own = [n if draw(st.integers(0, 3)) else 1 for n in shape]
    own = own[draw(st.sampled_from([0, 0, 0, 1])) :]
    family, dtype = draw(st.sampled_from(FAMILIES)), draw(st.sampled_from(DTYPES))
    (values,) = generate(family, rng, dtype, int(np.prod(own)), 1)
    return LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](values.reshape(own))


@st.composite
def _constants(draw, shape, rng):
    if draw(st.booleans()):
        return draw(st.sampled_from(SCALARS))
    choices = draw(st.sampled_from([[0, -0.0], [1, np.nan, -2], [0, 3], [1e-60]]))
    return nonan.constant(rng.choice(choices, shape[-1:]).astype(draw(st.sampled_from(FLOATING))))


@st.composite
def _functions(draw, ndim, with_sums):
    kind = draw(st.integers(0, 11))
    if kind == 0:
        return np.where, 3
    if kind == 1:
        dtype = draw(st.sampled_from([*FLOATING, bool]))
        return (lambda x: x.astype(dtype)), 1
    if kind == 2:
        return draw(st.sampled_from([np.real, np.imag])), 1
    if kind <= 5 and with_sums:
        reduce, keepdims = draw(st.sampled_from([np.sum, np.mean])), draw(st.booleans())
        axes = tuple(draw(st.sets(st.integers(-max(ndim, 1), -1))))
        return (lambda x: reduce(x, axis=axes, keepdims=keepdims)), 1
    ufunc = draw(st.sampled_from(UFUNCS))
    return ufunc, ufunc.nin


@st.composite
def formulas(draw, with_sums=False):
    """A formula, and what its results are when each op runs alone."""
    shape = draw(st.sampled_from(SHAPES))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    arrays = draw(st.lists(_arrays(shape, rng), min_size=1, max_size=3))
    constants = draw(st.lists(_constants(shape, rng), min_size=1, max_size=3))
    values, steps = [*arrays, *constants], []
    traced = list(range(len(arrays)))
    for _ in range(draw(st.integers(1, 14))):
        function, arity = draw(_functions(len(shape), with_sums))
        args = [draw(st.integers(0, len(values) - 1)) for _ in range(arity)]
        args[draw(st.integers(0, arity - 1))] = draw(st.sampled_from(traced[::-1]))
        if steps and not draw(st.integers(0, 7)):
            function, args = draw(st.sampled_from(steps))
        try:
            value = alone(function, [values[arg] for arg in args])
        except (TypeError, ValueError, OverflowError):
            continue
        if value.dtype.kind == "c" and function in (np.minimum, np.maximum):
            continue
        traced.append(len(values))
        values.append(value)
        steps.append((function, args))
    results = [traced[-1], *draw(st.lists(st.sampled_from(traced), max_size=3))]
    return Formula(arrays, constants, steps, results), [values[result] for result in results]
