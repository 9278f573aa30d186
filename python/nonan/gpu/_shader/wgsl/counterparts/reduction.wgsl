// What the functions on $w-bit numbers share.

fn one_$w() -> Number$w { return unit_$w(ORDINARY, false); }

fn difference_$w(a: Number$w, b: Number$w) -> Number$w { return sum_$w(a, negated_$w(b)); }

fn with_sign_$w(x: Number$w, negative: bool) -> Number$w {
    return Number$w(x.kind, negative, x.exponent, x.significand);
}

fn nan_if_$w(x: Number$w, condition: bool) -> Number$w {
    return Number$w(select(x.kind, NAN, condition), x.negative, x.exponent, x.significand);
}

// A number as the nearest integer, modulo 2^32, plus a fraction of at most a half either way.
struct Split$w {
    whole: i32,
    fraction: Number$w,
}

// The fraction is right to its sticky bit. That of an infinity is the infinity.
fn split_$w(t: Number$W) -> Split$w {
    if (t.kind != ORDINARY) | (t.exponent < -1) {
        return Split$w(0, narrowed_$W(t));
    }
    // Only a widened number can be so large, and it stays a multiple of 2^($w - 2).
    let places = u32(min(t.exponent + 1, $W - 1));
    let below = shl_$W(t.significand, places);
    let up = top_word_$W(below) >= 0x80000000u;
    let above = shr_$W(shr_$W(t.significand, 1u), ${W}u - 1u - places);
    let whole = bitcast<i32>(low_word_$W(above) + u32(up));
    let fraction = normalized_$W(t.negative != up, -1, select(below, sub_$W(U$W(), below), up));
    return Split$w(select(whole, -whole, t.negative), narrowed_$W(fraction));
}
