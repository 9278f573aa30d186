"""Fused functions on a framework's arrays, and nonan's own functions as such."""

import functools
import inspect
import re
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

import nonan
from nonan._array.operands import is_array_like
from nonan._frameworks.formula import Formula
from nonan._frameworks.symbolic import Probe, Recording, for_any_lengths
from nonan._frameworks.trace import (
    NO_DETACHING,
    Framework,
    FrameworkTrace,
    MetSymbol,
    ThoroughTrace,
)
from nonan._fuse import pickled_by_name
from nonan._ir.graph import Graph
from nonan._ir.ops import SIZE
from nonan._ir.resize import outline_of
from nonan._ir.simplify import cut
from nonan._nonan import Cache
from nonan._stats import STATISTICS
from nonan._trace.aliases import watched
from nonan._trace.call import end, filled, run_body, trace_among
from nonan._trace.context import call_with
from nonan._trace.pytrees import items_of
from nonan._trace.trace import Purpose, Trace, differentiated_trace
from nonan._trace.traced import Traced

#: The functions that each framework's module has under the same names.
NAMESAKES = sorted(
    it for it in nonan.__all__ if isinstance(getattr(nonan, it), np.ufunc) or it in STATISTICS
)
NAMESAKES += ["correlation_matrix", "covariance_matrix", "matmul", "stop_gradient"]
_OPERANDS = tuple(dict.fromkeys(name for it in STATISTICS.values() for name in it.operand_names))
_OPERANDS += ("a", "b")
_NOTHING = Formula(Graph((), (), ()))


def call(
    framework: Framework, body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        if framework.is_compiling():
            raise MetSymbol
        recording = _record(framework, body, args, kwargs, None)
    except MetSymbol:
        recording = None
    if recording is None:
        record = functools.partial(_record, framework, body, args, kwargs)
        is_inner = differentiated_trace.get() and trace_among(items_of((args, kwargs)))
        recording = record(None) if is_inner else for_any_lengths(framework, record)
    formula, leaves, returned, weak = recording
    if not formula.graph.results:
        return returned
    # Only now, as the trace has put the thread in the default floating-point mode.
    results = framework.run(formula, leaves, weak)
    return results[0] if type(returned) is Traced else filled(returned, results)


def _record(
    framework: Framework,
    body: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    probe: Probe | None,
) -> Recording:
    started: list[FrameworkTrace] = []

    def new_trace() -> Trace:
        kind = ThoroughTrace if probe or framework.may_widen() else FrameworkTrace
        started.append(kind().start(framework, (args, kwargs), probe))
        return started[0]

    def watched_body(*args: Any, **kwargs: Any) -> Any:
        is_own = started and started[0].is_open
        trace = started[0] if is_own else differentiated_trace.get()
        # Its own trace checks every argument as it ends.
        checked = body if is_own else functools.partial(watched, body)
        run = functools.partial(checked, *args, **kwargs)
        try:
            with framework.watching(started[0]) if is_own else nullcontext():
                return call_with(differentiated_trace, trace, run)
        except (TypeError, AttributeError, RuntimeError, IndexError) as error:
            if advice := _advice(framework, error):
                raise TypeError(advice) from error
            raise

    def conclude(trace: Any, returned: Any) -> Recording:
        if type(returned) is Traced:
            trace.end([returned], Purpose.GRAPH)
        else:
            for it in items_of(returned):
                framework.check_closed_over(it)
            end(trace, returned, Purpose.GRAPH)
        formula = Formula(_graph_of(trace)) if probe else _formula_of(trace)
        return Recording(formula, trace.values(), returned, trace.weak_results())

    found = run_body(watched_body, args, kwargs, conclude, new_trace)
    # Otherwise the body has become a part of another.
    return found if type(found) is Recording else Recording(_NOTHING, (), found, ())


def _graph_of(trace: Trace) -> Graph:
    traced = trace.graph()
    inputs = [at for at, node in enumerate(traced.nodes) if node.is_input]
    return cut(traced.nodes, inputs, traced.results)


def _formula_of(trace: Trace) -> Formula:
    """With the graph of an earlier trace that had other lengths, if that serves."""
    lengths = tuple(trace.free_lengths())
    if (kept := Cache.get(trace)) is None:
        graph = _graph_of(trace)
        # The key has the starts and the sizes as they are, and they must stay so.
        _, starts, later_starts, _ = outline_of(graph)
        is_general = (
            {*starts}.isdisjoint(lengths)
            and not later_starts
            and all(it.op is not SIZE for it in graph.nodes)
        )
        kept = Formula(graph), lengths
        Cache.keep(trace, kept, graph.nbytes, any_lengths=is_general)
    formula: Formula = kept[0]
    return formula if kept[1] == lengths else Formula(formula.graph, kept[1], lengths)


def _advice(framework: Framework, error: Exception) -> str | None:
    """For an error that comes of mixing the framework's own functions with a formula's."""
    text, frames = str(error), [it for it, _ in traceback.walk_tb(error.__traceback__)]
    packages = {it.f_globals.get("__name__", "").partition(".")[0] for it in frames}
    if isinstance(error, AttributeError):
        # One of NumPy's attributes has advice already.
        is_ours = type(error.obj) is Traced and not hasattr(np.ndarray, str(error.name))
        if is_ours and error.name == "detach":
            return NO_DETACHING
        name = error.name if is_ours else None
    elif isinstance(error, IndexError) and "<traced value" in text:
        return "to index an array with a traced value, pass that array as an argument"
    elif re.match("the keyword '(dim|keepdim)'", text):
        return f"{text.partition(';')[0]}; write axis= and keepdims=, as in NumPy"
    elif re.search(r"\bTraced\b", text) and not text.startswith("a fused function"):
        found = re.match(r"(?:.*<(?:Pjit)?[fF]unction (?:of <function )?)?(\w+)", text)
        name = found[1] if found else ""
    elif re.search(r"numpy\(\)|to numpy|__array__\(\)", text) and (
        not packages.isdisjoint(framework.packages)
    ):
        return (
            f"a function of NumPy's or nonan's was given only {framework.name}'s arrays from "
            "outside the formula; pass them as arguments of the fused function, or use "
            f"{framework.name}'s own function on them"
        )
    else:
        name = None
    if name is None:
        return None
    homes = (it for it in (nonan, np) if name in it.__all__)
    own = next((f"{'np' if it is np else 'nonan'}.{name}" for it in homes), None)
    return (
        f"{framework.name}'s own functions and methods do not take the traced values inside a "
        "fused function; write operators and NumPy's and nonan's functions, such as "
        f"{own or 'np.exp, np.where, x.astype and nonan.softmax'}, or do that step outside"
    )


@functools.cache
def _caller(framework: Framework) -> Callable[..., Any]:
    return lambda body, args, kwargs: call(framework, body, args, kwargs)


class Fused:
    """What a framework's `fuse` returns."""

    def __init__(self, framework: Framework, function: Callable[..., Any], fuse: Any) -> None:
        if not callable(function):
            raise TypeError(f"fuse takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        run = functools.wraps(function, updated=())(
            framework.entry_point(_caller(framework), function)
        )
        self._function, self._run, self._fuse = function, run, fuse

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        # PyTorch's compiler follows only a method that is a function.
        setattr(owner, name, self._run)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self._run, instance)

    def __repr__(self) -> str:
        return f"{self._fuse.__module__}.fuse({self._function!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickled_by_name(self) or (self._fuse, (self._function,))


