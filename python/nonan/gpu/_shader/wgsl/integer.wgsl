// The ops on $t, whose bits are held in the low end of a U$w. Arithmetic wraps.

// Zero if the type is unsigned.
const SIGN_$t = $sign;
const MASK_$t = $mask;

fn is_negative_$t(x: U$w) -> bool { return !is_zero_$w(x & SIGN_$t); }

fn is_zero_$t(x: U$w) -> bool { return is_zero_$w(x); }

fn isnan_$t(x: U$w) -> u32 { return 0u; }

fn isinf_$t(x: U$w) -> u32 { return 0u; }

fn rank_$t(x: U$w) -> U$w { return x ^ SIGN_$t; }

fn equal_$t(x: U$w, y: U$w) -> u32 { return u32(is_zero_$w(x ^ y)); }

fn less_$t(x: U$w, y: U$w) -> u32 { return u32(less_$w(rank_$t(x), rank_$t(y))); }

fn add_$t(x: U$w, y: U$w) -> U$w { return $addition; }

fn subtract_$t(x: U$w, y: U$w) -> U$w { return sub_$w(x, y) & MASK_$t; }

fn multiply_$t(x: U$w, y: U$w) -> U$w { return mul_low_$w(x, y) & MASK_$t; }

fn negative_$t(x: U$w) -> U$w { return subtract_$t(U$w(), x); }

fn absolute_$t(x: U$w) -> U$w { return select(x, negative_$t(x), is_negative_$t(x)); }

fn bitwise_and_$t(x: U$w, y: U$w) -> U$w { return x & y; }

fn bitwise_or_$t(x: U$w, y: U$w) -> U$w { return x | y; }

fn invert_$t(x: U$w) -> U$w { return x ^ MASK_$t; }

fn to_64_bits_$t(x: U$w) -> U64 {
    return $to_u64(x) | select(U64(), ~$to_u64(MASK_$t), is_negative_$t(x));
}

fn from_64_bits_$t(x: U64) -> U$w { return $from_u64(x) & MASK_$t; }

fn to_number_$t(x: U$w) -> Number64 {
    return whole_number_64(is_negative_$t(x), $to_u64(absolute_$t(x)));
}

// Truncates. What NumPy gives out of range depends on the machine; this wraps, or gives 0.
fn from_number_$t(n: Number64) -> U$w {
    let shift = u32(63 - n.exponent);
    let whole = select(U64(), shr_64(n.significand, shift), (shift < 64u) & (n.kind == ORDINARY));
    return from_64_bits_$t(select(whole, sub_64(U64(), whole), n.negative));
}
