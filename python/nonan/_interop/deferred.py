"""Arrays that put off their work, so that a body can run on its own xarray or pandas objects.

That library then sees to labels, dtypes and attributes, exactly as it would unfused. What it does
to the values inside is recorded, if a formula can hold it. Anything else first has all that was
recorded computed as one formula, and then goes to NumPy.
"""

import math
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nonan._array.operands import PLAIN_ARRAYS, Refused, is_array_like
from nonan._compile.executables import run_fused
from nonan._fuse import Fused
from nonan._interop.numpy_functions import FUNCTIONS, VIEWS
from nonan._ir.dtypes import DType, is_supported
from nonan._ir.shapes import Shape
from nonan._ir.views import is_basic_index
from nonan._stats import products
from nonan._stats.matrices import Matrix
from nonan._stats.request import Request
from nonan._trace.aliases import Reach
from nonan._trace.call import trace_among
from nonan._trace.context import call_with
from nonan._trace.pytrees import items_of, map_nested
from nonan._trace.trace import Trace
from nonan._trace.traced import Traced
from nonan._trace.watch import Watch

Function = Callable[..., Any]

_SCALARS = (int, float, complex, np.generic, type(None))
_REDUCTIONS = {"all", "any", "max", "mean", "min", "sum"}
_METHODS = {*_REDUCTIONS, "astype", "clip", "conj", "conjugate", "copy"}
_VIEW_METHODS = {"ravel", "reshape", "squeeze", "swapaxes", "transpose"}

current_scope: ContextVar["Scope | None"] = ContextVar("current_scope", default=None)


def can_defer(array: Any) -> bool:
    return type(array) in PLAIN_ARRAYS and is_supported(array.dtype)


class _Step:
    """An array, or until that is computed a function and its operands: steps and scalars."""

    __slots__ = ("array", "function", "is_view", "operands")

    def __init__(self, array: Any = None, function: Any = None, operands: Sequence[Any] = ()):
        self.array, self.function, self.operands = array, function, operands
        self.is_view = False

    def sources(self) -> list["_Step"]:
        return [it for it in self.operands if type(it) is _Step]

    def settle(self, array: Any) -> None:
        self.array, self.function, self.operands = np.asarray(array), None, ()


