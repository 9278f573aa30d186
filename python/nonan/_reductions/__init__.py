"""The ready-made reductions, on NumPy, GPU and dask arrays."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from nonan._fuse.call import finish, run_fused
from nonan._fuse.constant import constant
from nonan._fuse.operands import as_array
from nonan._fuse.trace import Trace
from nonan._ir.dtypes import WEAK, scalar_as
from nonan._ir.shapes import Axis
from nonan._nonan import DefaultFloatModes, Replays
from nonan._reductions import recipes

Function = TypeVar("Function", bound=Callable[..., Any])

_replays = Replays()


def _public(function: Function) -> Function:
    # Pickles name the function by this module, so it must never change.
    function.__module__ = "nonan"
    return function


def _reduce(*call: Any) -> Any:
    """A call is a recipe, `axis`, `keepdims` and the operands."""
    result = _replays.run(call)
    return _trace_and_run(*call) if result is None else result


def _trace_and_run(recipe: recipes.Recipe, axis: Axis, keepdims: bool, *given: Any) -> Any:
    dask_array = getattr(sys.modules.get("dask.array"), "Array", ())
    operands = [
        it if type(it) in WEAK or isinstance(it, dask_array) else as_array(it) for it in given
    ]
    dtype = recipe.dtype(operands)
    for index, operand in enumerate(operands):
        if type(operand) in WEAK:
            with DefaultFloatModes():
                operands[index] = constant(scalar_as(operand, dtype))
    if any(isinstance(it, dask_array) for it in operands):
        from nonan._reductions.lazy import lazily

        return lazily(recipe, dtype, axis, keepdims, *operands)

    def finish_and_keep(trace: Trace, returned: Any) -> Any:
        result = finish(trace, returned)
        _replays.keep((recipe, axis, keepdims, *given), trace)
        return result

    return run_fused(recipe.body(dtype, axis, keepdims), operands, {}, finish_and_keep)


@_public
def weighted_sum(x: ArrayLike, w: ArrayLike, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """Return ``sum(mul_no_nan(x, w))``: a zero weight removes a NaN or an infinity.

    Parameters
    ----------
    x, w : array_like
        Values and weights, broadcast against each other. GPU arrays give a GPU array, and dask
        arrays a lazy one.
    axis : int or tuple of int, optional
        The axes to sum over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    weighted_mean

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_sum([1, np.nan, 3], [2, 0, 1])
    np.float64(5.0)
    """
    return _reduce(recipes.WEIGHTED_SUM, axis, keepdims, x, w)


@_public
def weighted_mean(x: ArrayLike, w: ArrayLike, *, axis: Axis = None, keepdims: bool = False) -> Any:
    """Return ``div_no_nan(sum(mul_no_nan(x, w)), sum(w))``: 0 where the weights add up to zero.

    Parameters
    ----------
    x, w : array_like
        Values and weights, broadcast against each other before either is summed. GPU arrays give a
        GPU array, and dask arrays a lazy one.
    axis : int or tuple of int, optional
        The axes to average over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    weighted_sum

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_mean([[np.inf, 1], [2, 4]], [[0, 1], [0, 0]], axis=-1)
    array([1., 0.])
    """
    return _reduce(recipes.WEIGHTED_MEAN, axis, keepdims, x, w)


@_public
def cross_entropy(p: ArrayLike, q: ArrayLike, *, axis: Axis = -1, keepdims: bool = False) -> Any:
    """Return ``-sum(xlogy(p, q))``, in nats: a class with ``p == 0`` adds nothing.

    Parameters
    ----------
    p, q : array_like
        True and predicted probabilities, broadcast against each other, and not normalised. GPU
        arrays give a GPU array, and dask arrays a lazy one.
    axis : int, tuple of int or None, optional
        The axes of the classes; the last by default.
    keepdims : bool, optional
        Keep those axes, at length 1.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    xlogy, normalize

    Examples
    --------
    >>> import nonan
    >>> nonan.cross_entropy([[1, 0], [0, 1]], [[1, 0], [0.5, 0.5]])
    array([0.        , 0.69314718])
    """
    return _reduce(recipes.CROSS_ENTROPY, axis, keepdims, p, q)


@_public
def normalize(x: ArrayLike, *, axis: Axis = -1) -> Any:
    """Return ``div_no_nan(x, sum(x, keepdims=True))``: zeros where `x` adds up to zero.

    Parameters
    ----------
    x : array_like
        A GPU array gives a GPU array, and a dask array a lazy one.
    axis : int, tuple of int or None, optional
        The axes along which the result adds up to 1; the last by default.

    Returns
    -------
    ndarray
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    cross_entropy

    Examples
    --------
    >>> import nonan
    >>> nonan.normalize([[1, 3], [0, 0]])
    array([[0.25, 0.75],
           [0.  , 0.  ]])
    """
    return _reduce(recipes.NORMALIZE, axis, True, x)
