// The few operations at twice the width of a format that its powers and exponentials need.

// Short by less than 3.
fn mul_high_128(a: U128, b: U128) -> U128 {
    let first = U128(mul_high_64(upper_128(a), lower_128(b)), U64());
    let second = U128(mul_high_64(lower_128(a), upper_128(b)), U64());
    return add_128(mul_wide_64(upper_128(a), upper_128(b)), add_128(first, second));
}

fn product_128(a: Number128, b: Number128) -> Number128 {
    let digits = mul_high_128(a.significand, b.significand);
    var x = normalized_128(a.negative != b.negative, a.exponent + b.exponent + 1, digits);
    x.kind = a.kind | b.kind;
    return x;
}

// These two take a number that is not negative, and are good to 2^-56 and 2^-75 of the result.
fn wide_log2_32(x: Number32) -> Number64 { return log2_64(widened_32(x)); }

// k + 2·atanh((m - 1) / (m + 1)) / log(2), where x = m · 2^k and m is within √2 of 1.
fn wide_log2_64(x: Number64) -> Number128 {
    if x.kind != ORDINARY {
        return unit_128(max(x.kind, INFINITE), x.kind == ZERO);
    }
    let k = x.exponent + i32(top_word_64(x.significand) >= 0xb5000000u);
    let m = scaled_128(widened_64(x), -k);
    let s = quotient_128(sum_128(m, unit_128(ORDINARY, true)), sum_128(m, unit_128(ORDINARY, false)));
    let log_m = product_128(s, log2_ratio_128(product_128(s, s)));
    return sum_128(widened_64(small_integer_64(k)), log_m);
}
