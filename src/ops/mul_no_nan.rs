use std::ops::Mul;

use fearless_simd::{prelude::*, u8x64, u16x32, u32x16, u64x8};

use super::{Described, Op, Promotion};
use crate::dtype::Bool;
use crate::math::{Number, Pass};

pub struct MulNoNan;

impl Described for MulNoNan {
    const NAME: &str = "mul_no_nan";
    const PROMOTION: Promotion = Promotion::Product;
    const DOC: &str = "\
Multiply, giving 0 where `y` is zero, even if `x` is NaN or infinite.

Only `y` is guarded: ``mul_no_nan(0, inf)`` is NaN. Integers stay integers
and wrap. ``multiply_no_nan`` is the same function.

Parameters
----------
x : array_like
    The values.
y : array_like
    The weights or mask, broadcast against `x`.
out : ndarray, optional
    Where to store the result. The other ufunc keywords work too.

Returns
-------
ndarray or scalar
    Correctly rounded, in the dtype that ``np.multiply`` gives.

See Also
--------
div_no_nan

Examples
--------
>>> import numpy as np, nonan
>>> nonan.mul_no_nan([np.nan, np.inf, 3.0], [0, 0, 2])
array([0., 0., 6.])
";
}

impl<T: Number> Op<T, 2> for MulNoNan {
    type Output = T;
    const PICOSECONDS: usize = T::MULTIPLY_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(_: S, [x, y]: [T::Lanes<S>; 2]) -> Result<T::Lanes<S>, P::GaveUp> {
        Ok(T::zero_guarded(T::multiply::<S, P>(x, y)?, y))
    }
}

/// An integer product with zero needs no guard.
macro_rules! integer_product {
    ($($integer:ty => $lanes:ty: $product:expr),*) => {$(
        impl Op<$integer, 2> for MulNoNan {
            type Output = $integer;
            const PICOSECONDS: usize = 30 * size_of::<$integer>();

            #[inline(always)]
            fn apply<S: Simd, P: Pass>(_: S, [x, y]: [$lanes; 2]) -> Result<$lanes, P::GaveUp> {
                Ok($product(x, y))
            }
        }
    )*};
}

integer_product!(
    Bool => u8x64<S>: both_true::<S>,
    u8 => u8x64<S>: Mul::mul,
    u16 => u16x32<S>: Mul::mul,
    u32 => u32x16<S>: Mul::mul,
    u64 => u64x8<S>: Mul::mul
);

#[inline(always)]
fn both_true<S: Simd>(x: u8x64<S>, y: u8x64<S>) -> u8x64<S> {
    x.min(y).min(1)
}
