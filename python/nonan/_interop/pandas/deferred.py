"""A fused function on pandas' objects, which cannot hold a deferred array themselves.

The body gets subclasses whose operators and ufuncs are deferred, where pandas would do just what
NumPy does: on one of NumPy's dtypes, with the same labels. pandas runs all else itself. A deferred
result is an empty shell, which fills itself in when anything else is asked of it.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from nonan._interop.deferred import Deferred, Scope, can_defer, current_scope, deferring
from nonan._interop.pandas.storage import dtypes_of
from nonan._trace.call import call_on_copies
from nonan._trace.pytrees import map_nested

Function = Callable[..., Any]

_PENDING = "_nonan_pending"
#: What a shell can answer without its values.
_WITHOUT_VALUES = {"__class__", "__dict__", "__array_ufunc__", "abs", "astype"}
#: pandas has rules of its own for these, at zero or by way of its operators.
_NOT_NUMPYS = {np.floor_divide, np.remainder, np.power}

#: By their identities, the objects of our classes that the running body has.
_in_use: ContextVar[WeakValueDictionary[int, Any] | None] = ContextVar("in_use", default=None)


class _Pending(NamedTuple):
    values: Deferred
    labels: Sequence[Any]
    #: What pandas gives for operands without rows, which has the name, `attrs` and flags.
    sample: Any


def _state(operand: object) -> dict[str, Any]:
    state: dict[str, Any] = object.__getattribute__(operand, "__dict__")
    return state


def _twin(operand: Any, kind: type) -> Any:
    """An object of that class with the very same state, so that a change to one is to both."""
    twin: Any = object.__new__(kind)
    object.__setattr__(twin, "__dict__", _state(operand))
    return twin


def _fill_in(shell: Any) -> None:
    if (pending := _state(shell).get(_PENDING)) is None:
        return
    values, labels, sample = pending
    values.scope.compute()
    whole = type(sample)(values.step.array, *labels, copy=False).__finalize__(sample)
    _state(shell).update(_state(whole))
    del _state(shell)[_PENDING]
    # Flags refer to their owner, weakly.
    flags = pd.Flags(shell, allows_duplicate_labels=whole.flags.allows_duplicate_labels)
    object.__setattr__(shell, "_flags", flags)


def _plain(operand: Any) -> Any:
    if not isinstance(operand, _Deferring):
        return operand
    _fill_in(operand)
    return _twin(operand, _BASES[type(operand)])


def _adopted(value: Any) -> Any:
    """A new result, with our class in place of pandas' own."""
    in_use = _in_use.get()
    if in_use is not None and type(value) in _SUBCLASSES:
        object.__setattr__(value, "__class__", _SUBCLASSES[type(value)])
        in_use[id(value)] = value
    return value


def is_among(operands: Sequence[Any]) -> bool:
    return any(type(it) in _BASES for it in operands)


def apply(function: Function, operands: Sequence[Any], *, may_defer: bool = True) -> Any:
    """For a function that takes pandas' objects and arrays alike."""
    scope = current_scope.get() if may_defer and _in_use.get() is not None else None
    if scope and (shell := _deferred(scope, function, operands)) is not None:
        return shell
    result = function(*map(_plain, operands))
    return _adopted(result) if may_defer else result


def _deferred(scope: Scope, function: Function, operands: Sequence[Any]) -> Any:
    parts = [_as_pending(scope, it) for it in operands]
    pending = [it for it in parts if type(it) is _Pending]
    if not pending or not all(_suits(it, pending) for it in parts):
        return None
    pairs = [(it.values, it.sample) if type(it) is _Pending else _with_sample(it) for it in parts]
    values, samples = zip(*pairs, strict=True)
    if (deferred := scope.record(function, values)) is NotImplemented or deferred is values[0]:
        return None
    sample = function(*samples)
    if type(sample) not in _SUBCLASSES or dtypes_of(sample) != {deferred.dtype}:
        return None
    shell: Any = object.__new__(type(sample))
    _state(shell)[_PENDING] = _Pending(deferred, pending[0].labels, sample)
    return _adopted(shell)


