//! The ops: what each computes on lanes. They never see pointers, strides or threads.

mod complex_abs;
mod complex_div;
mod complex_div_smith;
mod div_no_nan;
mod div_or;
mod mul_no_nan;
mod reciprocal_no_nan;
mod xdivy;
mod xlog1py;
mod xlogy;

use fearless_simd::Simd;
use half::{bf16, f16};

use crate::dtype::{Bool, Count, Storage};
use crate::math::{Complex, Modulus, Pass, Vectorized};

/// How the dtypes of the operands decide the dtype that an op works in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Promotion {
    /// As `np.multiply`.
    Product,
    /// As `np.divide`; with one operand as `1 / x`, and with three as `x / y / z`.
    Quotient,
    /// As `Quotient`, then the smallest complex dtype that holds it.
    Complex,
    /// As `Complex`, with a real result.
    ComplexToReal,
}

/// What an op is, whatever the dtype.
pub trait Described {
    const NAME: &str;
    /// The body of its Python docstring.
    const DOC: &str;
    const PROMOTION: Promotion;
}

/// An op on `N` operands that are computed in `T`.
pub trait Op<T: Vectorized, const N: usize>: Described {
    type Output: Vectorized;
    /// Roughly what an element takes on one core, from cache. It decides when threads pay.
    const PICOSECONDS: usize;

    fn apply<S: Simd, P: Pass>(
        simd: S,
        operands: [T::Lanes<S>; N],
    ) -> Result<<Self::Output as Vectorized>::Lanes<S>, P::GaveUp>;
}

/// Receives every op, once for each dtype that it takes.
pub trait Visitor {
    fn visit<O, In, Out, const N: usize>(&mut self)
    where
        In: Storage,
        Out: Storage,
        O: Op<In::Compute, N, Output = Out::Compute>;
}

/// The one list of ops.
pub fn visit_all(visitor: &mut impl Visitor) {
    integer::<mul_no_nan::MulNoNan>(visitor);
    floating::<mul_no_nan::MulNoNan, 2>(visitor);
    floating::<div_no_nan::DivNoNan, 2>(visitor);
    floating::<div_or::DivOr, 3>(visitor);
    floating::<reciprocal_no_nan::ReciprocalNoNan, 1>(visitor);
    floating::<xdivy::Xdivy, 2>(visitor);
    floating::<xlogy::Xlogy, 2>(visitor);
    floating::<xlog1py::Xlog1py, 2>(visitor);
    complex::<complex_div::ComplexDiv, 2>(visitor);
    complex::<complex_div_smith::ComplexDivSmith, 2>(visitor);
    visitor.visit::<complex_abs::ComplexAbs, Complex<f32>, Modulus<f32>, 1>();
    visitor.visit::<complex_abs::ComplexAbs, Complex<f64>, Modulus<f64>, 1>();
}

/// Ratios of counts, straight from int64. They give what a cast to float64 and the kernel above
/// would, but on all threads, where NumPy casts in small pieces on one.
pub fn visit_count_shortcuts(visitor: &mut impl Visitor) {
    visitor.visit::<div_no_nan::DivNoNan, Count, f64, 2>();
    visitor.visit::<xdivy::Xdivy, Count, f64, 2>();
}

/// An op whose result has the dtype of its operands.
trait Closed<T: Vectorized, const N: usize>: Op<T, N, Output = T> {}
impl<O: Op<T, N, Output = T>, T: Vectorized, const N: usize> Closed<T, N> for O {}

fn integer<O>(visitor: &mut impl Visitor)
where
    O: Closed<Bool, 2> + Closed<u8, 2> + Closed<u16, 2> + Closed<u32, 2> + Closed<u64, 2>,
{
    visitor.visit::<O, Bool, Bool, 2>();
    visitor.visit::<O, u8, u8, 2>();
    visitor.visit::<O, u16, u16, 2>();
    visitor.visit::<O, u32, u32, 2>();
    visitor.visit::<O, u64, u64, 2>();
}

fn floating<O, const N: usize>(visitor: &mut impl Visitor)
where
    O: Closed<f32, N> + Closed<f64, N> + Closed<Complex<f32>, N> + Closed<Complex<f64>, N>,
{
    // polars takes the first loop that fits and has no float16, so that comes later.
    visitor.visit::<O, f32, f32, N>();
    visitor.visit::<O, f64, f64, N>();
    visitor.visit::<O, f16, f16, N>();
    visitor.visit::<O, bf16, bf16, N>();
    complex::<O, N>(visitor);
}

fn complex<O, const N: usize>(visitor: &mut impl Visitor)
where
    O: Closed<Complex<f32>, N> + Closed<Complex<f64>, N>,
{
    visitor.visit::<O, Complex<f32>, Complex<f32>, N>();
    visitor.visit::<O, Complex<f64>, Complex<f64>, N>();
}
