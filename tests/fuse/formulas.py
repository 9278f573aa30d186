"""Random formulas, which run alike on traced values and, op by op, on arrays."""

import operator
import warnings
from dataclasses import dataclass
from functools import partial

import nonan
import numpy as np
import scipy.special
from nonan._ir.ops import TABLE, ComplexOperands, Kind
from nonan.testing._strategy import LAYOUTS
from nonan.testing._values import FAMILIES, generate
from ops_table import FLOATING, OPS

from verify.gpu_functions import COUNTERPARTS, ufunc_of

PLAIN = [op.ufunc for op in TABLE.values() if op.kind in (Kind.PLAIN, Kind.COMPARISON)]
REDUCTIONS = [getattr(np, op.name) for op in TABLE.values() if op.reduction and op.name in vars(np)]
FOREIGN = [np.floor, np.logical_or, np.exp, np.power, np.power, np.tanh, np.arctan2, np.square]
FOREIGN += [scipy.special.expit, scipy.special.gammaln]
COUNTERPART_OF = {ufunc_of(op): op for op in COUNTERPARTS}
DEFINED = ComplexOperands.DEFINED
ARITHMETIC = [np.add, np.subtract, np.multiply, np.divide, np.maximum]
DTYPES = [
    *FLOATING,
    *map(np.dtype, ["f4", "f8"] * 3 + ["bool", "int8", "uint16", "int64"]),
]
SCALARS = [0, 0.0, -0.0, 0j, 1, 2, 0.5, -3, 1e-60, 1j, True, False, np.nan, np.inf, np.float32(0)]

#: With the executor's thresholds shrunk, these reach its tiles, blocks, segments and threads.
SMALL = [(), (7,), (0, 3), (3, 5), (700,), (67, 3), (2, 300), (40, 41), (9, 8, 40), (20, 3, 2, 17)]
#: And these reach the real ones.
LARGE = [(300_001,), (200_001, 3), (5, 70_001), (9, 8, 9000)]


@dataclass(frozen=True)
class Step:
    """`function(*operands, **keywords)`; the operands are positions among the values so far."""

    function: object
    args: tuple
    keywords: dict

    def __call__(self, values):
        return self.function(*(values[arg] for arg in self.args), **self.keywords)

    def __repr__(self):
        return f"{getattr(self.function, '__name__', self.function)}{self.args} {self.keywords}"


@dataclass
class Formula:
    arrays: list
    constants: list
    steps: list
    results: list

    def every_value(self, *arrays):
        values = [*arrays, *self.constants]
        for step in self.steps:
            values.append(step(values))
        return values

    def __call__(self, *arrays):
        values = self.every_value(*arrays)
        return [values[result] for result in self.results]

    def __repr__(self):
        given = [f"{it.dtype}{it.shape} {it.strides}" for it in self.arrays] + self.constants
        lines = (f"%{at} = {it!r}" for at, it in enumerate([*given, *self.steps]))
        return "\n".join([*lines, f"return {self.results}"])


def cast(x, dtype):
    return x.astype(dtype)


def index(x, key):
    return x[key]


def reshape(x, shape):
    return x.reshape(shape)


def add_in_place(x, y):
    return operator.iadd(x.copy(), y)


