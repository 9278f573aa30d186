//! Complex lanes. Throughout, `x = a + bi` and `y = c + di`.

mod double;
mod log;
mod modulus;
mod rounding;
mod rules;
mod scaled;
mod single;
mod small_divisor;
mod smith;

use fearless_simd::prelude::*;

pub use log::times_log;
pub use modulus::modulus;
pub use rules::{Precision, divide, multiply};
pub use smith::divide_by_smith;

use crate::simd::Floats;

/// A complex number, or with vectors for parts, a vector of them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Complex<V> {
    pub re: V,
    pub im: V,
}

impl<V> Complex<V> {
    #[inline(always)]
    pub fn new(re: V, im: V) -> Self {
        Self { re, im }
    }
}

impl<S: Simd, V: Floats<S> + ExtractToken<S = S>> Complex<V> {
    #[inline(always)]
    pub fn is_zero(self) -> V::Mask {
        self.re.is_zero() & self.im.is_zero()
    }

    #[inline(always)]
    fn is_finite(self) -> V::Mask {
        self.re.is_finite() & self.im.is_finite()
    }

    /// True if a part is infinite, even beside a NaN.
    #[inline(always)]
    fn is_infinite(self) -> V::Mask {
        self.re.is_infinite() | self.im.is_infinite()
    }

    #[inline(always)]
    pub fn replace_where(self, mask: V::Mask, other: Self) -> Self {
        Self::new(
            mask.select(other.re, self.re),
            mask.select(other.im, self.im),
        )
    }

    #[inline(always)]
    pub fn zero_where(self, mask: V::Mask) -> Self {
        Self::new(self.re.zero_where(mask), self.im.zero_where(mask))
    }

    /// Infinite parts become ±1 and the others ±0, keeping their signs.
    #[inline(always)]
    fn boxed(self) -> Self {
        let one = self.re.constant(1.0);
        Self::new(
            one.zero_where(!self.re.is_infinite()).copysign(self.re),
            one.zero_where(!self.im.is_infinite()).copysign(self.im),
        )
    }

    /// `self · conj(y)`, with every operation rounded.
    #[inline(always)]
    fn times_conjugate(self, y: Self) -> Self {
        Self::new(
            self.re * y.re + self.im * y.im,
            self.im * y.re - self.re * y.im,
        )
    }

    #[inline(always)]
    fn times_real(self, factor: V) -> Self {
        Self::new(self.re * factor, self.im * factor)
    }

    /// The magnitudes of the parts, the larger first. A NaN part stays in one of the two.
    #[inline(always)]
    fn sorted_magnitudes(self) -> (V, V) {
        let (re, im) = (self.re.abs(), self.im.abs());
        let steep = re.simd_lt(im);
        (steep.select(im, re), steep.select(re, im))
    }
}
