use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::{Logarithm, Number, Pass};

pub struct Xlogy;

impl Described for Xlogy {
    const NAME: &str = "xlogy";
    const PROMOTION: Promotion = Promotion::Quotient;
    const DOC: &str = "\
Return ``x * log(y)``, or 0 where `x` is zero.

The guard wins over everything: ``xlogy(0, nan)`` is 0, as in TensorFlow.
SciPy and PyTorch give NaN there.

Parameters
----------
x, y : array_like
    The factor and the argument, broadcast against each other.
out : ndarray, optional
    Where to store the result. The other ufunc keywords work too.

Returns
-------
ndarray or scalar
    In the dtype that ``np.divide`` gives. Real results are within 1 ULP of
    the whole formula, and complex ones within 4 epsilon in norm.

See Also
--------
xlog1py, xdivy

Examples
--------
>>> import numpy as np, nonan
>>> nonan.xlogy([0, 0.5, 1], [0, 0.5, 0])
array([ 0.        , -0.34657359,        -inf])
";
}

impl<T: Number> Op<T, 2> for Xlogy {
    type Output = T;
    const PICOSECONDS: usize = T::LOG_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(_: S, [x, y]: [T::Lanes<S>; 2]) -> Result<T::Lanes<S>, P::GaveUp> {
        T::times_log::<S, P>(x, y, Logarithm::Plain)
    }
}
