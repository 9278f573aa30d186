// The ops on $t that have NumPy's bits.

fn sign_$t(x: U$w) -> U$w {
    let of_number = select(ONE_$t | (x & SIGN_$t), $sign_of_zero, is_zero_$t(x));
    return select(of_number, x, isnan_$t(x) == 1u);
}

// The whole numbers on either side of x. From 2^($precision - 1) on, the inner one is x.
struct Wholes_$t {
    inner: U$w,
    outer: U$w,
    // Whether x is nearer to the outer, or as near and that is the even one.
    rounds_out: bool,
}

fn wholes_$t(x: U$w) -> Wholes_$t {
    let size = absolute_$t(x);
    let exponent = i32(top_word_$w(size) >> ${field_shift}u) - $bias;
    if exponent < 0 {
        return Wholes_$t(x & SIGN_$t, (x & SIGN_$t) | ONE_$t, less_$w($half, size));
    }
    let unit = shl_$w(from_word_$w(1u), u32(max($precision - 1 - exponent, 0)));
    let rest = x & sub_$w(unit, from_word_$w(1u));
    let biased = shl_$w(rest, 1u) | from_word_$w(u32(!is_zero_$w(x & unit)));
    return Wholes_$t(x ^ rest, add_$w(x ^ rest, unit), less_$w(unit, biased));
}

fn trunc_$t(x: U$w) -> U$w { return wholes_$t(x).inner; }

fn floor_$t(x: U$w) -> U$w {
    let wholes = wholes_$t(x);
    return select(wholes.inner, wholes.outer, is_negative_$t(x) & !is_zero_$w(x ^ wholes.inner));
}

fn ceil_$t(x: U$w) -> U$w { return negative_$t(floor_$t(negative_$t(x))); }

fn rint_$t(x: U$w) -> U$w {
    let wholes = wholes_$t(x);
    return select(wholes.inner, wholes.outer, wholes.rounds_out);
}

// Long division as in `long_quotient`, of which only the remainder is kept. That is exact.
fn fmod_$t(x: U$w, y: U$w) -> U$w {
    let a = unpack_$t(x);
    let b = unpack_$t(y);
    if !is_finite(a.kind) | (b.kind == ZERO) | (b.kind == NAN) {
        return $nan;
    }
    if less_$w(absolute_$t(x), absolute_$t(y)) {
        return x;
    }
    let divisor = shr_$w(b.significand, 1u);
    var remainder = shr_$w(a.significand, 1u);
    var places = u32(a.exponent - b.exponent);
    for (var i = 0u; i < ${most_digits}u && places > 0u; i++) {
        let bits = min(places, 18u);
        let digit = estimate_scaled(top_word_$w(remainder), estimate_digit_scale(top_word_$w(divisor), bits));
        remainder = sub_$w(shl_$w(remainder, bits), mul_low_$w(divisor, from_word_$w(digit)));
        places -= bits;
    }
    remainder = select(sub_$w(remainder, divisor), remainder, less_$w(remainder, divisor));
    return pack_$t(normalized_$w(a.negative, b.exponent + 1, remainder));
}

// Whether rounding x / y down, not towards zero, changes it. `rest` is fmod(x, y).
fn steps_down_$t(rest: U$w, y: U$w) -> bool {
    return !is_zero_$t(rest) & is_negative_$t(rest ^ y);
}

fn remainder_$t(x: U$w, y: U$w) -> U$w {
    let rest = fmod_$t(x, y);
    return select(select(rest, add_$t(rest, y), steps_down_$t(rest, y)), y & SIGN_$t, is_zero_$t(rest));
}
