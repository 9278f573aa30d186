"""The record of a body whose arrays are a framework's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonan._array.operators import ArrayOperators
from nonan._ir.dtypes import WEAK, DType, is_inexact
from nonan._ir.graph import Graph
from nonan._ir.ops import WHERE, Foreign, Op, Terms
from nonan._ir.promotion import Loop, resolve
from nonan._ir.shapes import Shape
from nonan._trace.trace import Purpose, Trace
from nonan._trace.traced import Traced
from nonan._trace.watch import overwritten_error

NO_DETACHING = (
    "the gradient cannot be stopped inside a fused function; pass what is to have none as an "
    "argument of its own, such as x.detach() or jax.lax.stop_gradient(x)"
)
_FLOAT32 = np.dtype(np.float32)


class ArrayType(NamedTuple):
    """What the frameworks' rules of promotion ask of an array."""

    dtype: DType
    has_axes: bool
    is_weak: bool


#: Or the class of a Python number.
OperandType: TypeAlias = ArrayType | type


class Framework(ABC):
    #: What messages call it, and the packages in which its own errors arise.
    name: str
    packages: tuple[str, ...]
    array_class: type

    @abstractmethod
    def as_array(self, value: Any) -> Any:
        """One of its own arrays, from anything that it takes as one."""

    @abstractmethod
    def as_scalar(self, value: np.generic) -> Any:
        """A Python number or one of its arrays, whichever it takes a NumPy scalar for."""

    @abstractmethod
    def form_of(self, array: Any) -> tuple[DType, Shape]: ...

    @abstractmethod
    def promote(self, types: Sequence[OperandType]) -> tuple[DType, bool]:
        """The common dtype, and whether it is weak."""

    @abstractmethod
    def floating(self, integer: DType) -> DType: ...

    @abstractmethod
    def sum_of(self, integer: DType) -> DType: ...

    @abstractmethod
    def settings(self) -> object:
        """Whatever may change its rules of promotion."""

    @abstractmethod
    def run(self, formula: Graph, leaves: Sequence[Any]) -> Sequence[Any]:
        """On its own arrays, and 0-d NumPy arrays for the scalars."""

    def entry_point(self, run: Callable[..., Any], body: object) -> Callable[..., Any]:
        """What users call in place of `run`, which traces this body of theirs, if any."""
        return run

    def watching(self, trace: Trace) -> AbstractContextManager[Any]:
        """Around a body, to refuse what would lose a gradient silently."""
        return nullcontext()

    def map_leaves(self, value: Any, function: Callable[[Any], Any]) -> Any:
        """For an argument that may be a container of the framework's own."""
        return value

    def is_weak(self, array: Any) -> bool:
        return False

    def version_of(self, array: Any) -> object:
        """Changes when the array is written to."""
        return None

    def check_closed_over(self, array: Any) -> None:  # noqa: B027
        """Raises if its gradient could be lost."""


@lru_cache(maxsize=4096)
def _common(
    framework: Framework, _settings: object, types: tuple[OperandType, ...], is_floating: bool
) -> tuple[DType, bool]:
    dtype, is_weak = framework.promote(types)
    return framework.floating(dtype) if is_floating and not is_inexact(dtype) else dtype, is_weak


@lru_cache(maxsize=4096)
def _loop(
    framework: Framework, settings: object, op: Op, types: tuple[OperandType, ...]
) -> tuple[Loop, bool]:
    flags = (np.dtype(bool),) * (op is WHERE)
    types = types[len(flags) :]
    dtype, is_weak = _common(framework, settings, types, False)
    if is_inexact(resolve(op, flags + (dtype,) * len(types)).operands[-1]):
        dtype, is_weak = _common(framework, settings, types, True)
    loop = resolve(op, flags + (dtype,) * len(types))
    return loop, is_weak and loop.result.kind != "b"


def _is_too_narrow(dtype: DType, operands: Sequence[Any]) -> bool:
    """For a count or a number beside 16-bit floats: `x.sum() / 70_000` is not a sum over `inf`."""

    def exceeds(it: Any) -> bool:
        if type(it) is Traced:
            return it.dtype != dtype and it.dtype.itemsize > 1
        return dtype == np.float16 and 0 < abs(it) < math.inf and not 2**-14 <= abs(it) <= 65504

    return dtype.itemsize == 2 and is_inexact(dtype) and any(map(exceeds, operands))


