"""`grad`, `value_and_grad` and `stop_gradient`."""

import functools
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nonan._array.operands import Refused, is_array_like
from nonan._autodiff.linear import STOP_GRADIENT
from nonan._autodiff.transforms import vjp
from nonan._compile.executables import compute
from nonan._fuse import pickled_by_name
from nonan._ir.cache import memoized
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import BROADCAST
from nonan._ir.simplify import cut, needed
from nonan._nonan import make_room
from nonan._trace.aliases import watched
from nonan._trace.call import RefusedArgument, run_body, run_inside, trace_among
from nonan._trace.context import call_with
from nonan._trace.interpreter import make_graph, record
from nonan._trace.pytrees import can_be_rebuilt, is_list_of_numbers, items_of, map_items, map_nested
from nonan._trace.trace import Purpose, Trace, differentiated_trace, nodes_of
from nonan._trace.traced import Traced


class _Call:
    """One call. Its body is recorded in a trace of its own, or in that of an enclosing formula."""

    def __init__(self, function: "Gradient", places: Sequence[int], *, is_inner: bool) -> None:
        self._function, self._places, self._is_inner = function, places, is_inner
        #: The value of each array that the gradient is taken for.
        self._marks: list[Traced] = []

    def body(self, /, *given: Any, **kwargs: Any) -> Any:
        args = list(given)
        for place in dict.fromkeys(self._places):
            args[place] = map_nested(args[place], self._marked)
        # The body may change its own containers, as in JAX, so these are others.
        self._varied = [map_nested(args[place], Traced._copy) for place in self._places]
        if (trace := trace_among(self._marks)) is None:
            raise TypeError(f"{self._function.name} has no array to take a gradient for")
        body = functools.partial(watched, self._function.__wrapped__, *args, **kwargs)
        returned = call_with(differentiated_trace, trace, body)
        self._value = self._checked(trace, returned)
        if not self._is_inner:
            return None
        recorded, value = tuple(trace.contents()[0]), trace.node_of(self._value)
        marks = tuple(it.node for it in self._marks)
        graph, sources = _inner_gradient(recorded, marks, value, self._function.gives_value)
        return self._arranged(record(graph, list(map(trace.value_at, sources))))

    def conclude(self, trace: Trace, _: None) -> Any:
        gives_value = self._function.gives_value
        purpose = Purpose.VALUE_AND_GRADIENT if gives_value else Purpose.GRADIENT
        trace.end([*self._marks, self._value], purpose)
        return self._arranged(compute(trace, lambda it: _outer_gradient(it, gives_value)))

    def _marked(self, x: Any) -> Any:
        """A node of its own, so that other uses of the same array count as constants."""
        if type(x) is not Traced or not is_inexact(x.dtype):
            what = f"the dtype {x.dtype}" if type(x) is Traced else f"a {type(x).__name__}"
            raise TypeError(
                f"{self._function.name} takes a gradient for floating or complex numbers, not for "
                f"{what}; convert the argument, or choose another with argnums"
            )
        trace = x.trace
        mark = trace.record(BROADCAST, x.dtype, x.shape, (trace.node_of(x),), (), id(self))
        mark.writable = False
        self._marks.append(mark)
        return mark

    def _checked(self, trace: Trace, value: Any) -> Any:
        if type(value) is not Traced and (np.isscalar(value) or is_array_like(value)):
            value = trace.closed_over(value)
        is_traced = type(value) is Traced
        if is_traced and not value.shape and is_inexact(value.dtype) and value.dtype.kind != "c":
            return value
        found = (
            f"{value.dtype} of shape {value.shape}" if is_traced else f"a {type(value).__name__}"
        )
        raise TypeError(
            f"{self._function.name} needs a function that returns one real floating scalar, not "
            f"{found}; end it with a reduction such as .sum(), and for a complex number .real"
        )

    def _arranged(self, results: Sequence[Any]) -> Any:
        by_mark = {mark.node: it for mark, it in zip(self._marks, results, strict=False)}

        def gradient_of(leaf: Any) -> Any:
            """An empty container is the body's too, which may have put anything in it."""
            return by_mark[leaf.node] if type(leaf) is Traced else leaf

        gradients = tuple(map_nested(self._varied, gradient_of))
        wanted = gradients if isinstance(self._function.argnums, tuple) else gradients[0]
        return (results[-1], wanted) if self._function.gives_value else wanted


def _gradient(
    nodes: Sequence[Node], start: int, marks: Sequence[int], value: int, gives_value: bool
) -> tuple[Graph, list[int]]:
    """The graph of the marks' gradients, and perhaps the value; and the nodes that are its inputs.

    Those are the marks, the leaves, and what lies before `start`.
    """
    ends = {*range(start), *marks, *(at for at, node in enumerate(nodes) if node.is_input)}
    others = ends.intersection(needed(nodes, [value], ends)).difference(marks)
    sources = [*marks, *sorted(others)]
    graph = cut(nodes, sources, [value])

    def both(*inputs: Traced) -> list[Traced]:
        (result,) = record(graph, inputs)
        one = result.trace.zeros(np.dtype(bool), ()) == 0
        backward = vjp(graph, tuple(range(len(marks))), (0,))
        return record(backward, [*inputs, one.astype(result.dtype)]) + [result] * gives_value

    return make_graph(both, graph.inputs), sources


@memoized
def _inner_gradient(
    recorded: Any, marks: tuple[int, ...], value: int, gives_value: bool
) -> tuple[Graph, list[int]]:
    return _gradient(tuple(nodes_of(recorded)), marks[0], marks, value, gives_value)


