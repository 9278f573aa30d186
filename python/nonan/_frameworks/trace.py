"""The record of a body whose arrays are a framework's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonan._array.operators import ArrayOperators
from nonan._frameworks.formula import Formula
from nonan._ir.dtypes import WEAK, DType, is_inexact
from nonan._ir.graph import Node
from nonan._ir.ops import WHERE, Composite, Foreign, Op, Terms
from nonan._ir.promotion import Loop, resolve
from nonan._ir.shapes import Shape
from nonan._nonan import fingerprint
from nonan._trace.pytrees import items_of
from nonan._trace.trace import Purpose, Trace
from nonan._trace.traced import Traced
from nonan._trace.watch import overwritten_error

NO_DETACHING = (
    "the framework cannot stop a gradient inside a fused function; write nonan.stop_gradient(x)"
)
_FLOAT32 = np.dtype(np.float32)


class ArrayType(NamedTuple):
    """What the frameworks' rules of promotion ask of an array."""

    dtype: DType
    has_axes: bool
    is_weak: bool


#: Or the class of a Python number.
OperandType: TypeAlias = ArrayType | type


class MetSymbol(BaseException):
    """The body must be traced again, with a probe. No `except` of its own should catch this."""


class Framework(ABC):
    #: What messages call it, and the packages in which its own errors arise.
    name: str
    packages: tuple[str, ...]
    array_class: type
    #: Of the lengths that its compiler knows only as symbols.
    length_class: type

    @abstractmethod
    def as_array(self, value: Any, others: Callable[[], Sequence[Any]] = tuple) -> Any:
        """One of its own arrays, from anything that it takes as one beside these other values."""

    @abstractmethod
    def symbols_of(self, length: Any) -> dict[str, int | None]:
        """By the name of each, its value in the example that is being compiled, if there is one."""

    @abstractmethod
    def evaluate(self, length: Any, values: Mapping[str, int]) -> int: ...

    @abstractmethod
    def has_symbols(self, array: Any) -> bool:
        """In its shape."""

    @abstractmethod
    def as_scalar(self, value: np.generic) -> Any:
        """A Python number or one of its arrays, whichever it takes a NumPy scalar for."""

    @abstractmethod
    def form_of(self, array: Any) -> tuple[DType, Shape]: ...

    @abstractmethod
    def greatest(self, integers: Any) -> int | None:
        """None unless their values can be seen."""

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
    def run(self, formula: Formula, leaves: Sequence[Any], weak: Sequence[int]) -> Sequence[Any]:
        """On its own arrays, and 0-d NumPy arrays for the scalars. `weak` are among the results."""

    def greater(self, first: Any, second: Any) -> Any:
        """Of two lengths, which may be symbols."""
        return first if first >= second else second

    def is_compiling(self) -> bool:
        """Whether what a body records now will stand for all its later runs."""
        return False

    def may_widen(self) -> bool:
        """Whether it has a mode on in which `widens` may be true."""
        return False

    def widens(self, name: str, arrays: Sequence[Any]) -> bool:
        """Whether the op is now to take 16-bit floats in float32, in a formula of these arrays."""
        return False

    def entry_point(self, run: Callable[..., Any], body: Any) -> Callable[..., Any]:
        """What users call. `run` takes the body, the arguments and the keywords."""
        return lambda *args, **kwargs: run(body, args, kwargs)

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
        "_given",
        "_hashes",
        "_known",
        "_settings",
        "_weak",
        "is_open",
        "is_pytorchs",
        "plain_array",
        "probe",
    )

    def start(self, framework: Framework, given: object, probe: Any) -> "FrameworkTrace":
        """`given` are the arguments of the call."""
        self._given, self.probe = given, probe
        self.has_own_promotion = self.is_open = True
        self.plain_array, self.is_pytorchs = framework.array_class, "torch" in framework.packages
        self._framework, self._settings = framework, framework.settings()
        #: By its identity, each array that is a leaf, with its version and its traced value.
        self._known: dict[int, tuple[Any, object, Traced]] = {}
        #: NumPy's arrays have no versions.
        self._hashes: list[tuple[Any, int]] = []
        self._weak: set[int] = set()
        return self

    def as_array(self, value: Any) -> Any:  # type: ignore[override]
        if isinstance(value, ArrayOperators):
            raise TypeError(f"{self._framework.name} cannot take {value._DESCRIPTION}")
        if isinstance(value, np.ndarray):
            self._hashes.append((value, fingerprint(value)))
        return self._framework.as_array(value, self._arrays)

    def _arrays(self) -> list[Any]:
        return [*items_of(self._given), *(it[0] for it in self._known.values())]

    def argument(self, value: Any) -> Traced:
        framework = self._framework
        array = value if type(value) is self.plain_array else self.as_array(value)
        if (known := self._known.get(id(array))) is None:
            dtype, shape = framework.form_of(array)
            if self.probe:
                shape = self.probe.stand_ins(shape)
            elif framework.has_symbols(array):
                raise MetSymbol
            leaf = self.opaque_input(array, dtype, shape)
            known = self._known[id(array)] = array, framework.version_of(array), leaf
            if framework.is_weak(array):
                self._weaken(leaf)
        return known[2]

    def _greatest(self, leaf: Any) -> int | None:
        return self._framework.greatest(leaf)

    def other_argument(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        return self._framework.map_leaves(value, convert)

    def _weaken(self, value: Traced) -> None:
        self._weak.add(value.node)
        # The recorder's shortcuts, which know nothing of weak values, take only those with None.
        value.constant = ()  # type: ignore[assignment]

    def weak_results(self) -> tuple[int, ...]:
        results = self.contents()[1] if self._weak else ()
        return tuple([at for at, it in enumerate(results) if it in self._weak])

    def note_view(self, view: Traced, source: Traced) -> None:
        if source.node in self._weak:
            self._weaken(view)

    def closed_over(self, value: Any) -> Traced:
        self._framework.check_closed_over(value)
        if isinstance(value, np.ndarray):
            # The body may write to it once it has used it. The copy needs no hash.
            value = self._framework.as_array(np.array(value), self._arrays)
        return self.argument(value)

    def operand(self, operand: Any) -> Any:
        if isinstance(operand, np.generic):
            operand = self._framework.as_scalar(operand)
        return super().operand(operand)

    def _types(self, operands: Sequence[Any]) -> tuple[OperandType, ...]:
        """Beside another array, a weak one is as a Python number."""
        weak = self._weak
        are_weak = bool(weak) and all(it.node in weak for it in operands if type(it) is Traced)

        def type_of(it: Any) -> OperandType:
            if type(it) is not Traced:
                return type(it)
            if it.node in weak and not are_weak:
                return type(it.dtype.type().item())
            return ArrayType(it.dtype, bool(it.shape), are_weak)

        return tuple(map(type_of, operands))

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
        common, is_weak = _common(self._framework, self._settings, self._types(operands), True)
        dtype = _FLOAT32 if _is_too_narrow(common, operands) else common

        def promoted(x: Any, is_weight: bool) -> Any:
            if type(x) in WEAK or type(x) is bool or x.dtype == dtype:
                return x
            is_real = dtype.kind == "c" and x.dtype.kind != "c"
            if is_weight and x.dtype.kind == "b" and type(operands[0]) is Traced:
                return x
            return x.astype(np.finfo(dtype).dtype if is_real else dtype)

        result = record([promoted(it, at > 0) for at, it in enumerate(operands)])
        result = result if dtype == common else self._narrowed(result, common)
        if is_weak:
            self._weaken(result)
        return result

    def _narrowed(self, statistic: Traced, dtype: DType) -> Traced:
        return statistic.astype(dtype)

    def end(self, results: Sequence[Traced], purpose: Purpose = Purpose.VALUE) -> None:
        for array, version, _ in self._known.values():
            if self._framework.version_of(array) != version:
                raise overwritten_error(array)
        for array, first in self._hashes:
            if fingerprint(array) != first:
                raise overwritten_error(array)
        super().end(results, purpose)

    def close(self) -> None:
        self.is_open = False
        self._given = None
        self._known.clear()
        self._hashes.clear()
        super().close()


def _is_narrow(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_inexact(dtype)


class ThoroughTrace(FrameworkTrace):
    """Keeps the recorder's shortcuts away, which know nothing of symbols or of autocast."""

    __slots__ = ("_is_widened",)
    no_constant: Any = ()

    def _marked(self, value: Traced) -> Traced:
        value.constant = self.no_constant
        return value

    def record(self, *args: Any) -> Traced:
        return self._marked(super().record(*args))

    def opaque_input(self, *args: Any) -> Traced:
        return self._marked(super().opaque_input(*args))

    def twin(self, *args: Any) -> Traced:
        return self._marked(super().twin(*args))

    def value_at(self, *args: Any) -> Traced:
        return self._marked(super().value_at(*args))

    def _widens(self, op: Op) -> bool:
        name = op.counterpart.name if isinstance(op, Foreign) and op.counterpart else op.name
        return self._framework.widens(name, self._arrays())

    def _widened(self, operands: Sequence[Any]) -> list[Any]:
        return [
            it.astype(_FLOAT32) if type(it) is Traced and _is_narrow(it.dtype) else it
            for it in operands
        ]

    def apply(
        self, op: Op, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
    ) -> Traced:
        operands = list(map(self.operand, operands))
        if dtype is None and self._widens(op):
            operands = self._widened(operands)
        return super().apply(op, operands, dtype, casting)

    def reduction_dtype(self, op: Op, terms: DType) -> DType | None:
        is_widened = _is_narrow(terms) and self._widens(op)
        return _FLOAT32 if is_widened else super().reduction_dtype(op, terms)

    def node_like(self, node: Node, operands: Sequence[Traced]) -> Traced:
        self._is_widened = is_widened = isinstance(node.op, Composite) and self._widens(node.op)
        if is_widened and _is_narrow(node.dtype):
            node, operands = node._replace(dtype=_FLOAT32), self._widened(operands)
        return super().node_like(node, operands)

    def _narrowed(self, statistic: Traced, dtype: DType) -> Traced:
        return statistic if self._is_widened else statistic.astype(dtype)
