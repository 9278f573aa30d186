//! Smith's division as MLIR lowers `complex.div`: every operation rounded, none fused.

use fearless_simd::prelude::*;

use super::Complex;
use crate::math::Pass;
use crate::simd::Floats;

#[inline(always)]
pub fn divide_by_smith<S: Simd, P: Pass, V: Floats<S>>(
    x: Complex<V>,
    y: Complex<V>,
) -> Result<Complex<V>, P::GaveUp> {
    let (a, b, c, d) = (x.re, x.im, y.re, y.im);
    let steep = c.abs().simd_lt(d.abs());
    let (large, small) = (steep.select(d, c), steep.select(c, d));
    let ratio = small / large;
    let divisor = large + ratio * small;
    let (a_ratio, b_ratio) = (a * ratio, b * ratio);
    let z = Complex::new(
        steep.select(a_ratio + b, a + b_ratio) / divisor,
        steep.select(b_ratio - a, b - a_ratio) / divisor,
    );

    // A zero divisor always gives two NaN above, and so does this where `a` and `b` both are.
    let infinity = a.constant(f64::INFINITY);
    let by_zero = x.times_real(infinity.copysign(c));
    let failed = z.re.is_nan() & z.im.is_nan();
    P::give_up_if((failed & !y.is_zero()).any_true())?;

    let mut z = z;
    if P::THOROUGH {
        let infinite_x = x.is_infinite() & y.is_finite();
        let infinite_y = x.is_finite() & y.is_infinite();
        let recovered = (x.replace_where(infinite_x, x.boxed()))
            .times_conjugate(y.replace_where(infinite_y, y.boxed()))
            .times_real(infinity.zero_where(infinite_y));
        z = z.replace_where(failed & (infinite_x | infinite_y), recovered);
    }
    Ok(z.replace_where(y.is_zero(), by_zero))
}
