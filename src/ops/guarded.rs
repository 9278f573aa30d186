//! Products and quotients with a guard.

use std::ops::Mul;

use fearless_simd::{prelude::*, u8x64, u16x32, u32x16, u64x8};

use crate::cpu::LaneFunction;
use crate::math::{Number, Pass, Pipeline};
use crate::storage::Bool;

lane_function! {
    MulNoNan for T: Number, T::MULTIPLY_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::zero_guarded(T::multiply::<S, P>(x, y)?, y) }
}

lane_function! {
    DivNoNan for T: Number, T::DIVIDE_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::zero_guarded(T::divide::<S, P>(x, y, Some(y))?, y) }
}

lane_function! {
    DivOr for T: Number, T::DIVIDE_PICOSECONDS,
    |_, [x, y, fill]: [T; 3]| -> T { T::guarded(T::divide::<S, P>(x, y, Some(y))?, y, fill) }
}

lane_function! {
    ReciprocalNoNan for T: Number, T::DIVIDE_PICOSECONDS,
    |simd, [x]: [T; 1]| -> T {
        T::zero_guarded(T::divide::<S, P>(T::splat(simd, 1.0), x, Some(x))?, x)
    }
}

lane_function! {
    Xdivy for T: Number, T::DIVIDE_PICOSECONDS,
    |_, [x, y]: [T; 2]| -> T { T::zero_guarded(T::divide::<S, P>(x, y, Some(x))?, x) }
}

/// An integer product with zero needs no guard.
macro_rules! integer_product {
    ($($integer:ty => $lanes:ty: $product:expr),*) => {$(
        impl LaneFunction<[$integer; 2]> for MulNoNan {
            type Output = $integer;
            const PICOSECONDS: usize = 30 * size_of::<$integer>();

            #[inline(always)]
            fn apply<S: Simd, P: Pass>(
                _: S,
                [x, y]: [$lanes; 2],
                _: impl Pipeline<S>,
            ) -> Result<$lanes, P::GaveUp> {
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
