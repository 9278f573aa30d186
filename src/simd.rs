//! The few helpers over `fearless_simd`, and the only intrinsics that compute.
//!
//! Whatever runs under a dispatch must be `#[inline(always)]`, or it loses the instruction set.

use fearless_simd::{Level, SimdFloatElement, f32x16, f64x8, prelude::*, u8x64};
use half::{f16, slice::HalfFloatSliceExt};

/// The size of a vector, at every level. Where that is several registers, their independent
/// chains of operations hide each other's latency.
pub const VECTOR_BYTES: usize = 64;

/// A precision that the hardware computes in.
pub trait Real: SimdFloatElement + Into<f64> + bytemuck::Pod {
    /// Stored bits of the significand.
    const FRACTION_BITS: u32;
    /// The exponent of the largest number, which is also the bias.
    const MAX_EXPONENT: i32;
    type Vector<S: Simd>: Floats<S, Element = Self>;

    fn nearest(value: f64) -> Self;
}

impl Real for f32 {
    const FRACTION_BITS: u32 = 23;
    const MAX_EXPONENT: i32 = 127;
    type Vector<S: Simd> = f32x16<S>;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    const FRACTION_BITS: u32 = 52;
    const MAX_EXPONENT: i32 = 1023;
    type Vector<S: Simd> = f64x8<S>;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}

/// `2^exponent`, for the exponents of normal `f64` numbers.
#[inline(always)]
pub const fn pow2(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// What the lane functions need of a vector of floats, in either precision.
pub trait Floats<S: Simd>: SimdFloat<S, Element: Real, ByteVector = u8x64<S>> {
    const FRACTION_BITS: u32 = <Self::Element as Real>::FRACTION_BITS;
    const MAX_EXPONENT: i32 = <Self::Element as Real>::MAX_EXPONENT;
    const MIN_NORMAL: f64 = pow2(1 - Self::MAX_EXPONENT);

    /// A vector like this one, with `value` in every lane.
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::splat(self.token(), Real::nearest(value))
    }

    /// `self · factor + addend`, rounded once at every level.
    #[inline(always)]
    fn fma(self, factor: Self, addend: Self) -> Self {
        #[inline(never)]
        fn emulated<S: Simd, V: SimdFloat<S>>(a: V, b: V, c: V) -> V {
            a.mul_add_precise(b, c)
        }
        if cfg!(target_arch = "aarch64") || has_avx2(self.token().level()) {
            self.mul_add_precise(factor, addend)
        } else {
            emulated(self, factor, addend)
        }
    }

    #[inline(always)]
    fn is_zero(self) -> Self::Mask {
        self.simd_eq(self.constant(0.0))
    }

    /// As `mask.select(0, self)`, in one operation.
    fn zero_where(self, mask: Self::Mask) -> Self;

    #[inline(always)]
    fn below(self, limit: f64) -> Self::Mask {
        self.simd_lt(self.constant(limit))
    }

    #[inline(always)]
    fn at_least(self, limit: f64) -> Self::Mask {
        self.simd_ge(self.constant(limit))
    }

    /// The biased exponent field of a positive number, less `offset`.
    #[inline(always)]
    fn exponent_field_less(self, offset: Self) -> Self {
        // Placed in the last bits of 2^FRACTION_BITS, an integer needs no conversion.
        let carrier = self.constant(pow2(Self::FRACTION_BITS as i32));
        let field = self.to_bits() >> Self::FRACTION_BITS;
        Self::from_bits(field | carrier.to_bits()) - (carrier + offset)
    }

    /// The polynomial with these coefficients, constant term first.
    #[inline(always)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        if let [constant, linear, quadratic] = *coefficients {
            let higher = self.fma(self.constant(quadratic), self.constant(linear));
            return self.fma(higher, self.constant(constant));
        }
        // Horner's rule over pairs of terms, which halves the chain of dependent operations.
        let square = self * self;
        let mut sum = None;
        for pair in coefficients.chunks(2).rev() {
            let mut term = self.constant(pair[0]);
            if let Some(&slope) = pair.get(1) {
                term = self.fma(self.constant(slope), term);
            }
            sum = Some(match sum {
                Some(higher) => square.fma(higher, term),
                None => term,
            });
        }
        sum.unwrap_or(self.constant(0.0))
    }
}

