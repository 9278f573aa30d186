// More ops on $t, with NumPy's bits.

fn floor_$t(x: U$w) -> U$w { return x; }

fn ceil_$t(x: U$w) -> U$w { return x; }

fn trunc_$t(x: U$w) -> U$w { return x; }

fn sign_$t(x: U$w) -> U$w {
    return select(from_word_$w(u32(!is_zero_$w(x))), MASK_$t, is_negative_$t(x));
}

// NumPy casts 1.0 / x, so what it gives for zero depends on the machine.
fn reciprocal_$t(x: U$w) -> U$w { return select(U$w(), x, is_zero_$w(x ^ sign_$t(x))); }

fn bitwise_xor_$t(x: U$w, y: U$w) -> U$w { return x ^ y; }

// A negative count is as a large one.
fn shifts_all_out_$t(count: U$w) -> bool { return !less_$w(count, from_word_$w(${bits}u)); }

fn left_shift_$t(x: U$w, y: U$w) -> U$w {
    return select(shl_$w(x, low_word_$w(y) % ${w}u) & MASK_$t, U$w(), shifts_all_out_$t(y));
}

fn right_shift_$t(x: U$w, y: U$w) -> U$w {
    let fill = select(U$w(), MASK_$t, is_negative_$t(x));
    return select(shr_$w(x ^ fill, low_word_$w(y) % ${w}u), U$w(), shifts_all_out_$t(y)) ^ fill;
}

fn truncated_quotient_$t(x: U$w, y: U$w) -> U$w {
    let divisor = select(absolute_$t(y), from_word_$w(1u), is_zero_$w(y));
    let size = whole_quotient_$w(absolute_$t(x), divisor);
    return select(size, negative_$t(size), is_negative_$t(x ^ y));
}

fn fmod_$t(x: U$w, y: U$w) -> U$w {
    let rest = subtract_$t(x, multiply_$t(truncated_quotient_$t(x, y), y));
    return select(rest, U$w(), is_zero_$w(y));
}

fn floor_divide_$t(x: U$w, y: U$w) -> U$w {
    let quotient = truncated_quotient_$t(x, y);
    let steps_down = is_negative_$t(x ^ y) & !is_zero_$w(x ^ multiply_$t(quotient, y));
    return select(subtract_$t(quotient, from_word_$w(u32(steps_down))), U$w(), is_zero_$w(y));
}

fn remainder_$t(x: U$w, y: U$w) -> U$w {
    return select(subtract_$t(x, multiply_$t(floor_divide_$t(x, y), y)), U$w(), is_zero_$w(y));
}

// A shader cannot raise an error, so a negative exponent truncates the true power, as in PyTorch.
fn power_$t(x: U$w, y: U$w) -> U$w {
    var result = from_word_$w(1u);
    var square = select(x, reciprocal_$t(x), is_negative_$t(y));
    var bits = y;
    for (var i = 0u; i < ${bits}u && !is_zero_$w(bits); i++) {
        result = select(result, mul_low_$w(result, square), (low_word_$w(bits) & 1u) == 1u);
        square = mul_low_$w(square, square);
        bits = shr_$w(bits, 1u);
    }
    return result & MASK_$t;
}
