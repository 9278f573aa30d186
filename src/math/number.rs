//! The arithmetic that real and complex lanes have in common, so that each op is written once.

use fearless_simd::{prelude::*, u8x64, u16x32, u32x16, u64x8};

use super::complex::{self, Complex, Precision};
use super::{Coefficients, Logarithm, Pass, Pipeline, log};
use crate::simd::{Floats, Real, VECTOR_BYTES};

/// A type that ops compute in, a vector at a time.
pub trait Vectorized {
    type Lanes<S: Simd>: Copy;
    const LANES: usize;
}

/// A real number in the lanes of a complex one, whose order depends on the level.
pub struct Part<R>(pub R);

macro_rules! vectorized {
    ($($element:ty => $lanes:ty),*) => {$(
        impl Vectorized for $element {
            type Lanes<S: Simd> = $lanes;
            const LANES: usize = VECTOR_BYTES / size_of::<Self>();
        }
    )*};
}

vectorized!(u8 => u8x64<S>, u16 => u16x32<S>, u32 => u32x16<S>, u64 => u64x8<S>);

impl<R: Real> Vectorized for R {
    type Lanes<S: Simd> = R::Vector<S>;
    const LANES: usize = VECTOR_BYTES / size_of::<R>();
}

impl<R: Real> Vectorized for Part<R> {
    type Lanes<S: Simd> = R::Vector<S>;
    const LANES: usize = Complex::<R>::LANES;
}

impl<R: Real> Vectorized for Complex<R> {
    type Lanes<S: Simd> = Complex<R::Vector<S>>;
    const LANES: usize = VECTOR_BYTES / size_of::<R>();
}

/// The operands of a function, all of one type.
impl<T: Vectorized, const N: usize> Vectorized for [T; N] {
    type Lanes<S: Simd> = [T::Lanes<S>; N];
    const LANES: usize = T::LANES;
}

/// A real or complex floating-point type.
pub trait Number: Vectorized {
    /// What an element takes on one core, from cache, as `benches/kernels.rs` measures it.
    const MULTIPLY_PICOSECONDS: usize;
    const DIVIDE_PICOSECONDS: usize;
    const LOG_PICOSECONDS: usize;

    /// `value`, as a real number, in every lane.
    fn splat<S: Simd>(simd: S, value: f64) -> Self::Lanes<S>;

    /// `+0` where `guard` is zero, else `value`.
    fn zero_guarded<S: Simd>(value: Self::Lanes<S>, guard: Self::Lanes<S>) -> Self::Lanes<S>;

    /// `fill` where `guard` is zero, else `value`.
    fn guarded<S: Simd>(
        value: Self::Lanes<S>,
        guard: Self::Lanes<S>,
        fill: Self::Lanes<S>,
    ) -> Self::Lanes<S>;

    fn multiply<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
    ) -> Result<Self::Lanes<S>, P::GaveUp>;

    /// It may give anything where `guard` is zero.
    fn divide<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
        guard: Option<Self::Lanes<S>>,
    ) -> Result<Self::Lanes<S>, P::GaveUp>;

    /// `+0` where `x` is zero, else `x` times the logarithm of `y`. The guard is inside so that
    /// `0 · log(0)`, which is common, does not end the quick pass.
    fn times_log<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
        logarithm: Logarithm,
        pipeline: impl Pipeline<S>,
    ) -> Result<Self::Lanes<S>, P::GaveUp>;
}

impl<R: Coefficients> Number for R {
    const MULTIPLY_PICOSECONDS: usize = 45 * size_of::<Self>();
    const DIVIDE_PICOSECONDS: usize = 50 * size_of::<Self>();
    const LOG_PICOSECONDS: usize = 220 * size_of::<Self>();

    #[inline(always)]
    fn splat<S: Simd>(simd: S, value: f64) -> R::Vector<S> {
        R::Vector::<S>::splat(simd, Real::nearest(value))
    }

    #[inline(always)]
    fn zero_guarded<S: Simd>(value: R::Vector<S>, guard: R::Vector<S>) -> R::Vector<S> {
        value.zero_where(guard.is_zero())
    }

    #[inline(always)]
    fn guarded<S: Simd>(
        value: R::Vector<S>,
        guard: R::Vector<S>,
        fill: R::Vector<S>,
    ) -> R::Vector<S> {
        guard.is_zero().select(fill, value)
    }

    #[inline(always)]
    fn multiply<S: Simd, P: Pass>(
        x: R::Vector<S>,
        y: R::Vector<S>,
    ) -> Result<R::Vector<S>, P::GaveUp> {
        Ok(x * y)
    }

    #[inline(always)]
    fn divide<S: Simd, P: Pass>(
        x: R::Vector<S>,
        y: R::Vector<S>,
        _: Option<R::Vector<S>>,
    ) -> Result<R::Vector<S>, P::GaveUp> {
        Ok(x / y)
    }

    #[inline(always)]
    fn times_log<S: Simd, P: Pass>(
        x: R::Vector<S>,
        y: R::Vector<S>,
        logarithm: Logarithm,
        pipeline: impl Pipeline<S>,
    ) -> Result<R::Vector<S>, P::GaveUp> {
        log::times_log::<S, P, _>(x, y, logarithm, pipeline)
    }
}

impl<R: Precision> Number for Complex<R> {
    const MULTIPLY_PICOSECONDS: usize = 160 * size_of::<Self>();
    const DIVIDE_PICOSECONDS: usize = 210 * size_of::<Self>();
    const LOG_PICOSECONDS: usize = 350 * size_of::<Self>();

    #[inline(always)]
    fn splat<S: Simd>(simd: S, value: f64) -> Self::Lanes<S> {
        let re = R::Vector::<S>::splat(simd, R::nearest(value));
        Complex::new(re, re.constant(0.0))
    }

    #[inline(always)]
    fn zero_guarded<S: Simd>(value: Self::Lanes<S>, guard: Self::Lanes<S>) -> Self::Lanes<S> {
        value.zero_where(guard.is_zero())
    }

    #[inline(always)]
    fn guarded<S: Simd>(
        value: Self::Lanes<S>,
        guard: Self::Lanes<S>,
        fill: Self::Lanes<S>,
    ) -> Self::Lanes<S> {
        value.replace_where(guard.is_zero(), fill)
    }

    #[inline(always)]
    fn multiply<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
    ) -> Result<Self::Lanes<S>, P::GaveUp> {
        complex::multiply::<S, P, R>(x, y)
    }

    #[inline(always)]
    fn divide<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
        guard: Option<Self::Lanes<S>>,
    ) -> Result<Self::Lanes<S>, P::GaveUp> {
        complex::divide::<S, P, R>(x, y, guard)
    }

    #[inline(always)]
    fn times_log<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
        logarithm: Logarithm,
        _: impl Pipeline<S>,
    ) -> Result<Self::Lanes<S>, P::GaveUp> {
        complex::times_log::<S, P, R>(x, y, logarithm)
    }
}
