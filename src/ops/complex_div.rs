use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::complex::{self, Precision};
use crate::math::{Complex, Number, Pass};

pub struct ComplexDiv;

impl Described for ComplexDiv {
    const NAME: &str = "complex_div";
    const PROMOTION: Promotion = Promotion::Complex;
    const DOC: &str = "\
Divide complex numbers, rounding each part correctly.

Nothing overflows or underflows on the way, infinities follow Annex G of the
C standard, and a real divisor divides each part. There is no guard.

Parameters
----------
x, y : array_like
    Dividend and divisor, broadcast against each other.
out : ndarray, optional
    Where to store the result. The other ufunc keywords work too.

Returns
-------
ndarray or scalar
    complex64 where ``np.divide`` would give 32 bits a part or fewer, else
    complex128.

See Also
--------
div_no_nan, complex_div_smith

Examples
--------
>>> import numpy as np, nonan
>>> nonan.complex_div([49, 1e-310, 1 + 1j], [49, 1e-310, complex(np.inf, np.inf)])
array([1.+0.j, 1.+0.j, 0.+0.j])
";
}

impl<R: Precision> Op<Complex<R>, 2> for ComplexDiv {
    type Output = Complex<R>;
    const PICOSECONDS: usize = Complex::<R>::DIVIDE_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(
        _: S,
        [x, y]: [Complex<R::Vector<S>>; 2],
    ) -> Result<Complex<R::Vector<S>>, P::GaveUp> {
        complex::divide::<S, P, R>(x, y)
    }
}