def _as_pending(scope: Scope, operand: Any) -> Any:
    """Or the operand itself, if it is none of pandas' that can be deferred."""
    if type(operand) not in _BASES and type(operand) not in _SUBCLASSES:
        return operand
    if pending := _state(operand).get(_PENDING):
        return pending
    dtypes = dtypes_of(operand)
    if len(dtypes) != 1 or not isinstance(dtypes.pop(), np.dtype):
        return operand
    # While this copy lives, pandas copies the values before it writes to them.
    scope.held.append(held := _plain(operand).copy(deep=False))
    array = held.to_numpy()
    return _Pending(scope.wrap(array), held.axes, held.iloc[:0]) if can_defer(array) else operand


def _suits(operand: Any, pending: Sequence[_Pending]) -> bool:
    first = pending[0]
    if type(operand) is _Pending:
        pairs = zip(operand.labels, first.labels, strict=False)
        return len(operand.labels) == len(first.labels) and all(a.identical(b) for a, b in pairs)
    if isinstance(operand, np.generic):
        # pandas takes some of these as Python's numbers, which is no matter if they promote alike.
        promoted = partial(np.result_type, *(it.values.dtype for it in pending))
        return operand.dtype.kind in "biufc" and bool(promoted(operand) == promoted(operand.item()))
    if type(operand) is np.ndarray:
        return bool(operand.shape == first.values.shape)
    return type(operand) in (bool, int, float, complex)


def _with_sample(operand: Any) -> tuple[Any, Any]:
    return operand, operand[:0] if type(operand) is np.ndarray else operand


class _Deferring:
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Some of pandas' methods make their result in the class of their operand."""
        made = object.__new__(cls)
        if (in_use := _in_use.get()) is not None:
            in_use[id(made)] = made
        return made

    def __getattribute__(self, name: str) -> Any:
        if name not in _WITHOUT_VALUES:
            _fill_in(self)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        _fill_in(self)
        super().__setattr__(name, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        is_plain = method == "__call__" and not options and ufunc not in _NOT_NUMPYS
        function = partial(getattr(ufunc, method), **map_nested(options, _plain))
        return apply(function, inputs, may_defer=is_plain)

    def compare(self, other: Any, *args: Any, **kwargs: Any) -> Any:
        """pandas wants both of the very same class."""
        return _plain(self).compare(_plain(other), *args, **kwargs)

    def abs(self) -> Any:
        return apply(operator.abs, [self])

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        # pandas refuses a NaN or an infinity for an integer type.
        is_float = not args and not kwargs and any(dtype is it for it in _FLOATS)
        function = operator.methodcaller("astype", dtype, *args, **kwargs)
        return apply(function, [self], may_defer=is_float)


_FLOATS = (float, np.float32, np.float64)


def _operator(function: Function, *, is_reflected: bool = False) -> Function:
    step = -1 if is_reflected else 1
    return lambda *operands: apply(function, operands[::step])


for _name in "add", "sub", "mul", "truediv", "pow", "and", "or", "xor":
    _function = getattr(operator, f"__{_name}__")
    setattr(_Deferring, f"__{_name}__", _operator(_function))
    setattr(_Deferring, f"__r{_name}__", _operator(_function, is_reflected=True))
for _name in "lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert":
    setattr(_Deferring, f"__{_name}__", _operator(getattr(operator, _name)))


class Series(_Deferring, pd.Series):  # type: ignore[misc]
    pass


class DataFrame(_Deferring, pd.DataFrame):  # type: ignore[misc]
    def __getitem__(self, key: Any) -> Any:
        part = _plain(self)[map_nested(key, _plain)]
        return _adopted(part.copy(deep=False)) if type(part) in _SUBCLASSES else part


_SUBCLASSES: dict[type, type] = {pd.Series: Series, pd.DataFrame: DataFrame}
_BASES: dict[type, type] = {ours: base for base, ours in _SUBCLASSES.items()}


def call(body: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if current_scope.get():
        return body(*args, **kwargs)

    def opened(it: Any) -> Any:
        return _adopted(_twin(it, type(it))) if type(it) in _SUBCLASSES else it

    in_use: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def run(_: Scope) -> Any:
        _in_use.set(in_use)  # In the scope's own context.
        return call_on_copies(body, map_nested((args, kwargs), opened), (args, kwargs))

    returned = deferring(body, args, kwargs, run)
    for it in list(in_use.values()):
        _fill_in(it)
        object.__setattr__(it, "__class__", _BASES[type(it)])
    return returned
