"""nonan's functions, statistics and fused formulas on JAX's arrays, with no NaN in their gradients.

>>> import jax, nonan.jax
>>> jax.grad(lambda p: nonan.jax.xlogy(p, p).sum())(jax.numpy.array([0.0, 1.0]))
Array([0., 1.], dtype=float32)
"""

import typing as _typing
from collections import abc as _abc

from nonan._frameworks import call as _call
from nonan.jax._framework import JAX as _JAX


def fuse(function: _abc.Callable[..., _typing.Any], /) -> _abc.Callable[..., _typing.Any]:
    """Make a formula one op of JAX's, in whose derivatives a zero wins over NaN and infinity.

    Parameters
    ----------
    function : callable
        A body as `nonan.fuse` takes it: written with operators, and with NumPy's and nonan's
        functions. Dtypes follow JAX's rules.

    Returns
    -------
    callable
        Takes and returns JAX's arrays, and works under its transformations. Arrays that the body
        closes over get their gradients too. XLA runs it, so the rounding is XLA's.

    Examples
    --------
    >>> import jax, numpy as np, nonan.jax
    >>> @nonan.jax.fuse
    ... def total_root(x):
    ...     return np.where(x > 0, np.sqrt(x), 0).sum()
    >>> jax.grad(total_root)(jax.numpy.array([-1.0, 0.0, 4.0]))
    Array([0.  , 0.  , 0.25], dtype=float32)
    """
    return _call.Fused(_JAX, function, fuse)


__all__ = ["fuse"]
__all__ += _call.NAMESAKES
globals().update({name: _call.namesake(_JAX, name, __name__) for name in _call.NAMESAKES})

if _typing.TYPE_CHECKING:
    import jax

    def __getattr__(name: str) -> _abc.Callable[..., jax.Array]: ...
