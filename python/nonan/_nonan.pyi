from collections.abc import Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from nonan._ufunc_types import Binary, BinaryToComplex, Modulus, Ternary, Unary

__version__: str

complex_abs: Modulus
complex_div: BinaryToComplex
complex_div_smith: BinaryToComplex
complex_from_parts: BinaryToComplex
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
def op_table() -> list[dict[str, Any]]: ...
def fingerprint(array: NDArray[Any], whole: bool, /) -> int: ...

@final
class DefaultFloatModes:
    def __new__(cls) -> DefaultFloatModes: ...
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

@final
class BorrowedLoop:
    def __new__(
        cls,
        capsule: object,
        inputs: Sequence[np.dtype[Any]],
        results: Sequence[np.dtype[Any]],
        wanted: int,
        scalars: Sequence[bool] | None,
        is_stranger: bool,
        /,
    ) -> BorrowedLoop: ...

@final
class CpuStage:
    def __new__(
        cls,
        steps: Sequence[tuple[int | BorrowedLoop, np.dtype[Any], Sequence[int]]],
        outputs: Sequence[tuple[int, int | None]],
        space: tuple[Sequence[int], Sequence[int], Sequence[int]],
        sources: Sequence[int | tuple[int, int]],
        feeds: Sequence[tuple[CpuStage, Sequence[int | None]]],
        shrunk: bool,
        /,
    ) -> CpuStage: ...
    def feed_repeats(self) -> list[int]: ...
    def run(self, arrays: list[Any], outputs: list[NDArray[Any]], /) -> int: ...

def gpu_adapters() -> list[tuple[str, str, bool]]: ...

@final
class GpuBuffer:
    @property
    def overwrites(self) -> int: ...
    def note_overwrite(self) -> None: ...

@final
class GpuPipeline: ...

@final
class GpuDevice:
    def __new__(cls, adapter: int) -> GpuDevice: ...
    def binding_limits(self) -> tuple[int, int, int]: ...
    def allocate(self, bytes: int) -> GpuBuffer: ...
    def upload(self, target: GpuBuffer, data: NDArray[np.uint8]) -> None: ...
    def download(self, source: GpuBuffer, offset: int, data: NDArray[np.uint8]) -> None: ...
    def copy(self, source: GpuBuffer, target: GpuBuffer, bytes: int) -> None: ...
    def compile(self, source: str, writable: list[bool]) -> GpuPipeline: ...
    def dispatch(
        self,
        pipeline: GpuPipeline,
        parameters: bytes,
        buffers: list[GpuBuffer],
        extents: list[tuple[int, int]],
        workgroups: int,
    ) -> None: ...
    def synchronize(self) -> None: ...
    def destroy(self) -> None: ...