def _outer_gradient(traced: Graph, gives_value: bool) -> Graph:
    """Of a whole trace, whose results are the marks and the value. It has the same inputs."""
    *marks, value = traced.results
    graph, sources = _gradient(traced.nodes, 0, marks, value, gives_value)
    leaves = (traced.nodes[it].args[0] if it in marks else it for it in sources)
    indices = [traced.nodes[it].params["index"] for it in leaves]
    return make_graph(lambda *inputs: record(graph, [inputs[it] for it in indices]), traced.inputs)


class Gradient:
    """What `grad` and `value_and_grad` return."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], argnums: Any, gives_value: bool) -> None:
        name = "value_and_grad" if gives_value else "grad"
        if not callable(function):
            raise TypeError(f"{name} takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        try:
            several = isinstance(argnums, Sequence)
            self.argnums = (
                tuple(map(operator.index, argnums)) if several else operator.index(argnums)
            )
        except TypeError:
            message = f"the argnums of {name} must be an integer or several, not {argnums!r}"
            raise TypeError(message) from None
        self.name, self.gives_value = name, gives_value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        places = self._places(len(args))
        make_room()
        arrays = [_as_arrays(it) if at in places else it for at, it in enumerate(args)]
        outer = _trace_of(arrays, kwargs) or differentiated_trace.get()
        call = _Call(self, places, is_inner=outer is not None)
        if outer:
            return run_inside(outer, call.body, arrays, kwargs)
        try:
            return run_body(call.body, arrays, kwargs, call.conclude)
        except RefusedArgument as refusal:
            raise Refused(refusal.kind, self.name, takes_containers=False) from None

    def _places(self, count: int) -> list[int]:
        places = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        if not all(-count <= it < count for it in places):
            raise TypeError(
                f"{self.name} has argnums={self.argnums}, but was given {count} positional "
                "arguments; pass by position each one that it takes a gradient for"
            )
        return [it % count for it in places]

    def __get__(self, instance: object, owner: type | None = None) -> "Gradient":
        if instance is None:
            return self
        return Gradient(
            types.MethodType(self.__wrapped__, instance), self.argnums, self.gives_value
        )

    def __repr__(self) -> str:
        return f"nonan.{self.name}({self.__wrapped__!r}, argnums={self.argnums})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        maker = value_and_grad if self.gives_value else grad
        return pickled_by_name(self) or (maker, (self.__wrapped__, self.argnums))


def _trace_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Trace | None:
    return trace_among(items_of([it for it in (*args, kwargs) if type(it) is not np.ndarray]))


def _as_arrays(value: Any) -> Any:
    """A number would reach the body as it is."""
    if isinstance(value, int | float | complex | np.generic):
        return np.asarray(value)
    is_pytree = can_be_rebuilt(value) and not is_list_of_numbers(value)
    return map_items(value, _as_arrays) if is_pytree else value


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Return a function that gives the gradient of a formula, with no NaN from what is masked.

    Each product of the chain rule is zero if either factor is. Where a guard fires, a derivative
    is that of the unguarded formula if that is finite, and else 0.

    Parameters
    ----------
    function : callable
        A formula, as `fuse` takes it, that returns one real scalar.
    argnums : int or sequence of int, optional
        The positional arguments to take the gradient for. Each is a floating or complex array or
        number, or tuples, lists and dicts of them.

    Returns
    -------
    callable
        Takes the same arguments, NumPy or GPU arrays, and gives the gradient in the shape, dtype
        and nesting of its argument; a tuple of them if `argnums` is a sequence. For a complex
        argument that is the direction of steepest ascent. It may be used inside another formula.

    See Also
    --------
    value_and_grad, fuse

    Examples
    --------
    >>> import numpy as np, nonan
    >>> def loss(pred, target):
    ...     return nonan.weighted_mean((pred - target) ** 2, ~np.isnan(target))
    >>> nonan.grad(loss)(np.zeros(3), np.array([-1, np.nan, -2]))
    array([1., 0., 2.])
    >>> nonan.grad(nonan.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """
    return Gradient(function, argnums, gives_value=False)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Any, Any]]:
    """Return a function that gives a formula's value and its gradient, which share their work.

    Parameters
    ----------
    function : callable
    argnums : int or sequence of int, optional
        As for `grad`.

    Returns
    -------
    callable
        Gives ``(value, gradient)``, as ``scipy.optimize.minimize(..., jac=True)`` takes them.

    See Also
    --------
    grad

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.value_and_grad(lambda x: np.sqrt((x * x).sum()))(np.zeros(2))
    (np.float64(0.0), array([0., 0.]))
    """
    return Gradient(function, argnums, gives_value=True)


def stop_gradient(x: Any, /) -> Any:
    """Return `x` as a constant: inside a formula, no gradient passes through it.

    Parameters
    ----------
    x : array_like, or tuples, lists and dicts of them

    Returns
    -------
    array_like
        The same values. Outside a formula that is `x` itself.

    See Also
    --------
    grad

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.grad(lambda x: x * nonan.stop_gradient(x))(3.0)
    np.float64(3.0)
    """

    def stopped(value: Any) -> Any:
        packages = {it.__module__.partition(".")[0] for it in type(value).__mro__}
        if framework := next((it for it in ("torch", "jax", "jaxlib") if it in packages), None):
            trace = differentiated_trace.get()
            if trace is None or not trace.has_own_promotion:
                home = framework.removesuffix("lib")
                raise TypeError(f"outside nonan.{home}.fuse, write nonan.{home}.stop_gradient")
            value = trace.closed_over(value)
        return value._like_self(STOP_GRADIENT(value)) if type(value) is Traced else value

    return map_nested(x, stopped)


grad.__module__ = value_and_grad.__module__ = stop_gradient.__module__ = "nonan"
