use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::complex::{self, Precision};
use crate::math::{Complex, Pass};

pub struct ComplexDivSmith;

impl Described for ComplexDivSmith {
    const NAME: &str = "complex_div_smith";
    const PROMOTION: Promotion = Promotion::Complex;
    const DOC: &str = "\
Divide complex numbers by Smith's method, as MLIR lowers ``complex.div``.

It reproduces MLIR-compiled code bit for bit, with its rounding errors and
overflows. For the right answer use `complex_div`.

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
complex_div

Examples
--------
>>> import numpy as np, nonan
>>> nonan.complex_div_smith([3 + 4j], [2j])
array([2.-1.5j])
";
}

impl<R: Precision> Op<Complex<R>, 2> for ComplexDivSmith {
    type Output = Complex<R>;
    const PICOSECONDS: usize = 250 * size_of::<R>();

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(
        _: S,
        [x, y]: [Complex<R::Vector<S>>; 2],
    ) -> Result<Complex<R::Vector<S>>, P::GaveUp> {
        complex::divide_by_smith::<S, P, _>(x, y)
    }
}
