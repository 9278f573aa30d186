"""The covariances and the correlations of all pairs of columns, by matrix products.

Each column is centred on its own mean. A pair that lacks some rows has other means, for which its
sums are then corrected. Where that correction cancels most of a sum, the CPU takes the pair again
by itself. The other back ends give NaN if half of its digits are gone.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nonan._array.functions import ufuncs, xp
from nonan._array.operands import as_array
from nonan._autodiff.linear import STOP_GRADIENT, emit, spread, unless, working
from nonan._autodiff.point import Rule, squared_modulus
from nonan._autodiff.products import matrix_product
from nonan._compile.calls import KERNELS
from nonan._compile.executables import run_fused
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import ARANGE, INPUT, Composite, Kind, Target, primitive
from nonan._ir.shapes import Mismatch, Shape
from nonan._stats.covariance import weighted_corr, weighted_cov, within_one
from nonan._stats.moments import are_not_counts, is_used_up
from nonan._stats.public import public, public_like
from nonan._stats.scaling import on_parts, scale_for, times_both
from nonan._stats.sums import weighted_mean
from nonan._stats.totals import greatest_of
from nonan._trace.call import trace_among
from nonan._trace.containers import adapter_for
from nonan._trace.interpreter import make_graph, record
from nonan._trace.traced import Traced

#: By the size of a number: a sum that keeps less than this share of its terms' sizes is in doubt.
_KEPT = {4: 2.0**-4, 8: 2.0**-8}
#: So many elements are copied at a time for the pairs that are taken again.
_BATCH = 2**20


class Matrix(NamedTuple):
    """One call, whatever its operands."""

    is_correlation: bool
    skipna: bool
    fill: complex | None
    ddof: float = 0
    reliability: bool = False
    #: The elements of `x` that its container lacks.
    missing: Any = None

    @property
    def name(self) -> str:
        return "correlation_matrix" if self.is_correlation else "covariance_matrix"

    def of_missing_data(self) -> "Matrix":
        return self._replace(fill=math.nan if self.fill is None else self.fill)

    def of_pairs(self, x: Any, y: Any, w: Any, axis: int) -> Any:
        if self.is_correlation:
            return weighted_corr(x, y, w, axis=axis, skipna=self.skipna, fill=self.fill)
        options: Any = {"ddof": self.ddof, "reliability": self.reliability}
        return weighted_cov(x, y, w, axis=axis, skipna=self.skipna, fill=self.fill, **options)

    def check(self, x: Shape, w: Shape | None) -> None:
        if len(x) < 2:
            raise ValueError(
                f"{self.name} takes observations in rows and variables in columns, not the shape "
                f"{x}; for two vectors use weighted_{'corr' if self.is_correlation else 'cov'}"
            )
        if w is not None and (w[-1:] != x[-2:-1] or w[:-1] not in ((), x[:-2])):
            raise Mismatch(
                f"{self.name} takes a weight for each of the {x[-2]} rows, not the shape {w}",
                zip(w[::-1], x[-2::-1], strict=False),
            )

    def dispatch(self, x: Any, w: Any) -> Any:
        operands = [x] if w is None else [x, w]
        if adapter := adapter_for(operands, self.name):
            return adapter.of_columns(self, x, w)
        if trace := trace_among(operands):
            traced = (it if type(it) is Traced else trace.closed_over(it) for it in operands)
            return self._record(*traced)
        arrays = [it if it is None else as_array(it, self.name) for it in (x, w, self.missing)]
        return run_fused(self._record, arrays, {})

    def _record(self, x: Traced, w: Traced | None = None, missing: Traced | None = None) -> Traced:
        self.check(x.shape, None if w is None else w.shape)
        w = None if w is None else w[(*[None] * (x.ndim - 1 - w.ndim), ..., None)]
        # This checks the options and settles the dtype. With no elements it is the result, too.
        column = None if w is None else w[..., None]
        exact: Traced = self.of_pairs(x[..., None], x[..., None, :], column, -3)
        if not x.size:
            return exact
        dtype = working(exact.dtype)
        x = x.astype(dtype, copy=False)
        w = None if w is None else w.astype(np.finfo(dtype).dtype, copy=False)
        fill = (math.nan if self.skipna else 0.0) if self.fill is None else self.fill
        everywhere = spread(x.trace.number(True, np.dtype(bool)), (*x.shape[:-1], 1))
        is_kept = (x == x if self.skipna else everywhere) & (True if missing is None else ~missing)
        operands = [x.trace.number(fill, dtype), x, is_kept, *([] if w is None else [w])]
        # As a graph of its own it is traced once, and by NumPy's rules of promotion.
        forms = tuple(Node(INPUT, it.dtype, it.shape) for it in operands)
        (value,) = record(_graph_of(self._replace(fill=None, missing=None), forms), operands)
        return value.astype(exact.dtype, copy=False)


@memoized
def _graph_of(call: Matrix, forms: tuple[Node, ...]) -> Graph:
    def checked(fill: Traced, x: Traced, is_kept: Traced, *w: Traced) -> list[Traced]:
        value, kept = _Sums(call, x, is_kept, *w).finish(fill)
        operands = [value, kept, fill, x, is_kept, *w]
        return [emit(_CHECKED, value.dtype, value.shape, operands, **call._asdict())]

    return make_graph(checked, forms)


class _Sums:
    """Over the rows of each pair. Those of one column have it in the row of the matrix."""

    def __init__(self, call: Matrix, x: Traced, is_kept: Traced, w: Traced | None = None) -> None:
        self._call, rows, trace = call, (x.ndim - 2,), x.trace
        real = np.finfo(x.dtype).dtype
        self._kept, self._top, counts = is_kept.astype(real), trace.number(1, real), is_kept
        if w is not None:
            w = xp.where(w == w, w, 0) if call.skipna else w
            top = STOP_GRADIENT(greatest_of(abs(w), rows))
            self._top, counts = xp.where(top == 0, 1, top), is_kept & (w != 0)
            w = w / self._top
        weighted: Callable[[Traced], Traced] = (lambda it: it) if w is None else partial(_times, w)
        is_used = counts & xp.isfinite(x)
        size = greatest_of(xp.where(is_used, abs(x), 0), rows)
        self._scale = STOP_GRADIENT(scale_for(size))
        shares = is_used if w is None else xp.where(is_used, abs(w), 0)
        centre = STOP_GRADIENT(weighted_mean(x, shares, axis=rows, keepdims=True))
        scaled = partial(on_parts, lambda it: it * self._scale)
        d = scaled(x) - scaled(centre)
        d = xp.where(is_kept, d, 0)
        self._weight = self._with_kept(weighted(self._kept))
        self._count = self._weight if w is None else self._with_kept(counts.astype(real))
        self._pairs = self._weight if w is None else self._with_kept(w * w * self._kept)
        self._drift = on_parts(self._with_kept, weighted(d))
        self._squares = self._with_kept(weighted(squared_modulus(d)))
        self._products = matrix_product(weighted(d).mT, d.conj())
        self._varies = (counts & (x != centre)).any(rows, keepdims=True).mT

    def _with_kept(self, x: Traced) -> Traced:
        return matrix_product(x.mT, self._kept)

    def finish(self, fill: Traced) -> tuple[Traced, Traced]:
        """The matrix; and for each entry, the least share that cancellation has left of a sum."""
        weight, drift, squares, call = self._weight, self._drift, self._squares, self._call
        means = on_parts(lambda it: ufuncs.div_no_nan(it, weight), drift)
        spread = self._products - means * drift.mT.conj()
        spread = (spread + spread.mT.conj()) / 2
        own = squares - (means * drift.conj()).real
        info = np.finfo(own.dtype)
        is_faint = (squares < float(info.tiny / info.eps**2)) & self._varies
        # One row has no spread, whatever its roundings leave.
        spread = unless((self._count == 1) & xp.isfinite(spread), spread)
        kept = xp.where((self._count > 1) & (squares != 0), own / squares, 1)
        kept = unless(is_faint & (self._count > 1), kept)
        kept = unless((abs(weight) < float(info.tiny) ** 0.5) & (self._count > 0), kept)
        is_finite = xp.isfinite(own)
        spread = xp.where(is_finite & is_finite.mT, spread, math.nan)
        if call.is_correlation:
            is_flat = abs(own) <= abs(squares) * (16 * float(info.eps))
            is_flat = (is_flat | is_flat.mT) & (spread == spread)
            size = xp.sqrt(xp.where(is_flat, 1, own))
            value = on_parts(lambda it: it / (size * size.mT), spread)
            value = value + STOP_GRADIENT(within_one(value) - value)
            value = xp.where(_is_diagonal(value) & (value == value), 1, value)
            return xp.where(is_flat, fill, value), xp.minimum(kept, kept.mT)
        divisor, is_empty = self._divisor()
        scale = 1 / self._scale
        value = times_both(scale, scale.mT, on_parts(xp.divide, spread, divisor))
        kept = xp.where(self._count > call.ddof, xp.minimum(kept, abs(divisor / weight)), kept)
        value = xp.where(is_empty, fill, value)
        if call.ddof and not call.reliability:
            is_wrong = are_not_counts(divisor * self._top, self._count, call.ddof, own.dtype)
            value = xp.where(is_wrong, math.nan, value)
        return value, xp.minimum(kept, kept.mT)

    def _divisor(self) -> tuple[Traced, Traced]:
        """In the unit of the greatest weight; and where nothing is left."""
        weight, ddof, reliability = self._weight, float(self._call.ddof), self._call.reliability
        if not ddof:
            return weight, weight == 0
        if reliability:
            divisor = weight - ufuncs.div_no_nan(self._pairs, weight) * ddof
            return divisor, (divisor * xp.sign(weight) <= 0) | (self._count <= ddof)
        divisor = weight - ddof / self._top
        is_noise = abs(divisor) <= weight * (4 * float(np.finfo(weight.dtype).eps))
        return divisor, is_used_up(unless(is_noise, divisor), ddof, False)


def _times(w: Traced, x: Traced) -> Traced:
    return on_parts(lambda it: ufuncs.mul_no_nan(it, w), x)


def _is_diagonal(matrix: Traced) -> Traced:
    count = matrix.trace.size_of(matrix.shape, (matrix.ndim - 1,), np.dtype(np.int64))
    places = emit(ARANGE, np.dtype(np.int32), matrix.shape[-1:], [count])
    return places[:, None] == places


class _Checked(Composite):
    """Its first operand, but for the entries of which its second says that too little is kept."""

    def count_variables(self, node: Node) -> int:
        return 1

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        if target is not Target.CPU:
            value, kept = operands[:2]
            return xp.where(kept < float(np.finfo(kept.dtype).eps) ** 0.5, math.nan, value)
        return operands[0].trace.node_like(node._replace(op=_PAIRS_AGAIN), operands)

    def rules(self) -> list[Rule | None]:
        return [lambda t, p: t, *[None] * 5]


_CHECKED, _PAIRS_AGAIN = _Checked("checked_matrix"), primitive("pairs_again", Kind.CALL)


def _pairs_again(
    node: Node, _: bool, shape: Shape, value: Any, kept: Any, fill: Any, *given: Any
) -> Any:
    value = np.array(np.broadcast_to(value, shape)) + 0
    call, (rows, columns) = Matrix(**node.params)._replace(fill=fill.item()), given[0].shape[-2:]
    places = np.argwhere(np.triu(np.broadcast_to(kept < _KEPT[kept.itemsize], shape)))
    # With many pairs, it pays to lay the columns along memory first.
    turned = (np.ascontiguousarray(it.mT) if len(places) > columns else it.mT for it in given)
    x, is_kept, *w = (np.broadcast_to(it, (*shape[:-2], columns, rows)) for it in turned)
    step = max(_BATCH // rows, 1)
    for start in range(0, len(places), step):
        *batch, first, second = places[start : start + step].T
        weights = is_kept[(*batch, first)] & is_kept[(*batch, second)]
        weights = np.where(weights, w[0][(*batch, first)], 0) if w else weights
        exact = call.of_pairs(x[(*batch, first)], x[(*batch, second)], weights, -1)
        value[(*batch, second, first)], value[(*batch, first, second)] = exact.conj(), exact
    return value


KERNELS[_PAIRS_AGAIN] = _pairs_again


@public
def covariance_matrix(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    skipna: bool = False,
    ddof: float = 0,
    reliability: bool = False,
    fill: complex | None = None,
) -> Any:
    """Return `weighted_cov` of each pair of columns.

    Parameters
    ----------
    x : array_like
        Observations in rows, and variables in columns. Any axes before those are a batch.
    w : array_like, optional
        A mask or a weight for each row. A zero removes its row, whatever that holds.
    skipna : bool, optional
        Also remove from each pair the rows in which it has a NaN, as ``DataFrame.cov`` does.
    ddof, reliability, fill : optional
        As in `weighted_var`.

    Returns
    -------
    ndarray
        With the error of a matrix product of the centred columns, however large their means are.

    See Also
    --------
    correlation_matrix, weighted_cov

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.covariance_matrix([[1, 2], [3, 6], [5, np.nan]], skipna=True, ddof=1)
    array([[4., 4.],
           [4., 8.]])
    """
    return Matrix(False, bool(skipna), fill, ddof, bool(reliability)).dispatch(x, w)


@public_like(covariance_matrix)
def correlation_matrix(
    x: ArrayLike, w: ArrayLike | None = None, *, skipna: bool = False, fill: complex | None = None
) -> Any:
    """Return `weighted_corr` of each pair of columns.

    Parameters
    ----------
    skipna : bool, optional
        Also remove from each pair the rows in which it has a NaN, as ``DataFrame.corr`` does.
    fill : scalar, optional
        The entry where nothing is left, or a column is constant; by default as in `weighted_corr`.

    Returns
    -------
    ndarray
        Never outside [-1, 1], with the error of a matrix product of the centred columns.

    See Also
    --------
    covariance_matrix, weighted_corr

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.correlation_matrix([[1, 9, 7], [2, 7, 7], [3, np.nan, 7]], skipna=True).round(9)
    array([[ 1., -1., nan],
           [-1.,  1., nan],
           [nan, nan, nan]])
    """
    return Matrix(True, bool(skipna), fill).dispatch(x, w)