class FrameworkTrace(Trace):
    __slots__ = (
        "_framework",
        "_known",
        "_settings",
        "_weak",
        "is_open",
        "is_pytorchs",
        "plain_array",
    )

    def start(self, framework: Framework) -> "FrameworkTrace":
        self.has_own_promotion = self.is_open = True
        self.plain_array, self.is_pytorchs = framework.array_class, "torch" in framework.packages
        self._framework, self._settings = framework, framework.settings()
        #: By its identity, each array that is a leaf, with its version and its traced value.
        self._known: dict[int, tuple[Any, object, Traced]] = {}
        self._weak: set[int] = set()
        return self

    def as_array(self, value: Any) -> Any:
        if isinstance(value, ArrayOperators):
            raise TypeError(f"{self._framework.name} cannot take {value._DESCRIPTION}")
        return self._framework.as_array(value)

    def argument(self, value: Any) -> Traced:
        framework = self._framework
        array = value if type(value) is self.plain_array else self.as_array(value)
        if (known := self._known.get(id(array))) is None:
            leaf = self.opaque_input(array, *framework.form_of(array))
            known = self._known[id(array)] = array, framework.version_of(array), leaf
            if framework.is_weak(array):
                self._weaken(leaf)
        return known[2]

    def other_argument(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        return self._framework.map_leaves(value, convert)

    def _weaken(self, value: Traced) -> None:
        self._weak.add(value.node)
        # The recorder's shortcuts, which know nothing of weak values, take only those with None.
        value.constant = ()  # type: ignore[assignment]

    def closed_over(self, value: Any) -> Traced:
        self._framework.check_closed_over(value)
        # The body may write to an array of NumPy's once it has used it.
        return self.argument(np.array(value) if isinstance(value, np.ndarray) else value)

    def operand(self, operand: Any) -> Any:
        if isinstance(operand, np.generic):
            operand = self._framework.as_scalar(operand)
        return super().operand(operand)

    def _types(self, operands: Sequence[Any]) -> tuple[OperandType, ...]:
        return tuple(
            [
                ArrayType(it.dtype, bool(it.shape), it.node in self._weak)
                if type(it) is Traced
                else type(it)
                for it in operands
            ]
        )

    def apply(
        self, op: Op, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
    ) -> Traced:
        if dtype is not None or (isinstance(op, Foreign) and not op.counterpart):
            return super().apply(op, operands, dtype, casting)
        operands = list(map(self.operand, operands))
        loop, is_weak = _loop(self._framework, self._settings, op, self._types(operands))
        if op is not WHERE and _is_too_narrow(loop.result, operands):
            wide = resolve(op, (_FLOAT32,) * len(operands))
            result = self._record_call(op, wide, operands).astype(loop.result)
        else:
            result = self._record_call(op, loop, operands)
        if is_weak:
            self._weaken(result)
        return result

    def reduction_dtype(self, op: Op, terms: DType) -> DType | None:
        assert op.reduction
        if is_inexact(terms) or op.reduction.terms not in (Terms.WIDENED, Terms.INEXACT):
            return None
        is_sum = op.reduction.terms is Terms.WIDENED
        return self._framework.sum_of(terms) if is_sum else self._framework.floating(terms)

    def common_dtype(self, arrays: Sequence[Traced]) -> DType | None:
        types = tuple(dict.fromkeys(self._types(arrays)))
        return _common(self._framework, self._settings, types, False)[0]

    def statistic(self, record: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
        operands = list(map(self.operand, operands))
        common, _ = _common(self._framework, self._settings, self._types(operands), True)
        dtype = _FLOAT32 if _is_too_narrow(common, operands) else common

        def promoted(x: Any, is_weight: bool) -> Any:
            if type(x) in WEAK or type(x) is bool or x.dtype == dtype:
                return x
            is_real = dtype.kind == "c" and x.dtype.kind != "c"
            if is_weight and x.dtype.kind == "b" and type(operands[0]) is Traced:
                return x
            return x.astype(np.finfo(dtype).dtype if is_real else dtype)

        result = record([promoted(it, at > 0) for at, it in enumerate(operands)])
        return result if dtype == common else result.astype(common)

    def end(self, results: Sequence[Traced], purpose: Purpose = Purpose.VALUE) -> None:
        for array, version, _ in self._known.values():
            if self._framework.version_of(array) != version:
                raise overwritten_error(array)
        super().end(results, purpose)

    def close(self) -> None:
        self.is_open = False
        self._known.clear()
        super().close()
