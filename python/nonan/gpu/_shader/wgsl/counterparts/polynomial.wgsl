// Polynomials in fixed point, for |x| < 1. constants.wgsl has their coefficients.
//
// A total is in two's complement, with $w - 1 binary places of the unit that its polynomial chose.
// Each step loses under two of those places' units, and the earlier losses shrink by |x|.

// |x|, with $w places.
fn fixed_point_$w(x: Number$w) -> U$w {
    let shift = u32(-1 - x.exponent);
    return select(U$w(), shr_$w(x.significand, shift), (shift < ${w}u) & (x.kind == ORDINARY));
}

fn horner_$w(total: U$w, size: U$w, negative: bool, coefficient: U$w) -> U$w {
    let excess = select(U$w(), size, top_word_$w(total) >= 0x80000000u);
    let tail = sub_$w(mul_high_$w(total, size), excess);
    return select(add_$w(coefficient, tail), sub_$w(coefficient, tail), negative);
}

// For a polynomial that is positive, and whose unit is 2^exponent.
fn from_fixed_point_$w(total: U$w, exponent: i32) -> Number$w {
    return normalized_$w(false, exponent, total);
}
