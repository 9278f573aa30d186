use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::{Number, Pass};

pub struct DivNoNan;

impl Described for DivNoNan {
    const NAME: &str = "div_no_nan";
    const PROMOTION: Promotion = Promotion::Quotient;
    const DOC: &str = "\
Divide, giving 0 where `y` is zero, even if `x` is NaN or infinite.

Only a zero divisor is special: ``div_no_nan(inf, inf)`` is NaN, and a
subnormal is not zero. ``divide_no_nan`` is the same function.

Parameters
----------
x, y : array_like
    Dividend and divisor, broadcast against each other.
out : ndarray, optional
    Where to store the result. The other ufunc keywords work too.

Returns
-------
ndarray or scalar
    Correctly rounded, in the dtype that ``np.divide`` gives.

See Also
--------
div_or, xdivy, reciprocal_no_nan

Examples
--------
>>> import numpy as np, nonan
>>> nonan.div_no_nan([1, 2, 3], [2, 0, 4])
array([0.5 , 0.  , 0.75])
";
}

impl<T: Number> Op<T, 2> for DivNoNan {
    type Output = T;
    const PICOSECONDS: usize = T::DIVIDE_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(_: S, [x, y]: [T::Lanes<S>; 2]) -> Result<T::Lanes<S>, P::GaveUp> {
        Ok(T::zero_guarded(T::divide::<S, P>(x, y)?, y))
    }
}
