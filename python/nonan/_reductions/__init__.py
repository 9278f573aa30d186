"""The statistics, on NumPy and GPU arrays, inside formulas, and on other libraries' containers."""

import math
import numbers
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nonan._containers.adapters import repeated_on_series
from nonan._ir.ops import Whole
from nonan._ir.shapes import Axis
from nonan._reductions import exponentials, moments, norms, readings, request, variances
from nonan._reductions.recipes import Recipe

Function = TypeVar("Function", bound=Callable[..., Any])

_REAL, _REAL_WEIGHTS = slice(None), slice(1, None)
_RECIPES: dict[str, Callable[..., Recipe]] = {
    "weighted_sum": partial(Recipe, compute=moments.weighted_sum),
    "weighted_mean": partial(Recipe, compute=moments.weighted_mean),
    "weighted_var": partial(Recipe, compute=variances.weighted_var, real_operands=_REAL_WEIGHTS),
    "weighted_std": partial(
        Recipe, compute=partial(variances.weighted_var, is_root=True), real_operands=_REAL_WEIGHTS
    ),
    "cross_entropy": partial(Recipe, compute=moments.cross_entropy, is_weighted=False),
    "normalize": partial(Recipe, compute=norms.normalize, is_weighted=False, keeps_shape=True),
    "logsumexp": partial(Recipe, compute=exponentials.logsumexp, real_operands=_REAL),
    "softmax": partial(Recipe, compute=exponentials.softmax, real_operands=_REAL, keeps_shape=True),
    "log_softmax": partial(
        Recipe, compute=exponentials.log_softmax, real_operands=_REAL, keeps_shape=True
    ),
}
STATISTICS = tuple(_RECIPES)
_AVERAGES = ("weighted_mean", "weighted_var", "weighted_std")
_MAY_BE_AXES = (int, np.integer, str, tuple, list)


def _public(function: Function) -> Function:
    # Pickles name the function by this module, so it must never change.
    function.__module__ = "nonan"
    return function


def _checked_recipe(
    name: str,
    skipna: Any = False,
    fill: Any = 0,
    ddof: Any = 0,
    reliability: Any = False,
    ord: Any = None,
) -> Recipe:
    has_default_fill = fill is None and name in _AVERAGES
    if has_default_fill:
        fill = math.nan if skipna else 0
    if not _is_number(fill):
        raise TypeError(f"the fill of {name} must be a number, not {fill!r}")
    if not (isinstance(ddof, numbers.Real) and 0 <= float(ddof) < math.inf):
        raise ValueError(f"the ddof of {name} must be a number from 0 up, not {ddof!r}")
    if not (ord is None or (_is_number(ord) and ord in (1, 2, math.inf))):
        raise ValueError(f"the ord of {name} must be None, 1, 2 or np.inf, not {ord!r}")
    fill = complex(fill) if np.iscomplexobj(fill) else float(fill)
    ord = None if ord is None else abs(complex(ord))
    options = {"skipna": bool(skipna), "fill": fill, "ddof": float(ddof), "ord": ord}
    # No two NaNs are equal, so that each would have a recipe, and be traced, of its own.
    options["fill"] = math.nan if isinstance(fill, float) and math.isnan(fill) else fill
    return _recipe(
        name, has_default_fill=has_default_fill, reliability=bool(reliability), **options
    )


@lru_cache(maxsize=256, typed=True)
def _recipe(name: str, **options: Any) -> Recipe:
    return _RECIPES[name](name, **options)


def _is_number(value: object) -> bool:
    is_numpys = isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufcV"
    return isinstance(value, numbers.Number) or (is_numpys and not np.ndim(value))  # type: ignore[arg-type]


_kept_recipe = lru_cache(maxsize=256, typed=True)(_checked_recipe)


def recipe_of(op: Whole) -> Recipe:
    """Of what `Recipe.as_whole` recorded."""
    names = "skipna", "fill", "ddof", "reliability", "ord"
    skipna, fill, *others = map(op.options.get, names)
    fill = (complex if "j" in str(fill) else float)(str(fill))
    return _kept_recipe(op.name, skipna, fill, *others)


