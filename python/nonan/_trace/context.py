"""Sets a context variable for the length of one call."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def call_with(variable: ContextVar[T], value: T, function: Callable[[], R]) -> R:
    """In a copy of the context. Ctrl-C could land between a `set` and the `try` that resets it."""
    context = copy_context()
    context.run(variable.set, value)
    return context.run(function)
