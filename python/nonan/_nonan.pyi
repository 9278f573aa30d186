import numpy as np

__version__: str

complex_abs: np.ufunc
complex_div: np.ufunc
complex_div_smith: np.ufunc
div_no_nan: np.ufunc
div_or: np.ufunc
mul_no_nan: np.ufunc
reciprocal_no_nan: np.ufunc
xdivy: np.ufunc
xlog1py: np.ufunc
xlogy: np.ufunc

def get_num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def simd_levels() -> list[str]: ...
def get_simd_level() -> str: ...
def set_simd_level(name: str) -> None: ...
