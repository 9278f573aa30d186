"""The warnings for compiled code that `protect` cannot guard."""

import warnings
from contextvars import ContextVar

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import nodes

#: Whether a protected function is running. The passes that it begins itself are guarded too.
IS_INSIDE = ContextVar("is_inside", default=False)


def warn_if_unguarded(node: Node) -> None:
    if internals.is_compiled(node) and nodes.COMPILED not in node.metadata:
        warn_of_backend("another")


def notice_backend(name: str | None) -> None:
    """A derivative that is taken wholly within a region leaves no node for a pass to meet."""
    if IS_INSIDE.get():
        warn_of_backend(name)


def warn_of_backend(name: str | None) -> None:
    if name not in (None, "nonan", "eager"):
        warn(
            "protect cannot guard a region that TorchScript or another backend has compiled",
            '; use torch.compile(..., backend="nonan")',
        )


def warn(reason: str, advice: str = "") -> None:
    message = f"{reason}, so this gradient is PyTorch's own{advice}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
