//! What only complex numbers have.

use crate::math::complex::{self, Precision};
use crate::math::{Complex, Part};

lane_function! {
    ComplexDivSmith for R: Precision, 250 * size_of::<R>(),
    |_, [x, y]: [Complex<R>; 2]| -> Complex<R> { complex::divide_by_smith::<S, P, _>(x, y)? }
}

lane_function! {
    ComplexAbs for R: Precision, 180 * size_of::<R>(),
    |_, [z]: [Complex<R>; 1]| -> Part<R> { complex::modulus::<S, P, _>(z)? }
}

lane_function! {
    FromParts for R: Precision, 60 * size_of::<R>(),
    |_, [re, im]: [Part<R>; 2]| -> Complex<R> { Complex::new(re, im) }
}

lane_function! {
    RealPart for R: Precision, 40 * size_of::<R>(),
    |_, [z]: [Complex<R>; 1]| -> Part<R> { z.re }
}

lane_function! {
    ImaginaryPart for R: Precision, 40 * size_of::<R>(),
    |_, [z]: [Complex<R>; 1]| -> Part<R> { z.im }
}
