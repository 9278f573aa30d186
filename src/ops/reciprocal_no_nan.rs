use fearless_simd::Simd;

use super::div_no_nan::DivNoNan;
use super::{Described, Op, Promotion};
use crate::math::{Number, Pass};

pub struct ReciprocalNoNan;

impl Described for ReciprocalNoNan {
    const NAME: &str = "reciprocal_no_nan";
    const PROMOTION: Promotion = Promotion::Quotient;
    const DOC: &str = "\
Return ``1 / x``, or 0 where `x` is zero.

The same as ``div_no_nan(1, x)``.

Parameters
----------
x : array_like
    The divisor.
out : ndarray, optional
    Where to store the result. The other ufunc keywords work too.

Returns
-------
ndarray or scalar
    Correctly rounded, in the dtype of ``1 / x``.

See Also
--------
div_no_nan

Examples
--------
>>> import numpy as np, nonan
>>> nonan.reciprocal_no_nan([4, 0, -2])
array([ 0.25,  0.  , -0.5 ])
";
}

impl<T: Number> Op<T, 1> for ReciprocalNoNan {
    type Output = T;
    const PICOSECONDS: usize = T::DIVIDE_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(simd: S, [x]: [T::Lanes<S>; 1]) -> Result<T::Lanes<S>, P::GaveUp> {
        <DivNoNan as Op<T, 2>>::apply::<S, P>(simd, [T::splat(simd, 1.0), x])
    }
}