def _reduce(options: tuple[Any, ...], axis: Axis, keepdims: bool, dim: Any, *operands: Any) -> Any:
    """`options` are the name and then the arguments of `_checked_recipe`."""
    try:
        recipe = _kept_recipe(*options)
    except TypeError:  # Unhashable, perhaps.
        recipe = _checked_recipe(*options)
    if recipe.is_weighted and operands[1] is None:
        operands = operands[:1]
    if dim is None:
        result = request.repeated((recipe, axis, keepdims, *operands))
        if result is None and keepdims is recipe.keeps_shape:
            result = repeated_on_series(recipe, axis, operands)
        if result is not None:
            return result
    elif axis is not None and axis != -1:
        raise TypeError(f"{recipe.name} takes axis= or dim=, not both")
    if recipe.is_weighted and len(operands) == 2 and isinstance(operands[1], _MAY_BE_AXES):
        readings.refuse_an_axis(recipe.name, *operands)
    return request.Request(recipe, axis, keepdims, dim).dispatch(operands)


def divisor_of_variance(w: Any, axes: tuple[int, ...], ddof: float, reliability: bool) -> Any:
    """With these floating weights, for its gradient. The axes are kept."""
    return _reduce(("weighted_sum", False, 0, ddof, reliability), axes, True, None, w, None)