class Scope:
    """The deferred arrays of one call of a fused function."""

    def __init__(self, body: Function, arguments: Sequence[Any]) -> None:
        self.is_open = True
        #: Whether the body may have got hold of an array's memory, and so could write to it.
        self.is_exposed = False
        #: Whatever has to live until the recorded steps have read their arrays.
        self.held: list[Any] = []
        self._arguments = {id(it) for it in arguments}
        # The body gets copies of the labelled ones, which hide their memory.
        others = [it for it in arguments if not _is_labelled(it)]
        self._reach = Reach([body, *others])
        #: Only these are stored. The steps that nothing but other steps refer to are fused away.
        self._in_use: WeakValueDictionary[int, Deferred] = WeakValueDictionary()
        self._watch, self._lock = Watch(), threading.RLock()

    def wrap(self, array: Any) -> "Deferred":
        return Deferred(self, _Step(array), array.dtype, array.shape)

    def record(self, function: Function, operands: Sequence[Any], *, is_view: bool = False) -> Any:
        """Its result, deferred; or NotImplemented if a formula cannot hold it."""
        if not self.is_open or not all(map(self._takes, operands)):
            return NotImplemented
        if is_view and (array := operands[0].step.array) is not None:
            return self.wrap(np.asarray(function(array, *operands[1:])))
        trace = Trace()
        try:
            stand_ins = [
                it if isinstance(it, _SCALARS) else trace.opaque_input(None, it.dtype, it.shape)
                for it in operands
            ]
            result = function(*stand_ins)
            if type(result) is not Traced or not is_supported(result.dtype):
                return NotImplemented
            form = result.dtype, result.shape
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError):
            return NotImplemented  # NumPy does it, or has the better error.
        finally:
            trace.close()
        if result is stand_ins[0]:
            return operands[0]
        with self._lock:
            step = _Step(None, function, list(map(self._step_of, operands)))
            step.is_view = is_view
            deferred = Deferred(self, step, *form)
            self._in_use[id(deferred)] = deferred
        return deferred

    def _takes(self, operand: Any) -> bool:
        if type(operand) is Deferred:
            return operand.scope is self
        return isinstance(operand, _SCALARS) or can_defer(operand)

    def _step_of(self, operand: Any) -> Any:
        if isinstance(operand, _SCALARS):
            return operand
        is_own = type(operand) is Deferred
        step = operand.step if is_own else _Step(operand)
        if not isinstance(step.array, np.ndarray):
            return step
        if self.is_exposed or not (is_own or id(operand) in self._arguments):
            return self._watch.leaf_for(step.array, step.array, _Step)
        if self._reach.may_write(step.array):
            self._watch.borrow(step.array)
        return step

    def compute(self) -> None:
        """Every deferred array that is still in use."""
        with self._lock:
            self._watch.check()
            stored: dict[_Step, None] = {}
            views: list[_Step] = []
            for deferred in list(self._in_use.values()):
                # A view is taken of the stored array, so that a write to one shows in the other.
                step, chain = deferred.step, list[_Step]()
                while step.is_view and step.array is None:
                    chain.append(step)
                    step = step.operands[0]
                views += reversed(chain)
                stored[step] = None
            _compute([it for it in stored if it.array is None])
            for view in views:
                if view.array is None:
                    view.settle(view.function(view.operands[0].array, *view.operands[1:]))
            self._in_use.clear()
            self.held.clear()
            self._watch = Watch()


def _compute(results: Sequence[_Step]) -> None:
    if not results:
        return
    order: dict[_Step, None] = {}
    pending = list(results)
    while pending:
        if waiting := [it for it in pending[-1].sources() if it not in order]:
            pending += waiting
        else:
            order[pending.pop()] = None
    leaves = [it for it in order if it.array is not None]

    def formula(*traced: Any) -> list[Any]:
        values = dict(zip(leaves, traced, strict=True))
        for step in (it for it in order if it.array is None):
            operands = (values[it] if type(it) is _Step else it for it in step.operands)
            values[step] = step.function(*operands)
        return [values[it] for it in results]

    computed = run_fused(formula, [it.array for it in leaves], {})
    for step, array in zip(results, computed, strict=True):
        step.settle(array)


def _is_labelled(value: Any) -> bool:
    return hasattr(type(value), "attrs")


def deferring(
    body: Function, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[Scope], Any]
) -> Any:
    """What `run` gives, which calls the body with these arguments. Its steps are then computed."""
    arguments = items_of((args, kwargs))
    if trace_among(arguments):
        raise Refused(next(type(it) for it in arguments if _is_labelled(it)))
    scope = Scope(body, arguments)

    def quietly() -> Any:
        with np.errstate(all="ignore"):
            returned = run(scope)
            scope.compute()
        return returned

    try:
        return call_with(current_scope, scope, quietly)
    finally:
        scope.is_open = False


def computed(value: Any) -> Any:
    """The NumPy array in place of a deferred one."""
    if type(value) is not Deferred:
        return value
    value.scope.is_exposed = True
    value.scope.compute()
    return value.step.array


