use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::{Number, Pass};

pub struct DivOr;

impl Described for DivOr {
    const NAME: &str = "div_or";
    const PROMOTION: Promotion = Promotion::Quotient;
    const DOC: &str = "\
Divide, giving `fill` where `y` is zero.

Call it as ``div_or(x, y, fill)``: all three are positional.

Parameters
----------
x, y : array_like
    Dividend and divisor, broadcast against each other.
fill : array_like
    The result where `y` is zero, broadcast against both.
out : ndarray, optional
    Where to store the result. The other ufunc keywords work too.

Returns
-------
ndarray or scalar
    Correctly rounded, in the dtype of ``x / y`` promoted with `fill`.

See Also
--------
div_no_nan

Examples
--------
>>> import numpy as np, nonan
>>> nonan.div_or([1, 2, 3], [2, 0, 4], np.nan)
array([0.5 ,  nan, 0.75])
";
}

impl<T: Number> Op<T, 3> for DivOr {
    type Output = T;
    const PICOSECONDS: usize = T::DIVIDE_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(
        _: S,
        [x, y, fill]: [T::Lanes<S>; 3],
    ) -> Result<T::Lanes<S>, P::GaveUp> {
        Ok(T::guarded(T::divide::<S, P>(x, y)?, y, fill))
    }
}
