// Unsigned integers of $w bits, as two halves, the lower first. Arithmetic wraps. Shift counts are
// below $w, and `leading_zeros` takes no zero.

fn from_word_$w(x: u32) -> U$w { return U$w(from_word_$h(x), U$h()); }

fn from_top_word_$w(x: u32) -> U$w { return U$w(U$h(), from_top_word_$h(x)); }

fn low_word_$w(x: U$w) -> u32 { return x.x; }

fn top_word_$w(x: U$w) -> u32 { return top_word_$h(upper_$w(x)); }

fn is_zero_$w(x: U$w) -> bool { return is_zero_$h(lower_$w(x) | upper_$w(x)); }

fn less_$w(a: U$w, b: U$w) -> bool {
    let tied = is_zero_$h(upper_$w(a) ^ upper_$w(b));
    return select(less_$h(upper_$w(a), upper_$w(b)), less_$h(lower_$w(a), lower_$w(b)), tied);
}

fn add_$w(a: U$w, b: U$w) -> U$w {
    let lower = add_$h(lower_$w(a), lower_$w(b));
    let carry = from_word_$h(u32(less_$h(lower, lower_$w(a))));
    return U$w(lower, add_$h(add_$h(upper_$w(a), upper_$w(b)), carry));
}

fn sub_$w(a: U$w, b: U$w) -> U$w {
    let lower = sub_$h(lower_$w(a), lower_$w(b));
    let borrow = from_word_$h(u32(less_$h(lower_$w(a), lower_$w(b))));
    return U$w(lower, sub_$h(sub_$h(upper_$w(a), upper_$w(b)), borrow));
}

// For a count below 32. Bits cross by 1 and then by 31 - count, as a shift by 32 would not give zero.
fn shl_within_word_$w(x: U$w, count: u32) -> U$w {
    return (x << U$w(count)) | ((words_up_$w(x, 32u) >> U$w(1u)) >> U$w(~count % 32u));
}

fn shl_$w(x: U$w, count: u32) -> U$w { return shl_within_word_$w(words_up_$w(x, count), count % 32u); }

fn shr_$w(x: U$w, count: u32) -> U$w {
    let moved = words_down_$w(x, count);
    let crossing = (words_down_$w(moved, 32u) << U$w(1u)) << U$w(~count % 32u);
    return (moved >> U$w(count % 32u)) | crossing;
}

fn leading_zeros_$w(x: U$w) -> u32 {
    let short = is_zero_$h(upper_$w(x));
    return leading_zeros_$h(select(upper_$w(x), lower_$w(x), short)) + select(0u, ${h}u, short);
}

fn mul_low_$w(a: U$w, b: U$w) -> U$w {
    let lowest = mul_wide_$h(lower_$w(a), lower_$w(b));
    let mixed = add_$h(mul_low_$h(upper_$w(a), lower_$w(b)), mul_low_$h(lower_$w(a), upper_$w(b)));
    return U$w(lower_$w(lowest), add_$h(upper_$w(lowest), mixed));
}

fn mul_wide_$w(a: U$w, b: U$w) -> U$W {
    let lowest = mul_wide_$h(lower_$w(a), lower_$w(b));
    let first = add_$w(mul_wide_$h(upper_$w(a), lower_$w(b)), U$w(upper_$w(lowest), U$h()));
    let second = add_$w(mul_wide_$h(lower_$w(a), upper_$w(b)), U$w(lower_$w(first), U$h()));
    let carries = add_$w(U$w(upper_$w(first), U$h()), U$w(upper_$w(second), U$h()));
    let upper = add_$w(mul_wide_$h(upper_$w(a), upper_$w(b)), carries);
    return U$W(lower_$w(lowest), lower_$w(second), upper);
}
