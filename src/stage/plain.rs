//! Kernels for the plain ops. Only formulas use them, so they are not in the list of ufuncs.

use std::sync::LazyLock;

use fearless_simd::{f32x16, f64x8, prelude::*};
use half::{bf16, f16};

use crate::cpu::Function;
use crate::math::{Complex, Number, Pass};
use crate::ops::{Described, Op, Promotion, Visitor};
use crate::simd::Floats;

pub fn functions() -> &'static [Function] {
    static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
        let mut functions = Vec::new();
        real::<Add>(&mut functions);
        real::<Subtract>(&mut functions);
        real::<Minimum>(&mut functions);
        real::<Maximum>(&mut functions);
        real::<Divide>(&mut functions);
        real::<Multiply>(&mut functions);
        functions.visit::<Multiply, Complex<f32>, Complex<f32>, 2>();
        functions.visit::<Multiply, Complex<f64>, Complex<f64>, 2>();
        functions
    });
    &FUNCTIONS
}

fn real<O: Op<f32, 2, Output = f32> + Op<f64, 2, Output = f64>>(visitor: &mut impl Visitor) {
    visitor.visit::<O, f32, f32, 2>();
    visitor.visit::<O, f64, f64, 2>();
    visitor.visit::<O, f16, f16, 2>();
    visitor.visit::<O, bf16, bf16, 2>();
}

macro_rules! described {
    ($($op:ident: $name:literal),*) => {$(
        struct $op;

        impl Described for $op {
            const NAME: &str = $name;
            const DOC: &str = "";
            const PROMOTION: Promotion = Promotion::Product;
        }
    )*};
}

described!(
    Add: "add", Subtract: "subtract", Multiply: "multiply", Divide: "divide",
    Minimum: "minimum", Maximum: "maximum"
);

macro_rules! real_ops {
    ($($op:ident => $function:expr),*) => {$(
        real_ops!($op, $function, f32, f32x16<S>);
        real_ops!($op, $function, f64, f64x8<S>);
    )*};
    ($op:ident, $function:expr, $real:ty, $lanes:ty) => {
        impl Op<$real, 2> for $op {
            type Output = $real;
            const PICOSECONDS: usize = <$real>::MULTIPLY_PICOSECONDS;

            #[inline(always)]
            fn apply<S: Simd, P: Pass>(_: S, [x, y]: [$lanes; 2]) -> Result<$lanes, P::GaveUp> {
                Ok($function(x, y))
            }
        }
    };
}

real_ops!(
    Add => std::ops::Add::add, Subtract => std::ops::Sub::sub, Divide => std::ops::Div::div,
    Minimum => minimum::<S, _>, Maximum => maximum::<S, _>
);

impl<T: Number> Op<T, 2> for Multiply {
    type Output = T;
    const PICOSECONDS: usize = T::MULTIPLY_PICOSECONDS;

    #[inline(always)]
    fn apply<S: Simd, P: Pass>(_: S, [x, y]: [T::Lanes<S>; 2]) -> Result<T::Lanes<S>, P::GaveUp> {
        T::multiply::<S, P>(x, y)
    }
}

/// NaN propagates, and `-0` is less than `+0`.
#[inline(always)]
fn minimum<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    // The two choices differ only for unlike zeros and for NaN. Joining their bits then gives the
    // negative zero, or a NaN.
    let (first, second) = (x.simd_lt(y).select(x, y), y.simd_lt(x).select(y, x));
    V::from_bits(first.to_bits() | second.to_bits())
}

#[inline(always)]
fn maximum<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    -minimum::<S, V>(-x, -y)
}
