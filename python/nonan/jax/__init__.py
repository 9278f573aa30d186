"""nonan's functions, statistics and fused formulas on JAX's arrays, with no NaN in their gradients.

>>> import jax, nonan.jax
>>> jax.grad(lambda p: nonan.jax.xlogy(p, p).sum())(jax.numpy.array([0.0, 1.0]))
Array([0., 1.], dtype=float32)
"""

import typing as _typing
from collections import abc as _abc

from nonan._frameworks import call as _call
from nonan._frameworks import report as _report
from nonan.jax._framework import JAX as _JAX

_P = _typing.ParamSpec("_P")
_R = _typing.TypeVar("_R")


def fuse(function: _abc.Callable[_P, _R], /) -> _abc.Callable[_P, _R]:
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


def protect(function: _abc.Callable[_P, _R], /) -> _abc.Callable[_P, _R]:
    """Keep the NaNs and infinities that a function masks away out of its derivatives.

    No value changes, and no derivative that was finite. A NaN that the result depends on stays.

    Parameters
    ----------
    function : callable
        Ordinary JAX code that `jax.jit` could trace. It may take and return any pytrees, and
        whatever in them is not an array is static.

    Returns
    -------
    callable
        The same function, in whose derivatives a zero wins over NaN and infinity.

    Examples
    --------
    >>> import jax, jax.numpy as jnp, nonan.jax
    >>> def total_root(x):
    ...     return jnp.where(x > 0, jnp.sqrt(x), 0).sum()
    >>> jax.grad(nonan.jax.protect(total_root))(jnp.array([-1.0, 0.0, 4.0]))
    Array([0.  , 0.  , 0.25], dtype=float32)
    """
    # It needs JAX's private names, whose changes must not break the rest of this module.
    from nonan.jax._protect import transform

    return transform.protect(function)


def diagnose(
    function: _abc.Callable[..., _typing.Any], /, *args: _typing.Any, **kwargs: _typing.Any
) -> _report.Report:
    """Run a function and its gradient, and tell which NaNs and infinities matter.

    Parameters
    ----------
    function : callable
        JAX code that returns a real scalar, without `protect`.
    *args, **kwargs
        Its arguments. The gradient is in the floating-point leaves of the first.

    Returns
    -------
    Report
        Its `str` lists each place where one arises and reaches the result or the gradient, with
        the op, the line, and whether `protect` cures it. It is false if there is none.

    Examples
    --------
    >>> import jax.numpy as jnp, nonan.jax
    >>> def total_root(x):
    ...     return jnp.where(x > 0, jnp.sqrt(x), 0).sum()
    >>> report = nonan.jax.diagnose(total_root, jnp.array([-1.0, 4.0]))
    >>> [(it.op, it.phase, it.operands, it.cured) for it in report.findings]
    [('sqrt', 'forward', (-1.0,), True)]
    """
    from nonan.jax._protect import diagnosis

    return diagnosis.diagnose(function, args, kwargs)


if _typing.TYPE_CHECKING:
    from nonan.jax._namesakes import *  # noqa: F403
else:
    __all__ = ["diagnose", "fuse", "protect"]
    __all__ += _call.NAMESAKES
    globals().update({it: _call.namesake(_JAX, it, __name__) for it in _call.NAMESAKES})
