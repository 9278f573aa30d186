"""The kernels that are not element-wise. Each takes its result's shape, and NumPy or GPU arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nonan._compile import gathers, products, series
from nonan._ir.gathers import check_labels
from nonan._ir.graph import Node
from nonan._ir.ops import (
    ADD_AT,
    ARANGE,
    BY_GROUPS,
    CHECK_LABELS,
    CONCATENATE,
    GATHER,
    IN_WINDOWS,
    MATMUL,
    SCATTER_ADD,
    SCATTER_INTO,
    Op,
)
from nonan._ir.shapes import Shape

Kernel: TypeAlias = Callable[..., Any]


def _add_at(node: Node, may_overwrite: bool, _: Shape, total: Any, part: Any) -> Any:
    # The counts are the part's, since a plan serves many lengths.
    picks = zip(node.params["selection"].picks, part.shape, strict=True)
    key = (*[slice(it.start, it.start + count * it.step, it.step) for it, count in picks], ...)
    total = total if may_overwrite else total.copy()
    target = total[key]
    with np.errstate(all="ignore"):
        np.add(target, part, out=target)
    return total


def _gather(node: Node, _: bool, shape: Shape, x: Any, *indices: Any) -> Any:
    if isinstance(x, np.ndarray):
        return gathers.gather(x, node.params["along"], indices)
    return x._gather(x, node.params["along"], indices, shape)


def _scatter_add(node: Node, _: bool, shape: Shape, values: Any, *indices: Any) -> Any:
    if isinstance(values, np.ndarray):
        return gathers.scatter_add(shape, values, node.params["along"], indices)
    from nonan.gpu._gathers import scatter_add

    return scatter_add(shape, values, node.params["along"], indices)


def _scatter_into(node: Node, may_overwrite: bool, shape: Shape, total: Any, *rest: Any) -> Any:
    (values, *indices), along = rest, node.params["along"]
    total = total if may_overwrite else total.copy()
    with np.errstate(all="ignore"):
        if isinstance(values, np.ndarray) and gathers.is_sparse(shape, along, indices):
            places, sums = gathers.sums_by_place(shape, values, along, indices)
            total.flat[places] += sums
        else:
            np.add(total, _scatter_add(node, False, shape, *rest), out=total)
    return total


def _concatenate(node: Node, _: bool, shape: Shape, *parts: Any) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, node.params["axis"], out=np.empty(shape, parts[0].dtype))
    return parts[0]._concatenate(parts, node.params["axis"], shape)


def _arange(node: Node, _: bool, shape: Shape, count: Any) -> Any:
    values = np.arange(*shape, dtype=node.dtype)
    return values if isinstance(count, np.ndarray | np.generic) else count._as_array(values)


def _check_labels(node: Node, _: bool, shape: Shape, labels: Any, count: Any) -> Any:
    on_host = labels if isinstance(labels, np.ndarray | np.generic) else labels.numpy()
    check_labels(np.asarray(on_host), int(count.item()), node.params["ignore_index"])
    return labels.copy()


def _matmul(node: Node, _: bool, shape: Shape, a: Any, b: Any) -> Any:
    if not isinstance(a, np.ndarray):
        from nonan.gpu._products import matmul

        return matmul(a, b, node.params["zero_wins"])
    with np.errstate(all="ignore"):
        product = products.matmul(a, b) if node.params["zero_wins"] else np.matmul(a, b)
    return product.astype(node.dtype, copy=False)


def _by_groups(node: Node, _: bool, shape: Shape, *operands: Any) -> Any:
    return series.by_groups(node, shape[node.params["axes"][0]], *operands)


KERNELS: dict[Op, Kernel] = {
    ARANGE: _arange,
    CHECK_LABELS: _check_labels,
    ADD_AT: _add_at,
    GATHER: _gather,
    SCATTER_ADD: _scatter_add,
    SCATTER_INTO: _scatter_into,
    CONCATENATE: _concatenate,
    MATMUL: _matmul,
    BY_GROUPS: _by_groups,
    IN_WINDOWS: lambda node, _, shape, *operands: series.in_windows(node, *operands),
}


def kernel_of(node: Node, may_overwrite: bool) -> Kernel:
    """Its result is new memory; or with `may_overwrite`, perhaps its first operand."""
    return partial(KERNELS[node.op], node, may_overwrite)