class _Writer:
    def __init__(self, seed, shapes, on_gpu):
        self.rng, self.on_gpu = np.random.default_rng(seed), on_gpu
        self.shape = self.pick(shapes)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def array(self, whole):
        own = [n if whole or self.chance(0.7) else 1 for n in self.shape]
        own = own[not whole and self.chance(0.25) :]
        # A single NaN would hide all the other terms of a sum.
        family = self.pick(FAMILIES) if self.chance(0.4) else "ordinary"
        size = int(np.prod(own))
        (values,) = generate(family, self.rng, self.pick(DTYPES), min(size, 5003), 1)
        return self.pick(list(LAYOUTS.values()))(np.resize(values, own))

    def constant(self):
        if self.chance(0.6):
            return self.pick(SCALARS)
        choices = self.pick([[0, -0.0], [1, np.nan, -2], [0, 3], [1e-60]])
        values = self.rng.choice(choices, self.shape[-1:]).astype(self.pick(FLOATING))
        return nonan.constant(values) if self.chance(0.7) else values

    def key(self, shape):
        def item(n):
            if n and self.chance(0.15):
                return int(self.rng.integers(-n, n))
            cuts = [slice(1, None), slice(None, -1), slice(None, None, 2), slice(-2, 0, -3)]
            return self.pick([slice(None)] * 4 + [slice(None, None, -1), slice(1), *cuts])

        items = list(map(item, shape))
        if self.chance(0.3):
            items[: self.rng.integers(len(items) + 1)] = [...]
        if self.chance(0.3):
            items.insert(self.rng.integers(len(items) + 1), None)
        return tuple(items)

    def view(self, shape):
        if self.chance(0.5):
            return index, {"key": self.key(shape)}
        if self.chance(0.5):
            return np.transpose, {"axes": tuple(map(int, self.rng.permutation(len(shape))))}
        shapes = [-1, (*shape[:-2], -1), (-1, *shape[2:]), shape[::-1], (*shape, 1), self.shape]
        return reshape, {"shape": self.pick(shapes)}

    def function(self, shape):
        """A function, its arity and its keywords, for a first operand of this shape."""
        kind = self.rng.integers(20)
        if kind < 5:
            axis = tuple(at for at in range(len(shape)) if self.chance(0.4))
            keywords = {"axis": axis, "keepdims": self.chance(0.7)}
            return self.pick([np.sum, np.mean, *REDUCTIONS]), 1, keywords
        if kind < 8:
            function, keywords = self.view(shape)
            return function, 1, keywords
        if kind == 8:
            return cast, 1, {"dtype": self.pick([*FLOATING, bool])}
        if kind == 9:
            others = (np.where, 3), (np.clip, 3), (np.real, 1), (np.imag, 1), (add_in_place, 2)
            return *self.pick(others), {}
        families = [ARITHMETIC, ARITHMETIC, PLAIN, [op.ufunc for op in OPS.values()]]
        ufunc = self.pick(self.pick([*families, [*COUNTERPART_OF] if self.on_gpu else FOREIGN]))
        return ufunc, ufunc.nin, {}

    def is_defined(self, step, operands, value):
        """Whether nonan has the step, which NumPy has just computed."""
        dtypes = [np.result_type(it) for it in (*operands, value)]
        if any(it.kind == "O" for it in dtypes) or value.size > 2 * max(np.prod(self.shape), 500):
            return False
        refused = [np.minimum, np.maximum, np.max, np.min, np.clip]
        if self.on_gpu:
            refused += [np.less, np.less_equal, np.greater, np.greater_equal]
            refused += [it for it, op in COUNTERPART_OF.items() if op.complex is not DEFINED]
        if step.function in refused and any(it.kind == "c" for it in dtypes):
            return False
        # Whether an integer power raises depends on values that a view may leave uncomputed, and
        # the reciprocal of an integer 0 on the machine.
        return not (step.function in (np.power, np.reciprocal) and value.dtype.kind in "biu")

    def formula(self, most_steps):
        arrays = [self.array(whole=not at) for at in range(self.rng.integers(1, 4))]
        constants = [self.constant() for _ in range(self.rng.integers(1, 4))]
        values, steps = [*arrays, *constants], []
        traced = list(range(len(arrays)))
        for _ in range(self.rng.integers(1, most_steps + 1)):
            first = self.pick([traced[-1], traced[-1], self.pick(traced), 0])
            function, arity, keywords = self.function(values[first].shape)
            others = (self.pick([0, self.rng.integers(len(values))]) for _ in range(arity - 1))
            args = [first, *map(int, others)]
            if function is not add_in_place:
                self.rng.shuffle(args)
            step = Step(function, tuple(args), keywords)
            if steps and self.chance(0.1):
                step = self.pick(steps)
            try:
                with warnings.catch_warnings(action="ignore"):
                    value = step(values)
            except (TypeError, ValueError, OverflowError):
                continue
            if self.is_defined(step, [values[arg] for arg in step.args], value):
                traced.append(len(values))
                values.append(value)
                steps.append(step)
        others = [self.pick(traced) for _ in range(self.pick([0, 0, 1, 3]))]
        return Formula(arrays, constants, steps, [traced[-1], *others])


def random_formula(seed, shapes=SMALL, on_gpu=False, most_steps=18):
    return _Writer(seed, shapes, on_gpu).formula(most_steps)


gpu_formula = partial(random_formula, on_gpu=True, most_steps=9)
