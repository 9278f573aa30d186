"""What `torch.compile` sees of a fused function: one call, which it runs on stand-ins.

Its operands are the tensors and the numbers within the body's reach.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import nonan
from nonan._array.operands import Opaque
from nonan._frameworks.call import NAMESAKES
from nonan._trace.call import run_inside
from nonan._trace.trace import differentiated_trace
from nonan.torch import _internals as internals
from nonan.torch._reach import Reach, installed, key_of, known, rebuilt
from nonan.torch._tensors import NUMPY_DTYPES

_NUMBERS = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}


def _specialised(leaves: Sequence[Any], kinds: Sequence[type]) -> list[Any]:
    return [_NUMBERS[type(it)](it) if type(it) in kinds else it for it in leaves]


def _as_opaque(tensor: torch.Tensor) -> Opaque:
    return Opaque(tensor, np.empty(0, NUMPY_DTYPES[tensor.dtype]))


def _is_nonans(body: Any) -> bool:
    return body[0] == "known" and any(known(body[1]) is getattr(nonan, it) for it in NAMESAKES)


def _run_rebuilt(key: str, leaves: Sequence[Any]) -> Any:
    run, body, operands, places, _ = known(key)
    if _is_nonans(body):  # Its options are no arrays, although they may be lists.
        return known(run)(known(body[1]), *rebuilt(operands, leaves, _as_opaque))

    def whole() -> Any:
        trace = differentiated_trace.get()
        assert trace

        def rebuild(description: Any) -> Any:
            return rebuilt(description, leaves, lambda it: trace.closed_over(_as_opaque(it)))

        with installed(places, rebuild):
            return run_inside(trace, rebuild(body), *rebuild(operands))

    return known(run)(whole, (), {})


@internals.nonstrict_trace  # type: ignore[untyped-decorator]
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call(key: str, *given: Any) -> Any:
    _, body, operands, _, names = known(key)
    # A symbol is no instance of `int` or `float`, and nonan's functions tell an axis by its type.
    asks_types = not {"isinstance", "isscalar", "type"}.isdisjoint(names.split())
    kinds = list(_NUMBERS) if asks_types else [torch.SymInt] * _is_nonans(body)
    # The number of groups is a length, and so may stay a symbol.
    groups = _is_nonans(body) and rebuilt(operands, given, lambda it: it)[1].get("groups")
    leaves = [it if it is groups else _specialised([it], kinds)[0] for it in given]
    try:
        if not _NUMBERS.keys().isdisjoint(map(type, leaves)):
            try:
                return _run_rebuilt(key, leaves)
            except Exception:  # The body needs their values, and is compiled for each.
                leaves = _specialised(leaves, list(_NUMBERS))
        return _run_rebuilt(key, leaves)
    except Exception as error:
        # The compiler reports any error here as an unsupported output.
        if internals.is_compiling():
            warnings.warn(f"a fused function cannot be compiled: {error}", stacklevel=1)
        raise


def compilable(run: Callable[..., Any], body: Any) -> Callable[..., Any]:
    # Where the compiler has given up on a caller, it would try the functions beneath.
    uncompiled = torch.compiler.disable(run)

    def function(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return uncompiled(body, args, kwargs)
        names = ""
        while True:
            reach = Reach(names)
            described = reach.describe(body), reach.describe((args, kwargs))
            if reach.names == names:
                break
            names = reach.names
        if not reach.is_whole:
            return uncompiled(body, args, kwargs)
        key = key_of((key_of(run), *described, tuple(reach.places), names))
        # Dynamo would fail to guard the key itself, and needs no guard for a new string.
        return _call("".join([key, ""]), *reach.leaves)

    return function
