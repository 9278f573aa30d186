// Quotients and remainders of unsigned integers, for a divisor that is not zero.

fn whole_quotient_32(a: U32, b: U32) -> U32 { return a / b; }

// At most a / b, and short of it by under 2^-18 of it plus 1.
fn estimate_whole_quotient(a: U64, b: U64) -> U64 {
    return floor_estimate_64(estimate_ratio(estimate_64(a), estimate_64(b)) * (1.0 - 0x1p-19f));
}

fn whole_quotient_64(a: U64, b: U64) -> U64 {
    var quotient = U64();
    var remainder = a;
    for (var i = 0u; i < 4u; i++) {
        let more = estimate_whole_quotient(remainder, b);
        quotient = add_64(quotient, more);
        remainder = sub_64(remainder, mul_low_64(more, b));
    }
    return add_64(quotient, from_word_64(u32(!less_64(remainder, b))));
}
