"""The primitives: the rows of the table, the foreign ufuncs, and those that only Python knows."""

import enum
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from nonan import _nonan
from nonan._loading import load

if TYPE_CHECKING:
    from nonan._autodiff.point import Point, Rule
    from nonan._ir.graph import Node
    from nonan._trace.traced import Traced

# The enums' values are the names of the variants in `src/ops/row.rs`, which describes them.


class Kind(enum.Enum):
    FUNCTION = "Function"
    PLAIN = "Plain"
    COMPARISON = "Comparison"
    COUNTERPART = "Counterpart"
    STEP = "Step"
    REDUCTION = "Reduction"
    STATE = "State"
    LEAF = "Leaf"
    LAYOUT = "Layout"
    #: A ufunc whose own loop the CPU runs. The GPU runs its counterpart, if it has one.
    FOREIGN = "Foreign"
    #: One node until a back end lowers it to others.
    COMPOSITE = "Composite"
    #: A kernel that is not element-wise, which runs as a stage of its own.
    CALL = "Call"


ELEMENT_WISE = {Kind.FUNCTION, Kind.PLAIN, Kind.COMPARISON, Kind.STEP, Kind.FOREIGN}


class Target(enum.Enum):
    """What a composite is lowered for."""

    CPU = enum.auto()
    GPU = enum.auto()
    #: The plain ops that PyTorch and JAX have, in no wider a dtype than the operands'.
    FRAMEWORK = enum.auto()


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
    #: Whether its nodes have `axes` to reduce over.
    has_axes = False
    #: For a state, the names of its results, and of its words.
    results: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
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
        self.is_external = vars(np).get(self.name) is not ufunc
        self.counterpart = _counterpart(ufunc, which)

    def __reduce__(self) -> tuple[Any, ...]:
        return foreign, (self.ufunc, self.which, self.scalars)


class Composite(Op, ABC):
    kind = Kind.COMPOSITE
    #: Whether its result has the shape of its operands, though it has axes.
    keeps_shape: ClassVar[bool] = False

    def __init__(self, name: str) -> None:
        self.name, OPS[name] = name, self

    @abstractmethod
    def lower(self, node: "Node", operands: "list[Traced]", target: Target) -> "Traced":
        """Records its value in other ops."""

    @abstractmethod
    def rules(self) -> "Sequence[Rule | None]":
        """Of its derivative, for each operand that can have a tangent."""

    def count_variables(self, node: "Node") -> int:
        """How many of the node's operands are no mere options, which follow them."""
        return len(node.args)

    def point(self, node: "Node", operands: "list[Traced]", value: "Traced") -> "Point | None":
        """One of its own, if its totals are not plain sums over its axes."""
        return None

    def discards(self, place: int, p: "Point") -> "Traced | None":
        """Where it keeps this operand from its result, as a zero weight does."""
        return None

    def residuals(self, p: "Point") -> "list[Traced]":
        """The values that its rules mark as worth keeping from the forward pass."""
        return []


def _named(name: str) -> Op:
    # A new worker has not yet loaded the modules that define the rest of the ops.
    load("_grad")
    load("_stats")
    return OPS[name]


def primitive(name: str, kind: Kind, *, has_axes: bool = False) -> Op:
    """One that has no row in the table."""
    op = OPS[name] = Op()
    op.name, op.kind, op.has_axes = name, kind, has_axes
    return op


def _counterpart(ufunc: np.ufunc, which: int) -> Op | None:
    """Whoever holds one of SciPy's ufuncs has imported SciPy, so this need not."""
    if ufunc is np.divmod:
        ufunc = (np.floor_divide, np.remainder)[which]
    for op in TABLE.values():
        if op.module and getattr(sys.modules.get(op.module), op.name, None) is ufunc:
            return op
    return None


@lru_cache(maxsize=1024)
def foreign(ufunc: np.ufunc, which: int, scalars: tuple[bool, ...]) -> Foreign:
    """The same object for the same arguments, so that graphs compare equal."""
    return Foreign(ufunc, which, scalars)


def _from_row(place: int, row: dict[str, Any]) -> Op:
    op = Op()
    op.id, op.name, op.arity, op.kind = place, row["name"], row["arity"], Kind(row["kind"])
    op.complex, op.accuracy = ComplexOperands(row["complex"]), Accuracy(row["accuracy"])
    op.module = row["module"]
    op.signatures = tuple((tuple(inputs), output) for inputs, output in row["signatures"])
    if op.kind in (Kind.FUNCTION, Kind.PLAIN, Kind.COMPARISON):
        op.ufunc = getattr(_nonan if op.kind is Kind.FUNCTION else np, op.name)
    op.results, op.words = map(tuple, row["state"])
    op.has_axes = op.kind in (Kind.REDUCTION, Kind.STATE)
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
#: By name, every op but the foreign ones.
OPS = dict(TABLE)

#: A namesake from another library is not among these.
BY_UFUNC: dict[object, Op] = {op.ufunc: op for op in TABLE.values() if op.ufunc}

# The ops that code has to tell from the others.
INPUT, SCALAR = TABLE["input"], TABLE["scalar"]
BROADCAST, VIEW = TABLE["broadcast"], TABLE["view"]
CAST, SWAP_BYTES = TABLE["cast"], TABLE["swap_bytes"]
WHERE, REAL, IMAG = TABLE["where"], TABLE["real"], TABLE["imag"]
CHAIN_PRODUCT, CHAIN_QUOTIENT = TABLE["chain_product"], TABLE["chain_quotient"]
LITERAL, SIZE = primitive("literal", Kind.LEAF), primitive("size", Kind.LEAF)
ADD_AT = primitive("add_at", Kind.CALL)
GATHER, SCATTER_ADD = primitive("gather", Kind.CALL), primitive("scatter_add", Kind.CALL)
#: What a rewrite makes of `add_at(total, scatter_add(values, *indices))`, with those operands.
SCATTER_INTO = primitive("scatter_into", Kind.CALL)
CONCATENATE, MATMUL = primitive("concatenate", Kind.CALL), primitive("matmul", Kind.CALL)
#: One result of one of the CPU's states, for each group or each window.
BY_GROUPS = primitive("by_groups", Kind.CALL, has_axes=True)
IN_WINDOWS = primitive("in_windows", Kind.CALL, has_axes=True)
#: The operand of the first is its length, and the second's are labels and the number of classes.
ARANGE, CHECK_LABELS = primitive("arange", Kind.CALL), primitive("check_labels", Kind.CALL)
