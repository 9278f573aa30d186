from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from nonan._ufunc_types import Binary, ComplexQuotient, Modulus, Ternary, Unary

__version__: str

complex_abs: Modulus
complex_div: ComplexQuotient
complex_div_smith: ComplexQuotient
div_no_nan: Binary
div_or: Ternary
mul_no_nan: Binary
reciprocal_no_nan: Unary
xdivy: Binary
xlog1py: Binary
xlogy: Binary

def get_num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def simd_levels() -> list[str]: ...
def get_simd_level() -> str: ...
def set_simd_level(name: str) -> None: ...
def with_default_float_modes(function: Callable[..., Any], /, *args: object) -> Any: ...

@final
class Stage:
    def __new__(
        cls,
        steps: Sequence[tuple[str | None, np.ufunc | None, int, np.dtype[Any], Sequence[int]]],
        outputs: Sequence[tuple[int, str | None]],
        shape: Sequence[int],
        order: Sequence[int],
        axes: Sequence[int],
        sources: Sequence[int | tuple[int, int]],
        feeds: Sequence[tuple[Stage, Sequence[int | None]]],
        /,
    ) -> Stage: ...
    def run(self, arrays: list[Any], outputs: Sequence[NDArray[Any]], /) -> None: ...

def gpu_adapters() -> list[tuple[str, str, bool]]: ...

@final
class GpuBuffer: ...

@final
class GpuKernel: ...

@final
class GpuDevice:
    def __new__(cls, adapter: int) -> GpuDevice: ...
    def binding_limits(self) -> tuple[int, int, int]: ...
    def allocate(self, bytes: int) -> GpuBuffer: ...
    def upload(self, target: GpuBuffer, data: NDArray[np.uint8]) -> None: ...
    def download(self, source: GpuBuffer, offset: int, data: NDArray[np.uint8]) -> None: ...
    def copy(self, source: GpuBuffer, target: GpuBuffer, bytes: int) -> None: ...
    def compile(self, source: str, writable: list[bool]) -> GpuKernel: ...
    def dispatch(
        self,
        kernel: GpuKernel,
        parameters: bytes,
        buffers: list[GpuBuffer],
        extents: list[tuple[int, int]],
        workgroups: int,
    ) -> None: ...
    def synchronize(self) -> None: ...
    def destroy(self) -> None: ...
