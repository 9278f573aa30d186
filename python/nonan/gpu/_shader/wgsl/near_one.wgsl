// log(1 + z) for √½ ≤ 1 + z < √2, as the small term of `plus_multiple`. `gap` is |z|, with as many
// places as the width.
//
// Errors are relative, in units of 2^-width.

// The fit loses 4.5 units, Horner's rule 6.2, and the last product 4.8.
fn log_near_one_32(z: Number32, gap: U32) -> Number32 {
    let digits = mul_high_32(z.significand, log_ratio_32(gap, z.negative));
    return Number32(z.kind, z.negative, z.exponent + 1, digits);
}

// 2·atanh(s), where s = z / (2 + z): the polynomial in z would have 23 terms. The division loses 32
// units (24 where z is largest), its operands 6.3, the series 2.6 and the last two truncations 8.
fn log_near_one_64(z: Number64, gap: U64) -> Number64 {
    let sum = add_or_sub_64(top_bit_64(), shr_64(gap, 2u), z.negative);
    let s = fine_quotient_64(z, scaled_64(nearly_normalized_64(sum), 1));
    let half = shr_64(s.significand, 1u);
    let digits = add_64(half, mul_high_64(half, atanh_excess_64(fixed_square_64(s))));
    return Number64(z.kind, z.negative, s.exponent + 2, digits);
}