def _eagerly(function: Function, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_nested((args, kwargs), computed)
    return function(*args, **kwargs)


def _view_attribute(name: str) -> property:
    return property(lambda self: self._apply(operator.attrgetter(name), self, _is_view=True))


class Deferred(NDArrayOperatorsMixin):
    """A duck array, in xarray's term."""

    __slots__ = ("__weakref__", "dtype", "scope", "shape", "step")

    def __init__(self, scope: Scope, step: _Step, dtype: DType, shape: Shape) -> None:
        self.scope, self.step, self.dtype, self.shape = scope, step, dtype, shape

    def _apply(self, function: Function, *args: Any, _is_view: bool = False, **kwargs: Any) -> Any:
        """The arrays among the positional arguments are its operands."""
        result, operands = NotImplemented, [it for it in args if is_array_like(it)]
        others = [None if is_array_like(it) else (it,) for it in args]
        is_hidden = any(map(is_array_like, items_of((others, kwargs))))
        if operands and not is_hidden and (args[0] is self or not _is_view):
            bound = partial(_with_others, FUNCTIONS.get(function, function), others, kwargs)
            result = self.scope.record(bound, operands, is_view=_is_view)
        return _eagerly(function, *args, **kwargs) if result is NotImplemented else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            return _eagerly(getattr(ufunc, method), *inputs, **options)
        result = self._apply(ufunc, *inputs, **options)
        # After `x += y`, which arrives with `out=x`, later steps on `x` are still deferred.
        return self if result is self.step.array else result

    def __array_function__(
        self, function: Function, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if function in (np.result_type, np.shape, np.ndim, np.size):
            return function(
                *(it._stand_in() if type(it) is Deferred else it for it in args), **kwargs
            )
        return self._apply(function, *args, _is_view=function in VIEWS, **kwargs)

    def _stand_in(self) -> Any:
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    # From Python 3.12 on, xarray's protocols do not see what only `__getattr__` gives.
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    real, imag, T = map(_view_attribute, ["real", "imag", "T"])

    def __getattr__(self, name: str) -> Any:
        if name in ("nbytes", "itemsize"):
            return getattr(self._stand_in(), name)
        if name in _METHODS or name in _VIEW_METHODS:
            method = partial(_call_method, name)
            return partial(self._apply, method, self, _is_view=name in _VIEW_METHODS)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array inside a fused function has no attribute {name!r}")
        return getattr(computed(self), name)

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if all(map(is_basic_index, items)):
            return self._apply(operator.itemgetter(key), self, _is_view=True)
        # This is how xarray aligns. It copies, so the steps after it can still be fused.
        self.scope.compute()
        array, items = self.step.array, map_nested(items, computed)
        part = np.asarray(array[items])
        return self.scope.wrap(part) if self.scope.is_open else part

    def __setitem__(self, key: Any, value: Any) -> None:
        _eagerly(operator.setitem, self, key, value)

    def __pow__(self, exponent: Any, /) -> Any:
        return self._apply(operator.pow, self, exponent)

    def __rpow__(self, base: Any, /) -> Any:
        return self._apply(operator.pow, base, self)

    def __ipow__(self, exponent: Any, /) -> Any:
        result = _eagerly(operator.ipow, self, exponent)
        return self if result is self.step.array else result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(computed(self), dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._stand_in())

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (computed(self), ...)


def _forwarding(convert: Function) -> Function:
    return lambda self, *args: convert(computed(self), *args)


for _convert in bool, int, float, complex, operator.index, format, iter, repr:
    setattr(Deferred, f"__{_convert.__name__}__", _forwarding(_convert))


def _call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _with_others(
    function: Function, others: Sequence[Any], kwargs: Mapping[str, Any], *operands: Any
) -> Any:
    rest = iter(operands)
    return function(*(next(rest) if it is None else it[0] for it in others), **kwargs)


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    if request.split:  # Its codes or its times are no operands, which a scope could watch.
        return _eagerly(request.dispatch, list(operands))
    deferred = next(it for it in operands if type(it) is Deferred)
    return deferred._apply(lambda *arrays: request.dispatch(arrays), *operands)


def matmul(a: Any, b: Any, skipna: bool) -> Any:
    return _eagerly(products.matmul, a, b, skipna=skipna)


def of_columns(matrix: Matrix, x: Any, w: Any) -> Any:
    return _eagerly(matrix.dispatch, x, w)


def call(body: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return _eagerly(Fused(body), *args, **kwargs)