def namesake(framework: Framework, name: str, module: str) -> Callable[..., Any]:
    """One of nonan's functions as a fused function."""
    plain = getattr(nonan, name)

    def run(plain: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Only the operands are arrays: a list of axes is not one.
        operands = {it: kwargs.pop(it) for it in _OPERANDS if it in kwargs}
        given = [*args, *operands.values()]
        if trace_among(given):
            return plain(*args, **operands, **kwargs)
        if not any(map(is_array_like, given)):
            args, operands = _with_an_array(framework, args, operands)
        return call(framework, functools.partial(plain, **kwargs), args, operands)

    function = framework.entry_point(run, plain)
    function.__name__ = function.__qualname__ = name
    function.__module__ = module
    function.__doc__ = f"`nonan.{name}` on {framework.name}'s arrays, with gradients."
    function.__signature__ = namesake_signature(plain)  # type: ignore[attr-defined]
    return function


def _with_an_array(
    framework: Framework, args: tuple[Any, ...], operands: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Numbers alone would give one of NumPy's scalars."""
    if args:
        return (framework.as_array(args[0]), *args[1:]), operands
    return args, {
        name: it if name == "w" else framework.as_array(it) for name, it in operands.items()
    }


def namesake_signature(plain: Any) -> inspect.Signature:
    if not isinstance(plain, np.ufunc):
        parameters = inspect.signature(plain).parameters.values()
        return inspect.Signature([it for it in parameters if it.name != "dim"])
    names = ("x", "y", "fill")[: plain.nin]
    return inspect.Signature(
        [inspect.Parameter(it, inspect.Parameter.POSITIONAL_ONLY) for it in names]
    )
