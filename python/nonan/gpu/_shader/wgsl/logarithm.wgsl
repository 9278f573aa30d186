// Logarithms of $w-bit numbers.
//
// Each is within 2^(6 - $w) of its value, and a further product adds 2^(1 - $w). With 8 or
// more bits beyond the format's, that is under half an ULP, so rounding it is faithful.

fn small_integer_$w(n: i32) -> Number$w {
    return whole_number_$w(n < 0, from_word_$w(u32(abs(n))));
}

// a / b to 15 places in every 16 bits.
fn fine_quotient_$w(a: Number$w, b: Number$w) -> Number$w {
    return long_quotient_$w(a, b, ${w}u / 16u, 15u);
}

// x² with $w places, for |x| < 1/2.
fn fixed_square_$w(x: Number$w) -> U$w {
    return shr_$w(mul_high_$w(x.significand, x.significand), min(u32(-2 * x.exponent - 2), ${w}u - 1u));
}

// digits · 2^(1 - $w), where one of the top two bits is set.
fn nearly_normalized_$w(digits: U$w) -> Number$w {
    let is_full = top_word_$w(digits) >= 0x80000000u;
    return Number$w(ORDINARY, false, i32(is_full) - 1, select(shl_$w(digits, 1u), digits, is_full));
}

// small + k · constant, where the constant has $w places and is about twice |small| or more. That term
// need not be normalized, and its exponent is negative. If k is 0 it loses nothing, and keeps the
// sign of a zero.
fn plus_multiple_$w(small: Number$w, k: i32, constant: U$w) -> Number$w {
    let size = u32(abs(k));
    let spare = leading_zeros_32(size | 1u);
    let multiple = mul_high_$w(from_top_word_$w(size << spare), constant);
    let exponent = select(31 - i32(spare), small.exponent, k == 0);
    let negative = select(k < 0, small.negative, k == 0);
    let shift = min(u32(exponent - small.exponent), ${w}u - 1u);
    let aligned = select(shr_$w(small.significand, shift), U$w(), small.kind == ZERO);
    return normalized_$w(negative, exponent, add_or_sub_$w(multiple, aligned, negative != small.negative));
}

// log(u) = k·log(2) + log(m), where u = m · 2^k and √½ ≤ m < √2.
// A caller whose u is rounded passes `excess`, which is u - 1 without that rounding.
//
// If k is not 0 the result is at least log(√2). To the error in log(m), adding in fixed point then
// adds at most 10 · 2^-$w of it, and the rounding of 1 + y in `log1p` 14 · 2^-$w.
fn logarithm_$w(u: Number$w, excess: Number$w, has_excess: bool) -> Number$w {
    if u.negative | (u.kind != ORDINARY) {
        return unit_$w(select(select(u.kind, NAN, u.negative), INFINITE, u.kind == ZERO), u.kind == ZERO);
    }
    let below_one = top_word_$w(u.significand) > $root_two;
    let k = u.exponent + i32(below_one);
    let gap = select(shl_$w(u.significand, 1u), sub_$w(U$w(), u.significand), below_one);
    let z = pick_$w(normalized_$w(below_one, -1, gap), excess, has_excess & (k == 0));
    return plus_multiple_$w(log_near_one_$w(z, gap), k, $log_two);
}

fn log_$w(y: Number$w) -> Number$w { return logarithm_$w(y, y, false); }

// 1 + y, within 2^(2 - $w) of the larger term, in fewer steps than `sum`. Where the terms cancel it is
// exact if y ends in two zeros.
fn one_plus_$w(y: Number$w) -> Number$w {
    let exponent = select(select(0, -$w, y.kind == ZERO), y.exponent, y.kind == ORDINARY);
    let is_large = exponent >= 0;
    let large = shr_$w(select(top_bit_$w(), y.significand, is_large), 1u);
    let gap = min(u32(abs(exponent)) + 1u, ${w}u - 1u);
    let small = shr_$w(select(y.significand, top_bit_$w(), is_large), gap);
    var u = normalized_$w(false, max(exponent, 0) + 1, add_or_sub_$w(large, small, y.negative));
    u.kind = select(y.kind, u.kind, is_finite(y.kind));
    u.negative = y.negative & is_large & (u.kind != ZERO);
    return u;
}

fn log1p_$w(y: Number$w) -> Number$w { return logarithm_$w(one_plus_$w(y), y, true); }