macro_rules! floats {
    ($($vector:ty),*) => {$(
        impl<S: Simd> Floats<S> for $vector {
            #[inline(always)]
            fn zero_where(self, mask: Self::Mask) -> Self {
                Self::from_bits(self.to_bits() & !mask.to_vector().cast_unsigned())
            }
        }
    )*};
}

floats!(f32x16<S>, f64x8<S>);

/// The even and the odd elements of two vectors, both in an order that is cheap at this level.
#[inline(always)]
pub fn unzip<S: Simd, V: Floats<S>>(first: V, second: V) -> (V, V) {
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx2(avx2) = first.token().level() {
        return x86::vectors(
            first.token(),
            x86::unzip(avx2, x86::pair(first, second), V::LEN),
        );
    }
    first.deinterleave(second)
}

/// Undoes [`unzip`].
#[inline(always)]
pub fn zip<S: Simd, V: Floats<S>>(even: V, odd: V) -> (V, V) {
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx2(avx2) = even.token().level() {
        return x86::vectors(even.token(), x86::zip(avx2, x86::pair(even, odd), V::LEN));
    }
    even.interleave(odd)
}

/// Puts one result of [`unzip`] in its natural order.
#[inline(always)]
pub fn in_order<S: Simd, V: Floats<S>>(unzipped: V) -> V {
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx2(avx2) = unzipped.token().level() {
        let ordered = x86::in_order(avx2, unzipped.to_bytes().to_array());
        return V::from_bytes(ordered.simd_into(unzipped.token()));
    }
    unzipped
}

/// Makes the compiler align the frame of the function that this is inlined into. Otherwise, by the
/// luck of the call, half of the vectors that it spills may straddle two cache lines.
#[inline(always)]
pub fn align_stack() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code, reason = "only its place matters")] u8);
    std::hint::black_box(&Line(std::hint::black_box(0)));
}

/// Runs `work`, which must be `#[inline(always)]`, as a function of its own. Large code that is
/// seldom hot is then compiled once, and not at each of its uses.
#[inline(never)]
pub fn apart<S: Simd, R>(simd: S, work: impl FnOnce() -> R) -> R {
    simd.vectorize(work)
}

/// As [`apart`] at the one level that has no fused multiply-add, where code is far longer.
#[inline(always)]
pub fn inline_if_fast<S: Simd, R>(simd: S, work: impl FnOnce() -> R) -> R {
    // A constant spares the compiler the other branch.
    match const { cfg!(target_arch = "aarch64") || size_of::<S::f32s>() > 16 } {
        true => work(),
        false => apart(simd, work),
    }
}

#[inline(always)]
pub fn has_avx2(_level: Level) -> bool {
    #[cfg(target_arch = "x86_64")]
    return _level.as_avx2().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[inline(always)]
pub fn has_avx512(_level: Level) -> bool {
    #[cfg(target_arch = "x86_64")]
    return _level.as_avx512().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[inline(always)]
pub fn widen_f16<S: Simd>(simd: S, halves: [f16; 16]) -> f32x16<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        return x86::widen_f16_at_once(avx512, halves).simd_into(simd);
    } else if let Some(avx2) = simd.level().as_avx2() {
        return x86::widen_f16(avx2, halves).simd_into(simd);
    }
    let mut singles = [0.0; 16];
    halves.convert_to_f32_slice(&mut singles);
    singles.simd_into(simd)
}

