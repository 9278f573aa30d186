"""What to write in place of what traced values and GPU arrays do not have.

`x` is the array, and `y`, `mask`, `i`, `axis` and the like are the call's other arguments.
"""

_NO_NAN = "np.where(np.isnan(x), {}, x)"
_CHOICE = "x = np.where(mask, y, x)"
_MASKED = "np.where(mask, x, 0).sum(axis)"

#: By the name of a function, method, ufunc method or keyword.
ALTERNATIVES = {
    "var": "nonan.weighted_var(x, axis=axis, ddof=ddof, fill=np.nan)",
    "std": "nonan.weighted_std(x, axis=axis, ddof=ddof, fill=np.nan)",
    "nanvar": "nonan.weighted_var(x, axis=axis, ddof=ddof, skipna=True)",
    "nanstd": "nonan.weighted_std(x, axis=axis, ddof=ddof, skipna=True)",
    "average": "nonan.weighted_mean(x, y, axis=axis)",
    "ptp": "x.max(axis) - x.min(axis)",
    "norm": "(abs(x) ** 3).sum(axis) ** (1 / 3) for the norm of vectors of order 3, for instance",
    "count_nonzero": "(x != 0).sum(axis)",
    "nansum": f"{_NO_NAN.format(0)}.sum(axis)",
    "nanmean": "nonan.weighted_mean(x, axis=axis, skipna=True)",
    "nanmax": f"{_NO_NAN.format('-np.inf')}.max(axis), which is -inf where all are NaN",
    "nanmin": f"{_NO_NAN.format('np.inf')}.min(axis), which is inf where all are NaN",
    "nan_to_num": f"{_NO_NAN.format(0)}, and np.clip for the infinities",
    "dot": "x @ y",
    "cov": "nonan.covariance_matrix(x.T, ddof=1)",
    "corrcoef": "nonan.correlation_matrix(x.T, fill=np.nan)",
    "outer": "x.ravel()[:, None] * y.ravel()",
    "diff": "x[..., 1:] - x[..., :-1], with the slices on the axis that you want",
    "round": "np.rint(x), which rounds to whole numbers",
    "around": "np.rint(x), which rounds to whole numbers",
    "flip": "x[::-1], with a slice for each axis",
    "zeros_like": "np.zeros(x.shape, x.dtype), or the scalar 0",
    "ones_like": "np.ones(x.shape, x.dtype), or the scalar 1",
    "full_like": "np.full(x.shape, y, x.dtype), or the scalar itself",
    "add.reduce": "x.sum(axis)",
    "maximum.reduce": "x.max(axis)",
    "minimum.reduce": "x.min(axis)",
    "logical_or.reduce": "x.any(axis)",
    "logical_and.reduce": "x.all(axis)",
    "where= of sum": _MASKED,
    "where= of mean": "nonan.weighted_mean(x, mask, axis=axis, fill=np.nan)",
    "where= of any": "np.where(mask, x, False).any(axis)",
    "where= of all": "np.where(mask, x, True).all(axis)",
    "where= of a ufunc": "np.where(mask, np.sqrt(y), x), for instance",
    "initial= of max": "np.maximum(x.max(axis), y)",
    "initial= of min": "np.minimum(x.min(axis), y)",
    "out= of clip": "x = np.clip(x, 0, 1), for instance",
    "order= of reshape": "x.T.reshape(shape[::-1]).T for Fortran's order",
    "order= of ravel": "x.T.ravel() for Fortran's order",
    "order= of flatten": "x.T.flatten() for Fortran's order",
    "a mask as an index": f"{_MASKED}, for instance",
    "setting a part": "x = nonan.complex_from_parts(y, x.imag), for instance",
    "item assignment": _CHOICE,
    "putmask": _CHOICE,
    "copyto": _CHOICE,
}


def refusal(what: str, name: str, description: str, otherwise: str) -> str:
    """`name` is the key of `what` among the alternatives, and `description` that of the arrays."""
    advice = f"write {ALTERNATIVES[name]}" if name in ALTERNATIVES else otherwise
    return f"{what} is not supported on {description}; {advice}"
