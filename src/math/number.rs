//! The arithmetic that real and complex lanes have in common, so that each op is written once.

use fearless_simd::{f32x16, f64x8, prelude::*};

use super::complex::{self, Complex, Precision};
use super::{Logarithm, Pass, log};
use crate::simd::{Floats, Real};

/// A type that ops compute in, a vector at a time.
pub trait Vectorized {
    type Lanes<S: Simd>: Copy;

    fn lane_count<S: Simd>() -> usize;
}

/// A real result in the lanes of the complex operand that it came from.
pub struct Modulus<R>(pub R);

macro_rules! vectorized {
    ($($element:ty => $lanes:ty),*) => {$(
        impl Vectorized for $element {
            type Lanes<S: Simd> = $lanes;

            #[inline(always)]
            fn lane_count<S: Simd>() -> usize {
                <$lanes>::LEN
            }
        }
    )*};
}

// Real floats take 64 bytes at every level: two independent AVX2 registers hide the latency of
// the logarithm. Complex arithmetic has independent work enough, and no registers to spare.
vectorized!(
    f32 => f32x16<S>, f64 => f64x8<S>,
    u8 => S::u8s, u16 => S::u16s, u32 => S::u32s, u64 => S::u64s
);

impl<R: Real> Vectorized for Modulus<R> {
    type Lanes<S: Simd> = R::Register<S>;

    #[inline(always)]
    fn lane_count<S: Simd>() -> usize {
        R::Register::<S>::LEN
    }
}

impl<R: Real> Vectorized for Complex<R> {
    type Lanes<S: Simd> = Complex<R::Register<S>>;

    #[inline(always)]
    fn lane_count<S: Simd>() -> usize {
        R::Register::<S>::LEN
    }
}

/// A real or complex floating-point type.
pub trait Number: Vectorized {
    /// What an element takes on one core, from cache, as `benches/kernels.rs` measures it.
    const MULTIPLY_PICOSECONDS: usize;
    const DIVIDE_PICOSECONDS: usize;
    const LOG_PICOSECONDS: usize;

    /// `value`, as a real number, in every lane.
    fn splat<S: Simd>(simd: S, value: f64) -> Self::Lanes<S>;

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

    fn divide<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
    ) -> Result<Self::Lanes<S>, P::GaveUp>;

    /// `+0` where `x` is zero, else `x` times the logarithm of `y`. The guard is inside so that
    /// `0 · log(0)`, which is common, does not end the quick pass.
    fn times_log<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
        logarithm: Logarithm,
    ) -> Result<Self::Lanes<S>, P::GaveUp>;
}

macro_rules! real_number {
    ($($real:ty => $lanes:ty),*) => {$(
        impl Number for $real {
            const MULTIPLY_PICOSECONDS: usize = 30 * size_of::<Self>();
            const DIVIDE_PICOSECONDS: usize = 40 * size_of::<Self>();
            const LOG_PICOSECONDS: usize = 200 * size_of::<Self>();

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: f64) -> $lanes {
                <$lanes>::splat(simd, Real::nearest(value))
            }

            #[inline(always)]
            fn guarded<S: Simd>(value: $lanes, guard: $lanes, fill: $lanes) -> $lanes {
                guard.is_zero().select(fill, value)
            }

            #[inline(always)]
            fn multiply<S: Simd, P: Pass>(x: $lanes, y: $lanes) -> Result<$lanes, P::GaveUp> {
                Ok(x * y)
            }

            #[inline(always)]
            fn divide<S: Simd, P: Pass>(x: $lanes, y: $lanes) -> Result<$lanes, P::GaveUp> {
                Ok(x / y)
            }

            #[inline(always)]
            fn times_log<S: Simd, P: Pass>(
                x: $lanes,
                y: $lanes,
                logarithm: Logarithm,
            ) -> Result<$lanes, P::GaveUp> {
                log::times_log::<S, P, _>(x, y, logarithm)
            }
        }
    )*};
}

real_number!(f32 => f32x16<S>, f64 => f64x8<S>);

impl<R: Precision> Number for Complex<R> {
    const MULTIPLY_PICOSECONDS: usize = 110 * size_of::<Self>();
    const DIVIDE_PICOSECONDS: usize = 180 * size_of::<Self>();
    const LOG_PICOSECONDS: usize = 600 * size_of::<Self>();

    #[inline(always)]
    fn splat<S: Simd>(simd: S, value: f64) -> Self::Lanes<S> {
        let re = R::Register::<S>::splat(simd, R::nearest(value));
        Complex::new(re, re.constant(0.0))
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
    ) -> Result<Self::Lanes<S>, P::GaveUp> {
        complex::divide::<S, P, R>(x, y)
    }

    #[inline(always)]
    fn times_log<S: Simd, P: Pass>(
        x: Self::Lanes<S>,
        y: Self::Lanes<S>,
        logarithm: Logarithm,
    ) -> Result<Self::Lanes<S>, P::GaveUp> {
        let zero = Self::splat(x.re.token(), 0.0);
        let log = Self::guarded(complex::log(y, logarithm), x, zero);
        Ok(Self::guarded(Self::multiply::<S, P>(x, log)?, x, zero))
    }
}
