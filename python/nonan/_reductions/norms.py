"""An array over its sum, or over a norm."""

import math
from typing import Any

import numpy as np

from nonan._fuse.scaling import ldexp, on_parts, parts_of, root, split, split_parts, step
from nonan._fuse.totals import Care, Sweeps, Terms, Total, with_one_shift
from nonan._nonan import div_no_nan
from nonan._reductions.recipes import Setting


def normalize(setting: Setting, sweeps: Sweeps, x: Any) -> Any:
    def terms(x: Any) -> list[Terms]:
        if setting.ord is None:
            return [Terms(Care.SHIFTED, setting.worked(x))]
        x, shift = split(setting.worked(x))
        if setting.ord == 1:
            return [Terms(Care.SHIFTED, abs(x), shift)]
        first, *others = (part * part for part in parts_of(x))
        return [Terms(Care.SHIFTED, sum(others, first), shift + shift)]

    def share(x: Any, norm: Any, norm_shift: Any) -> Any:
        x, shift = split_parts(setting.worked(x))
        if norm.dtype.kind == "c":
            top, bottom = with_one_shift(Total(x, None, shift), Total(norm, None, norm_shift))
            (x, _, shift), (norm, _, norm_shift) = top, bottom
        value = ldexp(div_no_nan(x, norm), on_parts(np.subtract, shift, norm_shift))
        return setting.rounded(np.where(norm == 0, setting.fill, value) if setting.fill else value)

    def over_total(x: Any, total: Total) -> Any:
        norm = total.high, total.shift
        return share(x, *(root(*norm) if setting.ord == 2 else norm))

    def over_greatest(x: Any, greatest: Any) -> Any:
        return share(x, *split(greatest))

    def exponents(x: Any) -> Any:
        return np.maximum(*(step("exponent", part) for part in parts_of(setting.worked(x))))

    def moduli(x: Any, exponent: Any) -> Any:
        return abs(ldexp(setting.worked(x), -exponent))

    if setting.ord != math.inf:
        return sweeps.apply(over_total, x, *sweeps.totals(terms, x))
    if setting.dtype.kind != "c":
        return sweeps.apply(over_greatest, x, sweeps.greatest(lambda x: abs(setting.worked(x)), x))
    # A modulus may overflow where no part does.
    exponent = sweeps.greatest(exponents, x)
    return sweeps.apply(share, x, sweeps.greatest(moduli, x, exponent), exponent)
