"""Each ready-made reduction as terms to add up and what to do with the sums."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonan._ir.dtypes import DType
from nonan._ir.ops import TABLE
from nonan._ir.promotion import resolve, type_of
from nonan._ir.shapes import Axis
from nonan._nonan import div_no_nan, mul_no_nan, xlogy


class Recipe:
    def __init__(
        self,
        terms: Callable[..., Sequence[Any]],
        finish: Callable[..., Any],
        *,
        sums: int = 1,
        rereads: bool = False,
    ) -> None:
        self._terms, self._finish = terms, finish
        #: How many arrays of terms there are.
        self.sums = sums
        #: Whether `finish` takes the operands after the sums.
        self.rereads = rereads

    @staticmethod
    def dtype(operands: Sequence[Any]) -> DType:
        return resolve(TABLE["div_no_nan"], (type_of(operands[0]), type_of(operands[-1]))).result

    def body(self, dtype: DType, axis: Axis, keepdims: bool) -> Callable[..., Any]:
        """The whole reduction as one formula."""

        def formula(*operands: Any) -> Any:
            sums = [terms.sum(axis, keepdims=keepdims) for terms in self.terms(operands, dtype)]
            return self.finish([*sums, *operands] if self.rereads else sums, dtype)

        return formula

    def terms(self, operands: Sequence[Any], dtype: DType) -> Sequence[Any]:
        return self._terms(*_in_working_dtype(operands, dtype))

    def finish(self, values: Sequence[Any], dtype: DType) -> Any:
        result = self._finish(*_in_working_dtype(values, dtype))
        # Adding a zero, of a type that promotes nothing, changes only -0.
        return result.astype(dtype, copy=False) + False


def _in_working_dtype(values: Sequence[Any], dtype: DType) -> list[Any]:
    working = np.dtype(np.float32) if dtype.itemsize < 4 else dtype
    return [value if value.dtype == working else value.astype(working) for value in values]


def _products(x: Any, w: Any) -> tuple[Any]:
    return (mul_no_nan(x, w),)


def _products_and_weights(x: Any, w: Any) -> tuple[Any, Any]:
    products = mul_no_nan(x, w)
    return products, w.broadcast_against(products)


def _log_terms(p: Any, q: Any) -> tuple[Any]:
    return (xlogy(p, q),)


def _values(x: Any) -> tuple[Any]:
    return (x,)


def _total(total: Any) -> Any:
    return total


def _share(total: Any, x: Any) -> Any:
    return div_no_nan(x, total)


WEIGHTED_SUM = Recipe(_products, _total)
WEIGHTED_MEAN = Recipe(_products_and_weights, div_no_nan, sums=2)
CROSS_ENTROPY = Recipe(_log_terms, np.negative)
NORMALIZE = Recipe(_values, _share, rereads=True)
