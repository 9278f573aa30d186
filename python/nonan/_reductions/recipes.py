"""What a statistic is, apart from its operands."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonan._fuse.totals import Sweeps
from nonan._ir.dtypes import DType, is_supported
from nonan._ir.ops import TABLE, Whole, whole
from nonan._ir.promotion import resolve, type_of
from nonan._ir.shapes import Shape, broadcast, reduced


class Setting(NamedTuple):
    """What a statistic's functions know of the call."""

    #: Of the operands together.
    dtype: DType
    skipna: bool = False
    fill: complex = 0
    ddof: float = 0
    ord: float | None = None
    reliability: bool = False

    @property
    def is_narrow(self) -> bool:
        return self.working in (np.float32, np.complex64)

    @property
    def working(self) -> DType:
        return np.dtype(np.float32) if self.dtype.itemsize < 4 else self.dtype

    def worked(self, x: Any) -> Any:
        return x.astype(self.working, copy=False)

    def rounded(self, value: Any) -> Any:
        """A result, which may be real where the operands were complex."""
        is_part = value.dtype.kind != "c" and self.dtype.kind == "c"
        dtype = np.finfo(self.dtype).dtype if is_part else self.dtype
        # Adding a zero, of a type that promotes nothing, changes only -0.
        return value.astype(dtype, copy=False) + False


class Recipe:
    """A statistic with its options. Calls that have been traced are kept by its identity."""

    def __init__(
        self,
        name: str,
        compute: Callable[..., Any],
        *,
        is_weighted: bool = True,
        keeps_shape: bool = False,
        real_operands: slice = slice(0),
        has_default_fill: bool = False,
        **options: Any,
    ) -> None:
        self.name, self.is_weighted, self.keeps_shape = name, is_weighted, keeps_shape
        self._compute, self._real_operands, self._options = compute, real_operands, options
        self.skipna: bool = options["skipna"]
        self.takes_skipna = name.startswith("weighted_")
        #: Whether it gives a `fill` where nothing is left, and the caller has chosen none.
        self.has_default_fill = has_default_fill
        self._with_fills: dict[bool, Recipe] = {}

    def with_default_fill(self, *, is_nan: bool) -> "Recipe":
        """With NaN or 0 for `fill`, unless the caller has chosen one."""
        if not self.has_default_fill:
            return self
        if is_nan not in self._with_fills:
            recipe = copy.copy(self)
            recipe._options = {**self._options, "fill": math.nan if is_nan else 0.0}
            self._with_fills[is_nan] = recipe
        return self._with_fills[is_nan]

    def dtype(self, operands: Sequence[Any]) -> DType:
        """Raises TypeError for operands that it is not defined for."""
        types = list(map(type_of, operands))
        for given in map(np.dtype, types):
            if not is_supported(given):
                raise TypeError(
                    f"{self.name} cannot compute with the dtype {given.name}; convert it to "
                    "booleans, integers, or floating or complex numbers of up to 64 bits a part"
                )
        if any(np.dtype(it).kind == "c" for it in types[self._real_operands]):
            what = "weights" if self._real_operands.start else "numbers"
            raise TypeError(
                f"{self.name} is not defined for complex {what}; "
                "take abs(z), z.real or z.imag first"
            )
        dtype = resolve(TABLE["div_no_nan"], (types[0], types[-1])).result
        is_real = dtype.kind != "c" or self._real_operands.start
        if is_real and isinstance(self._options.get("fill"), complex):
            raise TypeError(f"the fill of {self.name} must be real, as its result is")
        return dtype

    def as_whole(
        self, axes: tuple[int, ...], keepdims: bool, operands: Sequence[Any]
    ) -> tuple[Whole, DType, Shape]:
        """As one op, with the dtype and the shape of its result."""
        dtype = self.dtype(operands)
        if dtype.kind == "c" and self._real_operands.start:
            dtype = np.finfo(dtype).dtype
        shape = broadcast(operands[0].shape, operands[-1].shape)
        shape = shape if self.keeps_shape else reduced(shape, axes, keepdims)
        options = {**self._options, "fill": repr(self._options["fill"])}
        return whole(self.name, axes=axes, keepdims=keepdims, **options), dtype, shape

    def formula(self, sweeps: Sweeps, operands: Sequence[Any]) -> Any:
        setting = Setting(self.dtype(operands), **self._options)
        absent = [None] * (self.is_weighted and len(operands) == 1)
        return self._compute(setting, sweeps, *operands, *absent)
