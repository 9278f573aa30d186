// Operations on $w-bit numbers that pass through twice the width.

fn widened_$w(x: Number$w) -> Number$W {
    return Number$W(x.kind, x.negative, x.exponent, U$W(U$w(), x.significand));
}

fn narrowed_$W(x: Number$W) -> Number$w {
    let sticky = from_word_$w(u32(!is_zero_$w(lower_$W(x.significand))));
    return Number$w(x.kind, x.negative, x.exponent, upper_$W(x.significand) | sticky);
}

fn mul_high_$w(a: U$w, b: U$w) -> U$w { return upper_$W(mul_wide_$w(a, b)); }

fn exact_product_$w(a: Number$w, b: Number$w) -> Number$W {
    let digits = mul_wide_$w(a.significand, b.significand);
    let carried = top_word_$W(digits) >= 0x80000000u;
    return Number$W(
        a.kind | b.kind,
        a.negative != b.negative,
        a.exponent + b.exponent + i32(carried),
        select(shl_$W(digits, 1u), digits, carried),
    );
}

fn product_$w(a: Number$w, b: Number$w) -> Number$w {
    return narrowed_$W(exact_product_$w(a, b));
}

// ab + cd.
fn dot_$w(a: Number$w, b: Number$w, c: Number$w, d: Number$w) -> Number$W {
    return sum_$W(exact_product_$w(a, b), exact_product_$w(c, d));
}

// The square root, to $w - 2 bits and a sticky bit.
//
// Newton's method with the slope fixed, and set low by 2^-19, approaches the root from below and
// gains over 17 bits a step. It stops less than 2 short, and the remainder settles the last unit.
fn root_$w(x: Number$W) -> Number$w {
    let square = shr_sticky_$W(x.significand, 5u - u32(x.exponent & 1));
    let inverse = estimate_inverse_root(estimate_$W(square)) * (1.0 - 0x1p-19f);
    var digits = floor_estimate_$w(estimate_$W(square) * inverse);
    var remainder = sub_$W(square, mul_wide_$w(digits, digits));
    for (var i = 0u; i < ${root_steps}u; i++) {
        digits = add_$w(digits, floor_estimate_$w(estimate_$W(remainder) * inverse * 0.5));
        remainder = sub_$W(square, mul_wide_$w(digits, digits));
    }
    let gap = U$W(shl_$w(digits, 1u) | from_word_$w(1u), U$w());
    let inexact = !(is_zero_$W(remainder) | is_zero_$W(remainder ^ gap));
    digits = add_$w(digits, from_word_$w(u32(!less_$W(remainder, gap))));
    let kind = select(x.kind, NAN, x.negative & (x.kind != ZERO));
    let significand = shl_$w(digits, 2u) | from_word_$w(u32(inexact));
    return Number$w(kind, x.negative, x.exponent >> 1u, significand);
}
