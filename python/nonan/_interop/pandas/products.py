"""Matrix products and covariance matrices of pandas' objects."""

from typing import Any

import numpy as np
import pandas as pd

from nonan._interop.labels import places_in
from nonan._interop.missing import of_columns as of_columns_with_gaps
from nonan._interop.pandas.storage import LABELLED, Values, labelled, values_of
from nonan._stats import products
from nonan._stats.matrices import Matrix


def _on_labels(operand: Any, wanted: Any, name: str) -> Values:
    """With its first axis in the order of these labels, which must be its own."""
    if not isinstance(operand, LABELLED):
        return Values(operand)
    places = None if wanted is None else places_in(operand.index, wanted, name)
    if places is not None and (len(wanted) != len(operand) or (places < 0).any()):
        shown = operand.index.symmetric_difference(wanted, sort=False)[:5].tolist()
        raise ValueError(f"only one operand of {name} has the labels {shown}; give both the same")
    return values_of(operand, name).take(places, 0)


def matmul(a: Any, b: Any, skipna: bool) -> Any:
    """As `DataFrame.dot`. A missing value has been stored as 0, and so drops its terms."""
    first = _on_labels(a, None, "matmul")
    second = _on_labels(b, a.axes[-1] if isinstance(a, LABELLED) else None, "matmul")
    product = products.matmul(first.array, second.array, skipna=skipna)
    if np.ndim(product) > 2:
        raise ValueError("matmul has no labels for the axes that an array adds; pass .to_numpy()")
    labels = [
        it.axes[axis] if isinstance(it, LABELLED) else pd.RangeIndex(np.shape(it)[axis])
        for axis, it in enumerate((a, b))
        if np.ndim(it) == 2
    ]
    storage = max(first.storage, second.storage)
    return labelled(Values(product, None, storage), labels) if labels else product


def of_columns(matrix: Matrix, x: Any, w: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        matrix.check(np.shape(x), None)
        raise TypeError(
            f"{matrix.name} takes a Series of weights beside a DataFrame; pass w.to_numpy()"
        )
    values = values_of(x, matrix.name)
    weights = Values(None) if w is None else _on_labels(w, x.index, matrix.name)
    result, missing = of_columns_with_gaps(matrix, values.array, values.missing, weights.array)
    return labelled(Values(result, missing, values.storage), [x.columns] * 2)