#[inline(always)]
pub fn narrow_to_f16<S: Simd>(singles: f32x16<S>) -> [f16; 16] {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = singles.simd.level().as_avx512() {
        return x86::narrow_to_f16_at_once(avx512, singles.to_array());
    } else if let Some(avx2) = singles.simd.level().as_avx2() {
        return x86::narrow_to_f16(avx2, singles.to_array());
    }
    let mut halves = [f16::ZERO; 16];
    halves.convert_from_f32_slice(singles.as_slice());
    halves
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::prelude::*;
    use half::f16;

    use super::{Floats, VECTOR_BYTES};

    type Pair = [[u8; VECTOR_BYTES]; 2];

    #[inline(always)]
    pub fn pair<S: Simd, V: Floats<S>>(first: V, second: V) -> Pair {
        [first.to_bytes().to_array(), second.to_bytes().to_array()]
    }

    #[inline(always)]
    pub fn vectors<S: Simd, V: Floats<S>>(simd: S, [first, second]: Pair) -> (V, V) {
        (
            V::from_bytes(first.simd_into(simd)),
            V::from_bytes(second.simd_into(simd)),
        )
    }

    // These stay within each half of a register: crossing the middle is slow in AVX2.
    fearless_simd::kernel!(
        #[inline(always)]
        pub fn unzip(avx2: Avx2, pair: Pair, lanes: usize) -> Pair {
            if lanes == 16 {
                let [p, q, r, s]: [__m256; 4] = cast(pair);
                let even = [
                    _mm256_shuffle_ps::<0x88>(p, q),
                    _mm256_shuffle_ps::<0x88>(r, s),
                ];
                cast([
                    even,
                    [
                        _mm256_shuffle_ps::<0xdd>(p, q),
                        _mm256_shuffle_ps::<0xdd>(r, s),
                    ],
                ])
            } else {
                let [p, q, r, s]: [__m256d; 4] = cast(pair);
                let even = [_mm256_unpacklo_pd(p, q), _mm256_unpacklo_pd(r, s)];
                cast([even, [_mm256_unpackhi_pd(p, q), _mm256_unpackhi_pd(r, s)]])
            }
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn zip(avx2: Avx2, pair: Pair, lanes: usize) -> Pair {
            if lanes == 16 {
                let [p, r, q, s]: [__m256; 4] = cast(pair);
                let first = [_mm256_unpacklo_ps(p, q), _mm256_unpackhi_ps(p, q)];
                cast([first, [_mm256_unpacklo_ps(r, s), _mm256_unpackhi_ps(r, s)]])
            } else {
                let [p, r, q, s]: [__m256d; 4] = cast(pair);
                let first = [_mm256_unpacklo_pd(p, q), _mm256_unpackhi_pd(p, q)];
                cast([first, [_mm256_unpacklo_pd(r, s), _mm256_unpackhi_pd(r, s)]])
            }
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn in_order(avx2: Avx2, unzipped: [u8; VECTOR_BYTES]) -> [u8; VECTOR_BYTES] {
            let [p, q]: [__m256d; 2] = cast(unzipped);
            cast([
                _mm256_permute4x64_pd::<0xd8>(p),
                _mm256_permute4x64_pd::<0xd8>(q),
            ])
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn widen_f16(avx2: Avx2, halves: [f16; 16]) -> [f32; 16] {
            let [low, high]: [__m128i; 2] = cast(halves);
            cast([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn narrow_to_f16(avx2: Avx2, singles: [f32; 16]) -> [f16; 16] {
            let [low, high]: [__m256; 2] = cast(singles);
            cast([
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high),
            ])
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn widen_f16_at_once(avx512: Avx512, halves: [f16; 16]) -> [f32; 16] {
            cast(_mm512_cvtph_ps(cast(halves)))
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn narrow_to_f16_at_once(avx512: Avx512, singles: [f32; 16]) -> [f16; 16] {
            cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(singles)))
        }
    );
}
