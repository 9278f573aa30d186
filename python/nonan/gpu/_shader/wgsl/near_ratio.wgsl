// n / d with two bits before the point, where the second bit of d is its leading one and the top
// bit of n is clear. It is never too large, and is zero only if n is.

// Short by under 2 · 2^-54.
fn near_ratio_64(n: U64, d: U64) -> U64 { return shl_64(divided_64(n, d, 3u, 18u).digits, 8u); }

// Divides the upper halves to 54 places, with the divisor rounded up. What the lower halves add to
// the remainder, under 2^56, is needed only to its top word. One more digit follows from that, and
// the result is short by under 3 · 2^-72.
fn near_ratio_128(n: U128, d: U128) -> U128 {
    let divisor = add_64(upper_128(d), from_word_64(1u));
    let first = divided_64(upper_128(n), divisor, 3u, 18u);
    let digits = shl_64(first.digits, 8u);
    let rest = top_word_64(first.remainder) + (n.y >> 10u) + (mul_high_32(digits.y, ~d.y) >> 8u);
    let last = estimate_scaled(rest, estimate_digit_scale(top_word_64(divisor), 18u));
    return U128(0u, last << 22u, add_64(digits, from_word_64(last >> 10u)));
}
