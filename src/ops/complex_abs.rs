use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::complex::{self, Precision};
use crate::math::{Complex, Modulus, Pass};

pub struct ComplexAbs;

impl Described for ComplexAbs {
    const NAME: &str = "complex_abs";
    const PROMOTION: Promotion = Promotion::ComplexToReal;
    const DOC: &str = "\
Return the modulus of a complex number.

Nothing overflows or underflows on the way. The result is infinite if a part
is, even beside a NaN.

Parameters
----------
z : array_like
    Real input is taken as complex.
out : ndarray, optional
    Where to store the result. The other ufunc keywords work too.

Returns
-------
ndarray or scalar
    Within 1 ULP. float32 where ``1 / z`` would have 32 bits a part or fewer,
    else float64.

See Also
--------
complex_div

Examples
--------
>>> import numpy as np, nonan
>>> nonan.complex_abs([3 + 4j, complex(np.inf, np.nan)])
array([ 5., inf])
";
}

impl<R: Precision> Op<Complex<R>, 1> for ComplexAbs {
    type Output = Modulus<R>;
    const PICOSECONDS: usize = 180 * size_of::<R>();

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(
        _: S,
        [z]: [Complex<R::Vector<S>>; 1],
    ) -> Result<R::Vector<S>, P::GaveUp> {
        complex::modulus::<S, P, _>(z)
    }
}
