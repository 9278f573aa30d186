"""What `torch.compile` sees of a fused function: one call, which it runs on stand-ins for tensors.

It compiles again only when something that it has read changes. So the call has the function's
name, and the numbers within the body's reach, among its arguments.
"""

import functools
import inspect
import uuid
import warnings
from collections.abc import Callable
from types import CodeType
from typing import Any
from weakref import WeakValueDictionary

import torch

from nonan._trace.pytrees import map_nested

_BY_NAME: WeakValueDictionary[str, Callable[..., Any]] = WeakValueDictionary()
_NUMBERS = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}


def _as_number(value: Any) -> Any:
    return _NUMBERS[type(value)](value) if type(value) in _NUMBERS else value


@torch._dynamo.nonstrict_trace  # type: ignore[untyped-decorator]
def _call_by_name(name: str, *given: Any) -> Any:
    args, kwargs, _ = map_nested(given, _as_number)
    try:
        return _BY_NAME[name](*args, **kwargs)
    except Exception as error:
        # The compiler reports any error here as an unsupported output.
        if torch.compiler.is_compiling():
            warnings.warn(f"a fused function cannot be compiled: {error}", stacklevel=1)
        raise


def _names_in(code: CodeType) -> list[str]:
    inner = (it for it in code.co_consts if isinstance(it, CodeType))
    return [*code.co_names, *(name for it in inner for name in _names_in(it))]


def _numbers_in_reach(body: Any, names: list[str], args: list[Any]) -> list[Any]:
    """Those that it closes over or names, and the attributes of the modules that it is given."""
    values = [it for arg in args if isinstance(arg, torch.nn.Module) for it in vars(arg).values()]
    if inspect.isfunction(body):
        values += [cell.cell_contents for cell in body.__closure__ or ()]
        values += [body.__globals__.get(name) for name in names]
    return [it for it in values if isinstance(it, (bool, int, float, str))]


def compilable(run: Callable[..., Any], body: object) -> Callable[..., Any]:
    while isinstance(body, functools.partial):
        body = body.func
    owner, body = getattr(body, "__self__", None), getattr(body, "__func__", body)
    names = _names_in(body.__code__) if inspect.isfunction(body) else []
    name = uuid.uuid4().hex
    # Where the compiler has given up on a caller, it would try the functions beneath.
    _BY_NAME[name] = run = torch.compiler.disable(run)

    @functools.wraps(run, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            return run(*args, **kwargs)
        numbers = _numbers_in_reach(body, names, [owner, *args, *kwargs.values()])
        return _call_by_name(name, args, kwargs, numbers)

    return function