@_public
def weighted_sum(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    dim: Any = None,
) -> Any:
    """Return ``sum(w * x)``, where a zero weight removes even a NaN or an infinity.

    Parameters
    ----------
    x : array_like
        The values.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.
    skipna : bool, optional
        Also remove each element whose value or weight is NaN.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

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
    return _reduce(("weighted_sum", skipna), axis, keepdims, dim, x, w)


@_public
def weighted_mean(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    fill: complex | None = None,
    dim: Any = None,
) -> Any:
    """Return ``sum(w * x) / sum(w)``, or `fill` where the weights add up to zero.

    Parameters
    ----------
    x : array_like
        The values.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.
    skipna : bool, optional
        Also remove each element whose value or weight is NaN.
    fill : scalar, optional
        The result where the weights add up to zero. By default it is 0, but NaN or the
        container's missing value with `skipna`, or for pandas, xarray or masked operands.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives. Where terms do not cancel it is within 1 ULP, or 4
        if it is complex.

    See Also
    --------
    weighted_sum, weighted_var

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_mean([[np.inf, 1], [2, 4]], [[0, 1], [0, 0]], axis=-1)
    array([1., 0.])
    >>> nonan.weighted_mean([np.nan, 2, 5], [1, 2, 1], skipna=True)
    np.float64(3.0)
    """
    return _reduce(("weighted_mean", skipna, fill), axis, keepdims, dim, x, w)


@_public
def weighted_var(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    fill: float | None = None,
    ddof: float = 0,
    reliability: bool = False,
    dim: Any = None,
) -> Any:
    """Return ``sum(w * abs(x - mean)**2) / (sum(w) - ddof)``.

    Parameters
    ----------
    x : array_like
        The values.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.
    skipna : bool, optional
        Also remove each element whose value or weight is NaN.
    fill : scalar, optional
        The result where the weights add up to zero, or `ddof` uses them up. By default it is 0,
        but NaN or the container's missing value with `skipna`, or for pandas, xarray or masked
        operands.
    ddof : float, optional
        Taken from the sum of the weights, which are counts. If more than `ddof` elements remain,
        and yet their weights add up to no more, they are not counts and the result is NaN.
    reliability : bool, optional
        For weights that are not counts: divide by ``sum(w) - ddof * sum(w**2) / sum(w)``, as
        ``np.cov`` does for `aweights`. Their scale then does not matter.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        Real, and within 4 ULP however large the mean is. Equal values give 0.

    See Also
    --------
    weighted_std, weighted_mean

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_var([1e15 + 1, 1e15 + 5, np.nan], [3, 1, 0])
    np.float64(3.0)
    >>> nonan.weighted_var([1, 2, 3], [0.25, 0.5, 0.25], ddof=1, reliability=True)
    np.float64(0.8)
    """
    return _reduce(("weighted_var", skipna, fill, ddof, reliability), axis, keepdims, dim, x, w)


@_public
def weighted_std(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    fill: float | None = None,
    ddof: float = 0,
    reliability: bool = False,
    dim: Any = None,
) -> Any:
    """Return the root of `weighted_var`, even where that is out of range.

    Parameters
    ----------
    x : array_like
        The values.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.
    skipna : bool, optional
        Also remove each element whose value or weight is NaN.
    fill : scalar, optional
        The result where the weights add up to zero, or `ddof` uses them up. By default it is 0,
        but NaN or the container's missing value with `skipna`, or for pandas, xarray or masked
        operands.
    ddof : float, optional
        Taken from the sum of the weights, which are counts. If more than `ddof` elements remain,
        and yet their weights add up to no more, they are not counts and the result is NaN.
    reliability : bool, optional
        For weights that are not counts: divide by ``sum(w) - ddof * sum(w**2) / sum(w)``, as
        ``np.cov`` does for `aweights`. Their scale then does not matter.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        Real, and within 4 ULP however large the mean is. Equal values give 0.

    See Also
    --------
    weighted_var

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_std([1e300, -1e300])
    np.float64(1e+300)
    """
    return _reduce(("weighted_std", skipna, fill, ddof, reliability), axis, keepdims, dim, x, w)


@_public
def cross_entropy(
    p: ArrayLike, q: ArrayLike, *, axis: Axis = -1, keepdims: bool = False, dim: Any = None
) -> Any:
    """Return ``-sum(xlogy(p, q))``, in nats: a class with ``p == 0`` adds nothing.

    Parameters
    ----------
    p, q : array_like
        True and predicted probabilities, broadcast against each other, and not normalised.
    axis : int, tuple of int or None, optional
        The axes to reduce over; the last by default.
    keepdims : bool, optional
        Keep those axes, at length 1.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    xlogy, rel_entr, log_softmax

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.cross_entropy([[1, 0], [0, 1]], [[1, 0], [0.5, 0.5]])
    array([0.        , 0.69314718])
    """
    return _reduce(("cross_entropy",), axis, keepdims, dim, p, q)


@_public
def normalize(
    x: ArrayLike, *, axis: Axis = -1, ord: float | None = None, fill: complex = 0, dim: Any = None
) -> Any:
    """Return `x` over its sum or its norm, or `fill` where that is zero.

    Parameters
    ----------
    x : array_like
    axis : int, tuple of int or None, optional
        The axes to reduce over; the last by default.
    ord : None, 1, 2 or np.inf, optional
        The norm to divide by, in place of the sum.
    fill : scalar, optional
        The result where the divisor is zero.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    softmax

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.normalize([[1, 3], [0, 0]])
    array([[0.25, 0.75],
           [0.  , 0.  ]])
    >>> nonan.normalize([3e200, 4e200], ord=2)
    array([0.6, 0.8])
    """
    return _reduce(("normalize", False, fill, 0, False, ord), axis, True, dim, x)


@_public
def logsumexp(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    dim: Any = None,
) -> Any:
    """Return ``log(sum(w * exp(x)))``, which is ``-inf`` where all are removed.

    Parameters
    ----------
    x : array_like
        Real logits.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and
        within ``4 * eps * (1 + abs(max(x)) + abs(result))``. A negative weight gives NaN.

    See Also
    --------
    softmax, log_softmax

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.logsumexp([1000, 1000, np.nan], [0.5, 0.5, 0])
    np.float64(1000.0)
    """
    return _reduce(("logsumexp",), axis, keepdims, dim, x, w)


@_public
def softmax(x: ArrayLike, w: ArrayLike | None = None, *, axis: Axis = -1, dim: Any = None) -> Any:
    """Return ``w * exp(x) / sum(w * exp(x))``, which is 0 for what is removed, even if all is.

    Parameters
    ----------
    x : array_like
        Real logits.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; the last by default.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and within ``8 + abs(x - max(x))`` ULP. Logits
        of ``inf`` share the whole by their weights. A negative weight gives NaN.

    See Also
    --------
    log_softmax, logsumexp

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.softmax([[1, 1, np.nan], [1, 2, 3]], [[1, 1, 0], [0, 0, 0]])
    array([[0.5, 0.5, 0. ],
           [0. , 0. , 0. ]])
    """
    return _reduce(("softmax",), axis, True, dim, x, w)


@_public
def log_softmax(
    x: ArrayLike, w: ArrayLike | None = None, *, axis: Axis = -1, dim: Any = None
) -> Any:
    """Return the logarithm of `softmax`, which is ``-inf`` for what is removed.

    Parameters
    ----------
    x : array_like
        Real logits.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; the last by default.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and
        within ``4 * eps * (1 + abs(max(x)) + abs(result))``.

    See Also
    --------
    softmax, logsumexp

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.log_softmax([0, -1000, np.nan], [True, True, False])
    array([    0., -1000.,   -inf])
    """
    return _reduce(("log_softmax",), axis, True, dim, x, w)
