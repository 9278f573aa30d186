// The ops on $t, whose bits are held in the low end of a U$w.

const SIGN_$t = $sign;
const INFINITY_$t = $infinity;
const ONE_$t = $one;

fn unpack_$t(x: U$w) -> Number$w {
    let field = (top_word_$w(x) >> ${field_shift}u) & ${top_field}u;
    let fraction = shl_$w(x, ${w}u - ${precision}u) & ~top_bit_$w();
    var n = Number$w(ORDINARY, is_negative_$t(x), i32(field) - $bias, fraction | top_bit_$w());
    if field - 1u >= ${top_field}u - 1u {
        if is_zero_$w(fraction) {
            n.kind = select(INFINITE, ZERO, field == 0u);
        } else if field == 0u {
            n = normalized_$w(n.negative, 1 - $bias, fraction);
        } else {
            n.kind = NAN;
        }
    }
    return n;
}

// Rounds to nearest, ties to even.
fn pack_$t(n: Number$w) -> U$w {
    const DROPPED = ${w}u - ${precision}u;
    // One short, because the significand's leading bit is added to it, as is a rounding carry.
    var field = n.exponent + $bias - 1;
    var digits = n.significand;
    if (field < 0) & (n.kind == ORDINARY) {
        digits = shr_sticky_$w(digits, u32(-field));
        field = 0;
    }
    let kept = shr_$w(digits, DROPPED);
    let rest = low_word_$w(digits) << (32u - DROPPED);
    let up = (rest | (low_word_$w(kept) & 1u)) > 0x80000000u;
    var x = add_$w(kept, from_top_word_$w(u32(field) << ${field_shift}u) | from_word_$w(u32(up)));
    if (n.kind != ORDINARY) | (field >= $top_field - 1) {
        x = select(select(INFINITY_$t, $nan, n.kind == NAN), U$w(), n.kind == ZERO);
    }
    return x | select(U$w(), SIGN_$t, n.negative);
}

fn is_negative_$t(x: U$w) -> bool { return top_word_$w(x) >= top_word_$w(SIGN_$t); }

fn is_zero_$t(x: U$w) -> bool { return is_zero_$w(absolute_$t(x)); }

fn isnan_$t(x: U$w) -> u32 { return u32(less_$w(INFINITY_$t, absolute_$t(x))); }

fn isinf_$t(x: U$w) -> u32 { return u32(is_zero_$w(absolute_$t(x) ^ INFINITY_$t)); }

fn negative_$t(x: U$w) -> U$w { return x ^ SIGN_$t; }

fn absolute_$t(x: U$w) -> U$w { return x & ~SIGN_$t; }

fn add_in_integers_$t(x: U$w, y: U$w) -> U$w { return pack_$t(sum_$w(unpack_$t(x), unpack_$t(y))); }

fn add_$t(x: U$w, y: U$w) -> U$w { return add_in_integers_$t(x, y); }

fn multiply_in_integers_$t(x: U$w, y: U$w) -> U$w {
    return pack_$t(product_$w(unpack_$t(x), unpack_$t(y)));
}

fn multiply_$t(x: U$w, y: U$w) -> U$w { return multiply_in_integers_$t(x, y); }

fn divide_$t(x: U$w, y: U$w) -> U$w { return pack_$t(quotient_$w(unpack_$t(x), unpack_$t(y))); }

fn sqrt_$t(x: U$w) -> U$w { return pack_$t(root_$w(widened_$w(unpack_$t(x)))); }

fn times_log_$t(x: U$w, y: U$w) -> U$w {
    return pack_$t(product_$w(unpack_$t(x), log_$w(unpack_$t(y))));
}

fn times_log1p_$t(x: U$w, y: U$w) -> U$w {
    return pack_$t(product_$w(unpack_$t(x), log1p_$w(unpack_$t(y))));
}

// An integer that orders as the value does, with -0 below +0.
fn rank_$t(x: U$w) -> U$w { return x ^ select(SIGN_$t, $mask, is_negative_$t(x)); }

fn equal_$t(x: U$w, y: U$w) -> u32 {
    return u32(is_zero_$w(x ^ y) | is_zero_$t(x | y)) & ~isnan_$t(x);
}

fn less_$t(x: U$w, y: U$w) -> u32 {
    let below = less_$w(rank_$t(x), rank_$t(y)) & !is_zero_$t(x | y);
    return u32(below) & ~(isnan_$t(x) | isnan_$t(y));
}

fn to_number_$t(x: U$w) -> Number64 { return $to_number64(unpack_$t(x)); }

fn from_number_$t(n: Number64) -> U$w { return pack_$t($from_number64(n)); }
