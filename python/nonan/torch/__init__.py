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
from nonan.torch._framework import TORCH as _TORCH


def fuse(function: _abc.Callable[..., _typing.Any], /) -> _abc.Callable[..., _typing.Any]:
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
        PyTorch's ops. Tensors that the body closes over get their gradients too; `torch.compile`
        needs them, or their module, as arguments.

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


__all__ = ["fuse"]
__all__ += _call.NAMESAKES
globals().update({it: _call.namesake(_TORCH, it, __name__) for it in _call.NAMESAKES})

if _typing.TYPE_CHECKING:
    import torch

    def __getattr__(name: str) -> _abc.Callable[..., torch.Tensor]: ...
