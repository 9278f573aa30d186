"""`fuse`."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from nonan._array.operands import Refused
from nonan._compile.executables import plain_calls, run_fused
from nonan._compile.explain import explain
from nonan._nonan import make_room
from nonan._trace.aliases import Watcher, watched
from nonan._trace.call import RefusedArgument, end, run_body
from nonan._trace.containers import adapter_for
from nonan._trace.pytrees import items_of
from nonan._trace.trace import Trace

P = ParamSpec("P")
R = TypeVar("R")


class _Description(NamedTuple):
    text: str


class Fused(Generic[P, R]):
    """What `fuse` returns."""

    # `functools.wraps` copies `__dict__`, and the watcher is this body's alone.
    __slots__ = ("__dict__", "__weakref__", "_watcher")

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function)
        self._watcher = Watcher(function).body

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: Any = plain_calls.run(self.__wrapped__, self._watcher, args, kwargs)
        if result is plain_calls:
            result = _run(functools.partial(watched, self.__wrapped__), args, kwargs)
        return result  # type: ignore[no-any-return]

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Describe what a call with these arguments would do, without computing it.

        Returns
        -------
        str
            The graph as traced, the rules that fired, and the stages that would run. The wording
            is for people, and may change.

        Examples
        --------
        >>> import numpy as np, nonan
        >>> halve = nonan.fuse(lambda x: nonan.div_no_nan(x, 2))
        >>> print(halve.explain(np.ones(3)))
        traced:
          %0: float64[3] = input
          %1: float64[] = scalar 2.0
          %2: float64[3] = div_no_nan(%0, %1)
          return %2
        rules:
          %2 (div_no_nan) is guarded by no zero: the guard is dropped
        stages on the CPU:
          stage 1, over [3]:
            %2 = divide(%0, 2.0)
            store %2
        """
        try:
            described = run_body(self.__wrapped__, args, kwargs, _describe)
        except RefusedArgument as refusal:
            raise Refused(refusal.kind, "explain", takes_containers=False) from None
        if not isinstance(described, _Description):
            raise TypeError("explain takes arrays, not the values of another fused function")
        return described.text

    def __get__(self, instance: object, owner: type | None = None) -> "Fused[..., R]":
        return self if instance is None else Fused(types.MethodType(self.__wrapped__, instance))

    def __repr__(self) -> str:
        return f"nonan.fuse({self.__wrapped__!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickled_by_name(self) or (fuse, (self.__wrapped__,))


def pickled_by_name(wrapper: Any) -> str | None:
    """Its name, if it has taken that of the function which it wraps, and pickle can find it."""
    name: str = getattr(wrapper, "__qualname__", "")
    found: Any = sys.modules.get(wrapper.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is wrapper:
        if wrapper.__module__ != "__main__":
            return name
        # cloudpickle must be handed a script's function, to send its code. pickle then looks it up
        # by its name, which the wrapper has taken.
        wrapper.__wrapped__.__qualname__ = f"{name}.__wrapped__"
    return None


def _run(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    make_room()
    try:
        return run_fused(body, args, kwargs)
    except RefusedArgument:
        adapter = adapter_for(items_of((args, kwargs)), "a fused formula")
        if adapter is None:
            raise
    return adapter.call(body, args, kwargs)


def _describe(trace: Trace, returned: Any) -> _Description:
    end(trace, returned)
    return _Description(explain(trace.graph(), trace.values(), trace.on_gpu))


def fuse(function: Callable[P, R], /) -> Fused[P, R]:
    """Make a formula run in one pass over its arrays, with no temporaries.

    The body runs on every call, on stand-ins for its array arguments that record what is done with
    them. They support nonan's functions, arithmetic, comparisons, ``np.where``, ``astype``,
    indexing, joining, ``@``, ``reshape``, ``transpose``, the reductions ``sum``, ``mean``, ``max``,
    ``min``, ``any`` and ``all``, and NumPy's element-wise ufuncs; on the CPU, any other too. Each
    element-wise step gives the bits of that op run alone; sums accumulate wide, and do not depend
    on the thread count.

    Parameters
    ----------
    function : callable
        Takes arrays and anything else, and returns an array, or several in a tuple, list or dict.
        It may not branch on an array's values; use ``np.where``.

    Returns
    -------
    callable
        Takes the same arguments, and runs on the GPU if an array is a `nonan.gpu.Array`.
        On xarray and pandas objects it returns what the body does, and masked and dask arrays give
        results of their own kind. Its ``explain`` method takes arrays, and describes what would
        run.

    See Also
    --------
    constant, weighted_mean

    Examples
    --------
    >>> import numpy as np, nonan
    >>> @nonan.fuse
    ... def mean_error(pred, target, mask):
    ...     return nonan.weighted_mean(abs(pred - target), mask, axis=-1)
    >>> mean_error(np.zeros(2), np.array([[1, np.nan], [2, 3]]), np.array([[1, 0], [0, 0]]))
    array([1., 0.])
    """
    if not callable(function):
        raise TypeError(f"fuse takes a function, not a {type(function).__name__}")
    return Fused(function)


fuse.__module__ = "nonan"
