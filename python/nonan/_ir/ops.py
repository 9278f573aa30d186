"""The ops: one object for each row of the table, and one for each foreign ufunc that is met."""

import enum
import json
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nonan import _nonan

# The enums' values are the names of the variants in `src/ops/row.rs`, which describes them.


class Kind(enum.Enum):
    FUNCTION = "Function"
    PLAIN = "Plain"
    COMPARISON = "Comparison"
    COUNTERPART = "Counterpart"
    STEP = "Step"
    REDUCTION = "Reduction"
    LEAF = "Leaf"
    LAYOUT = "Layout"
    #: A ufunc whose own loop the CPU runs. The GPU runs its counterpart, if it has one.
    FOREIGN = "Foreign"
    #: Many steps that are one op while a formula is differentiated. No back end runs it.
    WHOLE = "Whole"


class ComplexOperands(enum.Enum):
    DEFINED = "Defined"
    LEFT_TO_NUMPY = "LeftToNumpy"
    REFUSED = "Refused"


class Accuracy(enum.Enum):
    EXACT = "Exact"
    FAITHFUL = "Faithful"
    EXACT_IF_REAL = "ExactIfReal"
    PRESCRIBED = "Prescribed"
    WIDE_SUM = "WideSum"
    TWO_ULP = "TwoUlp"
    FOUR_ULP = "FourUlp"
    GAMMA = "Gamma"


class Terms(enum.Enum):
    UNCHANGED = "Unchanged"
    WIDENED = "Widened"
    INEXACT = "Inexact"
    TRUTHS = "Truths"


class Guard(NamedTuple):
    """Which operand a function compares with zero, and the op that it does otherwise."""

    operand: int
    unguarded: "Op"


class Reduction(NamedTuple):
    #: The name of its identity and merge.
    fold: str
    terms: Terms
    takes_empty: bool


class Op:
    """Ops are compared by identity."""

    #: Its place in the table, if it has one.
    id: int | None = None
    name: str
    kind: Kind
    arity: int
    complex = ComplexOperands.DEFINED
    accuracy: Accuracy | None = None
    guard: Guard | None = None
    reduction: Reduction | None = None
    #: The ufunc whose dtype rules it follows, and which of that ufunc's results it is.
    ufunc: np.ufunc | None = None
    which = 0
    #: Where the ufunc is that it is the counterpart of.
    module: str | None = None
    #: The names of the operands' dtypes and of the result's, for each kernel of its own.
    signatures: tuple[tuple[tuple[str, ...], str], ...] = ()

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """For dask's workers. No stored pickle has an op in it."""
        return _named, (self.name,)


class Foreign(Op):
    kind = Kind.FOREIGN
    ufunc: np.ufunc

    def __init__(self, ufunc: np.ufunc, which: int, scalars: tuple[bool, ...]) -> None:
        self.name, self.arity, self.ufunc, self.which = ufunc.__name__, ufunc.nin, ufunc, which
        #: Which operands are 0-d. NumPy's loops take shortcuts for those, with other results.
        self.scalars = scalars
        #: Whether its loop is of unknown origin, and so may not be safe on other threads.
        self.is_stranger = vars(np).get(self.name) is not ufunc
        self.counterpart = _counterpart(ufunc, which)

    def __reduce__(self) -> tuple[Any, ...]:
        return _foreign, (self.ufunc, self.which, self.scalars)


class Whole(Op):
    kind = Kind.WHOLE

    def __init__(self, name: str, options: str) -> None:
        self.name = name
        #: As JSON gives them back.
        self.options: dict[str, Any] = json.loads(options)


def _named(name: str) -> Op:
    return TABLE[name]


def _foreign(ufunc: np.ufunc, which: int, scalars: tuple[bool, ...]) -> Op:
    return foreign(ufunc, which, scalars)


def _counterpart(ufunc: np.ufunc, which: int) -> Op | None:
    """Whoever holds one of SciPy's ufuncs has imported SciPy, so this need not."""
    if ufunc is np.divmod:
        ufunc = (np.floor_divide, np.remainder)[which]
    for op in TABLE.values():
        if op.module and getattr(sys.modules.get(op.module), op.name, None) is ufunc:
            return op
    return None


#: The same object for the same arguments, so that graphs compare equal.
foreign = lru_cache(maxsize=1024)(Foreign)
_whole = lru_cache(maxsize=1024)(Whole)


def whole(name: str, /, **options: Any) -> Whole:
    return _whole(name, json.dumps(options))


def _from_row(place: int, row: dict[str, Any]) -> Op:
    op = Op()
    op.id, op.name, op.arity, op.kind = place, row["name"], row["arity"], Kind(row["kind"])
    op.complex, op.accuracy = ComplexOperands(row["complex"]), Accuracy(row["accuracy"])
    op.module = row["module"]
    op.signatures = tuple((tuple(inputs), output) for inputs, output in row["signatures"])
    if op.kind in (Kind.FUNCTION, Kind.PLAIN, Kind.COMPARISON):
        op.ufunc = getattr(_nonan if op.kind is Kind.FUNCTION else np, op.name)
    if row["reduction"]:
        fold, terms, takes_empty = row["reduction"]
        op.reduction = Reduction(fold, Terms(terms), takes_empty)
    return op


def _load_table() -> dict[str, Op]:
    rows = _nonan.op_table()
    table = {row["name"]: _from_row(place, row) for place, row in enumerate(rows)}
    for op, row in zip(table.values(), rows, strict=True):
        if row["guard"]:
            op.guard = Guard(row["guard"][0], table[row["guard"][1]])
    return table


TABLE = _load_table()

#: A namesake from another library is not among these.
BY_UFUNC: dict[object, Op] = {op.ufunc: op for op in TABLE.values() if op.ufunc}

# The ops that code has to tell from the others.
INPUT, SCALAR = TABLE["input"], TABLE["scalar"]
BROADCAST, VIEW = TABLE["broadcast"], TABLE["view"]
CAST, SWAP_BYTES = TABLE["cast"], TABLE["swap_bytes"]
WHERE, REAL, IMAG = TABLE["where"], TABLE["real"], TABLE["imag"]
CHAIN_PRODUCT, CHAIN_QUOTIENT = TABLE["chain_product"], TABLE["chain_quotient"]
EXPONENT, SHIFT, LDEXP = TABLE["exponent"], TABLE["shift"], TABLE["ldexp"]
ATTEMPT = TABLE["attempt"]
