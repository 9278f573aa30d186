use fearless_simd::Simd;

use super::{Described, Op, Promotion};
use crate::math::{Logarithm, Number, Pass};

pub struct Xlog1py;

impl Described for Xlog1py {
    const NAME: &str = "xlog1py";
    const PROMOTION: Promotion = Promotion::Quotient;
    const DOC: &str = "\
Return ``x * log(1 + y)``, or 0 where `x` is zero.

Accurate for `y` near 0. ``xlog1py(0, nan)`` is 0, as in TensorFlow. SciPy
and PyTorch give NaN there.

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
xlogy

Examples
--------
>>> import numpy as np, nonan
>>> nonan.xlog1py([0, 2], [-1, 1e-20])
array([0.e+00, 2.e-20])
";
}

impl<T: Number> Op<T, 2> for Xlog1py {
    type Output = T;
    const PICOSECONDS: usize = T::LOG_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(_: S, [x, y]: [T::Lanes<S>; 2]) -> Result<T::Lanes<S>, P::GaveUp> {
        T::times_log::<S, P>(x, y, Logarithm::OfOnePlus)
    }
}
