"""nonan's functions, statistics and fused formulas on tensors, with no NaN in their gradients.

>>> import torch, nonan.torch
>>> p = torch.tensor([0.0, 1.0], requires_grad=True)
>>> nonan.torch.xlogy(p, p).sum().backward()
>>> p.grad
tensor([0., 1.])
"""

import typing as _typing
from collections import abc as _abc

from nonan._frameworks import call as _call
from nonan._frameworks.report import Report as _Report
from nonan.torch import _internals
from nonan.torch._framework import TORCH as _TORCH

_P = _typing.ParamSpec("_P")
_R = _typing.TypeVar("_R")
_Target = _typing.TypeVar("_Target")


def fuse(function: _abc.Callable[_P, _R], /) -> _abc.Callable[_P, _R]:
    """Make a formula one op of PyTorch's, in whose derivatives a zero wins over NaN and infinity.

    Parameters
    ----------
    function : callable
        A body as `nonan.fuse` takes it: written with operators, and with NumPy's and nonan's
        functions. Dtypes follow PyTorch's rules.

    Returns
    -------
    callable
        Takes and returns tensors. On the CPU both passes run on nonan's kernels, and elsewhere on
        PyTorch's ops. Tensors that the body closes over get their gradients too.

    Examples
    --------
    >>> import torch, nonan.torch
    >>> @nonan.torch.fuse
    ... def loss(pred, target):
    ...     return nonan.weighted_mean((pred - target) ** 2, target == target)
    >>> pred = torch.zeros(3, requires_grad=True)
    >>> loss(pred, torch.tensor([-1, torch.nan, -2])).backward()
    >>> pred.grad
    tensor([1., 0., 2.])
    """
    return _call.Fused(_TORCH, function, fuse)


def protect(target: _Target, /) -> _Target:
    """Keep the NaNs and infinities that a result does not depend on out of its gradients.

    In each product of the chain rule a zero then wins. No value changes, nor any gradient that was
    finite, and a NaN that the result depends on stays.

    Parameters
    ----------
    target : Tensor, Module or callable
        The graph behind the tensor, or behind the results of each call, is guarded. Code that
        `torch.compile` compiles needs ``backend="nonan"`` as well.

    Returns
    -------
    Tensor, Module or callable
        The same tensor, a module that shares all its state with `target`, or a function.

    Examples
    --------
    >>> import torch, nonan.torch
    >>> x = torch.tensor([-1.0, 0.0, 4.0], requires_grad=True)
    >>> nonan.torch.protect(torch.where(x > 0, x.sqrt(), 0).sum()).backward()
    >>> x.grad
    tensor([0.0000, 0.0000, 0.2500])
    """
    from nonan.torch._protect import wrappers

    return wrappers.protect(target)  # type: ignore[no-any-return]


def diagnose(
    function: _abc.Callable[..., _typing.Any], /, *args: _typing.Any, **kwargs: _typing.Any
) -> _Report:
    """Find where the NaNs and infinities arise that reach a loss or its gradients.

    Parameters
    ----------
    function : callable
        Returns a scalar tensor. It is differentiated for each tensor that requires a gradient.
        Parameters, their ``.grad``, buffers and random states are left as they were.
    *args, **kwargs
        Its arguments.

    Returns
    -------
    Report
        Print it to see each place, with its line and whether `protect` cures it. It is false if
        no NaN or infinity matters.

    Examples
    --------
    >>> import torch, nonan.torch
    >>> x = torch.tensor([-1.0, 4.0], requires_grad=True)
    >>> report = nonan.torch.diagnose(lambda x: torch.where(x > 0, x.sqrt(), 0).sum(), x)
    >>> [(it.op, it.phase, it.cured) for it in report.findings]
    [('sqrt', 'forward', True)]
    """
    from nonan.torch._protect import diagnosis

    return diagnosis.diagnose(function, args, kwargs)


# `_protect` needs private names of PyTorch's, so it is imported only by the calls that use it.
def _backend(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
    from nonan.torch._protect import compiler

    return compiler.backend(*args, **kwargs)


_internals.register_backend(_backend, name="nonan")


if _typing.TYPE_CHECKING:
    from nonan.torch._namesakes import *  # noqa: F403
else:
    __all__ = ["diagnose", "fuse", "protect"]
    __all__ += _call.NAMESAKES
    globals().update({it: _call.namesake(_TORCH, it, __name__) for it in _call.NAMESAKES})
