# Written by scripts/write_stubs.py, which `make pins` runs. Do not edit.
# ruff: noqa: E501
# fmt: off

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike
from torch import Tensor

from nonan._ir.shapes import Axis
from nonan._stats.options import Window

_Operand: TypeAlias = Tensor | ArrayLike | Sequence[Any]
_Nested = TypeVar("_Nested")

def stop_gradient(x: _Nested, /) -> _Nested:
    """Return `x` as a constant, through which no gradient passes."""

def complex_abs(x: _Operand, /) -> Tensor:
    """`nonan.complex_abs`, with gradients."""

def complex_div(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.complex_div`, with gradients."""

def complex_div_smith(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.complex_div_smith`, with gradients."""

def complex_from_parts(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.complex_from_parts`, with gradients."""

def cross_entropy(p: _Operand, q: _Operand, *, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """`nonan.cross_entropy`, with gradients."""

def div_no_nan(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.div_no_nan`, with gradients."""

def div_or(x: _Operand, y: _Operand, fill: _Operand, /) -> Tensor:
    """`nonan.div_or`, with gradients."""

def divide_no_nan(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.divide_no_nan`, with gradients."""

def entr(x: _Operand, /) -> Tensor:
    """`nonan.entr`, with gradients."""

def kl_div(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.kl_div`, with gradients."""

def log_softmax(x: _Operand, w: _Operand | None = None, *, axis: Axis = -1, by: Any = None, groups: int | None = None) -> Tensor:
    """`nonan.log_softmax`, with gradients."""

def logsumexp(x: _Operand, w: _Operand | None = None, *, axis: Axis = None, keepdims: bool = False, by: Any = None, groups: int | None = None, window: int | str | Window | None = None) -> Tensor:
    """`nonan.logsumexp`, with gradients."""

def mul_no_nan(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.mul_no_nan`, with gradients."""

def multiply_no_nan(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.multiply_no_nan`, with gradients."""

def norm(x: _Operand, *, axis: Axis = -1, ord: float = 2, keepdims: bool = False) -> Tensor:
    """`nonan.norm`, with gradients."""

def normalize(x: _Operand, *, axis: Axis = -1, ord: float | None = None, fill: complex = 0, by: Any = None, groups: int | None = None) -> Tensor:
    """`nonan.normalize`, with gradients."""

def reciprocal_no_nan(x: _Operand, /) -> Tensor:
    """`nonan.reciprocal_no_nan`, with gradients."""

def rel_entr(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.rel_entr`, with gradients."""

def softmax(x: _Operand, w: _Operand | None = None, *, axis: Axis = -1, by: Any = None, groups: int | None = None) -> Tensor:
    """`nonan.softmax`, with gradients."""

def softmax_cross_entropy(logits: _Operand, target: _Operand, w: _Operand | None = None, *, axis: Axis = -1, ignore_index: int | None = None) -> Tensor:
    """`nonan.softmax_cross_entropy`, with gradients."""

def softmax_kl_div(p_logits: _Operand, q_logits: _Operand, w: _Operand | None = None, *, axis: Axis = -1) -> Tensor:
    """`nonan.softmax_kl_div`, with gradients."""

def weighted_corr(x: _Operand, y: _Operand, w: _Operand | None = None, *, axis: Axis = None, keepdims: bool = False, skipna: bool = False, fill: complex | None = None, by: Any = None, groups: int | None = None, window: int | str | Window | None = None) -> Tensor:
    """`nonan.weighted_corr`, with gradients."""

def weighted_cov(x: _Operand, y: _Operand, w: _Operand | None = None, *, axis: Axis = None, keepdims: bool = False, skipna: bool = False, fill: complex | None = None, ddof: float = 0, reliability: bool = False, by: Any = None, groups: int | None = None, window: int | str | Window | None = None) -> Tensor:
    """`nonan.weighted_cov`, with gradients."""

def weighted_mean(x: _Operand, w: _Operand | None = None, *, axis: Axis = None, keepdims: bool = False, skipna: bool = False, fill: complex | None = None, by: Any = None, groups: int | None = None, window: int | str | Window | None = None) -> Tensor:
    """`nonan.weighted_mean`, with gradients."""

def weighted_std(x: _Operand, w: _Operand | None = None, *, axis: Axis = None, keepdims: bool = False, skipna: bool = False, fill: float | None = None, ddof: float = 0, reliability: bool = False, by: Any = None, groups: int | None = None, window: int | str | Window | None = None) -> Tensor:
    """`nonan.weighted_std`, with gradients."""

def weighted_sum(x: _Operand, w: _Operand | None = None, *, axis: Axis = None, keepdims: bool = False, skipna: bool = False, by: Any = None, groups: int | None = None, window: int | str | Window | None = None) -> Tensor:
    """`nonan.weighted_sum`, with gradients."""

def weighted_var(x: _Operand, w: _Operand | None = None, *, axis: Axis = None, keepdims: bool = False, skipna: bool = False, fill: float | None = None, ddof: float = 0, reliability: bool = False, by: Any = None, groups: int | None = None, window: int | str | Window | None = None) -> Tensor:
    """`nonan.weighted_var`, with gradients."""

def xdivy(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.xdivy`, with gradients."""

def xlog1py(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.xlog1py`, with gradients."""

def xlogy(x: _Operand, y: _Operand, /) -> Tensor:
    """`nonan.xlogy`, with gradients."""

def correlation_matrix(x: _Operand, w: _Operand | None = None, *, skipna: bool = False, fill: complex | None = None) -> Tensor:
    """`nonan.correlation_matrix`, with gradients."""

def covariance_matrix(x: _Operand, w: _Operand | None = None, *, skipna: bool = False, ddof: float = 0, reliability: bool = False, fill: complex | None = None) -> Tensor:
    """`nonan.covariance_matrix`, with gradients."""

def matmul(a: _Operand, b: _Operand, *, skipna: bool = False) -> Tensor:
    """`nonan.matmul`, with gradients."""
