use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::{Number, Pass};

pub struct Xdivy;

impl Described for Xdivy {
    const NAME: &str = "xdivy";
    const PROMOTION: Promotion = Promotion::Quotient;
    const DOC: &str = "\
Divide, giving 0 where `x` is zero, even if `y` is zero or NaN.

The guard is on the dividend: ``xdivy(1, 0)`` is infinite.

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
div_no_nan, xlogy

Examples
--------
>>> import numpy as np, nonan
>>> nonan.xdivy([0, 1, 1], [0, 0, 2])
array([0. , inf, 0.5])
";
}

impl<T: Number> Op<T, 2> for Xdivy {
    type Output = T;
    const PICOSECONDS: usize = T::DIVIDE_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(_: S, [x, y]: [T::Lanes<S>; 2]) -> Result<T::Lanes<S>, P::GaveUp> {
        Ok(T::zero_guarded(T::divide::<S, P>(x, y)?, x))
    }
}
